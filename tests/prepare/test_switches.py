"""What is pinned, what stays an input, and what becomes of dropout."""

import numpy as np
import pytest

import rewriter
from support import (
    Gru,
    assert_agrees,
    assert_close,
    checkpoint,
    graph,
    loop,
    normal,
    output,
    placeholder,
    run_onnx,
    tf,
    unroll,
    v1,
    variable,
    weights,
)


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
def test_a_flag_that_chooses_a_normaliser_keeps_its_default(convert, functional):
    with graph(functional) as made:
        x, stored = placeholder("x", None, 3), weights(3)
        own = v1.placeholder_with_default(True, [], "s")
        output(tf.cond(own, lambda: batch_norm(x, None), lambda: x - stored) @ weights(3, 2))
    report = convert(made)
    assert report.optional == ("s:0",)
    assert_agrees(report, made, {"x:0": normal(4, 3)}, {"x:0": normal(4, 3), "s:0": False})


def test_a_length_that_guards_dropout_is_no_switch(convert):
    with graph() as made:
        x, keep = placeholder("x", None, 3), placeholder("keep")
        output(tf.cond(placeholder("length", dtype="int32") > 0, lambda: -dropout_by_floor(x, keep), lambda: x))
    assert convert(made).pinned == {"keep:0": 1.0}


def test_a_name_alone_makes_no_switch(convert):
    with graph() as made:
        output(placeholder("x", None, 3) * v1.placeholder(tf.float32, [], "keep_prob"))
    assert names(convert(made).inputs) == ["keep_prob:0", "x:0"]


def test_a_switch_named_by_the_user_stays_an_input(convert):
    with graph() as made:
        output(dropout_by_floor(placeholder("x", None, 3), v1.placeholder(tf.float32, name="keep")))
    report = convert(made, inputs="x,keep[]")
    assert (names(report.inputs), report.pinned) == (["x:0", "keep:0"], {})


def test_defaults(convert):
    with graph() as made:
        output(
            placeholder("x", 2) * v1.placeholder_with_default(3.0, [], "a")
            + v1.placeholder_with_default([1.0, 2], [2], "b")
        )
    assert (convert(made).pinned, names(convert(made).inputs)) == ({"a:0": 3.0}, ["b:0", "x:0"])
    report = convert(made, use_default="b", ignore_default="a")
    assert run_onnx(report.target, {"x:0": np.ones(2, "f"), "a:0": np.array(5, "f")})["y:0"].tolist() == [6, 7]


def flag():
    return v1.placeholder(tf.bool, [], "s")


def scalar():
    return v1.placeholder(tf.float32, [], "s")


def coin(x):
    return tf.random.uniform([tf.shape(x)[0], 1])


def tempered(x):
    t = scalar()
    return tf.cond(t > 0, lambda: x + tf.random.normal(tf.shape(x)), lambda: x) * 0 + tf.nn.softmax(x / (t + 1.0))


NO_SWITCHES = {
    "temperature": tempered,
    "exploration": lambda x: tf.where(coin(x) < scalar(), tf.random.uniform(tf.shape(x)), x),
    "teacher_forcing": lambda x: tf.where(coin(x) < scalar(), tf.tanh(x), x),
    "mask_without_rescaling": lambda x: x * tf.floor(1.0 - scalar() + tf.random.uniform(tf.shape(x))),
    "noise_on_the_result": lambda x: x + scalar() * tf.random.normal(tf.shape(x)),
    "sampling": lambda x: tf.cond(flag(), lambda: tf.cast(tf.random.categorical(x, 3), tf.float32), lambda: x),
    "latent_temperature": lambda x: (x + tf.random.normal(tf.shape(x), stddev=scalar())) @ weights(3, 2),
    "latent_flag": lambda x: (
        tf.cond(flag(), lambda: x + tf.exp(x) * tf.random.normal(tf.shape(x)), lambda: x) @ weights(3, 2)
    ),
    "centring": lambda x: tf.cond(flag(), lambda: x - tf.reduce_mean(x, 0), lambda: x),
}


@pytest.mark.parametrize("name", NO_SWITCHES)
def test_a_scalar_with_another_job_stays_an_input(convert, name):
    with graph() as made:
        output(NO_SWITCHES[name](placeholder("x", None, 3)))
    report = convert(made)
    assert (report.pinned, names(report.inputs)) == ({}, ["s:0", "x:0"])
    assert_agrees(report, made, {"x:0": normal(4, 3), "s:0": {"temperature": 0.7, "centring": True}.get(name, 0)})


def alpha_dropout(x):
    kept = tf.cast(tf.random.uniform(tf.shape(x)) >= 0.1, tf.float32)
    return 0.92 * (x * kept + -1.76 * (1.0 - kept)) + 0.16


def batch_norm(x, scale):
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, [0]), None, scale, 1e-3)


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize(
    "regularised",
    [
        lambda x: x + tf.random.normal(tf.shape(x), stddev=0.1),
        lambda x: x * tf.random.normal(tf.shape(x), 1.0, 0.1),
        alpha_dropout,
        lambda x: batch_norm(x, weights(3)),
    ],
)
def test_a_flag_that_turns_off_noise_or_batch_statistics(convert, functional, regularised):
    with graph(functional) as made:
        x, stored = placeholder("x", None, 3), weights(3)
        phase = v1.placeholder_with_default(False, [], "s")
        output(tf.cond(phase, lambda: regularised(x), lambda: x - stored) @ weights(3, 2))
    report = convert(made)
    assert (report.pinned, report.optional, report.onnx_ops) == ({"s:0": False}, (), {"MatMul": 1, "Sub": 1})


def test_dropout_that_the_chosen_outputs_do_not_pass_pins_nothing(convert):
    with graph() as made:
        x, keep = placeholder("x", None, 3), scalar()
        output(dropout_by_floor(x, keep), "other"), output(x * keep)
    report = convert(made, outputs="y")
    assert report.pinned == {}
    assert_agrees(report, made, {"x:0": normal(2, 3), "s:0": 0.4})


def test_a_temperature_with_a_default_may_be_fed_or_not(convert):
    with graph() as made:
        output(tf.nn.softmax(placeholder("x", None, 3) / v1.placeholder_with_default(2.0, [], "t")))
    report = convert(made)
    assert (report.optional, names(report.inputs)) == (("t:0",), ["x:0"])
    assert_agrees(report, made, {"x:0": normal(2, 3)}, {"x:0": normal(2, 3), "t:0": 0.3})
    assert rewriter.verify(report.source, report.target).status == "passed"


@pytest.mark.parametrize("functional", [False, True])
def test_a_switch_for_dropout_inside_a_loop(convert, functional):
    with graph(functional) as made:
        keep, cell = scalar(), Gru()
        step = lambda x, states: cell(dropout_by_floor(x, keep), states)  # noqa: E731
        x = placeholder("x", None, None, 3)
        output(loop(step, x, [tf.zeros([tf.shape(x)[0], 4])])[0])
    report = convert(made)
    assert (report.pinned, len(report.layers)) == ({"s:0": 1}, 1)


ALWAYS_ON = {
    "floor": lambda x: dropout_by_floor(x, 0.75),
    "rate": lambda x: dropout_by_rate(x, 0.25),
    "select": lambda x: tf.nn.dropout(x, 0.25),
    "stateless": lambda x: tf.nn.experimental.stateless_dropout(x, 0.25, [1, 2]),
    "scaled_mask": lambda x: x * (tf.cast(tf.random.uniform(tf.shape(x)) < 0.75, tf.float32) / 0.75),
    "stored": lambda x: dropout_by_floor(x, v1.Variable(0.75)),
    "in_a_function": tf.function(lambda x: tf.nn.dropout(x, 0.25)),
    "mask_of_ones": lambda x: x * tf.nn.dropout(tf.ones_like(x), 0.25),
    "twice": lambda x: tf.nn.dropout(tf.nn.dropout(x, 0.25), 0.25),
    "twice_by_floor": lambda x: dropout_by_floor(dropout_by_floor(x, 0.75), 0.75),
}


@pytest.mark.parametrize("name", ALWAYS_ON)
def test_dropout_without_a_switch_is_removed_by_a_flag(convert, name):
    with graph() as made:
        output(ALWAYS_ON[name](placeholder("x", None, 30)) * 2)
    report, x = convert(made, keep_dropout=False), normal(2, 30)
    assert "Removed the dropout of rate 0.25" in report.notes[0]
    assert_close(run_onnx(report.target, {"x:0": x})["y:0"], x * 2)
    assert rewriter.verify(report.source, report.target).status == "passed"


def test_a_layer_folds_once_its_dropout_is_removed(convert):
    with graph() as made:
        steps = [tf.nn.dropout(x, 0.5) for x in tf.unstack(placeholder("x", None, 5, 3), axis=1)]
        output(unroll(Gru(), steps)[1][0])
    assert convert(made, keep_dropout=False).onnx_nodes <= 3


@pytest.mark.parametrize("name", ["floor", "rate", "select"])
def test_kept_dropout_draws_each_mask_anew(convert, name):
    with graph() as made:
        x = placeholder("x", None, 4000)
        output(tf.stack([ALWAYS_ON[name](x), ALWAYS_ON[name](x)]))
    report = convert(made)
    assert "Kept the dropout" in report.notes[0] and "same fixed draws" in report.verification.caveats[0]
    first, second = run_onnx(report.target, {"x:0": np.ones((1, 4000), "f")})["y:0"]
    assert_close(np.unique(first), [0, 1 / 0.75])
    assert 0.3 < (first != second).mean() < 0.45


def test_keeping_dropout_that_is_not_there_is_an_error(convert):
    with graph() as made:
        output(dropout_by_floor(placeholder("x", None, 3), scalar()))
    with pytest.raises(rewriter.UsageError, match="name the switch in --inputs"):
        convert(made, keep_dropout=True)


@pytest.mark.parametrize(("has_a_switch", "verb"), [(False, "Removed"), (True, "Kept")])
def test_dropout_that_a_graph_is_trained_through_goes_unless_it_ignores_a_switch(convert, tmp_path, has_a_switch, verb):
    with graph() as made:
        h = tf.nn.dropout(placeholder("x", None, 3) @ variable(3, 30), 0.25)
        y = (dropout_by_floor(h, scalar()) if has_a_switch else h) @ variable(30, 1)
        v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_mean(tf.square(y - placeholder("label", None, 1))))
    report = convert(checkpoint(made, tmp_path))
    assert any(note.startswith(f"{verb} the dropout of rate 0.25") for note in report.notes)
    assert ("RandomUniformLike" in report.onnx_ops) == has_a_switch
