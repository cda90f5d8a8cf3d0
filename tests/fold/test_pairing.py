import json

import numpy as np
import onnx
import pytest

import rewriter
from rewriter.runtime import Stream
from support import (
    Lstm,
    Rnn,
    assert_close,
    graph,
    normal,
    output,
    placeholder,
    run_onnx,
    run_tensorflow,
    tf,
    unroll,
    v1,
)


def pairs(report):
    return {pair.input: (pair.output, pair.holds) for pair in report.states}


@pytest.mark.parametrize("fold", [True, False])
def test_the_final_state_is_restored_where_freezing_pruned_it(convert, fold):
    with graph() as made:
        outputs, final = unroll(Lstm(), placeholder("x", None, 5, 3), [placeholder(name, None, 4) for name in "hc"])
        output(tf.stack(outputs))
    report, feed = convert(made, fold=fold), {"x:0": normal(2, 5, 3), "h:0": normal(2, 4), "c:0": normal(2, 4)}
    stored = {entry.key: entry.value for entry in onnx.load(report.target).metadata_props}["rewriter.state"]
    assert json.loads(stored) == [{"input": "c:0", "output": "next_c:0"}, {"input": "h:0", "output": "next_h:0"}]
    results = run_onnx(report.target, feed)
    assert_close([results["next_h:0"], results["next_c:0"]], run_tensorflow(made, final, feed))
    assert ("LSTM" in report.onnx_ops) == fold


def test_packed_states_are_one_pair_packed_the_same_way(convert):
    with graph() as made:
        steps, finals = placeholder("x", None, 3, 4), []
        for layer in tf.unstack(placeholder("state", 2, 2, None, 4)):
            steps, final = unroll(Lstm(4), steps, tf.unstack(layer)[::-1])
            finals.append(final[::-1])
        output(tf.stack(steps))
    report, feed = convert(made), {"x:0": normal(3, 3, 4), "state:0": normal(2, 2, 3, 4)}
    assert list(pairs(report)) == ["state:0"]
    assert_close(run_onnx(report.target, feed)["next_state:0"], np.array(run_tensorflow(made, finals, feed)))


def one_step():
    with graph() as made:
        a, b, c = (placeholder(name, None, 4) for name in "abc")
        h, c = Lstm(4)(a, [b, c])
        output(h), output(c, "c_out")
    return made


def test_one_step_of_equal_sizes_follows_the_libraries_and_says_so(convert):
    report = convert(one_step())
    assert pairs(report) == {"b:0": ("y:0", "lstm1 h"), "c:0": ("c_out:0", "lstm1 c")}
    assert "Assumed that 'b:0' is the state h" in report.notes[0]


def test_the_user_overrules_the_assumption(convert):
    report = convert(one_step(), state={"a": "y"})
    assert pairs(report) == {"a:0": ("y:0", "lstm1 h"), "c:0": ("c_out:0", "lstm1 c")}
    assert not report.notes


def test_a_named_pair_makes_one_plain_step_recurrent(convert):
    with graph() as made:
        output(Rnn()(placeholder("x", None, 3), [placeholder("h", None, 4)])[0])
    assert not convert(made).layers
    assert [layer.kind for layer in convert(made, state="h=y").layers] == ["RNN"]


def test_a_pair_must_fit(convert):
    with graph() as made:
        output(placeholder("x", None, 3)[:, :2])
    with pytest.raises(rewriter.UsageError, match="differ in shape"):
        convert(made, state="x=y")


def test_a_state_from_the_middle_of_a_layer_is_never_passed_off_as_final(convert):
    with graph() as made:
        cell, steps = Lstm(), tf.unstack(placeholder("x", None, 5, 3), axis=1)
        h, c = unroll(cell, steps[:2], [placeholder(name, None, 4) for name in "hc"])[1]
        output(unroll(cell, steps[2:], [tf.clip_by_value(h, -0.1, 0.1), c])[1][0])
    report = convert(made)
    assert not report.states
    assert "--state c:0=OUT" in " ".join(report.notes)


def test_a_layer_whose_middle_step_differs_ends_at_its_last_step(convert):
    with graph() as made:
        cell, steps = Lstm(), tf.unstack(placeholder("x", None, 5, 3), axis=1)
        states = unroll(cell, steps[:2], [placeholder(name, None, 4) for name in "hc"])[1]
        output(unroll(cell, steps[3:], Lstm()(steps[2], states))[1][0])
    assert pairs(convert(made))["h:0"][0] == "y:0"


def test_a_placeholder_that_starts_two_states_is_left_to_the_user(convert):
    with graph() as made:
        output(unroll(Lstm(), placeholder("x", None, 3, 3), [placeholder("start", None, 4)] * 2)[1][0])
    report = convert(made)
    assert not report.states
    assert "starts more than one state" in report.notes[0]


def test_a_state_that_is_blended_after_its_only_step_is_left_to_the_user(convert):
    with graph() as made:
        old = [placeholder(name, None, 4) for name in "hc"]
        h, c = Lstm()(placeholder("x", None, 3), old)
        output(0.9 * h + 0.1 * old[0]), output(tf.clip_by_value(c, -1, 1), "clipped")
    report = convert(made)
    assert list(pairs(report)) == ["c:0"]
    assert "not 'clipped:0'" in report.notes[0]
    assert "'y:0' blends it" in report.notes[1]


def test_a_placeholders_default_is_the_initial_state(convert):
    with graph() as made:
        x, learned = placeholder("x", None, 3, 3), tf.constant(normal(1, 4))
        h = v1.placeholder_with_default(tf.tile(learned, [tf.shape(x)[0], 1]), [None, 4], "h")
        output(unroll(Rnn(), x, [h])[1][0])
    x = normal(2, 3, 3)
    assert_close(Stream(convert(made).target)(x)["y:0"], run_tensorflow(made, "y:0", {"x:0": x}))


@pytest.mark.parametrize("fold", [True, False])
def test_rows_of_a_packed_state_whose_sizes_are_all_alike(convert, fold):
    with graph() as made:
        final = unroll(Lstm(), placeholder("x", 2, 3, 3), tf.unstack(placeholder("state", 2, 2, 4)))[1]
        output(tf.stack(final))
    stream = Stream(convert(made, state="state=y", fold=fold).target)
    stream(normal(2, 3, 3))
    stream.reset([1])
    assert stream.save()["state:0"].any(2).tolist() == [[True, False], [True, False]]


def test_a_free_state_beside_an_input_of_fixed_batch_size(convert):
    with graph() as made:
        output(unroll(Rnn(), placeholder("x", 2, 3, 3), [placeholder("h", None, 4)])[1][0])
    assert [info.shape for info in convert(made).inputs] == [(2, 4), (2, 3, 3)]
