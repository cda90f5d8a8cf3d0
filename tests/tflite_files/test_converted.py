"""Files as TFLite's converter writes them."""

import re

import flatbuffers
import numpy as np
import onnx
import pytest
from tflite_support import File, S, assert_interprets, converted

import rewriter
from rewriter._front.tflite.schema import op_name
from rewriter.runtime import Stream
from support import assert_close, run_onnx, tf

RANDOM = np.random.default_rng(0)
KERNEL, RECURRENT, BIASES = (RANDOM.normal(0, 0.3, shape).astype("float32") for shape in ((32, 48), (16, 48), (2, 48)))
X = tf.TensorSpec([1, 6, 32], name="x")


def gru_step(x, h):
    given, kept = tf.split(x @ KERNEL + BIASES[0], 3, 1), tf.split(h @ RECURRENT + BIASES[1], 3, 1)
    z, r = (tf.sigmoid(given[k] + kept[k]) for k in (0, 1))
    return z * h + (1 - z) * tf.tanh(given[2] + r * kept[2])


def unrolled(x, h=None):
    h = tf.zeros([1, 16]) if h is None else h
    for step in tf.unstack(x, axis=1):
        h = gru_step(step, h)
    return {"last": h}


def looped(x, kept=6):
    steps = tf.transpose(x, [1, 0, 2])
    results = tf.TensorArray(tf.float32, kept, element_shape=[x.shape[0], 16])

    def body(t, h, results):
        h = gru_step(tf.gather(steps, t), h)
        return t + 1, h, results.write(t if kept > 1 else 0, h)

    start = 0, tf.zeros([tf.shape(x)[0], 16]), results
    return {"all": tf.while_loop(lambda t, *_: t < 6, body, start)[2].stack()}


@pytest.mark.parametrize(
    ("function", "settings"),
    [
        (unrolled, {}),
        (unrolled, {"optimizations": [tf.lite.Optimize.DEFAULT], "supported_types": [tf.float16]}),
        (looped, {}),
        (lambda x: looped(x, kept=1), {}),
    ],
    ids=["unrolled", "float16", "loop", "only the last step"],
)
def test_the_same_patterns_fold_every_step(convert, tmp_path, function, settings):
    report = convert(converted(tmp_path / "model.bin", function, X, **settings))
    assert [(layer.kind, layer.steps) for layer in report.layers] == [("GRU", 6)]
    assert (report.inputs[0].name, report.outputs[0].name in ("last", "all"), report.unfolded) == ("x", True, ())
    assert_interprets(report)


def test_flex_lists_fold_and_are_verified(convert, tmp_path):
    ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    spec = tf.TensorSpec([None, 6, 32], name="x")
    source = converted(
        tmp_path / "m.tflite", looped, spec, supported_ops=ops, _experimental_lower_tensor_list_ops=False
    )
    report, x = convert(source), RANDOM.normal(size=(3, 6, 32)).astype("float32")
    assert len(report.layers) == 1
    assert_close(run_onnx(report.target, {"x": x})["all"], looped(tf.constant(x))["all"].numpy())


def test_resource_variables_become_pairs_with_their_stored_values(cli, convert, tmp_path):
    module = tf.Module()
    module.h, module.calls = tf.Variable(tf.fill([1, 16], 0.25)), tf.Variable(0.0)

    def call(x):
        h = module.h.assign(unrolled(x, module.h.read_value())["last"])
        return {"y": tf.cond(module.calls.assign_add(1.0) > 2, lambda: h * module.calls, lambda: -h)}

    report = convert(source := converted(tmp_path / "model.tflite", call, X, module=module))
    assert sorted(pair.starts_at_zero for pair in report.states) == [False, True]
    assert_interprets(report, calls=4)
    assert "TFLite" in cli("inspect", source).out
    assert "GRU" in cli("explain", source).out
    assert cli("--tflite", source, "--output", tmp_path / "again.onnx", "--no-verify").status == 0
    assert "against TFLite" in cli("verify", source, tmp_path / "again.onnx").out


def calibration():
    return ([RANDOM.uniform(-2, 2, X.shape).astype("float32")] for _ in range(20))


@pytest.mark.parametrize(
    "settings", [{}, {"representative_dataset": calibration, "inference_input_type": tf.int8}], ids=["hybrid", "int8"]
)
def test_only_integer_activations_need_the_flag_and_the_difference_is_told(cli, tmp_path, settings):
    source = converted(tmp_path / "m.tflite", unrolled, X, optimizations=[tf.lite.Optimize.DEFAULT], **settings)
    result = cli(source, target := tmp_path / "out.onnx")
    if settings:
        assert (result.status, result.err.split()[-1], target.exists()) == (1, "--dequantize", False)
        result = cli(source, target, "--dequantize")
    else:
        assert target.stat().st_size < source.stat().st_size
        assert onnx.TensorProto.INT8 in {each.data_type for each in onnx.load(target).graph.initializer}
    measured = float(re.search(r"differed by up to ([0-9.e-]+),", result.err)[1])
    assert (result.status, 1e-4 < measured < 0.2) == (3, True)
    x = RANDOM.uniform(-1, 1, X.shape).astype("float32")
    np.testing.assert_allclose(Stream(target)(x)["last"], unrolled(x)["last"], atol=0.05)  # the weights' own rounding
    assert cli("verify", source, target).status == 3


def test_eight_bit_weights_alone_are_exact(convert, tmp_path):
    table = RANDOM.normal(size=(40, 32)).astype("float32")
    spec = tf.TensorSpec([4], tf.int32, "ids")
    source = converted(
        tmp_path / "m.tflite", lambda ids: tf.gather(table, ids), spec, optimizations=[tf.lite.Optimize.DEFAULT]
    )
    assert source.stat().st_size < table.nbytes
    assert_interprets(convert(source))


def test_ordinary_ops_and_their_fused_activations(convert, tmp_path):
    def kernel(*shape):
        return RANDOM.normal(0, 0.3, shape).astype("float32")

    def call(x):
        y = tf.nn.relu6(tf.nn.conv2d(x, kernel(3, 2, 2, 4), [1, 2, 1, 1], "SAME") + kernel(4))
        y = tf.nn.depthwise_conv2d(y, kernel(2, 2, 4, 2), [1, 1, 1, 1], "VALID", dilations=[1, 2])
        up = tf.nn.conv2d_transpose(y, kernel(2, 2, 3, 8), [1, 4, 8, 3], 2)
        pooled = tf.concat([tf.nn.max_pool2d(up, 2, 2, "SAME"), tf.nn.avg_pool2d(up, 3, 2, "SAME")], 3)
        rows = tf.reshape(tf.pad(pooled, [[0, 0], [1, 0], [0, 1], [0, 0]], "REFLECT"), [-1, 6])
        return [
            tf.nn.softmax(tf.nn.elu(rows) @ kernel(6, 3)),
            tf.nn.gelu(rows, approximate=True) + rows * tf.nn.relu6(rows + 3) / 6 + tf.clip_by_value(rows, -1, 1),
            tf.nn.l2_normalize(rows, -1)[::2, ::-1],
            tf.cumsum(tf.reduce_mean(tf.nn.leaky_relu(rows), 1), exclusive=True),
            tf.one_hot(tf.argmax(x, 1), 6),
            tf.abs(tf.signal.rfft(x[0, :, :4, 0])),
            tf.image.resize(x, [12, 3]),
            tf.where(rows > 0, tf.exp(rows), tf.square(rows)),
        ]

    assert_interprets(convert(converted(tmp_path / "m.tflite", call, tf.TensorSpec([1, 6, 6, 2], name="x"))))


def test_several_signatures_need_a_choice(convert, tmp_path):
    module = tf.Module()
    module.signatures_ = {"twice": tf.function(lambda x: {"y": x * 2}), "less": tf.function(lambda x: {"z": x - 1})}
    concrete = {key: function.get_concrete_function(X) for key, function in module.signatures_.items()}
    tf.saved_model.save(module, str(tmp_path / "saved"), concrete)
    (source := tmp_path / "m.tflite").write_bytes(
        tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "saved")).convert()
    )
    with pytest.raises(rewriter.UsageError, match="less; twice"):
        convert(source)
    x = np.full(X.shape, 5, "float32")
    for name, output, value in (("twice", "y", 10), ("less", "z", 4)):
        assert (run_onnx(convert(source, signature_def=name).target, {"x": x})[output] == value).all()


def test_an_unknown_op_is_named_and_the_nearest_cut_verifies(convert, tmp_path):
    file = File()
    features = file.op("MyFeatures", [file.input(1, 9, name="audio")])
    vars(file.graph.tensors[features]).update(name="features", shape=[1, 3])
    scores = file.op("FULLY_CONNECTED", [features, file.weights(2, 3), None], "FullyConnected")
    source = file.save(tmp_path / "model.tflite", file.op("MATRIX_DIAG", [scores]))
    with pytest.raises(
        rewriter.ConversionError, match=r"'features' \(the custom op MyFeatures\).*MATRIX_DIAG"
    ) as refusal:
        convert(source)
    assert refusal.value.suggestions == ({"inputs": ["features:0"], "outputs": ["t3:0"]},)
    assert [info.shape for info in convert(source, **refusal.value.suggestions[0]).outputs] == [(1, 2)]


def test_the_audio_ops_that_the_interpreter_has_built_in(convert, tmp_path):
    def features(x):
        power = tf.raw_ops.AudioSpectrogram(input=x, window_size=48, stride=16, magnitude_squared=True)
        return tf.raw_ops.Mfcc(
            spectrogram=power, sample_rate=8000, filterbank_channel_count=10, dct_coefficient_count=5
        )

    spec = tf.TensorSpec([200, 1], name="x")
    report, x = (
        convert(converted(tmp_path / "m.tflite", features, spec, allow_custom_ops=True)),
        RANDOM.normal(size=(200, 1)),
    )
    [got] = Stream(report.target)(x).values()
    np.testing.assert_allclose(got, features(tf.constant(x, tf.float32)), atol=1e-4)


def test_a_file_whose_variables_nothing_fills_lacks_its_weights(convert, tmp_path):
    module = tf.Module()
    module.total = tf.Variable([1.0])
    path = converted(tmp_path / "model.tflite", lambda x: module.total.assign_add(x), tf.TensorSpec([1]), module=module)
    model = S.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    for graph in model.subgraphs:
        graph.operators = [op for op in graph.operators if op_name(model, op) != "ASSIGN_VARIABLE"]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    with pytest.raises(rewriter.LoadError, match="lacks its weights"):
        convert(path)
