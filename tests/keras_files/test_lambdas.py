"""A Lambda's bytecode is read as data. fixtures/keras/lambdas.py had each real Python write it."""

import base64
import contextlib
import json

import numpy as np
import pytest
from keras_support import KERAS, keras_2, randomised, saved

import rewriter
from rewriter._front.keras.lambdas.marshalled import UnreadableError
from rewriter._front.keras.lambdas.stored import read_function
from rewriter.runtime import Stream
from support import FIXTURES, assert_close, normal, tf

STORED = json.loads((FIXTURES / "keras/lambdas.json").read_text())
K = keras_2.backend


def in_python(source):
    names = {"K": K, "keras": keras_2, "tf": tf, "n": 2}
    exec(source if source.startswith("def") else f"f = {source}", names)
    return names["f"]


@pytest.mark.parametrize("python", STORED)
def test_each_python_gives_the_function_that_was_written(python):
    x = tf.constant(normal(2, 4, 3))
    for source, stored in STORED[python]["read"].items():
        assert_close(read_function(stored, None, 2)(x), in_python(source)(x))


@pytest.mark.parametrize("python", STORED)
def test_anything_else_is_refused(python):
    for stored in STORED[python]["refused"].values():
        with pytest.raises(UnreadableError):
            read_function(stored, None, 2)


def test_the_text_is_the_same_in_each_python():
    texts = {read_function(each["read"]["lambda x: x[:, -1, :]"], None, 2).text for each in STORED.values()}
    assert texts == {"x -> x[:, -1, :]"}


def test_damaged_bytecode_is_refused_or_is_arithmetic_still():
    random, refused = np.random.default_rng(0), 0
    for code, *rest in (stored for each in STORED.values() for stored in each["read"].values()):
        for _ in range(10):
            data = bytearray(base64.b64decode(code))
            data[random.integers(len(data))] = random.integers(256)
            refused += 1
            with contextlib.suppress(UnreadableError):
                read_function([base64.b64encode(data).decode(), *rest], None, 2)
                refused -= 1
    assert refused > 500


def test_a_constant_cannot_exhaust_the_machine():
    for source in ("lambda x: [x] * 999999999", "lambda x, n=9: n ** n ** n ** n"):
        function = in_python(source)
        stored = keras_2.src.utils.generic_utils.func_dump(function)
        with pytest.raises((TypeError, OverflowError)):
            read_function(stored, None, 2)(1)


@pytest.mark.parametrize("version, suffix", [(2, "h5"), (2, "keras"), (3, "h5"), (3, "keras")])
def test_a_model_with_a_lambda_needs_no_flag(convert, tmp_path, version, suffix):
    keras, x = KERAS[version], normal(2, 5, 3)
    pooling = keras.layers.Lambda(lambda x, by: tf.reduce_sum(x, axis=1) / by, arguments={"by": 4}, name="pool")
    layers = [keras.Input((5, 3)), keras.layers.GRU(4, return_sequences=True), pooling, keras.layers.Dense(2, name="y")]
    model = randomised(keras.Sequential(layers))
    report = convert(saved(model, tmp_path / f"model.{suffix}"))
    assert_close(Stream(report.target)(x)["y"], model(x).numpy())
    assert any("Read the Lambda layer 'pool' as x -> tf.reduce_sum(x, axis=1) / 4" in note for note in report.notes)


def test_the_refusal_says_what_was_not_read(convert, tmp_path):
    model = keras_2.Sequential([keras_2.Input((3,)), keras_2.layers.Lambda(lambda x: tf.sort(x), name="odd")])
    with pytest.raises(rewriter.LoadError, match=r"the Lambda layer 'odd', which calls tf\.sort"):
        convert(saved(model, tmp_path / "model.h5"))
