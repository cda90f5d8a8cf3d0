"""Variables that are written in a branch, in a loop or by index."""

import numpy as np
import pytest

import rewriter
from support import Gru, assert_agrees, graph, normal, output, placeholder, save, tf, unroll, v1

FORMS = pytest.mark.parametrize(("as_functions", "is_resource"), [(True, True), (False, True), (False, False)])


def converted(made, folder, **options):
    with made.as_default():
        v1.global_variables_initializer()
    return rewriter.convert(save(made, folder / "m.pb"), folder / "m.onnx", **options)


def after(effect, value):
    with tf.control_dependencies([effect]):
        return tf.identity(value() if callable(value) else value)


@FORMS
def test_a_cell_whose_state_is_cleared_on_a_flag_folds(tmp_path, as_functions, is_resource):
    with graph(as_functions) as made:
        h, reset = v1.Variable(normal(2, 4), use_resource=is_resource), placeholder("reset", dtype="bool")
        start = tf.cond(reset, lambda: tf.identity(v1.assign(h, tf.zeros([2, 4]))), lambda: h + 0.0)
        steps, [last] = unroll(Gru(), placeholder("x", 2, 5, 3), [start])
        output(after(v1.assign(h, last), tf.stack(steps, 1)))
    report = converted(made, tmp_path)
    assert report.onnx_ops["GRU"] == 1 and report.verification.status == "passed" and len(report.states) == 1
    assert_agrees(report, made, *({"x:0": normal(2, 5, 3), "reset:0": flag} for flag in (False, False, True, False)))


@FORMS
def test_a_cell_whose_state_is_a_variable_in_every_step_folds(tmp_path, as_functions, is_resource):
    with graph(as_functions) as made:
        h, cell, x = v1.Variable(normal(2, 4), use_resource=is_resource), Gru(), placeholder("x", None, 2, 3)

        def step(time, unused):
            old = h.read_value() if is_resource else h._ref() * 1.0
            return after(v1.assign(h, cell(x[time], [old])[0]), time + 1), unused

        done = tf.while_loop(lambda time, _: time < tf.shape(x)[0], step, (0, 0))[0]
        output(after(done, lambda: h.read_value() * 2.0))
    report = converted(made, tmp_path, outputs="y:0")
    assert report.onnx_ops["GRU"] == 1 and report.verification.status == "passed"
    assert_agrees(report, made, *({"x:0": normal(steps, 2, 3)} for steps in (3, 1, 4)))


@FORMS
def test_a_loop_reads_what_is_written_before_it_and_again_after_it(tmp_path, as_functions, is_resource):
    with graph(as_functions) as made:
        gain, x = v1.Variable(normal(3), use_resource=is_resource), placeholder("x", 3)

        def step(count, total):
            return count + 1, tf.tanh(total * (gain.read_value() if is_resource else gain._ref()) + x)

        total = tf.while_loop(lambda count, _: count < 3, step, (after(v1.assign_add(gain, x), 0), x))[1]
        output(after(v1.assign(gain, total), total))
    assert_agrees(converted(made, tmp_path, outputs="y:0"), made, *({"x:0": normal(3)} for _ in range(3)))


def test_a_branch_that_never_runs_reads_nothing(tmp_path):
    with graph() as made:
        total, x = v1.Variable(normal(3), use_resource=True), placeholder("x", 3)
        written = after(v1.assign_add(total, x), x)
        output(tf.cond(tf.greater(2, 1), lambda: after(written + 1.0, total.read_value), lambda: total * 2.0))
    assert_agrees(converted(made, tmp_path, outputs="y:0"), made, *({"x:0": normal(3)} for _ in range(3)))


@FORMS
def test_each_caller_has_a_row_of_state(tmp_path, as_functions, is_resource):
    with graph(as_functions) as made:
        table, callers = v1.Variable(normal(6, 4), use_resource=is_resource), placeholder("n", None, dtype="int32")
        _, [last] = unroll(Gru(), placeholder("x", None, 4, 3), [tf.gather(table, callers)])
        output(after(v1.scatter_update(table, callers, last), last))
    report = converted(made, tmp_path)
    assert report.onnx_ops["GRU"] == 1 and report.verification.status == "passed"
    assert_agrees(report, made, *({"x:0": normal(len(n), 4, 3), "n:0": n} for n in ([1, 4], [4], [0, 1, 5])))


@FORMS
@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_guarded_write_that_no_output_waits_for_runs_last(tmp_path, as_functions, is_resource, in_a_loop):
    with graph(as_functions) as made:
        total, x = v1.Variable(normal(3), use_resource=is_resource), placeholder("x", 3)
        output(total * x)
        if in_a_loop:
            tf.while_loop(lambda k, _: k < 2, lambda k, z: (after(v1.assign_add(total, x), k + 1), z), (0, 0))
        else:
            tf.cond(x[0] > 0, lambda: after(v1.assign_add(total, x), 1), lambda: tf.constant(0))
    report = converted(made, tmp_path, outputs="y:0")
    assert report.verification.status == "passed"
    stream, expected = rewriter.runtime.Stream(report.target), made.get_operations()[0].get_attr("value")
    expected = tf.make_ndarray(expected)
    for x in np.float32([[1, 2, 3], [-1, 5, 5], [2, 2, 2], [1, 1, 1]]):
        np.testing.assert_allclose(stream({"x:0": x})["y:0"], expected * x, rtol=1e-6)
        expected = expected + x + x if in_a_loop else expected + x * (x[0] > 0)


def test_steps_that_race_for_a_variable_are_refused(tmp_path):
    with graph(control_flow_v2=False) as made:
        total, x = v1.Variable(1.0, name="total", use_resource=True), placeholder("x")

        def step(count, last):
            return count + 1, total.assign(total * x + tf.cast(count, tf.float32)) + 0.0

        output(tf.while_loop(lambda count, _: count < 5, step, (0, 0.0))[1])
    with pytest.raises(rewriter.ConversionError, match=r"'total'.*leaves open which step's value"):
        converted(made, tmp_path, outputs="y:0")
