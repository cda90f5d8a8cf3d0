import json

import numpy as np
import pytest

import rewriter
from rewriter.testing import assert_does_not_fold, assert_folds
from support import (
    FIXTURES,
    ROOT,
    Cell,
    Gru,
    Lstm,
    graph,
    loop,
    output,
    placeholder,
    python,
    simple_model,
    tf,
    unroll,
    v1,
    zeros,
)

EXAMPLE = ROOT / "docs" / "examples" / "update_gate_rnn.py"


@pytest.fixture
def pattern(tmp_path):
    def write(text):
        (path := tmp_path / "mine.py").write_text("from rewriter.patterns import *\n" + text)
        return path

    return write


class UpdateGate(Cell):
    gates = 2

    def __call__(self, x, states):
        z, n = self.products(x, states[0])
        return [states[0] + tf.sigmoid(z) * (tf.tanh(n) - states[0])]


def test_a_contributed_cell_gets_loops_directions_masks_and_state():
    with graph() as made:
        x, live = placeholder("x", None, 5, 3), placeholder("live", None, 5, dtype="bool")
        both = loop(UpdateGate(), x)[0] + loop(UpdateGate(), x[:, ::-1])[0][:, ::-1]
        cell, h = UpdateGate(4), placeholder("h", None, 4)
        for time in range(5):
            h = tf.where(live[:, time, None], cell(both[:, time], [h])[0], h)
        output(h)
    report = assert_folds(made, {"GRU": 2}, patterns=EXAMPLE)
    assert [(layer.direction, layer.masked) for layer in report.layers] == [("bidirectional", False), ("forward", True)]
    assert [(pair.input, pair.output) for pair in report.states] == [("h:0", "y:0")]


def test_a_gate_that_is_tied_to_another(pattern):
    class MinimalGatedUnit(Cell):
        gates = 2

        def __call__(self, x, states):
            f = tf.sigmoid(self.products(x, states[0])[0])
            return [(1 - f) * states[0] + f * tf.tanh(self.products(x, f * states[0])[1])]

    mine = pattern("""
@cell
def minimal_gated_unit(x, h):
    f = gate(affine(x, h))
    n = activation(affine(x, f * h))
    return GRU(h=(1 - f) * h + f * n, update=1 - f, reset=f, candidate=n)
""")
    assert assert_folds(simple_model(MinimalGatedUnit), "GRU", patterns=mine).layers[0].pattern == "minimal_gated_unit"


def test_a_cell_whose_gates_do_not_read_h(pattern):
    with graph() as made:
        x = placeholder("x", None, 5, 3)
        kernel = np.random.default_rng(0).normal(size=(3, 12)).astype("f")
        c = zeros(x, 4)
        for step in tf.unstack(x, axis=1):
            f, o, g = tf.split(step @ kernel, 3, 1)
            c = tf.sigmoid(f) * c + tf.tanh(g)
            h = tf.sigmoid(o) * c
        output(h)
    mine = pattern("""
@cell
def quasi(x, h, c):
    f, o, g = gate(affine(x)), gate(affine(x)), activation(affine(x))
    c_next = f * c + g
    return LSTM(h=o * activation(c_next), c=c_next, input=1, forget=f, output=o, candidate=g)
""")
    assert all(layer.pattern == "quasi" for layer in assert_folds(made, "LSTM", patterns=mine).layers)


@pytest.mark.parametrize("kind", [Lstm, Gru])
def test_a_new_spelling_serves_every_cell(pattern, kind):
    mine = pattern('@spelling("Tanh")\ndef by_sigmoid(x):\n    return 2 * op.Sigmoid(2 * x) - 1\n')
    made = simple_model(lambda: kind(activation=lambda x: tf.sigmoid(x * 2) * 2 - 1))
    assert assert_does_not_fold(made).unfolded
    assert_folds(made, kind.__name__.upper(), patterns=mine.parent)


def test_a_spelling_may_end_in_a_foreign_op(pattern):
    mine = pattern('@spelling("Tanh")\ndef there_and_back(x):\n    return op.Erfinv(op.Erf(op.Tanh(x)))\n')
    with graph() as made:
        cell = Gru(activation=lambda x: tf.math.erfinv(tf.math.erf(tf.tanh(x))))
        output(unroll(cell, placeholder("x", 2, 5, 3), [tf.zeros([2, 4])])[1][0])
    assert_folds(made, "GRU", patterns=mine)


def test_a_rule_with_several_onnx_ops(pattern):
    mine = pattern("@rule()\ndef soft(x):\n    return op.Log(op.Exp(x) + 1) * 2, onnx_op.Mul(onnx_op.Softplus(x), 2)\n")
    with graph() as made:
        output(2 * tf.math.log(1 + tf.exp(placeholder("x", None, 3))))
    assert assert_folds(made, "Softplus", patterns=mine).onnx_ops == {"Mul": 1, "Softplus": 1}


def test_a_given_pattern_goes_before_a_built_in_one(pattern):
    mine = pattern("@cell\ndef mine(x, h):\n    return RNN(h=activation(affine(x) + affine(h)))\n")
    with graph() as made:
        cell = Cell()
        output(
            unroll(lambda x, s: [tf.tanh(cell.products(x, s[0])[0])], placeholder("x", 2, 3, 3), [tf.zeros([2, 4])])[1][
                0
            ]
        )
    assert assert_folds(made, "RNN", patterns=mine).layers[0].pattern == "mine"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def f(:\n", r"mine.py:2 is broken"),
        ("@cell\ndef f(x, h):\n    return RNN(h=oops)\n", r"mine.py:4 is broken: name 'oops'"),
        ("@cell\ndef f(x, h):\n    return RNN(h=activation(x * h))\n", "only be an operand of affine"),
        (
            "@cell\ndef f(x, h):\n    z, n = gate(affine(x, h)), activation(affine(x, h))\n"
            "    return GRU(h=z * n + (1 - z) * h, update=z, reset=1, candidate=n)\n",
            r"mine.py:2 is broken: the equations are not those of the ONNX op",
        ),
        ('@spelling("Swish")\ndef f(x):\n    return x\n', "no activation 'Swish'"),
        ("", "declares no pattern"),
    ],
)
def test_a_broken_pattern_file(pattern, text, message):
    with pytest.raises(rewriter.LoadError, match=message):
        rewriter.inspect(FIXTURES / "stateful.pb", patterns=pattern(text))


def test_an_installed_package_is_loaded_but_not_one_that_lies_in_the_working_folder(tmp_path):
    (tmp_path / "extra.py").write_text(EXAMPLE.read_text())
    (info := tmp_path / "extra-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: extra\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[rewriter.patterns]\nextra = extra\n")
    installed = python("-m", "rewriter", "patterns", "--json", env={"PYTHONPATH": str(tmp_path)})
    lying_around = python("-m", "rewriter", "patterns", "--json", cwd=tmp_path, env={"PYTHONPATH": str(ROOT)})
    assert [json.loads(run.stdout)[0]["name"] for run in (installed, lying_around)] == [
        "update_gate_rnn",
        "gru_reset_before",
    ]


def test_the_helpers_can_fail():
    with pytest.raises(AssertionError, match="pattern expects"):
        assert_folds(FIXTURES / "original_lstm.pb", "LSTM")
    with pytest.raises(AssertionError, match="Expected nothing to fold"):
        assert_does_not_fold(simple_model())


def test_explain_gives_one_finding_with_its_equation(cli):
    [miss] = json.loads(cli("explain", FIXTURES / "original_lstm.pb", "--json").out)["misses"]
    [stop] = miss["stops"]
    assert (miss["pattern"], miss["steps"]) == ("coupled_lstm", 12)
    assert (stop["expected"], stop["found"]) == ("f * c + g - f * g", "Add(Add, Mul)")
    assert (ROOT / "patterns/lstm.py").read_text().splitlines()[int(stop["source"].split(":")[1]) - 1].strip() == stop[
        "equation"
    ]


def test_explain_for_one_pattern_or_one_node(cli):
    assert "lstm:" in cli("explain", FIXTURES / "original_lstm.pb", "--pattern", "lstm").out
    assert "coupled_lstm:" in cli("explain", FIXTURES / "original_lstm.pb", "--at", "step4/gate").out
    assert "part of a step that a pattern matches" in cli("explain", FIXTURES / "stateful.pb", "--at", "Sigmoid_4").out
    assert "Near miss" not in cli("explain", FIXTURES / "stateful.pb", "--pattern", "lstm").out
    assert "The loaded ones are" in cli("explain", FIXTURES / "stateful.pb", "--pattern", "nothing").err


@pytest.mark.parametrize(
    ("model", "node", "kind"),
    [
        ("classifier.pb", "layer1/Sigmoid_40", "LSTM"),
        ("classifier.pb", "layer0/Sigmoid", "LSTM"),
        ("update_gate_rnn.pb", "step11/h", "GRU"),
        ("tf1/dynamic_variational_dropout.pb", "rnn/while/lstm_cell/Sigmoid", "LSTM"),
    ],
)
def test_extract_keeps_the_cell_and_none_of_the_weights(cli, tmp_path, model, node, kind):
    assert cli("extract", FIXTURES / model, "--at", node, "-o", tmp_path / "cut.pb").status == 0
    assert [layer.steps for layer in assert_folds(tmp_path / "cut.pb", kind, patterns=EXAMPLE).layers] == [3]

    def numbers(path):
        nodes = v1.GraphDef.FromString(path.read_bytes()).node
        arrays = [tf.make_ndarray(node.attr["value"].tensor) for node in nodes if node.op == "Const"]
        return {number for array in arrays if array.dtype == "f" and array.ndim for number in array.flat} - {0, 1}

    assert numbers(tmp_path / "cut.pb") and not numbers(tmp_path / "cut.pb") & numbers(FIXTURES / model)
    assert node.split("/")[0].encode() not in (tmp_path / "cut.pb").read_bytes()
