"""Where today's Keras would read a file in another sense than its writer did, and how that sense is restored.

tf-keras loads the files of Keras 2, and Keras 3 the later ones. That alone settles much, such as hard_sigmoid's slope.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from rewriter._front.keras.architecture import Config, settings
from rewriter._front.keras.past import configs, keras_2, keras_3, theano
from rewriter._front.keras.past.patches import Patches


class Traits(NamedTuple):
    """Of a whole model."""

    has_masks: bool
    has_inner_models: bool
    has_inner_masks: bool  # that start in a nested model
    has_starts: bool  # a recurrent layer may start from another state than zero
    has_stacked_cells: bool
    fixes_rows: bool
    forces_training: bool
    mixes_types: bool


class Meaning(NamedTuple):
    """One without any way to restore it is refused."""

    layers: str  # class names, or * for any. An operation of Keras 3 starts with "ops.".
    writers: str  # as in "keras 2.0-2.2.4, tf.keras 2.4"
    meant: str
    when: Callable[[Config, Traits], object] = lambda layer, model: True  # `layer` holds its settings
    rewrite: Callable[[Config], None] | None = None  # of the layer's config, which changes only how it is spelled
    helper: Callable[[Patches], None] | None = None  # a patch of Keras without which it would not load
    patch: Callable[[Patches], None] | None = None  # of what Keras computes
    mend: Callable[[Any], None] | None = None  # of the layer, once its weights are loaded

    @property
    def is_a_spelling(self) -> bool:
        return bool(self.rewrite or self.helper)


def masked(layer: Config, model: Traits) -> bool:
    return model.has_masks


def padded(layer: Config, model: Traits) -> bool:
    return layer.get("padding") == "same"


def fused(layer: Config, model: Traits) -> bool:
    """Whether a masked LSTM or GRU, or a wrapper of one, takes the path that TensorFlow 2 shares with cuDNN."""
    cell = settings(layer.get("layer", {})) or layer
    zeroes = layer.get("zero_output_for_mask") or ("layer" in layer and cell.get("return_sequences"))
    is_standard = (cell.get("activation"), cell.get("recurrent_activation")) == ("tanh", "sigmoid")
    is_special = cell.get("recurrent_dropout") or cell.get("unroll")
    return bool(model.has_masks and zeroes and is_standard and not is_special)


def changes_the_mask(wrapper: Config, model: Traits) -> bool:
    inner = wrapper.get("layer", {}).get("class_name")
    return model.has_masks and inner not in ("Dense", "Dropout", "Activation", "BatchNormalization")


def before(version: str) -> str:
    """The separate Keras up to that version, on either back end."""
    return f"keras 2.0-{version}, theano 2.0-{version}"


KERAS = before("2.3")
KERAS_2 = f"{KERAS}, tf.keras 1.0-2.99"
KERAS_3 = "keras3 0.0-3.99"
THEANO = "theano 2.0-2.3"
RECURRENT = "RNN SimpleRNN GRU LSTM ConvLSTM2D"
MERGES = "Add Subtract Multiply Average Maximum Minimum Concatenate"
CONVOLUTIONS = "Conv1D Conv2D Conv3D ConvLSTM2D"
POOLS = "MaxPooling1D MaxPooling2D MaxPooling3D AveragePooling1D AveragePooling2D AveragePooling3D"

# They are restored in this order.
MEANINGS = [
    # Spellings of Keras 2
    Meaning("CuDNNLSTM CuDNNGRU", KERAS_2, "is the plain layer with cuDNN's gates", rewrite=configs.as_plain_cell),
    Meaning("GRU GRUCell", KERAS_2, "resets before its product unless it says so",
            rewrite=configs.by_default(reset_after=False)),
    Meaning("Sequential", before("2.1"), "may start with a Merge of other models",
            rewrite=configs.with_branches_as_a_graph),
    Meaning("Sequential", KERAS_2, "gives its input the first layer's type", rewrite=configs.with_an_input_layer),
    Meaning("Embedding", KERAS_2, "names the type of its input",
            lambda layer, model: str(layer.get("dtype")).startswith("int"), configs.setting(dtype="float32")),
    Meaning("*", KERAS_2, "may hold an array as a setting", rewrite=configs.with_arrays_as_lists),
    Meaning("*", "tf.keras 1.0-2.99", "may name its activation as TensorFlow's function is named",
            lambda layer, model: layer.get("activation") in ("softmax_v2", "log_softmax_v2"),
            configs.with_the_activations_own_name),
    Meaning("BatchNormalizationV1", "tf.keras 1.13", "is BatchNormalization",
            rewrite=configs.as_class("BatchNormalization")),
    Meaning("TFOpLambda", KERAS_2, "names the default window of tf.signal.stft",
            lambda layer, model: layer.get("function") == "signal.stft", configs.without_a_named_window),
    Meaning("TimeDistributed", KERAS, "freezes no layer inside it, which decides the order of its weights",
            rewrite=configs.setting(trainable=True)),
    Meaning("MultiHeadAttention", KERAS_2, "may not store the shapes of its inputs",
            rewrite=configs.by_default(query_shape=None, key_shape=None, value_shape=None)),
    Meaning("Merge", before("2.1"), "is one of the later merge layers, by its mode",
            rewrite=configs.without_masks_as_arguments, helper=keras_2.offer_merge),
    Meaning("Merge", before("2.1"), "calls a function that the file holds as code",
            lambda layer, model: layer.get("mode_type", "raw") != "raw"),

    # Masks and states in Keras 2
    Meaning("Bidirectional", f"{KERAS}, tf.keras 1.0-1.12", "repeats its last result on a masked step",
            masked, patch=keras_2.repeat_in_both_directions),
    Meaning(RECURRENT, "keras 2.0-2.2.4, tf.keras 1.0-1.12", "yields its first state on a masked step",
            lambda layer, model: model.has_masks and (model.has_starts or model.has_stacked_cells),
            patch=keras_2.yield_the_first_state_when_masked),
    Meaning("StackedRNNCells", before("2.2.2"), "lists its states from the top cell down",
            patch=partial(keras_2.list_stacked_states_flat, from_the_top=True)),
    Meaning("LSTM GRU Bidirectional", "tf.keras 2.0-2.1", "repeats its last result on a masked step",
            fused, patch=keras_2.repeat_where_fused),
    Meaning("StackedRNNCells", "keras 2.2.3-2.3, theano 2.2.3-2.3, tf.keras 1.0-1.12",
            "takes its states as one flat list",
            patch=partial(keras_2.list_stacked_states_flat, from_the_top=False)),
    Meaning(RECURRENT, f"{KERAS}, tf.keras 1.0-2.0", "starts each call from a given state, though it is stateful",
            lambda layer, model: layer.get("stateful") and model.has_starts, patch=keras_2.prefer_a_given_state),
    Meaning("TimeDistributed", before("2.1"), "passes no mask in", masked, patch=keras_2.distribute_without_the_mask),
    Meaning("TimeDistributed", "keras 2.2-2.3, theano 2.2-2.3, tf.keras 1.0-1.13",
            "passes no mask in, since the batch size is fixed",
            lambda layer, model: changes_the_mask(layer, model) and model.fixes_rows,
            patch=keras_2.distribute_without_the_mask),
    Meaning("TimeDistributed", "tf.keras 1.14-2.0", "hands its mask on unchanged, since the batch size is fixed",
            lambda layer, model: changes_the_mask(layer, model) and model.fixes_rows,
            patch=keras_2.distribute_past_the_mask),
    Meaning("TimeDistributed", "tf.keras 2.1", "hands its mask on unchanged",
            changes_the_mask, patch=keras_2.distribute_past_the_mask),
    Meaning("Model Sequential", "tf.keras 1.13", "loses masks in nested models",
            lambda layer, model: model.has_masks and model.has_inner_models),
    Meaning("Sequential", "tf.keras 1.0-1.12", "does not store the shape of its input",
            lambda layer, model: "input_shape" not in str(layer) and layer),
    Meaning("Model Sequential", "tf.keras 1.0-1.12", "loses a mask that starts inside a nested model",
            lambda layer, model: model.has_inner_masks),
    Meaning("Softmax", f"{KERAS}, tf.keras 1.0-2.3", "ignores masks", masked,
            patch=keras_2.take_softmax_of_masked_values_too),
    Meaning("ReLU", "tf.keras 1.0-2.4", "ends the mask", masked, patch=partial(keras_2.end_the_mask, layer="ReLU")),
    Meaning("ActivityRegularization", "tf.keras 1.0-1.13", "ends the mask",
            masked, patch=partial(keras_2.end_the_mask, layer="ActivityRegularization")),
    Meaning("MultiHeadAttention", "tf.keras 2.4-2.9", "ignores the masks of its inputs, and ends them",
            masked, patch=keras_2.attend_without_masks),

    # Other layers of Keras 2
    Meaning("UpSampling2D", "keras 2.0-2.3, tf.keras 1.0-1.14", "interpolates without half-pixel centres",
            lambda layer, model: layer.get("interpolation") == "bilinear", patch=keras_2.resize_from_the_corner),
    Meaning("GRU", before("2.0.1"), "computes its candidate from the reset gate's input",
            lambda layer, model: layer.get("implementation") == 1 and layer.get("use_bias"),
            mend=keras_2.reuse_the_reset_input),
    Meaning("SeparableConv2D", before("2.0.8"), "ignores its dilation", rewrite=configs.setting(dilation_rate=[1, 1])),
    Meaning("SimpleRNNCell GRUCell LSTMCell", before("2.1"), "is stored without its settings",
            lambda layer, model: "units" not in layer),
    Meaning("BatchNormalization", "tf.keras 1.0-1.14", "stores other weights for renormalisation",
            lambda layer, model: layer.get("renorm")),
    Meaning("SpectralNormalization", KERAS_2, "takes tf.keras for itself", helper=keras_2.be_tf_keras),
    Meaning("TextVectorization", "tf.keras 2.1-2.8", "stores its vocabulary as weights that today's Keras cannot load"),
    Meaning("Hashing", "tf.keras 2.2-2.5", "hashes integers in a way that TensorFlow no longer offers"),
    Meaning("RandomCrop", "tf.keras 2.2-2.6, keras3 0.0-3.7", "crops otherwise at inference"),

    # Theano
    Meaning(f"{CONVOLUTIONS} Conv2DTranspose Conv3DTranspose", THEANO, "flips its kernel", mend=theano.flip_kernels),
    Meaning(f"{CONVOLUTIONS} SeparableConv1D SeparableConv2D DepthwiseConv2D", THEANO,
            "pads by half its window at the start",
            lambda layer, model: padded(layer, model) or "recurrent_activation" in layer,
            patch=theano.pad_convolutions_from_the_left),
    Meaning(POOLS, "theano 2.0-2.0.3, theano 2.1.5-2.3", "pads at the start",
            padded, patch=partial(theano.pad_pools_from_the_left, averages_the_padding=False)),
    Meaning(POOLS, "theano 2.0.4-2.1.4", "pads at the start, and averages the padding too",
            padded, patch=partial(theano.pad_pools_from_the_left, averages_the_padding=True)),
    Meaning("MaxPooling3D AveragePooling3D", "theano 2.0-2.1.5", "pads and does not crop", padded),
    Meaning("UpSampling2D", THEANO, "interpolates with a kernel of Theano's",
            lambda layer, model: layer.get("interpolation") == "bilinear"),
    Meaning("Conv2DTranspose Conv3DTranspose", THEANO, "crops a strided result otherwise",
            lambda layer, model: padded(layer, model) and max(layer["strides"]) > 1),

    # Spellings of Keras 3
    Meaning("__tuple__", KERAS_3, "lists its items in HDF5", rewrite=configs.with_tuples_as_objects),
    Meaning("Sequential", KERAS_3, "has no build_config in HDF5", rewrite=configs.with_a_shape_to_build_for),
    Meaning("LayerNormalization", "keras3 3.0-3.3", "does not store rms_scaling",
            helper=keras_3.tell_rms_scaling_by_its_weights),
    Meaning("Functional", KERAS_3, "may list its one output", rewrite=configs.with_a_bare_output),
    Meaning("Functional", KERAS_3, "may count a shared layer's calls elsewhere",
            rewrite=configs.with_calls_numbered_from_zero),
    Meaning("STFTSpectrogram", KERAS_3, "names a window that its weights hold already",
            rewrite=configs.setting(window=None)),
    Meaning("RandomRotation", KERAS_3, "may have a value_range", rewrite=configs.without("value_range")),
    Meaning("ops.Reshape", KERAS_3, "may call its shape new_shape", rewrite=configs.renaming("new_shape", "newshape")),
    Meaning("ops.Slice", KERAS_3, "may get its shape with the call",
            rewrite=configs.with_arguments_as_settings("shape")),
    Meaning("ops.ZerosLike ops.OnesLike", KERAS_3, "may get its type with the call",
            rewrite=configs.with_arguments_as_settings("dtype")),

    Meaning("Functional Sequential", f"tf.keras 2.12-2.99, {KERAS_3}", "may store a layer that models share only once",
            helper=keras_3.share_weights_by_name),

    # Masks in Keras 3
    Meaning(f"{RECURRENT} ConvLSTM1D ConvLSTM3D Bidirectional TimeDistributed", "keras3 0.0-3.15", "hands its mask on",
            masked, patch=keras_3.hand_on_masks),
    Meaning(f"{RECURRENT} Bidirectional TimeDistributed Softmax Attention AdditiveAttention", "keras3 0.0-3.10",
            "hands on the mask of its input, and not one that it is passed",
            masked, patch=keras_3.hand_on_only_the_inputs_mask),
    Meaning(f"{MERGES} Attention AdditiveAttention", "keras3 0.0-3.3", "ends the masks of its inputs",
            masked, patch=keras_3.end_masks_at_lists),
    Meaning("Multiply Maximum Minimum", "keras3 0.0-3.3", "takes masked values too", masked,
            patch=keras_3.merge_masked_values_too),
    Meaning("Softmax MultiHeadAttention GroupQueryAttention GroupedQueryAttention", "keras3 0.0-3.9",
            "does not set masked rows to zero",
            masked, patch=keras_3.leave_masked_rows_to_softmax),
    Meaning("Attention AdditiveAttention", "keras3 0.0-3.15", "does not set masked rows to zero",
            masked, patch=keras_3.leave_masked_scores_to_softmax),
    Meaning("Attention AdditiveAttention", "keras3 0.0-3.0.4", "drops the mask of its values if it is causal",
            masked, patch=keras_3.let_causality_replace_the_mask),
    Meaning("Functional Sequential", "keras3 3.5-3.13", "loses a mask where one layer casts the result of another",
            lambda layer, model: model.has_masks and model.mixes_types, patch=keras_3.lose_masks_in_casts),

    # Other layers of Keras 3
    Meaning("Functional", "keras3 0.0-3.15", "predicts without training, also where a layer was passed training=True",
            lambda layer, model: model.forces_training, patch=keras_3.predict_without_training),
    Meaning("*", "keras3 3.8-3.15", "takes another threshold for sparsemax",
            lambda layer, model: layer.get("activation") == "sparsemax", patch=keras_3.add_up_sparsemax_twice),
    Meaning("ops.Normalize", "keras3 3.0", "takes another norm"),
    Meaning("UpSampling2D", "keras3 0.0-3.1", "takes its size from the wrong axes",
            lambda layer, model: layer.get("data_format") == "channels_first" and layer["interpolation"] != "nearest"),
]  # fmt: skip
