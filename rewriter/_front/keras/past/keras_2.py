"""tf-keras, changed to compute what an earlier Keras 2 did."""

from __future__ import annotations

from typing import Any

from rewriter._front.keras.past.patches import Patches
from rewriter._front.tensorflow.tf_import import tensorflow


def repeat_in_both_directions(patches: Patches) -> None:
    def make(original: Any, layer: Any, /, *arguments: Any, **keywords: Any) -> None:
        original(layer, *arguments, **keywords)
        layer.forward_layer.zero_output_for_mask = layer.backward_layer.zero_output_for_mask = False

    patches.around(patches.keras.layers.Bidirectional, "__init__", make)


def repeat_where_fused(patches: Patches) -> None:
    def call(original: Any, layer: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if layer._could_use_gpu_kernel:
            layer.zero_output_for_mask = False
        return original(layer, *arguments, **keywords)

    for kind in (patches.keras.layers.LSTM, patches.keras.layers.GRU):
        patches.around(kind, "call", call)


def yield_the_first_state_when_masked(patches: Patches) -> None:
    """Today's loop stays, since it folds. Its masked steps are mended afterwards."""
    tf = tensorflow()

    def rnn(original: Any, step: Any, inputs: Any, start: Any, **options: Any) -> Any:
        mask = options.get("mask")
        if mask is None or options.get("unroll") or not start:
            return original(step, inputs, start, **options)

        def with_first_state(x: Any, states: Any) -> Any:
            output, following = step(x, states)
            return (output if output is following[0] else [output, following[0]]), following

        def choose(condition: Any, chosen: Any, other: Any) -> Any:
            return tf.where(condition[(..., *[None] * (chosen.shape.rank - condition.shape.rank))], chosen, other)

        last, outputs, states = original(with_first_state, inputs, start, **options)
        is_live = tf.cast(mask if mask.shape.rank == 2 else mask[:, :, 0], tf.bool)
        is_live = tf.reverse(is_live, [1]) if options.get("go_backwards") else is_live
        is_stacked = isinstance(last, list)
        last = choose(is_live[:, -1], last[0], states[0]) if is_stacked else states[0]
        if not options.get("return_all_outputs", True):
            return last, last[:, None], states
        if is_stacked:
            outputs = choose(is_live, *outputs)
        has_begun = tf.cumsum(tf.cast(is_live, tf.int32), axis=1) > 0
        return last, choose(has_begun, outputs, start[0][:, None]), states

    patches.around(patches.inner("backend"), "rnn", rnn)


def list_stacked_states_flat(patches: Patches, from_the_top: bool) -> None:
    tf, stacked = tensorflow(), patches.keras.layers.StackedRNNCells

    def listed(by_cell: list[Any]) -> list[Any]:
        return tf.nest.flatten(by_cell[::-1] if from_the_top else by_cell)

    def call(layer: Any, inputs: Any, states: Any, constants: Any = None, training: Any = None) -> Any:
        places = listed([[number] * len(tf.nest.flatten(cell.state_size)) for number, cell in enumerate(layer.cells)])
        following = []
        for number, cell in enumerate(layer.cells):
            own = [state for state, place in zip(states, places) if place == number]
            takes_constants = constants and "constants" in cell._call_spec.arg_names
            inputs, own = cell(inputs, own, **({"constants": constants} if takes_constants else {}))
            following.append(own)
        return inputs, listed(following)

    def zeros(layer: Any, inputs: Any = None, batch_size: Any = None, dtype: Any = None) -> Any:
        utilities = patches.inner("layers.rnn.rnn_utils")
        return utilities.generate_zero_filled_state_for_cell(layer, inputs, batch_size, dtype)

    patches.set(stacked, "call", call)
    patches.set(stacked, "get_initial_state", zeros)
    patches.set(stacked, "state_size", property(lambda layer: listed([cell.state_size for cell in layer.cells])))


def prefer_a_given_state(patches: Patches) -> None:
    def inputs_of(original: Any, layer: Any, inputs: Any, start: Any, constants: Any) -> Any:
        has_start = start is not None or (isinstance(inputs, list) and len(inputs) > 1 + (layer._num_constants or 0))
        is_stateful, layer.stateful = layer.stateful, layer.stateful and not has_start
        try:
            return original(layer, inputs, start, constants)
        finally:
            layer.stateful = is_stateful

    patches.around(patches.keras.layers.RNN, "_process_inputs", inputs_of)


def distribute_without_the_mask(patches: Patches) -> None:
    def call(original: Any, layer: Any, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        return original(layer, inputs, training)

    patches.around(patches.keras.layers.TimeDistributed, "call", call)
    distribute_past_the_mask(patches)


def distribute_past_the_mask(patches: Patches) -> None:
    patches.set(patches.keras.layers.TimeDistributed, "compute_mask", lambda layer, inputs, mask=None: mask)


def take_softmax_of_masked_values_too(patches: Patches) -> None:
    def call(original: Any, layer: Any, inputs: Any, mask: Any = None) -> Any:
        return original(layer, inputs)

    patches.around(patches.keras.layers.Softmax, "call", call)


def end_the_mask(patches: Patches, layer: str) -> None:
    def call(original: Any, layer: Any, inputs: Any, **_: Any) -> Any:
        return tensorflow().identity(original(layer, inputs))  # the input itself would still bear its mask

    patches.set_when_made(layer, supports_masking=False)
    patches.around(getattr(patches.keras.layers, layer), "call", call)


def attend_without_masks(patches: Patches) -> None:
    def attention_mask(
        layer: Any, query: Any, value: Any, key: Any = None, attention_mask: Any = None, **_: Any
    ) -> Any:
        return attention_mask

    patches.set(patches.keras.layers.MultiHeadAttention, "_compute_attention_mask", attention_mask)
    patches.set_when_made("MultiHeadAttention", supports_masking=False)


def resize_from_the_corner(patches: Patches) -> None:
    tf = tensorflow()

    def call(original: Any, layer: Any, inputs: Any) -> Any:
        if layer.interpolation != "bilinear":
            return original(layer, inputs)
        is_first = layer.data_format == "channels_first"
        x = tf.transpose(inputs, [0, 2, 3, 1]) if is_first else inputs
        sizes = [(x.shape[axis] or tf.shape(x)[axis]) * factor for axis, factor in zip((1, 2), layer.size)]
        y = tf.compat.v1.image.resize_bilinear(x, sizes)
        return tf.transpose(y, [0, 3, 1, 2]) if is_first else y

    patches.around(patches.keras.layers.UpSampling2D, "call", call)


def reuse_the_reset_input(gru: Any) -> None:
    """It added the candidate's bias to the reset gate's product and bias."""
    kernel, bias, units = gru.cell.kernel, gru.cell.bias, gru.units
    kernel[:, 2 * units :].assign(kernel[:, units : 2 * units])
    bias[2 * units :].assign(bias[2 * units :] + bias[units : 2 * units])


def be_tf_keras(patches: Patches) -> None:
    patches.set(patches.inner("layers.normalization.spectral_normalization").tf, "keras", patches.keras)


def offer_merge(patches: Patches) -> None:
    layers, backend = patches.keras.layers, patches.keras.backend
    elementwise = {"sum": layers.Add, "mul": layers.Multiply, "ave": layers.Average, "max": layers.Maximum}

    class Cosine(layers.Dot):  # type: ignore[misc, name-defined]
        def _merge_function(self, inputs: Any) -> Any:
            x, y = inputs
            dot = super()._merge_function
            lengths = backend.maximum(backend.sqrt(dot([x, x]) * dot([y, y])), backend.epsilon())
            return backend.expand_dims(dot([x, y]) / lengths, 1)

    class Merge:
        @staticmethod
        def from_config(config: dict[str, Any]) -> Any:
            mode, name = config["mode"], config["name"]
            if mode in elementwise:
                return elementwise[mode](name=name)
            if mode == "concat":
                return layers.Concatenate(config["concat_axis"], name=name)
            return {"dot": layers.Dot, "cos": Cosine}[mode](config["dot_axes"], name=name)

    patches.set(layers, "Merge", Merge)
