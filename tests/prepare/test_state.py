import base64
import json

import numpy as np
import onnx
import pytest

import rewriter
from rewriter.runtime import Stream
from support import Lstm, assert_close, graph, loop, normal, output, placeholder, tf, unroll, v1, weights

BOTH_KINDS = pytest.mark.parametrize("resource", [False, True])


def variable(value, name, resource=True):
    return v1.Variable(value, name=name, use_resource=resource)


def stateful(resource=True, waits=True, run=unroll, start=np.zeros):
    with graph() as made:
        h, c = (variable(np.float32(start((2, 4))), name, resource) for name in ("one", "two"))
        outputs, final = run(Lstm(), placeholder("x", 2, 3, 3), [tf.identity(h), tf.identity(c)])
        writes = [h.assign(final[0]).op, c.assign(final[1]).op]
        with tf.control_dependencies(writes if waits else []):
            output(tf.convert_to_tensor(outputs))
    return made


def calls(report, *inputs):
    stream = Stream(report.target)
    return [stream(np.float32(x))["y:0"].tolist() for x in inputs]


@BOTH_KINDS
@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize("run", [unroll, loop])
def test_a_cells_variables_become_named_pairs(convert, resource, waits, run):
    report = convert(stateful(resource, waits, run), outputs="y" if run is loop else ())
    assert [info.name for info in report.outputs] == ["y:0", "next_lstm1_h", "next_lstm1_c"]
    assert [(pair.input, pair.output) for pair in report.states] == [
        ("lstm1_h", "next_lstm1_h"),
        ("lstm1_c", "next_lstm1_c"),
    ]
    assert (len(report.layers), report.writes_left_out) == (1, ("one/Assign", "two/Assign"))


def test_results_match_tensorflow_call_after_call_from_a_stored_state(convert):
    made = stateful(start=lambda shape: normal(*shape))
    report, inputs = convert(made), [normal(2, 3, 3) for _ in range(4)]
    with v1.Session(graph=made) as session:
        session.run(["one/Assign", "two/Assign"])
        stored = session.run("one/Read/ReadVariableOp:0")
        expected = [session.run("y:0", {"x:0": x}) for x in inputs]
    assert_close(calls(report, *inputs), expected)
    pairs = json.loads({entry.key: entry.value for entry in onnx.load(report.target).metadata_props}["rewriter.state"])
    assert base64.b64decode(pairs[0]["initial"]) == stored.tobytes()


@BOTH_KINDS
def test_control_edges_order_reads_and_writes(convert, resource):
    with graph() as made:
        x, total = placeholder("x"), variable(10.0, "total", resource)
        before = total.read_value() * 1.5
        with tf.control_dependencies([before]):
            added = total.assign_add(x).op
        with tf.control_dependencies([added]):
            between = total.read_value() * 1.5
        with tf.control_dependencies([between]):
            lowered = total.assign_sub(1.0).op
        with tf.control_dependencies([lowered]):
            output(tf.stack([before, between]) / 1.5)
    report = convert(made, outputs="y")
    assert [pair.input for pair in report.states] == ["total"]
    assert calls(report, 5, 2) == [[10, 15], [14, 16]]


def test_a_references_snapshot_sees_a_write_that_its_reader_waits_for(convert):
    with graph() as made:
        x, count = placeholder("x"), variable(0.0, "count", resource=False)
        with tf.control_dependencies([count.assign_add(1.0)]):
            output(x + count)
    assert calls(convert(made), 0, 0, 0) == [1, 2, 3]


@BOTH_KINDS
@pytest.mark.parametrize(
    ("update", "expected"),
    [
        (lambda slot, x: slot.assign_add(1.0), [1, 2, 3]),
        (lambda slot, x: slot.assign_sub((slot - tf.reduce_mean(x, 0)) * 0.5), [1, 3, 4]),
        (lambda slot, x: slot.assign(slot * 3.0), [1, 3, 9]),
    ],
    ids=["counter", "online_mean", "feeds_itself"],
)
def test_an_update_that_stands_apart_is_state(convert, resource, update, expected):
    with graph() as made:
        x, slot = placeholder("x", None), variable(1.0, "slot", resource)
        update(slot, x)
        output(tf.reduce_min(x * 0) + slot)
    assert calls(convert(made, outputs="y"), *[[4, 6]] * 3) == expected


@BOTH_KINDS
def test_a_generator_without_inputs_and_a_delay_line(convert, resource):
    with graph() as made:
        a, b = (variable([1.0], name, resource) for name in "ab")
        a.assign(b), b.assign(a + b), output(a * 2)
    stream = Stream(convert(made, outputs="y").target)
    assert [stream()["y:0"].item() for _ in range(6)] == [2, 2, 4, 6, 10, 16]


def test_a_variable_on_which_no_output_depends_is_no_state(convert):
    with graph() as made:
        x, seed, seen = placeholder("x", None, 9), variable([1, 2], "seed"), variable(0.0, "seen")
        with tf.control_dependencies([seen.assign_add(tf.reduce_sum(x))]):
            output(tf.nn.experimental.stateless_dropout(x, 0.5, seed.assign_add([0, 1])))
    report = convert(made, outputs="y", keep_dropout=False)
    assert (report.states, report.why_left_out["AssignAddVariableOp"]) == ((), "changes nothing that the outputs read")


def test_weights_and_what_follows_them_are_no_state(convert, tmp_path):
    with graph():
        x, online, target = placeholder("x", None, 2), *(variable(normal(2, 2), name) for name in ("online", "target"))
        v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(tf.tanh(x @ online)), var_list=[online])
        online.assign(tf.clip_by_value(online, -0.1, 0.1), name="clip", read_value=False)
        target.assign(0.9 * target + 0.1 * online, name="follow", read_value=False)
        output(x @ target + x @ online)
        with v1.Session() as session:
            session.run(v1.global_variables_initializer())
            v1.train.Saver().save(session, str(tmp_path / "trained"))
    report = convert(tmp_path / "trained.meta", outputs="y")
    assert (report.states, report.why_left_out["clip"], report.why_left_out["follow"]) == ((), "trains", "trains")


def test_a_counter_that_another_signature_advances_is_no_state(convert, tmp_path):
    module = tf.Module()
    module.count = tf.Variable(2.0)
    serve = tf.function(lambda x: {"y:0": x * module.count}, input_signature=[tf.TensorSpec([])])
    tick = tf.function(lambda: {"count": module.count.assign_add(1.0)}, input_signature=[])
    tf.saved_model.save(module, tmp_path / "saved", signatures={"serving_default": serve, "tick": tick})
    assert calls(convert(tmp_path / "saved"), 1, 1) == [2, 2]


def test_a_write_inside_nested_functions(convert):
    with graph() as made:
        total = variable([0.0], "total")
        inner = tf.function(lambda x: total.assign_add(x))
        output(tf.function(lambda x: inner(x) + inner(x))(placeholder("x", 1)))
    assert calls(convert(made), [1], [1]) == [[3], [7]]


def test_a_delay_whose_input_no_output_reads(convert):
    with graph() as made:
        last = variable([7.0], "last")
        last.assign(placeholder("x", 1) * 2, read_value=False)
        output(last + 0.5)
    assert calls(convert(made, outputs="y"), [1], [2], [3]) == [[7.5], [2.5], [4.5]]


def test_what_is_not_state(convert):
    with graph() as made:
        x, kernel, h = placeholder("x", 2, 3), variable(normal(3, 3), "kernel"), variable(tf.zeros([2, 3]), "h")
        new = tf.tanh(x @ kernel + h)
        with tf.control_dependencies([h.assign(new, name="step", read_value=False)]):
            output(new)
        h.assign(tf.zeros_like(x), name="reset", read_value=False)
        h.assign(placeholder("value", 2, 3), name="setter", read_value=False)
        variable(0.0, "metric").assign_add(
            tf.reduce_sum(new - placeholder("labels", 2, 3)), name="count", read_value=False
        )
    report = convert(made, outputs="y")
    assert ([pair.input for pair in report.states], [info.name for info in report.inputs]) == (["h"], ["x:0", "h"])
    assert report.writes_left_out == ("count", "h/Assign", "kernel/Assign", "metric/Assign", "reset", "setter")


@pytest.mark.parametrize("functional", [False, True])
def test_a_write_in_a_training_branch_is_not_state(convert, functional):
    with graph(functional) as made:
        x, average = placeholder("x", 3), variable([1.0, 2, 3], "average")

        def train():
            with tf.control_dependencies([average.assign_sub(0.1 * (average - x))]):
                return tf.nn.dropout(x, 0.5)

        output(tf.cond(placeholder("training", dtype="bool"), train, lambda: x - average))
    report = convert(made, outputs="y")
    assert (report.states, report.pinned) == ((), {"training:0": False})


def two_writes(x, slot):
    return [slot.assign(x, read_value=False), slot.assign(-x, read_value=False)], x


def racing_read(x, slot):
    return [slot.assign(x, read_value=False)], slot.read_value()


def write_in_a_test(x, slot):
    return [tf.while_loop(lambda k: slot.assign_add(x * x + 1.0)[0] < 5.0, lambda k: [k + 1.0], [0.0])[0]], x


def optimisers_write(x, slot):
    return [tf.raw_ops.ResourceApplyGradientDescent(var=slot.handle, alpha=0.5, delta=x)], x


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (two_writes, "leaves the order"),
        (racing_read, "leaves open whether"),
        (write_in_a_test, "in the test of a loop"),
        (optimisers_write, "ResourceApplyGradientDescent"),
    ],
)
def test_a_write_that_cannot_be_expressed_is_refused_by_name(convert, build, reason):
    with graph() as made:
        slot = variable([0.0, 0.0], "slot")
        writes, result = build(placeholder("x", 2), slot)
        with tf.control_dependencies(writes):
            output(result + slot)
    with pytest.raises(rewriter.ConversionError, match=f"variable 'slot'.*{reason}"):
        convert(made, outputs="y")


@BOTH_KINDS
def test_writes_aimed_at_a_const(convert, resource):
    made = stateful(resource, start=lambda shape: normal(*shape))
    with v1.Session(graph=made) as session:
        session.run(["one/Assign", "two/Assign"])
        frozen = v1.graph_util.convert_variables_to_constants(session, made.as_graph_def(), ["y"])
        inputs = [normal(2, 3, 3) for _ in range(3)]
        expected = [session.run("y:0", {"x:0": x}) for x in inputs]
    with pytest.raises(ValueError, match="incompatible"), tf.Graph().as_default():
        tf.import_graph_def(frozen)
    assert_close(calls(convert(frozen), *inputs), expected)


def test_reads_turned_into_identity(convert):
    graph_def = v1.graph_util.extract_sub_graph(stateful().as_graph_def(), ["y", "one/Assign", "two/Assign"])
    for node in (node for node in graph_def.node if node.op == "ReadVariableOp"):
        node.op, node.attr["T"].type = "Identity", node.attr.pop("dtype").type
    assert len(convert(graph_def).states) == 2


def test_a_state_without_a_stored_value_starts_at_zero_and_says_so(convert):
    report = convert(v1.graph_util.extract_sub_graph(stateful().as_graph_def(), ["y"]))
    assert "'one' starts at zero" in report.notes[0]


def test_a_state_that_freezing_erased_is_mentioned(convert):
    with graph() as made:
        output(unroll(Lstm(), placeholder("x", 2, 3, 3), [weights(2, 4), weights(2, 4)])[1][0])
    assert "starts from a stored, non-zero constant" in convert(made).notes[0]


@pytest.mark.parametrize("unrolled", [False, True])
def test_a_stateful_keras_model_saved_mid_stream(convert, tmp_path, unrolled):
    layers = tf.keras.layers
    x = tf.keras.Input((4, 3), batch_size=2)
    lower = layers.LSTM(5, stateful=True, return_sequences=True, unroll=unrolled, dropout=0.2)(x)
    model = tf.keras.Model(x, layers.GRU(5, stateful=True, unroll=unrolled)(lower))
    module = tf.Module()
    module.serve = tf.function(lambda audio: {"y:0": model(audio)}, input_signature=[tf.TensorSpec((2, 4, 3))])
    module.serve(normal(2, 4, 3))
    module.kept = list(module.serve.get_concrete_function().variables)
    tf.saved_model.save(module, tmp_path / "saved", signatures=module.serve)
    report, inputs = convert(tmp_path / "saved"), [normal(2, 4, 3) for _ in range(3)]
    assert {"audio", "lstm1_h", "lstm1_c", "gru2_h"} == {info.name for info in report.inputs}
    assert not any(pair.starts_at_zero for pair in report.states if pair.input.endswith(("_h", "_c")))
    assert_close(calls(report, *inputs), [module.serve(x)["y:0"].numpy() for x in inputs])


def test_batch_statistics_of_a_training_tower_are_not_state(convert):
    with graph() as made:
        x, mean = placeholder("x", None, 3), variable([1.0, 2, 3], "mean")
        biased, moments = variable([0.0, 0, 0], "biased"), tf.nn.moments(x, [0])
        tf.nn.batch_normalization(x, *moments, None, None, 1e-3)
        with tf.control_dependencies([biased.assign_sub((biased - moments[0]) * 0.01, read_value=False)]):
            mean.assign(biased * 1.1, name="update", read_value=False)
        output(x - mean)
    report = convert(made, outputs="y")
    assert (report.states, "update" in report.writes_left_out) == ((), True)


@pytest.mark.parametrize("batch", [1, 2])
def test_a_keras_export_whose_free_batch_size_only_its_state_fixes(convert, tmp_path, batch):
    layers = [tf.keras.Input((3, 4), batch_size=batch), tf.keras.layers.LSTM(5, stateful=True, unroll=batch == 1)]
    tf.keras.Sequential(layers).export(tmp_path / "saved", verbose=False)
    assert convert(tmp_path / "saved").inputs[0].shape == (batch, 3, 4)
    with pytest.raises(rewriter.UsageError, match=f"fixed at {batch}"):
        convert(tmp_path / "saved", batch_size=3, verify=False)
