"""Where an op of ONNX's is easy to misread. The check is off, so that the rule stands alone."""

import numpy as np
import pytest
from onnx_support import assert_same, cell_weights, run_source, write

import rewriter
from rewriter.runtime import Stream
from support import assert_close, normal, weights

LAST = 2**63 - 1
BODY = """<body = step (int64 i, bool on, float[1] v) => (bool more, float[1] w)
    { w = Add(v, v) m = ReduceMax <keepdims = 0> (w) more = Less(m, limit) }>"""
CASES = {
    "data outgrows int32": (
        "(int32 n) => (int64[?] y) { a = Cast <to = 7> (n) b = Mul(a, k) c = Add(b, one) y = Range(b, c, one) }",
        {"k": 1000, "one": 1},
        {"n": np.array(1_700_000_000, np.int32)},
    ),
    "a count far below zero": (
        f"(int64 n, float[1] x) => (float[1] y) {{ y = Loop {BODY} (n, yes, x) }}",
        {"yes": True, "limit": 99.0},
        {"n": np.array(2 - 2**32), "x": np.float32([1])},
    ),
    "a condition in the body alone": (
        f'(float[1] x) => (float[1] y) {{ y = Loop {BODY} (n, "", x) }}',
        {"n": 9, "limit": 5.0},
        {"x": np.float32([1])},
    ),
    "a stride past the kernel": (
        '(float[1, 3, 8] x) => (float[1, 4, 2] y) { y = Conv <auto_pad = "SAME_UPPER", strides = [4]> (x, k) }',
        {"k": weights(4, 3, 1)},
        {"x": normal(1, 3, 8)},
    ),
    "backwards to the largest end": (
        "(float[5] x) => (float[?] y) { y = Slice(x, back, end, zero, back) }",
        {"back": [-1], "end": [LAST], "zero": [0]},
        {"x": normal(5)},
    ),
    "ends of a size and the largest number": (
        """(float[n, 4] x) => (float[?, ?] y) { s = Shape <end = 1> (x) e = Concat <axis = 0> (s, end)
            y = Slice(x, starts, e) }""",
        {"starts": [1, 1], "end": [LAST]},
        {"x": normal(3, 4)},
    ),
    "a fed zero in a shape": (
        """(float[2, 6] x, int32[1] n) => (float[?, ?] y) { a = Cast <to = 7> (n) s = Concat <axis = 0> (a, rest)
            y = Reshape(x, s) }""",
        {"rest": [-1]},
        {"x": normal(2, 6), "n": np.int32([0])},
    ),
    "a sequence of unequal parts": (
        """(float[2, 6] x) => (float[2, 4] y) { s = SplitToSequence <axis = 1> (x, sizes) n = SequenceLength(s)
            k = Sub(n, one) y = SequenceAt(s, k) }""",
        {"sizes": [2, 4], "one": 1},
        {"x": normal(2, 6)},
    ),
    "a sequence that is edited inside": (
        """(float[3, 2] x) => (float[?, 2] y) { s = SplitToSequence(x) t = SequenceErase(s, one) a = Neg(x)
            u = SequenceInsert(t, a, one) y = ConcatFromSequence <axis = 0> (u) }""",
        {"one": 1},
        {"x": normal(3, 2)},
    ),
    "a sequence that is built from nothing": (
        """(float[3, 2] x) => (float[?, 2] y) { s = SequenceEmpty() a = Slice(x, one, three) t = SequenceInsert(s, a)
            u = SequenceInsert(t, x) y = ConcatFromSequence <axis = 0> (u) }""",
        {"one": [1], "three": [3]},
        {"x": normal(3, 2)},
    ),
    "steps that are joined along another axis": (
        """(float[n, 3, 2] x) => (float[3, ?] y) { s = SplitToSequence <keepdims = 0> (x)
            y = ConcatFromSequence <axis = 1> (s) }""",
        {},
        {"x": normal(4, 3, 2)},
    ),
    "a product of sizes, rounded to float32": (
        """(float[n] x) => (int64[1] y) { s = Shape(x) a = Mul(s, k) f = Cast <to = 1> (a) b = Cast <to = 7> (f)
            y = Sub(b, a) }""",
        {"k": 2**23 + 1},
        {"x": normal(3)},
    ),
    "a blend that spreads a NaN": (
        """(float[2] x, bool[2] c) => (float[2] y) { a = Cast <to = 1> (c) n = Not(c) b = Cast <to = 1> (n)
            p = Mul(a, x) q = Mul(b, k) y = Add(p, q) }""",
        {"k": [1.0, 2.0]},
        {"x": np.float32([1, np.nan]), "c": np.array([True, False])},
    ),
    "steps without their axis": (
        "(float[3, 2] x) => (float[2] y) { s = SplitToSequence <keepdims = 0> (x, one) y = SequenceAt(s, one) }",
        {"one": 1},
        {"x": normal(3, 2)},
    ),
    "a clip at zero": (
        "(float[5, 2, 3] x) => (float[5, 1, 2, 4] y) { y = RNN <hidden_size = 4, clip = 0.0> (x, W, R, B) }",
        cell_weights("RNN"),
        {"x": normal(5, 2, 3)},
    ),
    "an optional": (
        "(float[2] x) => (float[2] y) { a = Optional(x) b = OptionalGetElement(a) y = Neg(b) }",
        {},
        {"x": normal(2)},
    ),
    "flattened at the end": (
        "(float[2, 3] x) => (float[6, 1] y) { y = Flatten <axis = 2> (x) }",
        {},
        {"x": normal(2, 3)},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_op_means_what_it_does_in_onnxruntime(convert, tmp_path, name):
    text, constants, feed = CASES[name]
    source = write(tmp_path / "old.onnx", text, **constants)
    np.testing.assert_allclose(
        run_source(convert(source, "skipped", verify=False).target, feed)["y"],
        run_source(source, feed)["y"],
        1e-6,
        1e-6,
        strict=True,
    )


@pytest.mark.parametrize("scale", [0.7, 1.7])
def test_an_old_resize_picks_the_same_elements(convert, tmp_path, scale):
    text = '(float[1, 1, 1, 3] x) => (float[1, 1, 1, ?] y) { y = Resize <mode = "nearest"> (x, scales) }'
    source = write(tmp_path / "old.onnx", text, opset=10, scales=[1, 1, 1, scale])
    assert_same(convert(source), source, x=normal(1, 1, 1, 3))


def test_the_final_state_of_one_step_does_not_become_a_sequence(convert, tmp_path):
    text = "(float[{}, n, 3] x) => (float[1, n, 4] h) {{ y, h = GRU <hidden_size = 4> (x, W, R, B) }}"
    constants, x = cell_weights("GRU"), normal(6, 2, 3)
    report = convert(write(tmp_path / "old.onnx", text.format(1), **constants), dynamic_time=True)
    assert_same(report, write(tmp_path / "long.onnx", text.format(6), **constants), x=x)


def sliced(path, steps, stop, constants):
    text = f"""(float[{steps}, n, 3] x) => (float[?, 1, n, 4] y)
        {{ all = GRU <hidden_size = 4> (x, W, R, B) y = Slice(all, zero, stop, zero) }}"""
    return write(path, text, zero=[0], stop=[stop], **constants)


def test_a_slice_past_the_old_length_still_cuts(convert, tmp_path):
    constants = cell_weights("GRU")
    report = convert(sliced(tmp_path / "old.onnx", 6, 10, constants), dynamic_time=True)
    assert_same(report, sliced(tmp_path / "long.onnx", 16, 10, constants), x=normal(16, 2, 3))


def test_only_a_slice_that_counts_from_the_end_streams_without_doubt(convert, tmp_path):
    constants, x = cell_weights("GRU"), normal(16, 2, 3)
    with pytest.raises(rewriter.UsageError, match="2 less than the length"):
        convert(sliced(tmp_path / "old.onnx", 6, 4, constants), stream=True)
    expected = run_source(sliced(tmp_path / "long.onnx", 16, -2, constants), {"x": x})["y"]
    for stop, flags in ((-2, {}), (4, {"as_length": "y"})):
        stream = Stream(convert(sliced(tmp_path / "old.onnx", 6, stop, constants), stream=True, **flags).target)
        assert_close(np.concatenate([stream(x)["y"], stream.finish()["y"]]), expected)


BEHIND_A_LAYER = """(float[steps, rows, 3] x) => (float[?, ?, ?] y)
    {{ a = GRU <hidden_size = 4> (x, W, R, B) s = Squeeze(a, one) {} }}"""
CONSTANTS = {
    "one": [1],
    "two": [2],
    "scale": 0.25,
    "features": [0, 0, 1, 0, 0, 2],
    "steps": [1, 0, 0, 0, 0, 0],
    **cell_weights("GRU"),
}


@pytest.mark.parametrize(
    ("op", "text"),
    [
        ("ReduceL2", "n = ReduceL2 <axes = [-1]> (s) y = Div(s, n)"),
        ("ReduceLogSumExp", "n = ReduceLogSumExp <axes = [1], keepdims = 0> (a) y = Add(s, n)"),
        ("TopK", "y, places = TopK(s, two)"),
        ("Pad", 'y = Pad <mode = "edge"> (s, features)'),
        ("QuantizeLinear", "q = QuantizeLinear(s, scale) y = DequantizeLinear(q, scale)"),
        ("LpNormalization", "y = LpNormalization(s)"),
    ],
)
def test_an_op_that_passes_through_streams_if_it_keeps_the_steps(convert, tmp_path, op, text):
    source, x = write(tmp_path / "old.onnx", BEHIND_A_LAYER.format(text), **CONSTANTS), normal(7, 2, 3)
    report = convert(source, stream=True)
    stream = Stream(report.target)
    assert op in report.onnx_ops
    assert_close(
        np.concatenate([stream({"x": x[:3]})["y"], stream({"x": x[3:]})["y"]]), run_source(source, {"x": x})["y"]
    )


@pytest.mark.parametrize(
    "text", ["n = ReduceL2(s) y = Div(s, n)", 'y = Pad <mode = "edge"> (s, steps)', "y, k = TopK <axis = 0> (s, one)"]
)
def test_and_is_refused_if_it_mixes_them(convert, tmp_path, text):
    with pytest.raises(rewriter.ConversionError, match="over all steps"):
        convert(write(tmp_path / "old.onnx", BEHIND_A_LAYER.format(text), **CONSTANTS), stream=True)


@pytest.mark.parametrize(
    "attribute", ['direction = "sideways"', 'direction = "bidirectional"', 'activations = ["Foo", "Tanh"]']
)
def test_a_layer_with_an_invalid_attribute_is_damage(cli, tmp_path, attribute):
    text = f"(float[5, 2, 3] x) => (float[?, ?, ?, ?] y) {{ y = GRU <hidden_size = 4, {attribute}> (x, W, R, B) }}"
    result = cli(write(tmp_path / "old.onnx", text, **cell_weights("GRU")), tmp_path / "new.onnx")
    assert (result.status, "malformed" in result.err) == (2, True)


def test_a_quantiser_behind_a_layer_is_no_mismatch(convert, tmp_path):
    text = "t = Transpose <perm = [1, 0, 2]> (s) q = QuantizeLinear(t, scale) y = DequantizeLinear(q, scale)"
    source = write(tmp_path / "old.onnx", BEHIND_A_LAYER.format(text), **CONSTANTS)
    assert_same(convert(source), source, x=normal(7, 2, 3))


def test_slopes_that_add_an_axis_do_not_stream(convert, tmp_path):
    source = write(
        tmp_path / "old.onnx",
        BEHIND_A_LAYER.format("p = PRelu(s, k) y = Squeeze(p, zero)"),
        k=[[[[0.5]]]],
        zero=[0],
        **CONSTANTS,
    )
    with pytest.raises(rewriter.ConversionError, match="applies PRelu"):
        convert(source, stream=True)


def test_axes_keep_names_that_are_ours_for_others(convert, tmp_path):
    text = BEHIND_A_LAYER.format("y = Neg(s)").replace("steps, rows", "batch, time")
    source = write(tmp_path / "old.onnx", text, **CONSTANTS)
    report = convert(source, expose_state=True)
    assert report.inputs[0].shape == ("batch", "time", 3)
    assert_same(report, source, x=normal(7, 2, 3))
