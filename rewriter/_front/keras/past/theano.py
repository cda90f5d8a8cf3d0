"""tf-keras, changed to compute what Keras did on Theano."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from unittest import mock

import numpy as np

from rewriter._front.keras.past.patches import Patches
from rewriter._front.tensorflow.tf_import import tensorflow


def flip_kernels(layer: Any) -> None:
    for kernel in (weight for weight in layer.weights if len(weight.shape) > 2):
        kernel.assign(np.flip(kernel.numpy(), tuple(range(len(kernel.shape) - 2))))


def pad_convolutions_from_the_left(patches: Patches) -> None:
    """Half the window goes before the input, whatever the stride. TensorFlow puts the larger part after it."""

    def call(original: Any, layer: Any, inputs: Any) -> Any:
        if layer.padding != "same":
            return original(layer, inputs)
        keeps_all = type(layer).__name__.startswith("Separable")  # so an even window makes it a step longer
        margins = _margins(layer.kernel_size, layer.dilation_rate, keeps_all)
        with mock.patch.object(layer, "padding", "valid"):
            return original(layer, _padded(inputs, margins, layer))

    def input_conv(original: Any, cell: Any, x: Any, w: Any, b: Any = None, padding: str = "valid") -> Any:
        if padding == "same":
            x = _padded(x, _margins(cell.kernel_size, cell.dilation_rate), cell)
        return original(cell, x, w, b, "valid")

    def recurrent_conv(cell: Any, x: Any, w: Any) -> Any:
        x = _padded(x, _margins(cell.kernel_size, [1] * cell.rank), cell)
        return cell._conv_func(x, w, padding="valid", data_format=cell.data_format)

    for name in ("Conv1D", "Conv2D", "Conv3D", "SeparableConv1D", "SeparableConv2D", "DepthwiseConv2D"):
        patches.around(getattr(patches.keras.layers, name), "call", call)
    cell = patches.inner("layers.rnn.base_conv_lstm").ConvLSTMCell
    patches.around(cell, "input_conv", input_conv)
    patches.set(cell, "recurrent_conv", recurrent_conv)


def pad_pools_from_the_left(patches: Patches, averages_the_padding: bool) -> None:
    tf = tensorflow()

    def call(original: Any, layer: Any, inputs: Any) -> Any:
        if layer.padding != "same":
            return original(layer, inputs)
        before = [size - 2 if size > 2 and size % 2 else size - 1 for size in layer.pool_size]
        margins = [(left, size - 1 - left) for left, size in zip(before, layer.pool_size)]
        with mock.patch.object(layer, "padding", "valid"):
            if type(layer).__name__.startswith("Max"):
                return original(layer, _padded(inputs, margins, layer, inputs.dtype.min))
            mean = original(layer, _padded(inputs, margins, layer))
            if averages_the_padding:
                return mean
            return mean / original(layer, _padded(tf.ones_like(inputs), margins, layer))

    for kind in ("MaxPooling", "AveragePooling"):
        for rank in (1, 2, 3):
            patches.around(getattr(patches.keras.layers, f"{kind}{rank}D"), "call", call)


def _margins(kernel: Sequence[int], dilation: Sequence[int], keeps_all: bool = False) -> list[tuple[int, int]]:
    windows = [(size - 1) * rate + 1 for size, rate in zip(kernel, dilation)]
    return [(window // 2, window // 2 if keeps_all else (window - 1) // 2) for window in windows]


def _padded(x: Any, margins: list[tuple[int, int]], layer: Any, value: float = 0) -> Any:
    none = (0, 0)
    by_axis = [none, none, *margins] if layer.data_format == "channels_first" else [none, *margins, none]
    return tensorflow().pad(x, by_axis, constant_values=value)
