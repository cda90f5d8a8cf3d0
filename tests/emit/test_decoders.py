import numpy as np
import pytest

from support import assert_agrees, graph, output, placeholder, run_onnx, tf, weights


@pytest.mark.parametrize(("merges", "blank"), [(True, None), (False, None), (True, 0)])
def test_greedy_ctc(convert, merges, blank):
    with graph() as made:
        x, lengths = placeholder("x", None, None, 3), placeholder("n", None, dtype="int32")
        [path], score = tf.nn.ctc_greedy_decoder(x, lengths, merges, blank)
        output(tf.sparse.to_dense(path, -1))
        output(score, "score")
    best = np.eye(3)[[[0, 1], [0, 2], [2, 1], [0, 1], [1, 0]]]
    feeds = [{"x:0": best, "n:0": [5, 3]}, {"x:0": best, "n:0": [0, 0]}, {"x:0": np.eye(3)[[[2], [2]]], "n:0": [2]}]
    assert_agrees(convert(made), made, *feeds)


def test_the_check_finds_lengths_that_fit_after_pooling(convert):
    with graph() as made:
        x = tf.nn.max_pool1d(placeholder("x", None, None, 3), 4, 4, "VALID") @ weights(3, 5)
        [path], _ = tf.nn.ctc_greedy_decoder(tf.transpose(x, [1, 0, 2]), placeholder("n", None, dtype="int32"))
        output(tf.sparse.to_dense(path))
    assert_agrees(convert(made), made, {"x:0": np.sin(np.arange(96)).reshape(2, 16, 3), "n:0": [4, 2]})


def test_gather_tree(convert):
    """The expected beams are those of tf.contrib in TensorFlow 1.15."""
    with graph() as made:
        ids, parents = (placeholder(name, None, None, 3, dtype="int32") for name in ("ids", "parents"))
        operands = [ids, tf.math.floormod(parents, 3), placeholder("n", None, dtype="int32"), tf.constant(9)]
    graph_def = made.as_graph_def()
    graph_def.node.add(name="y", op="GatherTree", input=[x.op.name for x in operands], attr={"T": {"type": 3}})
    feed = {
        "ids:0": np.int32([[[1, 2, 3], [1, 9, 3]], [[4, 5, 6], [4, 5, 6]], [[7, 8, 0], [7, 8, 0]]]),
        "parents:0": np.int32([[[0, 0, 0], [0, 0, 0]], [[0, 1, 1], [1, 0, 2]], [[2, 1, 2], [0, 0, 0]]]),
        "n:0": np.int32([3, 2]),
    }
    beams = run_onnx(convert(graph_def).target, feed)["y:0"]
    assert beams.tolist() == [[[2, 2, 2], [9, 1, 3]], [[6, 5, 6], [9, 5, 6]], [[7, 8, 0], [9, 9, 9]]]
