import sys

import numpy as np
import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

import rewriter
from support import FIXTURES, Gru, Lstm, graph, normal, output, placeholder, run_onnx, simple_model, tf, unroll, v1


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


def test_tensorrt_would_misplace_a_grus_alpha(convert):
    leaky = lambda x: tf.nn.leaky_relu(x, 0.1)  # noqa: E731
    assert "TensorRT" in convert(simple_model(lambda: Gru(activation=leaky)), runtime="tensorrt").unfolded[0].reason
    assert convert(simple_model(lambda: Lstm(activation=leaky)), runtime="tensorrt").layers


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


def test_triton_refuses_a_scalar_state_before_anything_is_written(convert, tmp_path):
    with graph() as made:
        output(v1.Variable(0.0).assign_add(placeholder("x")))
    with pytest.raises(rewriter.ConversionError, match="scalar state"):
        convert(made, outputs="y", triton=tmp_path / "served")
    assert [path.name for path in tmp_path.iterdir()] == ["model.pb"]
