import numpy as np
import pytest

import rewriter
from support import assert_close, checkpoint, graph, output, placeholder, run_onnx, save, tf, v1, variable

X = np.float32([[1, -2, 3]])


def test_any_tensors_are_fixed(cli, tmp_path):
    with graph() as made:
        halves = tf.split(placeholder("both", 6), 2, name="halves")
        rate = tf.cast(placeholder("rate", dtype="int32"), "float32")
        is_loud = tf.cast(tf.equal(placeholder("mode", dtype="string"), "loud, clear"), "float32")
        output(placeholder("x", None, 3) * halves[0] * rate + halves[1] + is_loud)
    source, target = save(made, tmp_path / "model.pb"), tmp_path / "out.onnx"
    pins = ["rate=2", "halves:0=[1, 0, -1]", "halves:1=0.5", "mode=loud, clear"]
    result = cli(source, target, *(word for pin in pins for word in ("--pin", pin)))
    assert "rate:0 = 2" in result.out, result.err
    assert_close(run_onnx(target, {"x:0": X})["y:0"], [[3.5, 1.5, -4.5]])
    assert cli("verify", source, target).status == 0


@pytest.mark.parametrize("as_functions", [False, True])
def test_a_tensor_inside_a_loop(convert, as_functions):
    with graph(as_functions) as made:

        def step(k, x):
            return k + 1, x * tf.reduce_max(x, name="factor")

        output(tf.while_loop(lambda k, x: k < 3, step, (0, placeholder("x", 1, 3)), name="loop")[1])
    name = "loop/body/factor" if as_functions else "loop/factor"
    assert_close(run_onnx(convert(made, pin={name: 2}).target, {"x:0": X})["y:0"], 8 * X)


def test_a_variable(convert, tmp_path):
    with graph() as made:
        output(placeholder("x", None, 3) * v1.Variable(0.5, name="gain", use_resource=False) + 0 * variable(3))
    assert_close(
        run_onnx(convert(checkpoint(made, tmp_path), pin={"gain": np.float32(3)}).target, {"x:0": X})["y:0"], 3 * X
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pin": "n"}, "TENSOR=VALUE"),
        ({"pin": "n=1.5"}, "whole numbers"),
        ({"pin": "n=many"}, "whole numbers"),
        ({"pin": "n=[1,2]"}, r"shape \[2\]"),
        ({"pin": "x=1"}, r"it has \[-1, 3\]"),
        ({"pin": ["n=1", "n=2"]}, "two values"),
        ({"pin": "n=1", "inputs": "n"}, "Both"),
        ({"pin": "m=1"}, "not in the graph"),
    ],
)
def test_bad_pins(convert, options, message):
    with graph() as made:
        output(placeholder("x", None, 3) * tf.cast(placeholder("n", dtype="int32"), "float32"))
    with pytest.raises(rewriter.UsageError, match=message):
        convert(made, **options)
