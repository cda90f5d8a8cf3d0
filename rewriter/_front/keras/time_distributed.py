"""Keras 3's TimeDistributed is traced with its steps as rows of the batch, which is how Keras 2 computes it.

Its own trace repeats the layer for each step. At a free length it is also wrong in Keras 3.16, which takes the batch
size for the length. Keras's own call stays the reference, so the two are compared.
"""

from __future__ import annotations

import functools
from typing import Any

from rewriter._front.keras.past.patches import Patches
from rewriter._front.tensorflow.tf_import import tensorflow


def wrappers_in(model: Any, keras: Any) -> list[Any]:
    found = (layer for layer in model._flatten_layers() if type(layer) is keras.layers.TimeDistributed)
    return [layer for layer in found if not any(getattr(each, "stateful", False) for each in layer._flatten_layers())]


def steps_as_rows(patches: Patches, wrappers: list[Any]) -> None:
    for wrapper in wrappers:
        is_dense = type(wrapper.layer) is patches.keras.layers.Dense
        patches.set(wrapper, "call", functools.partial(_call, wrapper.layer, is_dense))


def _call(layer: Any, takes_any_rank: bool, inputs: Any, training: Any = None, mask: Any = None) -> Any:
    tf = tensorflow()
    if takes_any_rank:
        return layer.call(inputs)

    def sizes(x: Any) -> list[Any]:
        return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]

    def as_rows(x: Any) -> Any:
        return tf.reshape(x, [-1, *sizes(x)[2:]])

    given = {"training": training} if layer._call_has_training_arg else {}
    if mask is not None and layer._call_has_mask_arg:
        given["mask"] = as_rows(mask)
    rows = layer.call(as_rows(inputs), **given)
    return tf.reshape(rows, [*sizes(inputs)[:2], *sizes(rows)[1:]])
