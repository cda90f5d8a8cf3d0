"""TensorFlow and tf2onnx take seconds to import, so a conversion that can do without them does."""

import numpy as np
import pytest

from support import (
    FIXTURES,
    Lstm,
    assert_close,
    graph,
    loop,
    normal,
    output,
    placeholder,
    python,
    run_onnx,
    run_tensorflow,
    save,
    tf,
    v1,
    variable,
    weights,
)

pytestmark = pytest.mark.slow

SCRIPT = """
import sys
from rewriter._app.cli.main import run
print(run([*sys.argv[1:], "-q"]), *sorted({"tensorflow", "tf2onnx"} & set(sys.modules)))
"""


def status_and_imports(*arguments):
    return python("-c", SCRIPT, *arguments).stdout.split()


@pytest.mark.parametrize("name", ["classifier", "stateful", "tf1/keras_masked_dropout", "tf1/block_cells"])
def test_a_fixture_converts_without_either(tmp_path, name):
    assert status_and_imports(FIXTURES / f"{name}.pb", tmp_path / "out.onnx", "--no-verify") == ["0"]


def test_common_ops_around_a_loop_convert_without_either(tmp_path):
    with graph() as made:
        x = tf.gather(weights(9, 4), placeholder("ids", None, 8, dtype="int32"))
        x = tf.nn.max_pool1d(tf.nn.gelu(tf.nn.conv1d(x, weights(3, 4, 3), 1, "SAME")), 2, 2, "VALID")
        scores = tf.einsum("...i,ij->...j", loop(Lstm(), x)[0], weights(4, 5))
        output(tf.math.log1p(tf.math.top_k(tf.nn.softmax(scores), 2).values))
    assert status_and_imports(save(made, tmp_path / "model.pb"), tmp_path / "out.onnx", "--no-verify") == ["0"]
    feed = {"ids:0": np.arange(8, dtype="int32")[None]}
    assert_close(run_onnx(tmp_path / "out.onnx", feed)["y:0"], run_tensorflow(made, "y:0", feed))


def test_verifying_leaves_tensorflow_to_a_worker(tmp_path):
    assert status_and_imports(FIXTURES / "classifier.pb", tmp_path / "out.onnx") == ["0"]


def test_so_do_a_checkpoint_and_a_foreign_op(tmp_path):
    with graph():
        kernel = variable(4, 3)
        output(tf.linalg.band_part(placeholder("x", None, 4) @ tf.linalg.band_part(kernel, 1, 0), 2, 0))
        with v1.Session() as session:
            session.run(kernel.initializer)
            feed = {"x:0": normal(5, 4)}
            expected, prefix = session.run("y:0", feed), v1.train.Saver().save(session, str(tmp_path / "model"))
    assert status_and_imports(prefix, tmp_path / "out.onnx") == ["0"]
    assert_close(run_onnx(tmp_path / "out.onnx", feed)["y:0"], expected)


def test_so_do_a_page_and_a_pattern_that_names_a_foreign_op(tmp_path):
    (patterns := tmp_path / "bands.py").write_text(
        "from rewriter.patterns import onnx_op, op, rule\n"
        "@rule(opset=13)\n"
        "def determinant(x):\n"
        "    return op.MatrixDeterminant(x), onnx_op.Det(x)\n"
    )
    with graph() as made:
        output(tf.linalg.band_part(placeholder("x", 3, 3), 1, 0))
    model = save(made, tmp_path / "model.pb")
    assert status_and_imports("inspect", model, "--html", tmp_path / "page.html", "--patterns", patterns) == ["0"]
    assert "model.pb" in (tmp_path / "page.html").read_text()


def test_a_missing_package_is_named(tmp_path):
    script = f"import sys; sys.modules['onnx_ir'] = None{SCRIPT}"
    result = python("-c", script, FIXTURES / "classifier.pb", tmp_path / "out.onnx", "--no-verify")
    assert result.stdout.split() == ["2"]
    assert "The converter needs 'onnx_ir', which is not installed." in result.stderr


def test_the_command_imports_sympy_only_when_it_is_used(tmp_path):
    script = """
import sys
from rewriter._app.cli.main import main
print(main(), "sympy.core" in sys.modules)
import onnx_ir
print(onnx_ir.SymbolicDim("n") + 1)
"""
    printed = python("-c", script, FIXTURES / "classifier.pb", tmp_path / "out.onnx", "--no-verify", "-q").stdout
    assert printed.splitlines() == ["0 False", "n + 1"]
