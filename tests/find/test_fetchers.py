"""What only fetches or decodes data is cut off."""

import numpy as np
import pytest

from support import Gru, assert_agrees, checkpoint, graph, output, placeholder, tf, trainable, unroll, v1, variable

X = np.linspace(-2, 2, 24, dtype="float32").reshape(2, 4, 3)


def from_an_iterator():
    data = tf.data.Dataset.from_tensor_slices((X, np.ones((2, 5), "float32"))).batch(2)
    return v1.data.make_initializable_iterator(data).get_next()


def from_a_queue():
    return v1.FIFOQueue(9, ["float32"] * 2, [(4, 3), (5,)]).dequeue_many(2, name="batch")


def from_records():
    kinds = {"a": tf.io.FixedLenFeature((4, 3), "float32"), "b": tf.io.FixedLenFeature((5,), "float32")}
    return tf.io.parse_example(placeholder("records", None, dtype="string"), kinds).values()


def from_a_constant_by_a_queued_number():
    k = v1.FIFOQueue(9, "int32", [()]).dequeue()
    data = tf.constant(np.tile(X, (1, 5, 1)))
    x = tf.strided_slice(data, [0, k * 4, 0], [2, k * 4 + 4, 3])
    x.set_shape(X.shape)
    return x, placeholder("labels", 2, 5)


@pytest.mark.parametrize("fetch", [from_an_iterator, from_a_queue, from_records, from_a_constant_by_a_queued_number])
def test_the_fetched_features_are_the_input(convert, tmp_path, fetch):
    with graph() as made:
        x, labels = fetch()
        y = tf.matmul(unroll(trainable(Gru()), x)[0][-1], variable(4, 5), name="y")
        v1.Variable(0, use_resource=False).count_up_to(1)  # as a queue counts its epochs
        v1.metrics.mean_squared_error(labels, y)
        v1.train.AdamOptimizer().minimize(tf.reduce_mean(tf.square(y - labels)))
    report = convert(checkpoint(made, tmp_path))
    [info] = report.inputs
    assert (info.name, info.dtype, info.shape[1:]) == (x.name, "float32", (4, 3))
    assert any("only fetches or decodes" in note for note in report.notes)
    assert_agrees(report, made, {x.name: X})


def test_any_result_can_be_named(convert):
    with graph() as made:
        x, labels = from_an_iterator()
        output(tf.reduce_sum(x, [1, 2])[:, None] + labels)
    report = convert(made, inputs=f"{labels.name}[2,5]", outputs="y")
    assert {info.name: info.shape[1:] for info in report.inputs} == {labels.name: (5,), x.name: (4, 3)}
    assert_agrees(report, made, {x.name: X, labels.name: np.ones((2, 5))})


def test_a_signature_that_takes_a_wav_file(convert, tmp_path):
    with graph() as made, v1.Session() as session:
        wav = placeholder("wav", dtype="string")
        audio, _ = tf.audio.decode_wav(wav, 1, 6, name="decoded")
        v1.saved_model.simple_save(session, str(tmp_path / "saved"), {"wav": wav}, {"y": output(tf.tanh(audio))})
    report = convert(tmp_path / "saved")
    assert [(info.name, info.shape) for info in report.inputs] == [("decoded:0", (6, 1))]
    assert made.get_tensor_by_name("decoded:0").shape == (6, 1)
