"""Fourier transforms, spectrograms and MFCCs."""

from __future__ import annotations

import functools

import numpy as np

from rewriter._ir import build, ops
from rewriter._ir.build import apply
from rewriter._ir.ops.definition import NeedsConstantError
from rewriter._ir.sizes import fixed
from rewriter._ir.value import FLOAT32, Array, Value
from rewriter._lower.common.registry import common
from rewriter._lower.complex_numbers import ComplexPair, pair_of


@common("Complex")
def _complex(real: Value, imaginary: Value) -> Value:
    return ComplexPair(real, imaginary).value


def _spectrum(whole: Value) -> ComplexPair:
    return ComplexPair(build.output(whole, 0), build.output(whole, 1))


def _joined(whole: Value) -> Value:
    """A free number of bins would be a size of its own in each part."""
    return apply(ops.Complex, *_spectrum(whole))


@common("RFFT")
def rfft(x: Value, length: Value) -> Value:
    return _joined(apply(ops.RealFourier, x, build.take(build.with_rank(length, 1), 0, 0)))


@common("IRFFT", any_type=True)
def _irfft(x: Value, length: Value) -> Value | None:
    pair = pair_of(x)
    return pair and build.output(apply(ops.InverseRealFourier, *pair, build.take(build.with_rank(length, 1), 0, 0)), 0)


def _fft(is_inverse: bool, x: Value) -> Value | None:
    if (pair := pair_of(x)) is None:
        return None
    length = build.length(pair.real, -1)
    return _joined(apply(ops.Fourier, *pair, length, inverse=is_inverse))


common("FFT", any_type=True)(functools.partial(_fft, False))
common("IFFT", any_type=True)(functools.partial(_fft, True))


@common("AudioSpectrogram")
def _spectrogram(audio: Value, *, window_size: int, stride: int, magnitude_squared: bool = False) -> Value:
    """[samples, channels] becomes [channels, frames, bins], by a periodic Hann window."""
    size, step = window_size, stride
    if size < 2 or step < 1:
        raise ValueError("its window or its stride is too small")
    frames = apply(ops.Frames, build.transpose(build.with_rank(audio, 2), (1, 0)), size=size, step=step)
    window = audio.graph.const(np.hanning(size + 1)[:-1], FLOAT32)
    length = audio.graph.const(1 << (size - 1).bit_length(), np.dtype("int32"))
    spectrum = _spectrum(apply(ops.RealFourier, frames * window, length))
    power = apply(ops.Add, *(apply(ops.Square, part) for part in spectrum))
    return power if magnitude_squared else apply(ops.Sqrt, power)


@common("Mfcc")
def _mfcc(power: Value, rate: Value, *, bands: int = 40, count: int = 13, low: float = 20, high: float = 4000) -> Value:
    if rate.scalar is None:
        raise NeedsConstantError("needs a constant sample rate: pin the one that it was trained for", rate, 16000)
    power = build.with_rank(power, 3)
    bank = _mel_bank(fixed(power.dims[2]) or 0, rate.scalar, bands, low, high)
    cosines = np.sqrt(2 / bands) * np.cos(np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(count)))
    energies = apply(ops.Sqrt, power) @ power.graph.const(bank, FLOAT32)
    return apply(ops.Log, apply(ops.Maximum, energies, 1e-12)) @ power.graph.const(cosines, FLOAT32)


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
