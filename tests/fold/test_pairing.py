import json

import numpy as np
import onnx
import pytest

import rewriter
from rewriter.runtime import Stream
from support import (
    Gru,
    Lstm,
    Rnn,
    assert_agrees,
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
    assert "'b:0' is the state h" in report.notes[0]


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


def test_a_state_that_is_blended_or_clipped_after_its_only_step(convert):
    with graph() as made:
        old = [placeholder(name, None, 4) for name in "hc"]
        h, c = Lstm()(placeholder("x", None, 3), old)
        output(0.9 * h + 0.1 * old[0]), output(tf.clip_by_value(c, -1, 1), "clipped")
    assert pairs(convert(made)) == {"h:0": ("y:0", "lstm1 h"), "c:0": ("clipped:0", "lstm1 c")}


def by_length(steps, lengths):
    return tf.gather_nd(tf.stack(steps), tf.stack([lengths - 1, tf.range(2)], 1))


HANDED_ON = {
    "earlier": lambda steps, lengths: steps[5],
    "clipped": lambda steps, lengths: tf.clip_by_value(steps[-1], -0.1, 0.1),
    "reset": lambda steps, lengths: steps[-1] * tf.cast(lengths > 2, tf.float32)[:, None],
    "by_length": by_length,
    "by_flat_index": lambda steps, lengths: tf.gather(tf.concat(steps, 0), (lengths - 1) * 2 + tf.range(2)),
}


@pytest.mark.parametrize("chosen", [(), "y"])
@pytest.mark.parametrize(("cell", "packed"), [(Gru, False), (Lstm, False), (Lstm, True)])
@pytest.mark.parametrize("name", HANDED_ON)
def test_the_graphs_own_output_for_the_next_state_is_the_pair(convert, name, cell, packed, chosen):
    with graph() as made:
        step, lengths, trail = cell(), placeholder("n", 2, dtype="int32"), []
        starts = [placeholder("s", 2, 8)] if packed else [placeholder(key, 2, 4) for key in "hc"[: cell.states]]
        states = tf.split(starts[0], 2, 1) if packed else starts
        for x in tf.unstack(placeholder("x", 2, 8, 3), axis=1):
            trail.append(states := step(x, states))
        output(tf.stack([each[0] for each in trail]))
        ends = [HANDED_ON[name](steps, lengths) for steps in map(list, zip(*trail))]
        ends = [output(end, "end") for end in ([tf.concat(ends, 1)] if packed else ends)]
    report = convert(made, outputs=chosen)
    assert {pair.input: pair.output for pair in report.states} == {a.name: b.name for a, b in zip(starts, ends)}
    stream, state = Stream(report.target), {start: np.zeros(start.shape, "f") for start in starts}
    for _ in range(2):
        feed = {"x:0": normal(2, 8, 3)} | ({} if name in ("earlier", "clipped") else {"n:0": np.int32([2, 7])})
        expected, *following = run_tensorflow(made, ["y:0", *ends], feed | state)
        assert_close(stream(feed)["y:0"], expected)
        state = dict(zip(starts, following))


@pytest.mark.parametrize("head", [lambda steps: tf.nn.relu(steps[-1]), lambda steps: tf.add_n(steps) / 5])
def test_a_prediction_of_the_states_shape_is_not_the_pair(convert, head):
    with graph() as made:
        output(head(unroll(Gru(), placeholder("x", None, 5, 3), [placeholder("h", None, 4)])[0]))
    assert pairs(convert(made))["h:0"][0] == "next_h:0"


def test_an_h_that_is_picked_for_a_prediction_is_not_the_pair_of_an_lstm(convert):
    with graph() as made:
        steps = unroll(Lstm(), placeholder("x", 2, 5, 3), [placeholder(name, 2, 4) for name in "hc"])[0]
        output(by_length(steps, placeholder("n", 2, dtype="int32")))
    assert pairs(convert(made))["h:0"][0] == "next_h:0"


def test_data_that_takes_the_place_of_h_is_no_state(convert):
    with graph() as made:
        cell, slices = Gru(4), (tf.unstack(placeholder(name, None, 3, 4), axis=1) for name in "ab")
        output(tf.stack([cell(a, [b])[0] for a, b in zip(*slices)], 1))
    report = convert(made)
    assert not report.states
    assert_agrees(report, made, *({"a:0": normal(2, 3, 4), "b:0": normal(2, 3, 4)} for _ in range(2)))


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


def test_a_default_that_differs_by_row_needs_its_batch_size_or_is_ignored(convert):
    with graph() as made:
        start = v1.placeholder_with_default(normal(2, 4), [None, 4], "h")
        output(unroll(Gru(), placeholder("x", None, 3, 3), [start])[0][-1] * 2)
    with pytest.raises(rewriter.UsageError, match="differs by row") as refusal:
        convert(made)
    fixed, ignored = refusal.value.suggestions
    assert_agrees(convert(made, **fixed), made, {"x:0": normal(2, 3, 3)})
    assert convert(made, **ignored).states[0].starts_at_zero
