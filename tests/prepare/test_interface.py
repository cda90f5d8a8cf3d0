import numpy as np
import pytest

import rewriter
from support import Lstm, assert_agrees, graph, normal, output, placeholder, run_onnx, tf, unroll, v1, weights


def names(infos):
    return [info.name for info in infos]


def test_an_output_that_is_named_like_an_input(convert, tmp_path):
    module = tf.Module()
    module.serve = tf.function(lambda state: {"state": -state}, input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(module, tmp_path / "saved", signatures=module.serve)
    assert run_onnx(convert(tmp_path / "saved").target, {"state": np.float32([1, 2])})["state_out"].tolist() == [-1, -2]


def test_an_input_of_a_type_that_numpy_lacks_is_refused_for_that(convert):
    with graph() as made:
        output(tf.raw_ops.OptionalHasValue(optional=v1.placeholder(tf.variant, (), "x")))
    with pytest.raises(rewriter.ConversionError, match="'x:0' has a type that is not supported"):
        convert(made)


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
    graph_def = old_graph(tf.tanh)
    with pytest.raises(rewriter.UsageError, match=r"--inputs 'x:0\[-1\]'"):
        convert(graph_def)
    assert convert(graph_def, inputs="x[-1,2,3]").outputs[0].shape == ("batch", 2, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": "xx"}, "Did you mean 'x'"),
        ({"outputs": "y:3"}, "no result 3"),
        ({"inputs": "x[1,2,3]"}, "declares 2"),
        ({"inputs": "x[1,a]"}, "Cannot read the input"),
        ({"state": "x"}, "IN=OUT"),
        ({"opset": 12}, "13 to 28"),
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
    assert (report.inputs[0].shape, len(report.layers)) == ((), 1)
    assert_agrees(report, made, {"x:0": normal(7, 3, 3), "rows:0": 7})


@pytest.mark.parametrize(("name", "outputs"), [("stack", ["y:0"]), ("steps", ["steps:0", "y:0"])])
def test_a_stack_of_the_steps_is_an_output_unless_it_is_left_over(convert, name, outputs):
    with graph() as made:
        steps = unroll(Lstm(), placeholder("x", None, 3, 3))[0]
        tf.stack(steps, name=name), output(steps[-1])
    report = convert(made)
    assert (names(report.outputs), "is no output" in report.notes[0]) == (outputs, name == "stack")
