import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import rewriter
from rewriter._prepare.writes import Writes
from rewriter._verify.domains import Domain
from rewriter._verify.draws import Style, draw
from support import FIXTURES, Rnn, graph, normal, output, placeholder, save, simple_model, tf, unroll, v1, weights


def tampered(report, change):
    model = onnx.load(report.target)
    change(model)
    onnx.save(model, report.target)
    return report.source, report.target


def change_pairs(change):
    def apply(model):
        entry = next(entry for entry in model.metadata_props if entry.key == "rewriter.state")
        entry.value = json.dumps(change(json.loads(entry.value)))

    return apply


@pytest.mark.parametrize("layer", [1, 2])
def test_a_bias_that_is_two_percent_off_is_caught(convert, layer):
    def change(model):
        bias = next(tensor for tensor in model.graph.initializer if tensor.name == f"LSTM_{layer}.B")
        bias.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(bias) * np.float32(1.02), bias.name))

    with pytest.raises(rewriter.MismatchError, match="'scores:0' differs"):
        rewriter.verify(*tampered(convert(FIXTURES / "classifier.pb"), change))


def test_a_chain_that_amplifies_rounding_raises_no_false_alarm(convert):
    with graph() as made:
        cell = Rnn(units=48)
        cell.kernel *= 0.5
        output(unroll(cell, placeholder("x", None, 60, 3))[1][0])
    [comparison] = convert(made).verification.comparisons
    assert 5e-6 < comparison.error < comparison.tolerance < 1e-2


def test_a_chaotic_chain_is_not_called_verified(convert):
    with graph() as made:
        output(unroll(Rnn(units=64), placeholder("x", None, 150, 3))[1][0])
    assert "rounding alone" in convert(made, status="unavailable").verification.reason


def swapped(pairs):
    return [pair | {"output": other["output"]} for pair, other in zip(pairs, pairs[::-1])]


def test_swapped_h_and_c_are_caught(convert):
    with pytest.raises(rewriter.MismatchError):
        rewriter.verify(*tampered(convert(FIXTURES / "stateful.pb"), change_pairs(swapped)))


def test_swapped_placeholder_states_are_caught(convert):
    def change(pairs):
        return [pair | {"output": "y:0"} for pair in pairs]

    with graph() as made:
        output(-unroll(Rnn(), placeholder("x", None, 3, 3), [placeholder("h", None, 4)])[1][0])
    with pytest.raises(rewriter.MismatchError):
        rewriter.verify(*tampered(convert(made), change_pairs(change)))


def test_a_lost_initial_value_is_caught(convert):
    with graph() as made:
        output(v1.Variable([5.0]).assign_add(placeholder("x", 1)))
    forget = change_pairs(lambda pairs: [{key: pair[key] for key in ("input", "output")} for pair in pairs])
    with pytest.raises(rewriter.MismatchError):
        rewriter.verify(*tampered(convert(made, outputs="y"), forget))


def test_a_dropped_write_is_caught(convert, monkeypatch, tmp_path):
    with graph() as made:
        total = v1.Variable([0.0])
        total.assign(output(total + placeholder("x", 1)), read_value=False)
    assert convert(made, outputs="y").states
    before = (tmp_path / "model.onnx").read_bytes()
    monkeypatch.setattr(Writes, "_read_by", lambda *arguments: set())
    with pytest.raises(rewriter.MismatchError):
        convert(made, outputs="y")
    assert (tmp_path / "model.onnx").read_bytes() == before


def test_a_file_from_another_converter(tmp_path):
    import tf2onnx

    source, target = FIXTURES / "classifier.pb", tmp_path / "theirs.onnx"
    with graph() as made:
        output(tf.gather(weights(5, 2), placeholder("ids", None, 3, dtype="int32")))
    tf2onnx.convert.from_graph_def(made.as_graph_def(), None, ["ids:0"], ["y:0"], output_path=str(target))
    assert rewriter.verify(save(made, tmp_path / "model.pb"), target).status == "passed"
    with pytest.raises(rewriter.MismatchError, match="is not in"):
        rewriter.verify(source, target)
    with pytest.raises(rewriter.LoadError, match="not an ONNX model"):
        rewriter.verify(target, source)


def test_inputs_outside_a_logarithms_domain_are_drawn_again(convert):
    with graph() as made:
        output(tf.math.log(placeholder("x", None, 8)))
    assert convert(made).verification.calls >= 6


def test_a_search_that_fails_stays_small_and_gives_the_first_reason(convert):
    with graph() as made:
        x = placeholder("x", None, 20000)
        with tf.control_dependencies([v1.Assert(tf.shape(x)[0] > 90000, ["give", 90001, "rows"])]):
            output(-x)
    assert "give] [90001] [rows" in convert(made, "unavailable").verification.reason


def test_an_input_too_large_to_draw_leaves_the_model_unverified(convert):
    with graph() as made:
        output(-placeholder("x", 40000, 10000))
    assert "[40000, 10000] is too large to draw" in convert(made, "unavailable").verification.reason


def test_samples_are_used_and_split_to_fit_a_fixed_batch(convert, tmp_path):
    with graph() as made:
        x = placeholder("x", 1, None)
        with tf.control_dependencies([tf.debugging.assert_greater(x, 50.0)]):
            output(-x)
    assert "--samples" in convert(made, status="unavailable").verification.reason
    np.savez(tmp_path / "real.npz", x=normal(4, 22).astype(float) + 60)
    assert convert(made, samples=tmp_path / "real.npz").verification.calls == 4


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"z": normal(1, 6, 3)}, "lacks 'x:0' and holds 'z'"),
        ({"x:0": normal(1, 5, 3)}, r"are float32 \[1, 5, 3\]"),
        ({"x": normal(0, 6, 3)}, "no empty array"),
        ({"x": np.array([print])}, "Cannot read the samples"),
    ],
)
def test_bad_samples(convert, tmp_path, arrays, message):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(rewriter.RewriterError, match=message) as caught:
        convert(simple_model(), samples=tmp_path / "bad.npz")
    assert caught.value.exit_status == 2


def test_drawn_lengths_and_masks_cover_the_hard_cases():
    random = np.random.default_rng(0)
    assert draw(random, "int32", [5], Domain(is_length=True, longest=9), 0, 1, Style.ANY).tolist() == [9, 0, 5, 1, 8]
    live = draw(random, "float32", [5, 3, 2], Domain(padding=0), 0, 1, Style.ANY).any(2)
    assert live.astype(int).tolist() == [[1, 0, 1], [0, 1, 1], [1, 1, 0], [0, 0, 0], [1, 1, 1]]


@pytest.mark.parametrize("in_a_function", [False, True])
def test_an_op_that_writes_a_file_is_never_run(convert, tmp_path, in_a_function):
    def build(x):
        with tf.control_dependencies([tf.io.write_file(str(tmp_path / "touched"), "text")]):
            return tf.identity(-x)

    with graph() as made:
        output((tf.function(build) if in_a_function else build)(placeholder("x", 2)))
    assert "(WriteFile) could reach files" in convert(made, status="unavailable").verification.reason
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("kind", ["ReadFile", "PyFuncStateless"])
def test_constant_folding_never_reads_a_file_or_calls_python(convert, tmp_path, kind):
    called = []
    (tmp_path / "number").write_text("3")
    with graph() as made:
        if kind == "ReadFile":
            number = tf.strings.to_number(tf.io.read_file(str(tmp_path / "number")))
        else:
            number = tf.reshape(v1.py_func(lambda x: called.append(x) or x, [1.0], tf.float32, stateful=False), [])
        output(placeholder("x", 2) * number)
    with pytest.raises(rewriter.ConversionError, match=rf"\({kind}\) could reach files"):
        convert(made)
    assert not called


def test_a_masked_logit_does_not_hide_an_error_in_the_others(convert):
    def change(model):
        [offset] = model.graph.initializer
        offset.CopyFrom(numpy_helper.from_array(np.float32([0.51, -1e9]), offset.name))

    with graph() as made:
        output(placeholder("x", None, 2) + [0.5, -1e9])  # noqa: RUF005
    with pytest.raises(rewriter.MismatchError):
        rewriter.verify(*tampered(convert(made), change))
