"""Spectra and complex arithmetic, judged by TensorFlow at sizes that the check did not draw."""

import numpy as np
import pytest

import rewriter
from support import Gru, graph, loop, output, placeholder, run_onnx, run_tensorflow, tf, weights

signal = tf.signal


def noise(*shape):
    return np.random.default_rng(5).uniform(-1, 1, shape).astype("float32")


def assert_same_signal(report, made, *arrays):
    """A transform's error goes with its largest result, and not with each."""
    for x in arrays:
        expected, got = run_tensorflow(made, "y:0", {"x:0": x}), run_onnx(report.target, {"x:0": x})["y:0"]
        assert got.shape == expected.shape
        assert np.abs(got - expected).max(initial=0) <= 1e-5 * np.abs(expected).max(initial=0)


def parts(z):
    return output(tf.stack([tf.math.real(z), tf.math.imag(z)]))


def of(x):
    return tf.complex(x, 0.5 * tf.reverse(x, [-1]))


TRANSFORMS = {
    "rfft": lambda x, n: signal.rfft(x),
    "rfft, padded": lambda x, n: signal.rfft(x, [2 * n]),
    "rfft, cut": lambda x, n: tf.raw_ops.RFFT(input=x, fft_length=[n // 2]),
    "irfft": lambda x, n: signal.irfft(of(x), [n]),
    "irfft, odd": lambda x, n: signal.irfft(of(x), [7]),
    "fft": lambda x, n: signal.fft(of(x)),
    "ifft": lambda x, n: signal.ifft(of(x)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("length", [10, 2048, None])
def test_transforms(convert, name, length):
    with graph() as made:
        x = placeholder("x", None, 2, length)
        parts(TRANSFORMS[name](x, length or tf.shape(x)[-1]))
    report = convert(made)
    assert ("DFT" in report.onnx_ops) == (length != 10 and (name, length) != ("irfft, odd", 2048))
    assert_same_signal(report, made, noise(3, 2, length or 16))


ARITHMETIC = {
    "products": lambda z, x: z * tf.math.conj(z * (2 - 1j)) + tf.square(z),
    "quotients": lambda z, x: z / (z + 3) - z / 2,
    "polar": lambda z, x: tf.cast(tf.abs(z) * x, "complex64") * tf.exp(1j * tf.cast(tf.math.angle(z), "complex64")),
    "logarithm": lambda z, x: tf.math.log(tf.exp(z) + 3),
    "layout": lambda z, x: tf.reduce_sum(tf.stack(tf.split(tf.pad(z[:, 1:], [[0, 0], [1, 0]]), 2, 1)), 0),
    "selection": lambda z, x: tf.where(x > 0, z, tf.zeros_like(z)),
    "matrices": lambda z, x: z @ tf.complex(weights(4, 2), weights(4, 2)),
    "branches": lambda z, x: tf.cond(tf.reduce_sum(x) > 0, lambda: z, lambda: -z * z),
    "wider": lambda z, x: tf.cast(tf.cast(z, "complex128") * 1j, "complex64"),
}


@pytest.mark.parametrize("name", ARITHMETIC)
def test_complex_arithmetic(convert, name):
    with graph() as made:
        x = placeholder("x", None, 4)
        parts(ARITHMETIC[name](of(x), x))
    assert_same_signal(convert(made), made, noise(3, 4), -noise(3, 4))


def masked_in_the_spectrum(x):
    spectrum = signal.stft(x, 16, 4)
    mask = tf.sigmoid(loop(Gru(9, 9), tf.abs(spectrum))[0])
    return signal.inverse_stft(spectrum * tf.cast(mask, "complex64"), 16, 4, window_fn=signal.inverse_stft_window_fn(4))


def cepstrum(x):
    mel = tf.abs(signal.stft(x, 20, 8, pad_end=True)) @ signal.linear_to_mel_weight_matrix(4, 17, 8000)
    return signal.mfccs_from_log_mel_spectrograms(tf.math.log(mel + 0.1))


PIPELINES = {
    "frame": lambda x: signal.frame(x, 6, 4),
    "frame, padded": lambda x: signal.frame(x, 6, 4, pad_end=True),
    "overlap and add": lambda x: signal.overlap_and_add(signal.frame(x, 7, 3), 2),
    "there and back": masked_in_the_spectrum,
    "cepstrum": cepstrum,
}


@pytest.mark.parametrize("name", PIPELINES)
def test_signals_of_any_length(convert, name):
    with graph() as made:
        output(PIPELINES[name](placeholder("x", None, None)))
    report = convert(made)
    if name == "there and back":
        assert (report.inputs[0].shape, len(report.layers)) == (("batch", "time"), 1)
    assert_same_signal(report, made, noise(1, 37), noise(4, 100))


def speech_features(rate, squared=True):
    with graph() as made:
        audio = placeholder("x", None, None)
        power = tf.raw_ops.AudioSpectrogram(input=audio, window_size=100, stride=40, magnitude_squared=squared)
        features = tf.raw_ops.Mfcc(
            spectrogram=power, sample_rate=rate(), filterbank_channel_count=12, dct_coefficient_count=3
        )
        output(tf.concat([features, power], 2))
    return made


@pytest.mark.parametrize(("rate", "squared"), [(8000, True), (16000, False), (44100, True)])
def test_spectrogram_and_mfcc(convert, rate, squared):
    made = speech_features(lambda: rate, squared)
    assert_same_signal(convert(made), made, noise(333, 2), noise(100, 1), noise(99, 1))


def test_a_sample_rate_that_is_fed_must_be_pinned(convert):
    made = speech_features(lambda: placeholder("rate", dtype="int32"))
    with pytest.raises(rewriter.ConversionError, match="--pin rate:0=16000") as refusal:
        convert(made)
    assert convert(made, **refusal.value.suggestions[0]).pinned == {"rate:0": 16000}


def test_the_check_feeds_enough_samples_for_some_frames(convert, monkeypatch):
    from rewriter._ir.ops import Frames

    monkeypatch.setattr(Frames, "onnx", lambda self, b, x, right=Frames.onnx: right(self, b, b.op("Abs", x)))
    with pytest.raises(rewriter.MismatchError):
        convert(speech_features(lambda: 8000))


def test_a_complex_output_is_refused(convert):
    with graph() as made:
        output(signal.rfft(placeholder("x", None, 4), name="spectrum"))
    with pytest.raises(rewriter.ConversionError, match="complex numbers"):
        convert(made)
