"""Keras 3, changed to compute what an earlier Keras 3 did."""

from __future__ import annotations

import functools
from typing import Any

from rewriter._front.keras.past.patches import Patches

_FAR_BELOW = -1e9


def hand_on_masks(patches: Patches) -> None:
    for layer in ("RNN", "Bidirectional", "TimeDistributed"):
        patches.set_when_made(layer, supports_masking=True)


def hand_on_only_the_inputs_mask(patches: Patches) -> None:
    """Not one that is passed as `mask`."""
    keras, mask_of = patches.keras, patches.inner("backend.common.masking").get_keras_mask

    def set_masks(original: Any, layer: Any, inputs: Any, outputs: Any, _: Any) -> None:
        original(layer, inputs, outputs, keras.tree.map_structure(mask_of, inputs))

    patches.around(keras.layers.Layer, "_set_mask_metadata", set_masks)


def end_masks_at_lists(patches: Patches) -> None:
    def set_masks(original: Any, layer: Any, inputs: Any, outputs: Any, previous: Any) -> None:
        if not isinstance(inputs, list | tuple):
            original(layer, inputs, outputs, previous)

    patches.around(patches.keras.layers.Layer, "_set_mask_metadata", set_masks)


def merge_masked_values_too(patches: Patches) -> None:
    layers, ops = patches.keras.layers, patches.keras.ops
    for kind, op in ((layers.Multiply, ops.multiply), (layers.Maximum, ops.maximum), (layers.Minimum, ops.minimum)):
        patches.set(kind, "_merge_function", lambda layer, inputs, op=op: functools.reduce(op, inputs))


def leave_masked_rows_to_softmax(patches: Patches) -> None:
    """A row that is masked whole comes out even, and not as zeros."""
    ops = patches.keras.ops

    def call(original: Any, layer: Any, inputs: Any, mask: Any = None) -> Any:
        if mask is not None:
            inputs = inputs + (1 - ops.cast(mask, inputs.dtype)) * ops.cast(_lowest(inputs), inputs.dtype)
        return original(layer, inputs)

    patches.around(patches.keras.layers.Softmax, "call", call)


def leave_masked_scores_to_softmax(patches: Patches) -> None:
    ops = patches.keras.ops

    def apply(
        original: Any, layer: Any, scores: Any, value: Any, scores_mask: Any = None, training: Any = False
    ) -> Any:
        if scores_mask is not None:
            mask = ops.expand_dims(scores_mask, -2) if len(scores_mask.shape) == 2 else scores_mask
            scores = scores + ops.cast(ops.logical_not(mask), scores.dtype) * ops.cast(_lowest(scores), scores.dtype)
        return original(layer, scores, value, None, training)

    patches.around(patches.keras.layers.Attention, "_apply_scores", apply)


def _lowest(x: Any) -> float:
    return -3e4 if x.dtype == "float16" else _FAR_BELOW


def let_causality_replace_the_mask(patches: Patches) -> None:
    def score_mask(original: Any, layer: Any, scores: Any, of_values: Any, is_causal: bool) -> Any:
        return original(layer, scores, None if is_causal else of_values, is_causal)

    patches.around(patches.keras.layers.Attention, "_calculate_score_mask", score_mask)


def tell_rms_scaling_by_its_weights(patches: Patches) -> None:
    """The config left it out. Such a layer has a scale, but not the shift that its config declares."""

    def load(original: Any, layer: Any, stored: Any) -> None:
        if layer.scale and layer.center and len(stored.keys()) == 1:
            layer.rms_scaling = True
            layer.gamma.assign(stored["0"])
        else:
            original(layer, stored)

    patches.around(patches.keras.layers.LayerNormalization, "load_own_variables", load)


def share_weights_by_name(patches: Patches) -> None:
    """In `.keras`, a layer of several inner models is in the config of each, but has its weights only in the first."""
    firsts: dict[tuple[object, ...], Any] = {}
    twins: dict[int, Any] = {}

    def load(original: Any, layer: Any, stored: Any) -> None:
        if layer._inbound_nodes:  # a model calls it. Cells do not count, since they all have one name.
            first = firsts.setdefault((type(layer), layer.name, *(tuple(w.shape) for w in layer.weights)), layer)
            if first is not layer:
                twins.update(zip(map(id, layer._flatten_layers()), first._flatten_layers()))
        if id(layer) in twins and not len(stored.keys()):
            layer.set_weights(twins[id(layer)].get_weights())
        else:
            original(layer, stored)

    for kind in (patches.keras.layers.Layer, patches.keras.layers.Dense, patches.keras.layers.Embedding):
        if "load_own_variables" in vars(kind):
            patches.around(kind, "load_own_variables", load)


def lose_masks_in_casts(patches: Patches) -> None:
    def call(original: Any, layer: Any, /, *arguments: Any, **keywords: Any) -> Any:
        def cast(x: Any) -> Any:
            return layer.dtype_policy.convert_input(x, layer.autocast, layer.input_dtype)

        if layer._convert_input_args:
            arguments = patches.keras.tree.map_structure(cast, arguments)
        return original(layer, *arguments, **keywords)

    patches.around(patches.keras.layers.Layer, "__call__", call)


def add_up_sparsemax_twice(patches: Patches) -> None:
    ops = patches.keras.ops

    def sparsemax(x: Any, axis: int = -1) -> Any:
        x = ops.moveaxis(x, axis, -1)
        ranked = -ops.sort(-x)
        sums = ops.cumsum(ranked, -1)
        is_kept = ops.cast(ranked > (sums - 1) / ops.arange(1, x.shape[-1] + 1, dtype=x.dtype), x.dtype)
        threshold = (ops.sum(is_kept * sums, -1, keepdims=True) - 1) / ops.sum(is_kept, -1, keepdims=True)
        return ops.moveaxis(ops.maximum(x - threshold, 0), -1, axis)

    patches.set(patches.inner("ops"), "sparsemax", sparsemax)


def predict_without_training(patches: Patches) -> None:
    """What the caller of a model says of training overrides what the model passes, but not what a layer passes."""
    callers: list[Any] = [None]

    def call(original: Any, layer: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if "training" in keywords and isinstance(callers[-1], patches.keras.Function):
            keywords["training"] = False
        callers.append(getattr(layer, "_functional", layer))
        try:
            return original(layer, *arguments, **keywords)
        finally:
            callers.pop()

    patches.around(patches.keras.layers.Layer, "__call__", call)
