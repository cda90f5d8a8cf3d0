"""Each refusal gives a command, and that command converts."""

import json
import shlex

import numpy as np
import pytest

import rewriter
from support import Gru, checkpoint, graph, output, placeholder, save, tf, unroll, v1, variable, weights


def layer(x):
    return tf.stack(unroll(Gru(), x)[0], 1)


def beam_search():
    logits = output(layer(placeholder("x", None, 4, 3)) @ weights(4, 5), "logits")
    paths, _ = tf.nn.ctc_beam_search_decoder(tf.transpose(logits, [1, 0, 2]), placeholder("n", None, dtype="int32"))
    output(tf.sparse.to_dense(paths[0]))


def blocked_at_both_ends():
    ids = tf.strings.to_hash_bucket_strong(placeholder("words", None, 4, dtype="string"), 9, [1, 2], name="hash")
    steps = output(layer(tf.gather(weights(9, 3), ids)), "steps")
    output(tf.math.zeta(tf.math.digamma(steps, name="first"), 2.0, name="second"))


def frozen_input():
    output(layer(tf.constant(np.ones((1, 4, 3), "float32"), name="x")))


def shapeless():
    output(tf.tanh(v1.placeholder("float32", None, "x")))


def needs_a_higher_opset():
    x, places = placeholder("x", 4), [[0], [2]]
    output(tf.tensor_scatter_nd_max(tf.tensor_scatter_nd_add(x, places, x[:2]), places, x[2:]))


CASES = [
    (beam_search, [], "--outputs logits:0"),
    (blocked_at_both_ends, [], "--inputs hash:0 --outputs steps:0"),
    (
        blocked_at_both_ends,
        ["--rename-inputs", "text", "--opset", "17"],
        "--inputs hash:0 --outputs steps:0 --opset 17",
    ),
    (frozen_input, [], "--inputs x:0"),
    (shapeless, ["--no-fold"], "--inputs 'x:0[-1]' --no-fold"),
    (needs_a_higher_opset, ["--opset", "13"], "--opset 18"),
]


def saved(model, folder):
    with graph() as made:
        model()
    return save(made, folder / "my model.pb")


@pytest.mark.parametrize(("model", "flags", "suggested"), CASES)
def test_the_suggested_command_works(cli, tmp_path, model, flags, suggested):
    refusal = cli(saved(model, tmp_path), tmp_path / "out.onnx", *flags)
    command = refusal.err.splitlines()[-1]
    assert refusal.status in (1, 2)
    assert command.endswith(f"out.onnx {suggested}")
    assert cli(*shlex.split(command)[1:]).status == 0


@pytest.mark.parametrize("model", [beam_search, blocked_at_both_ends, frozen_input, shapeless])
def test_inspect_gives_a_command_that_works(cli, tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    result = cli("inspect", saved(model, tmp_path), "--json")
    found = json.loads(result.out)
    assert (result.status, bool(found["blockers"]), bool(found["outputs"])) == (0, True, True)
    assert cli(*shlex.split(found["command"])[1:]).status == 0


def test_all_blockers_are_named_at_once(convert, tmp_path):
    source = saved(blocked_at_both_ends, tmp_path)
    assert [text.split("'")[1] for text in rewriter.inspect(source).blockers] == ["hash", "first", "second"]
    with pytest.raises(rewriter.ConversionError, match=r"3 nodes .*'hash'.*'first'.*'second'"):
        convert(source)


def test_inspect_shows_a_graph_that_cannot_be_prepared(cli, tmp_path):
    with graph() as made:
        x, total = placeholder("x", 3), variable(3, name="total")
        output(v1.assign_add(total, x) + v1.assign(total, x))
    result = cli("inspect", checkpoint(made, tmp_path))
    assert result.status == 0
    assert all(text in result.out for text in ("x:0 float32 [3]", "y:0 float32 [3]", "leaves the order"))


def test_inspect_lists_labels_signatures_and_places_to_cut(cli, tmp_path):
    with graph(), v1.Session() as session:
        x, _ = placeholder("x", None, 4, 3), placeholder("labels", None, 5)
        steps = layer(tf.tanh(x, name="squashed"))
        builder = v1.saved_model.Builder(str(tmp_path / "saved"))
        signatures = {
            name: v1.saved_model.predict_signature_def({"x": x}, {"y": y})
            for name, y in (("all", steps), ("last", steps[:, -1]))
        }
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    out = cli("inspect", tmp_path / "saved", "-v").out
    for text in ("labels:0 float32 [?, 5]", "squashed:0 float32 [batch, 4, 3]", "onnx --signature_def last"):
        assert text in out


def test_a_message_names_a_node_of_the_file(convert, tmp_path):
    with graph() as made:
        x, table = placeholder("x", 2), v1.Variable(np.zeros((4, 2), "float32"), name="table")
        update = tf.raw_ops.ResourceScatterNdAdd(
            ref=table.handle, indices=v1.placeholder("int32", [None], "at"), updates=x
        )
        with tf.control_dependencies([update]):
            output(table.read_value())
    with pytest.raises(rewriter.ConversionError) as refusal:
        convert(made, opset=18)
    assert refusal.value.message.split("'")[1] == update.name
