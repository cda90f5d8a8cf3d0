import numpy as np
import pytest

import rewriter
from support import Lstm, graph, output, placeholder, run_onnx, tf, unroll, v1, weights


def names(infos):
    return [info.name for info in infos]


def dropout_by_floor(x, keep):
    return x / keep * tf.floor(keep + tf.random.uniform(tf.shape(x)))


def dropout_by_rate(x, rate):
    return x * (1 / (1 - rate)) * tf.cast(tf.random.uniform(tf.shape(x)) >= rate, tf.float32)


SWITCHES = {
    "keep": (lambda x: dropout_by_floor(x, v1.placeholder(tf.float32, name="s")), 1.0),
    "rate": (lambda x: dropout_by_rate(x, v1.placeholder(tf.float32, [], "s")), 0.0),
    "keep_as_rate": (lambda x: tf.nn.dropout(x, 1 - v1.placeholder(tf.float32, name="s")), 1.0),
    "default_for_training": (lambda x: dropout_by_floor(x, v1.placeholder_with_default(0.5, [], "s")), 1.0),
    "phase": (lambda x: tf.cond(v1.placeholder(tf.bool, [], "s"), lambda: tf.nn.dropout(x, 0.5), lambda: x), False),
    "is_test": (lambda x: tf.cond(v1.placeholder(tf.bool, [], "s"), lambda: x, lambda: tf.nn.dropout(x, 0.5)), True),
    "phase_picks_keep": (lambda x: dropout_by_floor(x, tf.where(v1.placeholder(tf.bool, [], "s"), 0.5, 1.0)), False),
}


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("name", SWITCHES)
def test_a_switch_is_found_by_what_it_controls_and_dropout_goes(convert, name, functional):
    dropout, inference = SWITCHES[name]
    with graph(functional) as made:
        output(tf.tanh(dropout(placeholder("x", None, 3))), "result")
    report = convert(made)
    assert (report.pinned, report.onnx_ops, names(report.inputs)) == ({"s:0": inference}, {"Tanh": 1}, ["x:0"])


@pytest.mark.parametrize("functional", [False, True])
def test_a_switch_between_batch_and_stored_statistics(convert, functional):
    with graph(functional) as made:
        x, stored = placeholder("x", None, 3), weights(3)
        mean = tf.reduce_mean(x, 0)
        output(x - tf.cond(placeholder("s", dtype="bool"), lambda: mean, lambda: stored))
    assert convert(made).pinned == {"s:0": False}


def test_a_length_that_guards_dropout_is_no_switch(convert):
    with graph() as made:
        x, keep = placeholder("x", None, 3), placeholder("keep")
        output(tf.cond(placeholder("length", dtype="int32") > 0, lambda: -dropout_by_floor(x, keep), lambda: x))
    assert convert(made).pinned == {"keep:0": 1.0}


def test_an_output_that_is_named_like_an_input(convert, tmp_path):
    module = tf.Module()
    module.serve = tf.function(lambda state: {"state": -state}, input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(module, tmp_path / "saved", signatures=module.serve)
    assert run_onnx(convert(tmp_path / "saved").target, {"state": np.float32([1, 2])})["state_out"].tolist() == [-1, -2]


def test_a_name_alone_makes_no_switch(convert):
    with graph() as made:
        output(placeholder("x", None, 3) * v1.placeholder(tf.float32, [], "keep_prob"))
    assert names(convert(made).inputs) == ["keep_prob:0", "x:0"]


def test_a_switch_named_by_the_user_stays_an_input(convert):
    with graph() as made:
        output(dropout_by_floor(placeholder("x", None, 3), v1.placeholder(tf.float32, name="keep")))
    report = convert(made, inputs="x,keep[]")
    assert (names(report.inputs), report.pinned) == (["x:0", "keep:0"], {})


def test_dropout_that_is_always_on_stays_and_cannot_be_verified(convert):
    with graph() as made:
        output(dropout_by_floor(placeholder("x", None, 30), 0.5))
    assert "random numbers" in convert(made, status="unavailable").verification.reason


def test_defaults(convert):
    with graph() as made:
        output(
            placeholder("x", 2) * v1.placeholder_with_default(3.0, [], "a")
            + v1.placeholder_with_default([1.0, 2], [2], "b")
        )
    assert (convert(made).pinned, names(convert(made).inputs)) == ({"a:0": 3.0}, ["b:0", "x:0"])
    report = convert(made, use_default="b", ignore_default="a")
    assert run_onnx(report.target, {"x:0": np.ones(2, "f"), "a:0": np.array(5, "f")})["y:0"].tolist() == [6, 7]


def test_chores_are_not_outputs(convert):
    with graph() as made:
        x = placeholder("x", None, 3)
        hidden = tf.tanh(x)
        v1.summary.histogram("hidden", hidden)
        tf.debugging.Assert(tf.reduce_all(x < 100), [x])
        tf.identity(weights(2), "independent")
        output(tf.unstack(hidden, axis=1)[-1], "b"), output(-hidden, "a")
    assert names(convert(made).outputs) == ["a:0", "b:0"]


def test_inner_tensors_and_constants_can_be_the_cut(convert):
    with graph() as made:
        text = tf.strings.to_number(placeholder("text", 2, 5, 6, dtype="string"))
        x = tf.split(text, 2, 2, name="halves")[1]
        h, _ = unroll(Lstm(), x, [tf.constant(0.0, shape=[2, 4], name=name) for name in "hc"])[1]
        output(tf.identity(h, "inner") * 2)
    report = convert(made, inputs="halves:1[-1,5,3],h[-1,4],c:0[-1,4]", outputs=["inner"])
    assert [(info.name, info.shape) for info in report.inputs][:2] == [
        ("halves:1", ("batch", 5, 3)),
        ("h:0", ("batch", 4)),
    ]
    assert [(pair.input, pair.output) for pair in report.states] == [("h:0", "inner:0"), ("c:0", "next_c:0")]


def old_graph(build):
    with graph() as made:
        output(build(v1.placeholder(tf.float32, name="x")))
    graph_def = made.as_graph_def()
    graph_def.versions.producer = 0
    graph_def.node[0].attr["shape"].shape.Clear()
    return graph_def


def test_an_old_scalar_shape_means_unknown_and_is_inferred(convert):
    graph_def = old_graph(
        lambda x: tf.add_n([tf.raw_ops.MatMul(a=step, b=weights(3, 2)) for step in tf.unstack(x, 5, 1)])
    )
    assert convert(graph_def).inputs[0].shape == ("batch", 5, 3)


def test_a_shape_that_cannot_be_inferred_asks_for_the_flag(convert):
    graph_def = old_graph(lambda x: tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, 3]))
    with pytest.raises(rewriter.UsageError, match=r"--inputs 'x:0\[-1,SIZE,SIZE\]'"):
        convert(graph_def)
    assert convert(graph_def, inputs="x[-1,2,3]").outputs[0].shape == (None, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": "xx"}, "Did you mean 'x'"),
        ({"outputs": "y:3"}, "no result 3"),
        ({"inputs": "x[1,2,3]"}, "declares 2"),
        ({"inputs": "x[1,a]"}, "Cannot read the input"),
        ({"state": "x"}, "IN=OUT"),
        ({"opset": 12}, "13 to 18"),
        ({"rename_inputs": "a,b"}, "2 names for 1"),
        ({"rename_inputs": "a", "rename_outputs": "a"}, "one name"),
        ({"fold": False, "require_fold": True}, "contradict"),
    ],
)
def test_bad_options(convert, options, message):
    with graph() as made:
        output(-placeholder("x", None, 3))
    with pytest.raises(rewriter.UsageError, match=message):
        convert(made, **options)


@pytest.mark.parametrize("packed", [False, True])
def test_a_placeholder_for_the_batch_size_is_a_scalar_and_is_drawn_to_fit(convert, packed):
    with graph() as made:
        rows = v1.placeholder(tf.int32, name="rows")
        start = tf.fill(tf.stack([rows, 4]) if packed else tf.concat([tf.expand_dims(rows, 0), [4]], 0), 0.0)
        output(unroll(Lstm(), placeholder("x", None, 3, 3), [start, start])[1][0])
    report = convert(made)
    assert (report.inputs[0].shape, len(report.layers), report.verification.calls) == ((), 1, 6)
