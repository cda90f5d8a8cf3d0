"""Fourier transforms, and TensorFlow's two ops for speech features."""

from __future__ import annotations

import numpy as np

from rewriter._front.tensorflow.load.graph import Node
from rewriter._front.tensorflow.translate.complex_numbers import Pair, pair_of
from rewriter._front.tensorflow.translate.nodes import translates
from rewriter._ir import build, ops
from rewriter._ir.build import apply
from rewriter._ir.ops.definition import NeedsConstantError
from rewriter._ir.sizes import fixed
from rewriter._ir.value import FLOAT32, Array, Value


@translates("Complex")
def _complex(node: Node, real: Value, imaginary: Value) -> Value:
    return Pair(real, imaginary).value


def _spectrum(whole: Value) -> Pair:
    return Pair(build.output(whole, 0), build.output(whole, 1))


def _joined(whole: Value) -> Value:
    """A free number of bins would be a size of its own in each part."""
    return apply(ops.Complex, *_spectrum(whole))


@translates("RFFT")
def _rfft(node: Node, x: Value, length: Value) -> Value:
    return _joined(apply(ops.RealFourier, x, build.take(build.with_rank(length, 1), 0, 0)))


@translates("IRFFT", any_type=True)
def _irfft(node: Node, x: Value, length: Value) -> Value | None:
    pair = pair_of(x)
    return pair and build.output(apply(ops.InverseRealFourier, *pair, build.take(build.with_rank(length, 1), 0, 0)), 0)


@translates("FFT", "IFFT", any_type=True)
def _fft(node: Node, x: Value) -> Value | None:
    if (pair := pair_of(x)) is None:
        return None
    length = build.take(apply(ops.Shape, pair.real), 0, -1)
    return _joined(apply(ops.Fourier, *pair, length, inverse=node.op == "IFFT"))


@translates("AudioSpectrogram")
def _spectrogram(node: Node, audio: Value) -> Value:
    """[samples, channels] becomes [channels, frames, bins], by a periodic Hann window."""
    size, step = node.attrs["window_size"], node.attrs["stride"]
    if size < 2 or step < 1:
        raise ValueError("its window or its stride is too small")
    frames = apply(ops.Frames, build.transpose(build.with_rank(audio, 2), (1, 0)), size=size, step=step)
    window = audio.graph.const(np.hanning(size + 1)[:-1], FLOAT32)
    length = audio.graph.const(1 << (size - 1).bit_length(), np.dtype("int32"))
    spectrum = _spectrum(apply(ops.RealFourier, apply(ops.Mul, frames, window), length))
    power = apply(ops.Add, *(apply(ops.Square, part) for part in spectrum))
    return power if node.attrs.get("magnitude_squared") else apply(ops.Sqrt, power)


@translates("Mfcc")
def _mfcc(node: Node, power: Value, rate: Value) -> Value:
    if rate.scalar is None:
        raise NeedsConstantError("needs a constant sample rate: pin the one that it was trained for", rate, 16000)
    power = build.with_rank(power, 3)
    bands, count = node.attrs.get("filterbank_channel_count", 40), node.attrs.get("dct_coefficient_count", 13)
    low, high = node.attrs.get("lower_frequency_limit", 20), node.attrs.get("upper_frequency_limit", 4000)
    bank = _mel_bank(fixed(power.dims[2]) or 0, rate.scalar, bands, low, high)
    cosines = np.sqrt(2 / bands) * np.cos(np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(count)))
    energies = apply(ops.MatMul, apply(ops.Sqrt, power), power.graph.const(bank, FLOAT32))
    return apply(ops.MatMul, apply(ops.Log, apply(ops.Maximum, energies, 1e-12)), power.graph.const(cosines, FLOAT32))


def _mel_bank(bins: int, rate: int, bands: int, low: float, high: float) -> Array:
    """[bins, bands]: triangles that are evenly spaced in mel."""
    if bins < 2 or rate <= 0 or not 0 <= low < high or not 0 < bands <= 4096:
        raise ValueError("its number of bins, its sample rate or its limits are not valid")
    hertz = rate / 2 / (bins - 1)
    first, last = int(1.5 + low / hertz), int(high / hertz)
    if last >= bins:
        raise ValueError(f"its upper limit of {high:g} Hz is past half the sample rate of {rate}")
    corners = np.linspace(_mel(low), _mel(high), bands + 2)
    bank = np.stack([np.interp(_mel(np.arange(bins) * hertz), corners, peak) for peak in np.eye(bands + 2)[1:-1]], 1)
    bank[:first] = bank[last + 1 :] = 0
    return bank


def _mel(hertz: Array | float) -> Array:
    return 1127 * np.log1p(np.divide(hertz, 700))
