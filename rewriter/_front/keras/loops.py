"""`unroll=True` only asks for speed in training. The layer is traced as a loop, which is the same at any length."""

from __future__ import annotations

from typing import Any

from rewriter._front.keras.past.patches import Patches
from rewriter._front.tensorflow.tf_import import tensorflow

_HOME = {2: "backend", 3: "backend.tensorflow.rnn"}


def loop_unrolled_layers(patches: Patches, generation: int) -> None:
    tf = tensorflow()

    def rnn(original: Any, *arguments: Any, **options: Any) -> Any:
        looped = options | {"unroll": False}
        mask: Any = options.get("mask")
        zeroes_backwards = mask is not None and options.get("zero_output_for_mask") and options.get("go_backwards")
        if not (options.get("unroll") and zeroes_backwards):
            return original(*arguments, **looped)
        # Here the two differ: unrolled, Keras sets the results to zero by a mask that it has not reversed.
        last, outputs, states = original(*arguments, **looped | {"zero_output_for_mask": False})

        def zeroed(x: Any, is_live: Any) -> Any:
            is_live = tf.cast(is_live, tf.bool)[(..., *[None] * (x.shape.rank - is_live.shape.rank))]
            return tf.where(is_live, x, tf.zeros_like(x))

        last = zeroed(last, mask[0] if options.get("time_major") else mask[:, 0])
        return last, zeroed(outputs, mask) if options.get("return_all_outputs", True) else outputs, states

    patches.around(patches.inner(_HOME[generation]), "rnn", rnn)
