import numpy as np
import pytest

from rewriter.testing import assert_folds
from support import (
    FIXTURES,
    Gru,
    Lstm,
    Rnn,
    assert_agrees,
    assert_close,
    graph,
    loop,
    normal,
    output,
    placeholder,
    run_onnx,
    run_tensorflow,
    tf,
    weights,
    zeros,
)

BOTH_FORMS = pytest.mark.parametrize("functional", [False, True])


def assert_no_loop(made, into):
    report = assert_folds(made, into)
    assert not {"Loop", "Scan", "If"} & set(report.onnx_ops)
    return report


@BOTH_FORMS
@pytest.mark.parametrize("cell", [Lstm, Gru, Rnn])
def test_a_loop_folds_with_the_same_patterns_and_stays_free(functional, cell):
    with graph(functional) as made:
        output(loop(cell(), placeholder("x", None, None, 3))[0])
    report = assert_no_loop(made, cell.__name__.upper())
    assert (report.layers[0].steps, report.outputs[0].shape) == (None, ("batch", "time", 4))


@BOTH_FORMS
@pytest.mark.parametrize("reverse", [False, True])
def test_scan_with_stacked_states(functional, reverse):
    with graph(functional) as made:
        x, cell = placeholder("x", None, None, 3), Lstm()
        start = tf.zeros([2, tf.shape(x)[1], 4])
        states = tf.scan(lambda s, step: tf.stack(cell(step, tf.unstack(s))), x, start, reverse=reverse)
        output(states[:, 0])
    assert assert_no_loop(made, "LSTM").layers[0].direction == ("reverse" if reverse else "forward")


@BOTH_FORMS
def test_a_loop_that_indexes_its_input_and_skips_the_first_step(functional):
    with graph(functional) as made:
        x, cell = placeholder("x", 2, 6, 3), Gru()
        output(tf.while_loop(lambda t, h: t < 6, lambda t, h: (t + 1, cell(x[:, t], [h])[0]), (1, zeros(x, 4)))[1])
    assert assert_no_loop(made, "GRU").layers[0].steps == 5


@BOTH_FORMS
@pytest.mark.parametrize(
    ("condition", "stride"), [(lambda t, h: t < 6, 2), (lambda t, h: (t < 6) & (tf.reduce_max(h) < 0.6), 1)]
)
def test_a_loop_that_may_miss_steps_stays_a_loop(convert, functional, condition, stride):
    with graph(functional) as made:
        x, cell = placeholder("x", 2, 6, 3), Gru()
        output(tf.while_loop(condition, lambda t, h: (t + stride, cell(x[:, t], [h])[0]), (0, zeros(x, 4)))[1])
    report = convert(made)
    assert (report.onnx_ops["Loop"], report.layers) == (1, ())
    assert "not a plain count" in report.unfolded[0].reason


@BOTH_FORMS
def test_a_value_that_grows_in_a_loop(convert, functional):
    with graph(functional) as made:
        x, shapes = placeholder("x", None, 2), (tf.TensorShape([]), tf.TensorShape([None, None]))

        def body(t, rows):
            return t + 1, tf.concat([rows, x * tf.cast(tf.shape(rows)[1], tf.float32)], 1)

        output(tf.while_loop(lambda t, rows: t < 3, body, (0, x), shapes)[1])
    assert run_onnx(convert(made).target, {"x:0": np.ones((1, 2), "f")})["y:0"].tolist() == [[1, 1, 2, 2, 4, 4, 6, 6]]


@BOTH_FORMS
def test_a_layer_inside_another_loop(convert, functional):
    with graph(functional) as made:
        x, cell = placeholder("x", 2, 4, 3), Gru(units=3)
        output(
            tf.while_loop(lambda k, v: k < 2, lambda k, v: (k + 1, tf.reshape(loop(cell, v)[0], x.shape)), (0, x))[1]
        )
    report = convert(made)
    assert (report.onnx_ops["Loop"], report.onnx_ops["GRU"]) == (1, 1)


@pytest.mark.parametrize("dtype", ["float32", "resource"])
def test_a_placeholder_that_a_loop_takes_and_never_reads(dtype):
    with graph() as made:
        x, cell = placeholder("x", 2, 6, 3), Gru()

        def body(t, h, unused):
            return t + 1, cell(x[:, t], [h])[0], unused

        output(tf.while_loop(lambda t, *_: t < 6, body, (0, zeros(x, 4), placeholder("dangling", dtype=dtype)))[1])
    assert [info.name for info in assert_no_loop(made, "GRU").inputs] == ["x:0"]


def test_a_list_that_is_written_out_of_order_converts(convert):
    with graph() as made:
        x = placeholder("x", 4, 2)
        start = (0, tf.TensorArray(tf.float32, 4))
        output(tf.while_loop(lambda t, _: t < 4, lambda t, a: (t + 1, a.write(t * 3 % 4, x[t])), start)[1].stack())
    assert_agrees(convert(made), made, {"x:0": normal(4, 2)})


@pytest.mark.parametrize(
    ("name", "into"),
    [
        ("static_lengths", {"LSTM": 1, "GRU": 1}),
        ("static_bidirectional_lengths", "GRU"),
        ("block_cells", {"LSTM": 1, "GRU": 1}),
        ("dynamic_bidirectional_lengths", "LSTM"),
        ("dynamic_packed_state", {"LSTM": 2}),
        ("dynamic_variational_dropout", "LSTM"),
        ("keras_masked_dropout", "LSTM"),
    ],
)
def test_graphs_of_the_old_libraries(name, into):
    report = assert_no_loop(FIXTURES / "tf1" / f"{name}.pb", into)
    assert not {"RandomUniform", "RandomUniformLike", "ReverseSequence"} & set(report.onnx_ops)


def test_a_row_of_length_zero_keeps_its_state(convert):
    feed = {"x:0": normal(2, 5, 3), "state:0": normal(2, 16), "lengths:0": np.int32([0, 0])}
    results = run_onnx(convert(FIXTURES / "tf1" / "dynamic_packed_state.pb").target, feed)
    assert np.array_equal(results["next_state:0"], feed["state:0"])
    assert not results["y:0"].any()


def test_an_unknown_cell_stays_a_loop_and_is_verified(convert):
    report = convert(FIXTURES / "tf1" / "dynamic_cell_clip.pb")
    assert report.onnx_ops["Loop"] == 1
    assert [left.node.rpartition("/")[2] for left in report.unfolded] == ["clip_by_value"]


@pytest.mark.parametrize(
    ("op", "options", "folds"),
    [
        ("BlockLSTM", {"cell_clip": -1.0, "forget_bias": 0.5, "use_peephole": True}, True),
        ("BlockLSTMV2", {}, True),
        ("BlockLSTM", {}, False),  # the op clips at 3 unless told otherwise
    ],
)
@pytest.mark.parametrize("limit", [5, 3])
def test_block_lstm(convert, op, options, folds, limit):
    with graph() as made:
        tensors = dict(zip(("wci", "wcf", "wco"), (weights(4) for _ in "ifo")), w=weights(7, 16), b=weights(16))
        tensors |= {
            "x": placeholder("x", 5, None, 3),
            "cs_prev": placeholder("c", None, 4),
            "h_prev": placeholder("h", None, 4),
        }
        output(getattr(tf.raw_ops, op)(seq_len_max=tf.constant(limit, tf.int64), **tensors, **options).h)
    assert len(convert(made).layers) == folds


def cudnn_by_hand(mode, x, h, c, parameters, directions, lengths):
    """cuDNN's documented equations, in numpy."""

    def sigmoid(v):
        return 1 / (1 + np.exp(-v))

    cells, _, units = h.shape
    rows, taken = {"lstm": 4, "gru": 3}.get(mode, 1) * units, iter(parameters)
    widths = [x.shape[2] if k < directions else directions * units for k in range(cells)]
    matrices = [[np.fromiter(taken, "f", rows * n).reshape(rows, n) for n in (width, units)] for width in widths]
    biases = [[np.fromiter(taken, "f", rows) for _ in "wr"] for _ in widths]
    h, c = h.copy(), c.copy()
    for first in range(0, cells, directions):
        y = np.zeros((*x.shape[:2], directions, units), "f")
        for side, row in np.ndindex(directions, len(lengths)):
            k = first + side
            for t in range(lengths[row])[:: -1 if side else 1]:
                a, b = (m @ v + bias for m, v, bias in zip(matrices[k], (x[t, row], h[k, row]), biases[k]))
                if mode == "lstm":
                    i, f, g, o = np.split(a + b, 4)
                    c[k, row] = sigmoid(f) * c[k, row] + sigmoid(i) * np.tanh(g)
                    h[k, row] = sigmoid(o) * np.tanh(c[k, row])
                elif mode == "gru":
                    r, z, _ = np.split(sigmoid(a + b), 3)
                    h[k, row] = z * h[k, row] + (1 - z) * np.tanh(a[-units:] + r * b[-units:])
                else:
                    h[k, row] = np.tanh(a + b) if mode == "rnn_tanh" else np.maximum(a + b, 0)
                y[t, row, side] = h[k, row]
        x = y.reshape(*y.shape[:2], -1)
    return x, h


@pytest.mark.parametrize(("mode", "gates"), [("lstm", 4), ("gru", 3), ("rnn_tanh", 1), ("rnn_relu", 1)])
@pytest.mark.parametrize(("op", "directions"), [("CudnnRNN", 1), ("CudnnRNNV2", 2), ("CudnnRNNV3", 2)])
def test_cudnn(convert, mode, gates, op, directions):
    with graph() as made:
        parameters = normal(directions * gates * 4 * (3 + 4 + 2 + directions * 4 + 4 + 2))
        h, c, lengths = normal(2 * directions, 2, 4), normal(2 * directions, 2, 4), [5, 2 if op == "CudnnRNNV3" else 5]
        options = {"rnn_mode": mode, "direction": ["unidirectional", "bidirectional"][directions - 1]}
        options |= (
            {"sequence_lengths": tf.compat.v1.placeholder_with_default(lengths, [2], "n")} if op == "CudnnRNNV3" else {}
        )
        results = getattr(tf.raw_ops, op)(
            input=placeholder("x", 5, 2, 3), input_h=h, input_c=c, params=parameters, **options
        )
        output(results.output), output(results.output_h, "last")
    report = convert(made, status="unavailable")
    assert "on a CPU" in report.verification.reason
    assert [layer.direction for layer in report.layers] == [["forward", "bidirectional"][directions - 1]] * 2
    x = normal(5, 2, 3)
    got = run_onnx(report.target, {"x:0": x} | ({"n:0": np.int32(lengths)} if op == "CudnnRNNV3" else {}))
    for name, expected in zip(("y:0", "last:0"), cudnn_by_hand(mode, x, h, c, parameters, directions, lengths)):
        assert_close(got[name], expected)


@pytest.mark.parametrize(("layers", "options"), [(2, {"input_mode": "auto_select"}), (1, {"dropout": 0.5})])
def test_cudnn_with_the_batch_first_reshapes_its_states(convert, layers, options):
    with graph() as made:
        parameters, h = normal(4 * (3 + 4 + 2) + (layers - 1) * 4 * (4 + 4 + 2)), normal(3, layers, 4)
        tensors = {"input": placeholder("x", 3, 5, 3), "input_h": h, "input_c": h, "params": parameters}
        results = tf.raw_ops.CudnnRNNV3(
            **tensors, sequence_lengths=[5] * 3, rnn_mode="rnn_tanh", time_major=False, **options
        )
        output(results.output), output(results.output_h, "last")
    x = normal(3, 5, 3)
    got = run_onnx(convert(made, status="unavailable").target, {"x:0": x})
    y, last = cudnn_by_hand("rnn_tanh", x.swapaxes(0, 1), h.reshape(layers, 3, 4), h, parameters, 1, [5] * 3)
    assert_close(got["y:0"], y.swapaxes(0, 1))
    assert_close(got["last:0"], last.reshape(h.shape))


def test_a_loop_with_state_placeholders_is_paired(convert):
    with graph() as made:
        outputs, final = loop(Lstm(), placeholder("x", None, None, 3), [placeholder(name, None, 4) for name in "hc"])
        output(outputs)
    feed = {"x:0": normal(2, 9, 3), "h:0": normal(2, 4), "c:0": normal(2, 4)}
    results = run_onnx(convert(made, outputs="y").target, feed)
    assert_close([results["next_h:0"], results["next_c:0"]], run_tensorflow(made, final, feed))


def test_a_python_for_loop_that_autograph_converted():
    with graph() as made:
        cell = Lstm()

        @tf.function
        def run(x):
            written, (h, c) = tf.TensorArray(tf.float32, 0, dynamic_size=True), [zeros(x, 4)] * 2
            for time in tf.range(tf.shape(x)[1]):
                h, c = cell(x[:, time], [h, c])
                written = written.write(time, h)
            return written.stack()

        output(run(placeholder("x", None, None, 3)))
    assert assert_no_loop(made, "LSTM").onnx_nodes <= 4


@BOTH_FORMS
@pytest.mark.parametrize("grows", [False, True])
def test_a_loop_that_ends_with_the_longest_row_shows_that(convert, functional, grows):
    with graph(functional) as made:
        x, lengths, cell = placeholder("x", 3, 6, 3), placeholder("n", 3, dtype="int32"), Gru()

        def body(t, h, written):
            live, [new] = (t < lengths)[:, None], cell(x[:, t], [h])
            return t + 1, tf.where(live, new, h), written.write(t, tf.where(live, new, 0.0))

        start = (
            0,
            zeros(x, 4),
            tf.TensorArray(tf.float32, 0 if grows else 6, dynamic_size=grows, element_shape=[3, 4]),
        )
        count, h, written = tf.while_loop(lambda t, *_: t < tf.minimum(6, tf.reduce_max(lengths)), body, start)
        output(written.stack()), output(count, "count"), output(h, "h")
    report = convert(made, outputs="y,count,h")
    assert len(report.layers) == 1 and "Loop" not in report.onnx_ops
    assert_agrees(report, made, *({"x:0": normal(3, 6, 3), "n:0": n} for n in ([2, 1, 2], [6, 0, 3], [0, 0, 0])))


@pytest.mark.parametrize("cell", [Lstm, Gru])
@pytest.mark.parametrize("by_count", [False, True])
def test_a_loop_that_may_run_no_step(convert, cell, by_count):
    with graph() as made:
        x, count, step = placeholder("x", 2, None, 3), placeholder("n", dtype="int32"), cell()
        start = [weights(2, 4)] * cell.states
        if by_count:
            body = lambda t, states: (t + 1, step(x[:, t], states))  # noqa: E731
            output(tf.while_loop(lambda t, _: t < count, body, (0, start))[1][0])
        else:
            output(loop(step, x[:, 1:], start)[1][0] + tf.cast(count, tf.float32))
    report = convert(made, outputs="y")
    assert len(report.layers) == 1
    assert_agrees(report, made, *({"x:0": normal(2, steps, 3), "n:0": n} for steps, n in ((4, 3), (1, 0), (2, -1))))
