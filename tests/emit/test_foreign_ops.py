"""The ops that have no definition here, and go through tf2onnx one by one."""

import numpy as np
import pytest

import rewriter
from support import assert_agrees, graph, normal, output, placeholder, save, tf, weights


def whole(x, dtype="int32"):
    return tf.cast(tf.floor(tf.abs(tf.sin(x)) * 9), dtype)


def decoded(x):
    [paths], _ = tf.nn.ctc_greedy_decoder(tf.transpose(x, [1, 0, 2]), tf.fill([tf.shape(x)[0]], 6))
    return [tf.sparse.to_dense(paths, -1) + 1, paths.values // 2, tf.cast(paths.dense_shape, "float32") / 4]


def resized(x, method):
    return tf.image.resize(x[..., None], [12, 8], method)


# Each result meets a constant of TensorFlow's type, so another type makes the model invalid.
TYPED = {
    "spectrum": lambda x: [tf.abs(tf.signal.rfft(x[:, 0])) * 2],
    "spectrum_of_one_signal": lambda x: [tf.abs(tf.signal.rfft(x[0, 0])) * 2],
    "spectrum_of_frames": lambda x: [tf.abs(tf.signal.rfft(x)) * 2],
    "spectrogram": lambda x: [tf.abs(tf.signal.stft(tf.reshape(x, [-1, 24]), 8, 4)) * 2],
    "ctc": decoded,
    "resize": lambda x: [resized(x, "bilinear") / 2, whole(resized(x, "nearest")) // 2],
    "resize_of_integers": lambda x: [resized(whole(x), "bilinear") / 2, resized(whole(x), "nearest") // 2],
    "resize_of_bytes": lambda x: [resized(whole(x, "uint8"), "bilinear") / 2],
    "inverse_permutation": lambda x: [tf.math.invert_permutation(tf.roll(tf.range(4), whole(x[0, 0, 0]) % 4, 0)) + 1],
    "unique": lambda x: [part + 1 for part in tf.unique_with_counts(whole(x[0, :, 0]))],
    "pool_with_argmax": lambda x: [part + 1 for part in tf.nn.max_pool_with_argmax(x[..., None], 2, 2, "VALID")],
}
UNUSUAL = {
    "crop_and_resize": lambda x: [tf.image.crop_and_resize(x[..., None], [[0, 0, 0.5, 0.5]], [0], [2, 2])],
    "depth_to_space": lambda x: [tf.nn.depth_to_space(x[:, None], 2), tf.nn.space_to_depth(x[..., None], 2)],
    "transposed_convolution": lambda x: [tf.nn.conv1d_transpose(x, weights(3, 2, 4), [tf.shape(x)[0], 12, 2], 2)],
    "band": lambda x: [tf.linalg.band_part(x, 1, 0)],
    "diagonals": lambda x: [tf.linalg.diag_part(x), tf.linalg.set_diag(x, x[:, 0])],
    "boolean_mask": lambda x: [tf.where(x > 0), tf.boolean_mask(x, x > 0)],
    "scatter": lambda x: [tf.scatter_nd([[1], [3]], x[0, :2], [5, 4]), tf.tensor_scatter_nd_add(x, [[0, 1]], x[:1, 0])],
    "segments": lambda x: [tf.math.segment_sum(x[0], [0, 0, 1, 1, 2, 2])],
    "partitions": lambda x: tf.dynamic_partition(x[0], [0, 1, 0, 1, 1, 0], 2),
    "ragged": lambda x: [tf.ragged.range(whole(x[0, 0]) + 1).to_tensor()],
}


def model(function):
    with graph() as made:
        names = [output(result).name for result in function(placeholder("x", None, 6, 4))]
    return made, names


@pytest.mark.parametrize("name", TYPED | UNUSUAL)
def test_agrees_with_tensorflow_in_type_and_value(convert, name):
    made, names = model((TYPED | UNUSUAL)[name])
    assert_agrees(convert(made, outputs=names), made, {"x:0": normal(3, 6, 4)}, {"x:0": normal(1, 6, 4)})


@pytest.mark.parametrize("opset", [13, 19, 23])
@pytest.mark.parametrize("name", ["spectrogram", "ctc", "resize", "crop_and_resize", "diagonals"])
def test_other_opsets_even_past_the_last_that_tf2onnx_writes(convert, name, opset):
    made, names = model((TYPED | UNUSUAL)[name])
    report = convert(made, status="skipped", verify=False, outputs=names, opset=opset)
    assert report.opset == opset
    assert_agrees(report, made, {"x:0": normal(3, 6, 4)})


def test_a_large_constant_operand(convert):
    with graph() as made:
        output(tf.tensor_scatter_nd_update(weights(300, 100), [[7]], placeholder("x", 1, 100)))
    assert_agrees(convert(made), made, {"x:0": np.ones((1, 100))})


def test_a_use_that_tf2onnx_lacks_is_refused_by_name(convert):
    with graph() as made:
        output(tf.math.real(tf.signal.rfft2d(placeholder("x", None, 8, 8)), name="part"))
    with pytest.raises(rewriter.ConversionError, match=r"'part/?\w*' \(Real\) has no ONNX form"):
        convert(made)


def test_an_operand_of_unknown_rank_is_not_taken_for_a_scalar(tmp_path):
    with graph() as made:
        x = tf.reshape(placeholder("x", None), placeholder("sizes", None, dtype="int32"))
        output(tf.reshape(tf.linalg.det(x), [-1]))
    report = rewriter.convert(save(made, tmp_path / "m.pb"), tmp_path / "m.onnx", verify=False)
    assert_agrees(report, made, {"x:0": normal(18), "sizes:0": [2, 3, 3]})
