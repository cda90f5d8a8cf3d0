import numpy as np
import onnx
import pytest

import rewriter
from rewriter.runtime import Stream
from support import (
    Gru,
    Lstm,
    assert_agrees,
    assert_close,
    graph,
    loop,
    normal,
    output,
    placeholder,
    run_onnx,
    run_tensorflow,
    save,
    tf,
    unroll,
    v1,
    weights,
    zeros,
)

STEPS = 12


class Clipped(Lstm):
    def __call__(self, x, states):
        i, g, f, o = self.products(x, states[0])
        c = tf.clip_by_value(states[1] * tf.sigmoid(f) + tf.sigmoid(i) * tf.tanh(g), -0.2, 0.2)
        return [tf.tanh(c) * tf.sigmoid(o), c]


def unrolled(cell, x, states=None):
    outputs, finals = unroll(cell, x, states)
    return tf.stack(outputs, 1), finals


def layer(form=unrolled, steps=STEPS, batch=None):
    with graph() as made:
        output(form(Clipped(), placeholder("x", batch, steps, 3))[0])
    return made


def body_ops(report):
    [scan] = [node for node in onnx.load(report.target).graph.node if node.op_type in ("Scan", "Loop")]
    return [node.op_type for each in scan.attribute if each.name == "body" for node in each.g.node]


def random_cell(random):
    """Each state takes part in the next value of each other."""
    matrices = [weights(4, 4) for _ in range(3)]
    unary = [tf.tanh, tf.sigmoid, tf.sin, tf.nn.softmax, tf.abs, lambda a: a * 0.5, lambda a: a[:, ::-1]]
    unary += [lambda a, w=w: a @ w for w in matrices] + [lambda a: a - tf.reduce_mean(a, 1, keepdims=True)]
    binary = [tf.add, tf.multiply, tf.subtract, tf.maximum, lambda a, b: tf.concat([a[:, :1], b[:, 1:]], 1)]
    count = random.integers(1, 4)
    plan = [(random.choice(unary), random.choice(binary), random.random()) for _ in range(random.integers(3, 9))]

    def step(x, states, odd=None):
        values = [x, *states, tf.cos(sum(states[1:], states[0] * x))]
        for number, (one, two, pick) in enumerate(plan):
            values.append(two(one(values[-1]), values[int(pick * len(values))]))
            if number == odd:
                values[-1] = tf.atan(values[-1])
        return [0.3 * tf.tanh(values[-1] + values[-2 - k]) for k in range(count)]  # or it is chaotic

    return step, count, len(plan)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("has_odd_step", [False, True])
def test_a_random_cell_rolls_to_a_size_that_does_not_grow(convert, seed, has_odd_step):
    sizes = []
    for steps in (20, 32):
        with graph() as made:
            random = np.random.default_rng(seed)
            step, count, length = random_cell(random)
            x, place = placeholder("x", [None, 2][seed % 2], steps, 4), random.integers(length)
            odd = [0, steps // 2, steps - 1][seed % 3] if has_odd_step else None
            states, outputs = [zeros(x, 4)] * count, []
            for time, item in enumerate(tf.unstack(x, axis=1)):
                states = step(item, states, place if time == odd else None)
                outputs.append(states[0])
            output(tf.stack(outputs, 1))
        report = convert(made, "skipped", verify=False, outputs="y")
        feed = {"x:0": normal(2, steps, 4)}
        assert_agrees(report, made, feed)
        assert sum(each.steps for each in report.rolled) >= steps - 2 * has_odd_step
        sizes.append(report.onnx_nodes)
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize("form", [unrolled, loop])
def test_the_inputs_product_is_made_before_the_scan(convert, form):
    made = layer(form)
    report = convert(made)
    assert report.onnx_ops["Scan"] == 1 and body_ops(report).count("MatMul") == 1 and "Concat" not in body_ops(report)
    assert [each.steps for each in report.rolled] == [STEPS] and report.unfolded and not report.layers
    assert_agrees(report, made, {"x:0": normal(2, STEPS, 3)})


def test_the_summary_says_rolled_and_why(cli, tmp_path):
    out = cli(save(layer(), tmp_path / "m.pb"), tmp_path / "m.onnx", "--no-verify").out
    assert "Rolled      12 steps at" in out and "not Maximum" in out and "Not folded" not in out


def test_rolling_can_be_turned_off_and_is_no_fold(convert):
    report = convert(layer(), roll=False)
    assert not report.rolled and "Scan" not in report.onnx_ops and report.onnx_nodes > 200
    assert report.unfolded == convert(layer()).unfolded
    with pytest.raises(rewriter.ConversionError, match="--require-fold"):
        convert(layer(), require_fold=True)


def test_a_short_run_stays(convert):
    with graph() as made:
        h, *rest = tf.unstack(placeholder("x", 2, 5, 3), axis=1)
        for x in rest:
            h = tf.maximum(0.9 * h, x)
        output(h)
    assert "Scan" not in convert(made).onnx_ops


def test_layers_with_weights_of_their_own_are_no_steps(convert):
    with graph() as made:
        h = placeholder("x", None, 4)
        for _ in range(STEPS):
            h += tf.sin(h @ weights(4, 4) + weights(4))
        output(h)
    assert not convert(made).rolled


def test_no_product_a_constant_for_each_step_and_a_long_delay(convert):
    with graph() as made:
        x = placeholder("x", None, 30, 3)
        history = [zeros(x, 3)] * 3
        for item in tf.unstack(x, axis=1):
            history.append(tf.sin(history[-1] * weights(3) + item) - 0.5 * history[-3])
        output(tf.stack(history[3:], 1))
    report = convert(made)
    assert [each.steps for each in report.rolled] == [30] and report.onnx_nodes < 25
    assert_agrees(report, made, {"x:0": normal(2, 30, 3)})


@pytest.mark.parametrize("form", [unrolled, loop])
def test_a_rolled_layer_between_folded_ones(convert, form):
    class Stack:
        units, states = 4, 5

        def __init__(self):
            self.cells = Lstm(), Clipped(4), Gru(4)

        def __call__(self, x, states):
            first = self.cells[0](x, states[3:])
            second = self.cells[1](first[0], states[1:3])
            return [*self.cells[2](second[0], states[:1]), *second, *first]

    with graph() as made:
        output(form(Stack(), placeholder("x", None, STEPS, 3))[0])
    report = convert(made)
    assert [each.kind for each in report.layers] == ["LSTM", "GRU"] and len(report.rolled) == 1
    assert_agrees(report, made, {"x:0": normal(2, STEPS, 3)})


def test_both_directions_of_one_cell_with_lengths(convert):
    with graph() as made:
        x, lengths, cell, sides = placeholder("x", None, STEPS, 3), placeholder("n", None, dtype="int32"), Clipped(), []
        for sequence in (x, tf.reverse_sequence(x, lengths, 1, 0)):
            states, outputs = [zeros(x, 4)] * 2, []
            for time, item in enumerate(tf.unstack(sequence, axis=1)):
                new = cell(item, states)
                states = [v1.where(time < lengths, a, b) for a, b in zip(new, states)]
                outputs.append(v1.where(time < lengths, new[0], zeros(x, 4)))
            sides.append(tf.stack(outputs, 1))
        output(sides[0] + tf.reverse_sequence(sides[1], lengths, 1, 0))
    report = convert(made, dynamic_time=True)
    assert [each.steps for each in report.rolled] == [STEPS, STEPS] and report.onnx_nodes < 80
    assert_agrees(report, made, {"x:0": normal(3, STEPS, 3), "n:0": [STEPS, 0, 5]})


def test_a_decoder_that_feeds_itself_is_a_loop(convert):
    with graph() as made:
        table, head, cell, tokens = weights(7, 3), weights(4, 7), Lstm(), placeholder("x", None, dtype="int64")
        states, scores = [zeros(tokens, 4)] * 2, []
        for _ in range(STEPS):
            states = cell(tf.gather(table, tokens), states)
            scores.append(states[0] @ head)
            tokens = tf.argmax(scores[-1], 1)
        output(tf.stack(scores, 1))
    report = convert(made, outputs="y")
    assert report.onnx_ops["Loop"] == 1 and report.onnx_nodes < 30 and not report.states
    assert_agrees(report, made, {"x:0": [1, 6]})


def test_each_rolled_step_draws_anew(convert):
    with graph() as made:
        logits, draws = placeholder("x", 1, 50), []
        for _ in range(STEPS):
            draws.append(tf.random.categorical(logits, 1))
            logits = tf.sin(logits + 0.01 * tf.cast(draws[-1], tf.float32))
        output(tf.concat(draws, 1))
    report = convert(made, outputs="y")
    assert report.rolled
    assert len(set(run_onnx(report.target, {"x:0": normal(1, 50)})["y:0"].ravel())) > 3


def test_an_index_that_no_step_used_is_not_looked_up(convert):
    with graph() as made:
        table, index = tf.constant([*range(1, 21)]), placeholder("x", 1, dtype="int32")
        for _ in range(20):
            index = tf.abs(tf.gather(table, index)) * 1 + tf.minimum(index, 0)
        output(index)
    assert run_onnx(convert(made, "skipped", verify=False).target, {"x:0": np.int32([0])})["y:0"] == [20]


@pytest.mark.parametrize("form", [unrolled, loop])
def test_placeholders_that_start_it_are_paired(convert, form):
    with graph() as made:
        starts = [placeholder(name, None, 4) for name in "hc"]
        sequence, finals = form(Clipped(), placeholder("x", None, STEPS, 3), starts)
        output(tf.sigmoid(sequence[:, -1]))
    report = convert(made, outputs="y")
    assert {(pair.input, pair.output) for pair in report.states} == {("h:0", "next_h:0"), ("c:0", "next_c:0")}
    feed = {"x:0": normal(2, STEPS, 3), "h:0": normal(2, 4), "c:0": normal(2, 4)}
    results = run_onnx(report.target, feed)
    for name, expected in zip("hc", run_tensorflow(made, [final.name for final in finals], feed)):
        assert_close(results[f"next_{name}:0"], expected)


@pytest.mark.parametrize("form", [unrolled, loop])
@pytest.mark.parametrize("batch", [None, 2])
def test_it_streams_in_chunks_of_any_size(convert, tmp_path, form, batch):
    made, x = layer(form, batch=batch), normal(2, STEPS, 3)
    report = convert(made, expose_state=True, dynamic_time=True, triton=tmp_path / "triton")
    assert len(report.states) == 2 and not any("Chunks" in note for note in report.notes)
    assert all(pair.input in (tmp_path / "triton" / "config.pbtxt").read_text() for pair in report.states)
    stream = Stream(report.target)
    chunks = [stream(chunk)["y:0"] for chunk in np.split(x, [1, 5], 1)]
    assert_close(np.concatenate(chunks, 1), *run_tensorflow(made, ["y:0"], {"x:0": x}))


def test_its_step_count_can_be_set(convert):
    assert_agrees(convert(layer(), steps=5), layer(steps=5), {"x:0": normal(2, 5, 3)})


@pytest.mark.parametrize("odd", [6, STEPS - 1])
def test_a_layer_in_pieces_gives_no_state(convert, odd):
    def model(starts):
        with graph() as made:
            x, cell = placeholder("x", None, STEPS, 3), Clipped()
            states = [placeholder(name, None, 4) for name in starts] or [zeros(x, 4)] * 2
            for time, item in enumerate(tf.unstack(x, axis=1)):
                states = cell(item, [tf.sin(each) for each in states] if time == odd else states)
            output(states[0])
        return made

    with pytest.raises(rewriter.ConversionError, match="rolled whole"):
        convert(model(""), expose_state=True)
    report = convert(model("hc"))
    assert report.rolled and not report.states and any("goes on" in note for note in report.notes)


@pytest.mark.parametrize(("opset", "expected"), [(15, "Pow"), (17, "LayerNormalization")])
def test_a_layer_norm_in_the_body_is_made_for_fusing(convert, opset, expected):
    with graph() as made:
        x, kernel, scale, shift = placeholder("x", None, STEPS, 3), weights(7, 4), weights(4), weights(4)
        h = zeros(x, 4)
        for item in tf.unstack(x, axis=1):
            gates = tf.concat([item, h], 1) @ kernel
            h = tf.tanh(tf.nn.batch_normalization(gates, *tf.nn.moments(gates, [1], keepdims=True), shift, scale, 0.1))
        output(h)
    report = convert(made, opset=opset)
    assert body_ops(report).count(expected) == 1 and "Reciprocal" not in body_ops(report)
    assert_agrees(report, made, {"x:0": normal(2, STEPS, 3)})


@pytest.mark.parametrize("unroll", [False, True])
def test_a_layer_in_float16_stays_as_onnxruntime_loads_it(convert, tmp_path, unroll):
    tf.keras.utils.set_random_seed(0)
    cell = tf.keras.layers.LSTM(4, dtype="mixed_float16", unroll=unroll)
    tf.keras.Sequential([tf.keras.Input((6, 3)), cell]).export(tmp_path / "saved", verbose=False)
    report = convert(tmp_path / "saved")
    assert report.unfolded and not report.rolled


def test_a_lookup_that_a_branch_guards_stays_in_its_branch(convert):
    with graph() as made:
        ids, table, kernel = placeholder("ids", 6, dtype="int32"), weights(5, 1, 3), weights(7, 4)

        def step(h, index):
            item = tf.cond(index < 5, lambda: tf.gather(table, index), lambda: tf.ones([1, 3]))
            return tf.sin(tf.concat([tf.concat([item, h], 1) @ kernel], 1))

        output(tf.scan(step, ids, tf.zeros([1, 4])))
    assert_agrees(convert(made), made, {"ids:0": [0, 9, 4, 77, 1, 2]})


def test_steps_that_read_the_batch_size_of_their_state(convert):
    with graph() as made:
        h, kernel = placeholder("h", None, 3), weights(3, 3)
        for item in tf.unstack(placeholder("x", None, STEPS, 3), axis=1):
            gates = item + h @ kernel
            h = tf.sin(gates) * tf.fill([tf.shape(gates)[0], 3], 0.5)
        output(h)
    report = convert(made)
    assert [each.steps for each in report.rolled] == [STEPS - 1]
    assert_agrees(report, made, {"x:0": normal(2, STEPS, 3), "h:0": normal(2, 3)})


def after_a_cell(head):
    with graph() as made:
        x = placeholder("x", None, STEPS, 3)
        output(head(unroll(Lstm(units=16), x)[1][0], zeros(x, 1)))
    return made


def polynomial(h, total):
    for degree in range(20):
        total = total * h[:, :1] + 0.1 / (degree + 2)
    return total


def search(h, best):
    for column in tf.split(h, 16, 1):
        best = tf.maximum(0.9 * best, column)
    return best


@pytest.mark.parametrize("head", [polynomial, search])
def test_what_repeats_along_another_axis_has_no_state_to_stream(convert, head):
    made, x = after_a_cell(head), normal(2, STEPS, 3)
    report = convert(made, expose_state=True, dynamic_time=True)
    assert report.rolled and not report.unfolded and [pair.input for pair in report.states] == ["lstm1_h", "lstm1_c"]
    stream = Stream(report.target)
    assert_close([stream(chunk) for chunk in np.split(x, 3, 1)][-1]["y:0"], *run_tensorflow(made, ["y:0"], {"x:0": x}))


def test_a_rolled_layer_along_another_axis_keeps_its_length(convert):
    def across_units(h, _):
        return unroll(Clipped(1), tf.split(h, 16, 1))[1][0]

    report = convert(after_a_cell(across_units), dynamic_time=True)
    assert report.inputs[0].shape[1] == "time" and any("keeps its 16 steps" in note for note in report.notes)


@pytest.mark.parametrize("batch", [None, 2])
@pytest.mark.parametrize("first_gain", [1.0, 0.5])
def test_a_first_step_without_its_zero_state(convert, batch, first_gain):
    with graph() as made:
        kernel, recurrent, outputs, c = weights(3, 12), weights(4, 12), [], None
        for item in tf.unstack(placeholder("x", batch, STEPS, 3), axis=1):
            gates = item @ kernel + outputs[-1] @ recurrent if outputs else item @ kernel
            i, f, g = tf.split(gates, 3, 1)
            new = tf.sigmoid(i) * tf.sin(g)
            c = tf.sigmoid(f) * c + new if outputs else new * first_gain
            outputs.append(tf.sin(c))
        output(tf.stack(outputs, 1))
    if first_gain != 1:
        assert [each.steps for each in convert(made, outputs="y").rolled] == [STEPS - 1]
        return
    stream, x = Stream(convert(made, outputs="y", expose_state=True, dynamic_time=True).target), normal(2, STEPS, 3)
    chunks = [stream(chunk)["y:0"] for chunk in np.split(x, [1, 5], 1)]
    assert_close(np.concatenate(chunks, 1), *run_tensorflow(made, ["y:0"], {"x:0": x}))
