"""ONNX's own recurrent nodes and loops, as layers."""

import numpy as np
import pytest
from onnx_support import assert_same, cell_weights, run_source, write

import rewriter
from rewriter.runtime import Stream
from support import assert_close, normal, weights


def layer(path, kind, attributes="", steps=5, **constants):
    directions = 2 if "bidirectional" in attributes else 1
    attributes = ", ".join(filter(None, ["hidden_size = 4", attributes]))
    text = f"""(float[{steps}, n, 3] x) => (float[{steps}, {directions}, n, 4] y, float[{directions}, n, 4] h)
        {{ y, h = {kind} <{attributes}> (x, W, R, B) }}"""
    return write(path, text, **(constants or cell_weights(kind, directions)))


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("LSTM", 'direction = "bidirectional"'),
        ("LSTM", "input_forget = 1"),
        (
            "LSTM",
            'activations = ["HardSigmoid", "Elu", "Softsign"], activation_alpha = [0.25, 1.0], activation_beta = [0.5]',
        ),
        ("GRU", 'direction = "reverse"'),
        ("GRU", "linear_before_reset = 1"),
        ("RNN", 'activations = ["LeakyRelu"], activation_alpha = [0.3]'),
    ],
)
def test_a_node_is_a_layer_with_each_attribute(convert, tmp_path, kind, attributes):
    source = layer(tmp_path / "old.onnx", kind, attributes)
    report = convert(source)
    assert [each.kind for each in report.layers] == [kind] and report.onnx_ops[kind] == 1
    assert_same(report, source, x=normal(5, 2, 3))


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
@pytest.mark.parametrize(("runtime", "count"), [("onnxruntime", 1), ("plain", 0), ("openvino", 0)])
def test_a_clip_stays_in_the_node_for_onnxruntime_alone(convert, tmp_path, kind, runtime, count):
    source = layer(tmp_path / "old.onnx", kind, "clip = 0.5")
    report = convert(source, runtime=runtime, batch_size=2)
    assert report.onnx_ops.get(kind, 0) == count
    assert_same(report, source, x=normal(5, 2, 3) * 9)


def test_lengths_peepholes_and_given_states(convert, tmp_path):
    text = """(float[5, n, 3] x, int32[n] lengths, float[1, n, 4] h0, float[1, n, 4] c0)
        => (float[5, 1, n, 4] y, float[1, n, 4] h, float[1, n, 4] c)
        { y, h, c = LSTM <hidden_size = 4> (x, W, R, B, lengths, h0, c0, P) }"""
    source = write(tmp_path / "old.onnx", text, P=weights(1, 12), **cell_weights("LSTM"))
    report = convert(source)
    assert [(pair.input, pair.output) for pair in report.states] == [("h0", "h"), ("c0", "c")]
    feed = {"x": normal(5, 3, 3), "lengths": np.int32([5, 0, 2]), "h0": normal(1, 3, 4), "c0": normal(1, 3, 4)}
    for name, result in run_source(report.target, feed).items():
        assert_close(result, run_source(source, feed)[name])


@pytest.mark.parametrize("flags", [{"stream": True}, {"expose_state": True, "dynamic_time": True}])
def test_a_node_without_state_gets_one(convert, tmp_path, flags):
    constants, x = cell_weights("GRU"), normal(9, 2, 3)
    stream = Stream(convert(layer(tmp_path / "old.onnx", "GRU", **constants), **flags).target)
    expected = run_source(layer(tmp_path / "long.onnx", "GRU", steps=9, **constants), {"x": x})
    assert_close(np.concatenate([stream(chunk)["y"] for chunk in np.split(x, [1, 7])]), expected["y"])


def test_one_step_backwards_does_not_become_a_forward_stream(convert, tmp_path):
    source = layer(tmp_path / "old.onnx", "GRU", 'direction = "bidirectional"', steps=1)
    assert_same(convert(source), source, x=normal(1, 2, 3))
    for flags in ({"stream": True}, {"expose_state": True}, {"dynamic_time": True}):
        with pytest.raises(rewriter.ConversionError, match="GRU"):
            convert(source, **flags)


STEP = "a = MatMul(item, W) b = MatMul(state, R) total = Add(a, b) following = Tanh(total) shown = Identity(following)"
LOOPS = {
    "a scan": f"""last, y = Scan <num_scan_inputs = 1, body = step (float[n, 4] state, float[n, 3] item)
        => (float[n, 4] following, float[n, 4] shown) {{ {STEP} }}> (start, x)""",
    "a scan backwards": f"""last, y = Scan <num_scan_inputs = 1, scan_input_directions = [1],
        scan_output_directions = [1],
        body = step (float[n, 4] state, float[n, 3] item) => (float[n, 4] following, float[n, 4] shown)
        {{ {STEP} }}> (start, x)""",
    "a count": f"""last, y = Loop <body = step (int64 i, bool on, float[n, 4] state)
        => (bool more, float[n, 4] following, float[n, 4] shown)
        {{ more = Identity(on) item = Gather(x, i) {STEP} }}> (five, yes, start)""",
    "tf2onnx's tests in float": f"""k, last, y = Loop <body = step (int64 i, bool on, int32 t, float[n, 4] state)
        => (bool more, int32 later, float[n, 4] following, float[n, 4] shown)
        {{ later = Add(t, one) u = Cast <to = 1> (later) v = Cast <to = 1> (i) p = Less(u, limit) q = Less(v, limit)
           more = And(p, q) item = Gather(x, t) {STEP} }}> (five, yes, zero, start)""",
}


@pytest.mark.parametrize("form", LOOPS)
def test_a_loop_folds(convert, tmp_path, form):
    text = f"""(float[5, n, 3] x) => (float[5, n, 4] y) {{
        rows = Shape <start = 1, end = 2> (x) shape = Concat <axis = 0> (rows, four) start = ConstantOfShape(shape)
        {LOOPS[form]} }}"""
    numbers = {"four": [4], "five": 5, "yes": True, "zero": np.int32(0), "one": np.int32(1), "limit": 5.0}
    source = write(tmp_path / "old.onnx", text, W=weights(3, 4), R=weights(4, 4), **numbers)
    report = convert(source)
    assert report.onnx_ops["RNN"] == 1 and not {"Loop", "Scan"} & set(report.onnx_ops)
    assert_same(report, source, x=normal(5, 2, 3))
    assert convert(source, dynamic_time=True).layers[0].steps is None


def test_a_loop_that_ends_by_its_data_stays_one(convert, tmp_path):
    text = """(float[1] x) => (float[1] y) {
        y = Loop <body = step (int64 i, bool on, float[1] v) => (bool more, float[1] w)
        { w = Add(v, v) m = ReduceMax <keepdims = 0> (w) a = Abs(m) more = Less(a, limit) }> (most, yes, x) }"""
    source = write(tmp_path / "old.onnx", text, most=9, yes=True, limit=10.0)
    report = convert(source)
    for x in (0.001, 1, 50):
        assert_same(report, source, x=np.float32([x]))


def test_a_cap_on_a_later_axis_is_in_doubt(convert, tmp_path):
    text = """(float[n, 5, 3] x) => (float[5, 1, n, 4] y) {
        cut = Slice(x, zero, five, one) steps = Transpose <perm = [1, 0, 2]> (cut)
        y = RNN <hidden_size = 4> (steps, W, R, B) }"""
    source = write(tmp_path / "old.onnx", text, zero=[0], five=[5], one=[1], **cell_weights("RNN"))
    with pytest.raises(rewriter.UsageError, match="cap of 5"):
        convert(source, dynamic_time=True)


def test_a_loop_over_the_first_steps_does_not_stream_over_all(convert, tmp_path):
    text = f"(float[7, 2, 3] x) => (float[2, 4] last) {{ {LOOPS['a count']} }}"
    constants = {"W": weights(3, 4), "R": weights(4, 4), "five": 5, "yes": True, "start": np.zeros((2, 4))}
    with pytest.raises(rewriter.UsageError, match="2 less than the length"):
        convert(write(tmp_path / "old.onnx", text, **constants), stream=True)


def test_exposed_state_says_that_a_folded_loop_counts_its_steps(convert, tmp_path):
    text = f"""(float[5, 2, 3] x) => (float[5, 2, 4] y) {{
        last, y = Loop <body = step (int64 i, bool on, float[2, 4] state)
        => (bool more, float[2, 4] following, float[2, 4] shown)
        {{ more = Identity(on) row = Gather(x, i) f = Cast <to = 1> (i) item = Mul(row, f) {STEP} }}>
        (five, "", h) }}"""
    source = write(tmp_path / "old.onnx", text, W=weights(3, 4), R=weights(4, 4), five=5, h=normal(2, 4))
    assert any("counts its steps" in note for note in convert(source, expose_state=True).notes)
