"""Words in, labels out."""

import shutil

import numpy as np
import pytest

import rewriter
from rewriter._prepare import tables
from support import assert_agrees, graph, output, placeholder, run_onnx, tf, v1, weights

WORDS = ["the", "süß", "a b", "end"]
FED = np.array([["end", "new", "the"], ["", "süß", "a b"]], object)


def table(keys, values, default):
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)


def test_both_directions(convert):
    with graph() as made:
        ids = table(WORDS, np.int64([3, 0, 2, 1]), 4).lookup(placeholder("words", None, 3, dtype="string"))
        output(table(np.int64([0, 1, 2]), ["x", "ÿ", "z"], "?").lookup(ids), "labels")
        output(tf.pad(tf.as_string(ids), [[0, 1], [1, 0]]), "padded")
        output(table(np.int64([4, 1, -7]), np.float32([0.5, 2, 3]), -1.0).lookup(ids), "weights")
    assert_agrees(convert(made), made, {"words:0": FED})


def test_a_wrong_table_is_noticed(convert, monkeypatch):

    monkeypatch.setattr(tables, "_distinct", lambda keys, values: (keys, values[[0, 1, 3, 2]]))
    with graph() as made:
        output(table(WORDS, np.int64([3, 0, 2, 1]), 4).lookup(placeholder("words", None, 3, dtype="string")))
    with pytest.raises(rewriter.MismatchError):
        convert(made)


def test_class_labels_and_harmless_ops(convert, capfd, tmp_path):
    with graph() as made:
        x = v1.Print(placeholder("x", None, 3), ["a secret"])
        with tf.control_dependencies([tf.print(x, output_stream=f"file://{tmp_path}/log")]):
            scores = x @ tf.guarantee_const(weights(3, 4))
        output(tf.as_string(tf.argmax(scores, 1) - 2), "best")
        output(tf.as_string(scores > 0), "signs")
        output(tf.tile(tf.as_string(tf.range(4))[None], [tf.shape(x)[0], 1]), "classes")
    report = convert(made)
    assert ("secret" in capfd.readouterr().err, (tmp_path / "log").exists()) == (False, False)
    assert_agrees(report, made, {"x:0": np.eye(3)})


class Lookup(tf.Module):
    def __init__(self, path, buckets=1):
        words = tf.lookup.TextFileInitializer(str(path), tf.string, 0, tf.int64, -1, delimiter=",")
        self.ids = tf.lookup.StaticVocabularyTable(words, buckets)
        self.tags = tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(str(path), tf.int64, -1, tf.string, 1, delimiter=","), "none"
        )
        self.rows = tf.Variable(np.arange(18, dtype="float32").reshape(9, 2))

    @tf.function(input_signature=[tf.TensorSpec([None, 3], "string", "words")])
    def __call__(self, words):
        ids = self.ids.lookup(words)
        return {"vectors": tf.gather(self.rows, ids) @ tf.eye(2), "tags": self.tags.lookup(ids)}


def saved_with_a_file(folder, line_end="\n", buckets=1):
    path = folder / "words.txt"
    path.write_bytes(line_end.join(f"{word},tag{k}" for k, word in enumerate(WORDS)).encode())
    model = Lookup(path, buckets)
    tf.saved_model.save(model, str(folder / "saved"), model.__call__)
    path.unlink()
    return folder / "saved", model


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_vocabulary_in_the_assets_folder(convert, tmp_path, line_end):
    source, model = saved_with_a_file(tmp_path, line_end)
    report = convert(source)
    results = run_onnx(report.target, {"words": FED})
    assert results["tags"].tolist() == [["tag3", "none", "tag0"], ["none", "tag1", "tag2"]]
    assert results["vectors"].tolist() == model(FED.astype(str))["vectors"].numpy().tolist()
    assert rewriter.verify(source, report.target).status == "passed"


@pytest.mark.parametrize("is_linked", [False, True])
def test_nothing_outside_the_assets_folder_is_read(convert, tmp_path, is_linked):
    source, _ = saved_with_a_file(tmp_path)
    shutil.move(source / "assets/words.txt", tmp_path / "words.txt")
    if is_linked:
        (source / "assets/words.txt").symlink_to(tmp_path / "words.txt")
    with pytest.raises(rewriter.LoadError, match=r"assets folder lacks the file 'words\.txt'"):
        convert(source)


def from_a_file(folder):
    (folder / "words.txt").write_bytes(b"the\nS\xfc\xdf\nend\n")
    words = tf.lookup.TextFileInitializer(str(folder / "words.txt"), tf.string, -2, tf.int64, -1)
    x = placeholder("words", None, 3, dtype="string")
    return x, output(tf.gather(weights(4, 2), tf.lookup.StaticHashTable(words, 3).lookup(x, "ids")) @ weights(2, 2))


def test_the_assets_of_tensorflow_1(convert, tmp_path):
    with graph() as made, v1.Session() as session:
        x, y = from_a_file(tmp_path)
        v1.saved_model.simple_save(session, str(tmp_path / "saved"), {x.name: x}, {y.name: y}, v1.tables_initializer())
    assert_agrees(convert(tmp_path / "saved"), made, {"words:0": FED})


def test_a_frozen_graph_reads_no_file(convert, tmp_path):
    with graph() as made:
        from_a_file(tmp_path)
    with pytest.raises(rewriter.ConversionError, match="only a SavedModel's assets are read") as refusal:
        convert(made)
    assert [info.dtype for info in convert(made, **refusal.value.suggestions[0]).inputs] == ["int64"]


def test_hashing_is_refused_with_a_cut_at_the_ids(convert, tmp_path):
    source, _ = saved_with_a_file(tmp_path, buckets=3)
    with pytest.raises(rewriter.ConversionError, match="cannot hash text") as refusal:
        convert(source)
    assert [info.dtype for info in convert(source, **refusal.value.suggestions[0]).inputs] == ["int64"]


def test_a_table_that_the_checkpoint_restores(convert, tmp_path):
    model = tf.Module()
    model.table = tf.lookup.experimental.MutableHashTable("string", "int64", -1)
    model.table.insert(WORDS, np.int64([5, 6, 7, 8]))
    serve = tf.function(lambda words: {"ids": model.table.lookup(words)}, [tf.TensorSpec([None, 3], "string")])
    tf.saved_model.save(model, str(tmp_path / "saved"), serve)
    assert run_onnx(convert(tmp_path / "saved").target, {"words": FED})["ids"].tolist() == [[8, -1, 5], [-1, 6, 7]]


def test_a_table_that_inference_changes_is_refused(convert):
    with graph() as made:
        seen, x = tf.lookup.experimental.MutableHashTable("int64", "int64", -1), placeholder("x", 3, dtype="int64")
        with tf.control_dependencies([seen.insert(x, x)]):
            output(seen.lookup(x + 1))
    with pytest.raises(rewriter.ConversionError, match="inference changes this table"):
        convert(made)
