"""Writes that look like training, a reset or another call, and are the model's state."""

import numpy as np
import pytest

from rewriter.runtime import Stream
from support import assert_close, graph, output, placeholder, tf, v1

BOTH_KINDS = pytest.mark.parametrize("resource", [False, True])


def results(report, **inputs):
    stream = Stream(report.target)
    calls = ({f"{name}:0": np.float32(x) for name, x in zip(inputs, call)} for call in zip(*inputs.values()))
    return [stream(call)["y:0"].tolist() for call in calls]


@BOTH_KINDS
def test_the_only_update_may_need_an_input_that_no_output_reads(convert, resource):
    with graph() as made:
        x, total = placeholder("x"), v1.Variable(0.0, name="total", use_resource=resource)
        total.assign((total + x) * (1 - placeholder("done")))
        output(total + x)
    assert results(convert(made, inputs="x", outputs="y"), x=[1, 2, 4], done=[0, 1, 0]) == [1, 3, 4]


def test_an_input_that_a_layer_reads_one_call_later(convert):
    with graph() as made:
        before, kernel = v1.Variable([[0.0]], name="before"), v1.Variable([[1.0], [10.0]], name="kernel")
        before.assign(placeholder("action", 1, 1)), kernel.assign(placeholder("new_kernel", 2, 1))
        output(tf.concat([placeholder("x", 1, 1), before], 1) @ kernel)
    assert results(convert(made, outputs="y"), x=[[[1]], [[2]]], action=[[[3]], [[4]]]) == [[[1]], [[32]]]


@BOTH_KINDS
def test_a_running_normaliser(convert, resource):
    with graph() as made:
        x, variance = placeholder("x", 2), v1.Variable(2.0, name="variance", use_resource=resource)
        running = 0.5 * variance + 0.5 * tf.reduce_mean(x * x, 0)
        variance.assign(running)
        output(x / tf.sqrt(running))
    assert_close(results(convert(made, outputs="y"), x=[[4, 4], [3, 3]]), [[4 / 3] * 2, [1, 1]])


@BOTH_KINDS
@pytest.mark.parametrize(("start", "later", "is_grouped"), [(False, True, False), (1.0, 0.0, False), (0, 7, True)])
def test_a_flag_that_the_first_call_sets(convert, resource, start, later, is_grouped):
    with graph() as made:
        flag, last = (v1.Variable(x, name=name, use_resource=resource) for x, name in ((start, "flag"), (9.0, "last")))
        x = placeholder("x")
        updates = last.assign(x * 1.0), flag.assign(later)
        tf.group(updates if is_grouped else [])
        tf.group(last.assign(0.0), flag.assign(start))
        output(x - tf.where(tf.equal(flag, start), x, last))
    assert results(convert(made, outputs="y"), x=[5, 7, 4]) == [0, 2, -3]


def test_a_setting_that_some_op_changes_is_no_state(convert):
    with graph() as made:
        gain, last, x = v1.Variable(2.0, name="gain"), v1.Variable(0.0, name="last"), placeholder("x")
        gain.assign(0.5), last.assign(x * 1.0)
        output(x * gain + last)
    assert results(convert(made, outputs="y"), x=[1, 2]) == [2, 5]


@BOTH_KINDS
def test_whatever_waits_for_the_output_ends_the_call(convert, resource):
    with graph() as made:
        is_first, last = v1.Variable(True, use_resource=resource), v1.Variable(0.0, use_resource=resource)
        y = output(placeholder("x") + tf.where(is_first, 100.0, 0.0) + last)
        action = placeholder("action")
        with tf.control_dependencies([y]):
            is_first.assign(False), last.assign(action)
    assert results(convert(made, outputs="y"), x=[1, 2], action=[10, 20]) == [101, 12]


def test_an_average_of_statistics_that_the_output_reads_too(convert):
    with graph() as made:
        x, background = placeholder("x", 2), v1.Variable(0.0, name="background")
        mean, variance = tf.nn.moments(x, [0])
        background.assign(0.5 * background + 0.5 * mean)
        output((x - mean) * tf.math.rsqrt(variance) + background)
    assert results(convert(made, outputs="y"), x=[[1, 3], [0, 4]]) == [[-1, 1], [0, 2]]


@pytest.mark.parametrize("choose", [tf.where, lambda flag, yes, no: tf.cond(flag, lambda: yes, lambda: no * 1)])
def test_an_average_of_statistics_that_a_switch_turns_off(convert, choose):
    with graph() as made:
        x, stored = placeholder("x", 2, 1), [v1.Variable([each], use_resource=False) for each in (1.0, 4.0)]
        now = tf.nn.moments(x, [0])
        training = placeholder("training", dtype="bool")
        mean, variance = (choose(training, *pair) for pair in zip(now, stored))
        output((x - mean) * tf.math.rsqrt(variance))
        for old, new in zip(stored, now):
            old.assign_sub(0.1 * (old - new))
    assert results(convert(made, outputs="y"), x=[[[3], [5]]] * 2) == [[[1], [2]]] * 2
