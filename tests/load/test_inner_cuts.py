"""Tensors inside a SavedModel's functions as inputs, outputs and pins."""

import numpy as np
import pytest

import rewriter
from rewriter._base.options import Options
from rewriter._front.source import Source
from rewriter._source.reference import Request
from rewriter.runtime import Stream
from support import assert_close, graph, normal, output, placeholder, run_onnx, run_tensorflow, tf

INNER = "StatefulPartitionedCall/StatefulPartitionedCall"
CUT = f"{INNER}/StatefulPartitionedCall/embedded:0"


class Tagger(tf.Module):
    """What leads from words to vectors can be neither converted nor run."""

    def __init__(self):
        self.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), 0)
        self.counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int32, 0)
        self.vectors, self.kernel = tf.Variable(normal(3, 4)), tf.Variable(normal(4, 2))
        self.calls = tf.Variable(0.0)

    @tf.function
    def embed(self, words):
        self.calls.assign_add(1.0)
        tf.debugging.assert_greater(tf.strings.length(words), 0)
        tf.numpy_function(lambda words: 0, [words], tf.int64)
        ids = self.table.lookup(words) + self.counts.lookup(words)
        return ids, tf.identity(tf.gather(self.vectors, ids), "embedded")

    def head(self, embedded, scale):
        return tf.tanh(embedded @ self.kernel, "hidden") * tf.abs(scale, "factor") + self.calls

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string), tf.TensorSpec([None, 1])])
    def serve(self, words, scale):
        return {"y": self.head(self.embed(words)[1], scale)}


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    module, folder = Tagger(), tmp_path_factory.mktemp("tagger")
    tf.saved_model.save(module, folder, signatures=module.serve)
    return module, folder


@pytest.mark.parametrize("cut", [CUT, CUT.partition("/")[2], f"{INNER}/StatefulPartitionedCall:1"])
def test_a_cut_drops_all_before_it_but_a_write_that_counts(convert, tagger, cut):
    module, folder = tagger
    report = convert(folder, inputs=f"{cut}[-1,4]")
    name, *others = [info.name for info in report.inputs]
    assert others == ["scale", report.states[0].input]
    stream, embedded, scale = Stream(report.target), normal(5, 4), normal(5, 1)
    for calls in (1, 2):
        module.calls.assign(calls)
        assert_close(stream({name: embedded, "scale": scale})["y"], module.head(embedded, scale))
    assert rewriter.verify(folder, report.target).status == "passed"


def test_an_input_and_an_output_both_inside(convert, tagger):
    module, folder = tagger
    report, embedded = convert(folder, inputs=f"{CUT}[-1,4]", outputs=f"{INNER}/hidden"), normal(5, 4)
    assert_close(run_onnx(report.target, {CUT: embedded})[f"{INNER}/hidden:0"], tf.tanh(embedded @ module.kernel))


def test_a_pin_inside_is_verified_now_and_later(convert, tagger):
    module, folder = tagger
    report, embedded = convert(folder, inputs=f"{CUT}[-1,4]", pin={f"{INNER}/factor": [[3]]}), normal(5, 4)
    module.calls.assign(1)
    assert_close(Stream(report.target)({CUT: embedded})["y"], module.head(embedded, 3.0))
    assert rewriter.verify(folder, report.target).status == "passed"


def test_pinned_text_is_stored_for_later(convert):
    with graph() as made:
        output(placeholder("x", 2) * tf.where(tf.equal(placeholder("mode", dtype="string"), "é"), 2.0, 3.0))
    report, x = convert(made, pin="mode=é"), normal(2)
    assert_close(run_onnx(report.target, {"x:0": x})["y:0"], run_tensorflow(made, "y:0", {"x:0": x, "mode:0": "é"}))
    assert rewriter.verify(report.source, report.target).status == "passed"


def test_the_reference_feeds_any_tensor_inside(tagger):
    module, folder = tagger
    feed = {CUT: normal(5, 4), f"{INNER}/factor:0": np.float32([[3]])}
    y = "StatefulPartitionedCall:0"
    module.calls.assign(1)
    with Source(folder) as source:
        reference = source.open(Options()).reference(Request({name: x.dtype for name, x in feed.items()}, [y]))
        reference.reset()
        assert_close(reference.call([y], feed, 60)[y], module.head(*feed.values()))


def test_an_output_before_a_table_of_labels(convert, tmp_path):
    module = tf.Module()
    module.kernel = tf.Variable(normal(3, 2))
    module.labels = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(np.int64([0, 1]), ["no", "yes"]), "")
    serve = tf.function(lambda x: module.labels.lookup(tf.argmax(tf.tanh(x @ module.kernel, "scores"), 1)))
    tf.saved_model.save(module, tmp_path / "saved", serve.get_concrete_function(tf.TensorSpec([None, 3])))
    report, x = convert(tmp_path / "saved", outputs=f"{INNER}/scores"), normal(5, 3)
    assert_close(run_onnx(report.target, {"x": x})[f"{INNER}/scores:0"], tf.tanh(x @ module.kernel))


def test_a_cut_inside_a_concrete_function(convert, tmp_path):
    module, cut = Tagger(), "call/StatefulPartitionedCall/embedded:0"
    tf.saved_model.save(module, tmp_path / "saved", signatures={})
    report = convert(tmp_path / "saved", concrete_function=1, inputs=f"{cut}[-1,4]", outputs="hidden:0")
    embedded = normal(5, 4)
    assert_close(run_onnx(report.target, {cut: embedded})["call/hidden:0"], tf.tanh(embedded @ module.kernel))


def test_a_cut_after_the_embedding_of_a_keras_model(convert, tmp_path):
    layers = tf.keras.layers
    embedding, lstm = layers.Embedding(9, 3, name="embedding"), layers.LSTM(4, dropout=0.5)
    model = tf.keras.Sequential([layers.Input((None,), dtype="int32"), embedding, lstm], name="model")
    model.export(tmp_path / "saved", verbose=False)
    names = [info.name for info in rewriter.inspect(tmp_path / "saved").tensors]  # they differ between Keras's versions
    cut = next(name for name in names if "embedding" in name and name.endswith("GatherV2:0")).partition("/")[2]
    report, x = convert(tmp_path / "saved", inputs=cut), normal(2, 5, 3)
    assert (len(report.inputs), len(report.layers)) == (1, 1)
    assert_close(run_onnx(report.target, {report.inputs[0].name: x})["output_0"], lstm(x))
