import sys

import cv2
import numpy as np
import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

import rewriter
from support import (
    FIXTURES,
    Gru,
    Lstm,
    Rnn,
    assert_close,
    graph,
    loop,
    normal,
    output,
    placeholder,
    run_onnx,
    run_tensorflow,
    simple_model,
    tf,
    unroll,
    v1,
)


def run_openvino(path, feed):
    sys.modules.setdefault("openvino_telemetry", None)  # without it, OpenVINO falls back on a stub that sends nothing
    import openvino

    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return model(feed)


@pytest.mark.parametrize(
    ("name", "sizes", "kinds", "reason"),
    [
        ("block_cells", {}, ["GRU"], "OpenVINO ignores peepholes"),
        ("keras_masked_dropout", {"batch_size": 3}, [], "OpenVINO has no HardSigmoid"),
        ("static_lengths", {}, [], "OpenVINO ignores sequence lengths"),
        ("static_lengths", {"batch_size": 3}, ["LSTM", "GRU"], None),
        ("dynamic_bidirectional_lengths", {"batch_size": 3}, [], "OpenVINO ignores sequence lengths"),
        ("dynamic_bidirectional_lengths", {"batch_size": 3, "steps": 5}, ["LSTM"], None),
    ],
)
def test_openvino_gets_only_what_it_computes_correctly(convert, name, sizes, kinds, reason):
    report = convert(FIXTURES / "tf1" / f"{name}.pb", runtime="openvino", **sizes)
    assert [layer.kind for layer in report.layers] == kinds
    assert all(reason in left.reason for left in report.unfolded) and bool(report.unfolded) == bool(reason)
    feed = {"x:0": np.float32([[1, 0, 3, 2, 0]] * 3) if "keras" in name else normal(3, 5, 3)}
    feed |= {"lengths:0": np.int32([5, 0, 2])} if "lengths" in name else {}
    results = run_openvino(report.target, feed)
    for key, expected in run_onnx(report.target, feed).items():
        np.testing.assert_allclose(results[key], expected, atol=1e-5)


def test_openvino_gets_a_loop_in_place_of_a_scan(convert):
    with graph() as made:
        output(tf.stack(unroll(Lstm(activation=tf.sin), placeholder("x", 3, 8, 3))[0], 1))
    report, feed = convert(made, runtime="openvino"), {"x:0": normal(3, 8, 3)}
    assert report.rolled and "Scan" not in report.onnx_ops
    assert_close(run_openvino(report.target, feed)["y:0"], *run_tensorflow(made, ["y:0"], feed))


@pytest.mark.parametrize(
    ("name", "kinds"),
    [("lstm_loop", ["LSTM"]), ("static_lengths", []), ("keras_masked_dropout", []), ("sine_loop", [])],
)
def test_opencv_gets_no_loop_and_no_lengths(convert, name, kinds):
    with graph() as made:
        output(loop(Lstm() if kinds else Rnn(activation=tf.sin), placeholder("x", None, 5, 3))[0])
    report = convert(made if name.endswith("loop") else FIXTURES / "tf1" / f"{name}.pb", runtime="opencv", batch_size=3)
    assert [layer.kind for layer in report.layers] == kinds and not {"Scan", "Loop"} & report.onnx_ops.keys()
    feed = {"x:0": np.float32([[1, 0, 3, 2, 0]] * 3) if "keras" in name else normal(3, 5, 3)}
    feed |= {"lengths:0": np.int32([5, 0, 2])} if "lengths" in name else {}
    net = cv2.dnn.readNetFromONNX(report.target)
    for key, array in feed.items():
        net.setInput(array, key)
    for key, expected in run_onnx(report.target, feed).items():
        np.testing.assert_allclose(net.forward(key), expected, atol=1e-5)


def test_opencv_cannot_have_a_loop_of_free_length(convert):
    with graph() as made:
        output(loop(Rnn(activation=tf.sin), placeholder("x", None, None, 3))[0])
    with pytest.raises(rewriter.ConversionError, match="no fixed number of steps"):
        convert(made, runtime="opencv")


def test_tensorrt_would_misplace_a_grus_alpha(convert):
    leaky = lambda x: tf.nn.leaky_relu(x, 0.1)  # noqa: E731
    assert "TensorRT" in convert(simple_model(lambda: Gru(activation=leaky)), runtime="tensorrt").unfolded[0].reason
    assert convert(simple_model(lambda: Lstm(activation=leaky)), runtime="tensorrt").layers


def test_tensorrt_gets_a_hard_sigmoid_gru_one_direction_at_a_time(convert):
    def step(cell, x, h):
        r, z, _ = (tf.clip_by_value(0.2 * gate + 0.5, 0.0, 1.0) for gate in cell.products(x, h))
        return [z * h + (1.0 - z) * tf.tanh(cell.products(x, r * h)[2])]

    with graph() as made:
        x, ends = placeholder("x", 2, 4, 3), []
        for cell, steps in ((Gru(), x), (Gru(), x[:, ::-1])):
            ends += unroll(lambda x, states, cell=cell: step(cell, x, *states), steps, [tf.zeros([2, 4])])[1]
        output(tf.concat(ends, 1))
    assert [layer.direction for layer in convert(made).layers] == ["bidirectional"]
    assert [layer.direction for layer in convert(made, runtime="tensorrt").layers] == ["forward", "reverse"]


@pytest.mark.parametrize("bounded", [False, True])
def test_softplus_folds_only_where_it_cannot_overflow(convert, bounded):
    with graph() as made:
        x, cell = placeholder("x", None, 4, 3), Rnn(activation=tf.nn.softplus)
        cell.kernel *= 0.25
        output(unroll(cell, tf.tanh(x) if bounded else x)[1][0])
    report, feed = convert(made), {"x:0": normal(2, 4, 3) * 2000}
    assert (len(report.layers), len(report.unfolded)) == (bounded, not bounded)
    assert_close(run_onnx(report.target, feed)["y:0"], run_tensorflow(made, "y:0", feed))
    assert "TensorRT" in convert(made, runtime="tensorrt").unfolded[0].reason


def triton_config(folder):
    return text_format.Parse((folder / "config.pbtxt").read_text(), model_config_pb2.ModelConfig())


def test_triton_batches_a_free_first_axis(convert, tmp_path):
    convert(FIXTURES / "classifier.pb", expose_state=True, dynamic_time=True, triton=tmp_path / "served")
    config = triton_config(tmp_path / "served")
    assert (tmp_path / "served/1/model.onnx").read_bytes() == (tmp_path / "model.onnx").read_bytes()
    assert config.max_batch_size > 0
    assert [(each.name, each.dims) for each in (*config.input, *config.output)] == [("x:0", [-1, 6]), ("scores:0", [4])]
    state = config.sequence_batching.state[3]
    assert (state.input_name, state.output_name, state.dims) == ("lstm2_c", "next_lstm2_c", [16])
    assert state.initial_state[0].zero_data


def test_triton_gets_a_stored_state_as_a_file(convert, tmp_path):
    with graph() as made:
        stored = normal(2, 4)
        h = v1.Variable(stored)
        output(h.assign(unroll(Gru(), placeholder("x", 2, 3, 3), [h.read_value()])[1][0]))
    convert(made, outputs="y", rename_inputs=['a"b\\é'], triton=tmp_path / "served")
    config = triton_config(tmp_path / "served")
    [start] = config.sequence_batching.state[0].initial_state
    assert (config.max_batch_size, config.input[0].name, start.dims) == (0, 'a"b\\é', [2, 4])
    assert (tmp_path / "served/initial_state" / start.data_file).read_bytes() == stored.tobytes()


def serve(folder, requests):
    """As Triton does it: states are paired by position, after their names are sorted."""
    states = triton_config(folder).sequence_batching.state
    pairs = dict(zip(sorted(s.input_name for s in states), sorted(s.output_name for s in states)))
    rows = [2] if triton_config(folder).max_batch_size else []
    carried = {s.input_name: np.zeros([*rows, *s.initial_state[0].dims], "f") for s in states}
    for request in requests:
        results = run_onnx(folder / "1/model.onnx", request | carried)
        carried = {name: results[pairs[name]] for name in pairs}
    return results


def test_triton_keeps_h_and_c_apart_whatever_their_outputs_are_named(convert, tmp_path):
    with graph() as made:
        h, c = unroll(Lstm(), placeholder("x", None, 2, 3), [placeholder(name, None, 4) for name in "hc"])[1]
        output(h, "output_1"), output(c, "output_2")
    convert(made, triton=tmp_path / "served")
    x, state = normal(2, 2, 3), [np.zeros((2, 4), "f")] * 2
    for _ in range(3):
        state = run_tensorflow(made, [h, c], {"x:0": x, "h:0": state[0], "c:0": state[1]})
    assert_close(serve(tmp_path / "served", [{"x:0": x}] * 3)["output_1:0"], state[0])
    config = triton_config(tmp_path / "served")
    assert [each.name for each in config.output] == ["output_1:0", "output_2:0"]
    assert config.sequence_batching.max_sequence_idle_microseconds >= 2 * 60e6


def test_triton_gets_scalars_as_vectors_of_one_element(convert, tmp_path):
    with graph() as made:
        output(v1.Variable(0.0).assign_add(placeholder("x")) * 2)
    convert(made, outputs="y", triton=tmp_path / "served")
    config = triton_config(tmp_path / "served")
    assert [(each.dims, each.HasField("reshape")) for each in (*config.input, *config.output)] == [([1], False)] * 2
    assert serve(tmp_path / "served", [{"x:0": np.float32([3])}] * 2)["y:0"].tolist() == [12]
