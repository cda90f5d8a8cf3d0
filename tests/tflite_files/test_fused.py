"""The fused recurrent ops, whose state lies in variable tensors."""

import numpy as np
import pytest
from tflite_support import File, S, assert_interprets

import rewriter
from rewriter.runtime import Stream
from support import assert_close, normal

TANH, RELU = S.ActivationFunctionType.TANH, S.ActivationFunctionType.RELU
BATCH, STEPS, WIDTH, UNITS = 2, 5, 3, 4


def lstm_weights(file, coupled=False, peepholes=False, projected=0, diagonal=False, width=WIDTH):
    def by_gate(*shape):
        return [None if coupled else file.weights(*shape), *(file.weights(*shape) for _ in range(3))]

    recurrent = by_gate(UNITS) if diagonal else by_gate(UNITS, projected or UNITS)
    projection = [file.weights(projected, UNITS), None] if projected else [None, None]
    peeks = by_gate(UNITS)[:3] if peepholes else [None] * 3
    return [*by_gate(UNITS, width), *recurrent, *peeks, *by_gate(UNITS), *projection]


def sequence_lstm(path, time_major=False, norms=False, cell_clip=0.0, bias=None, steps=STEPS, **traits):
    file = File()
    x = file.input(*((steps, BATCH) if time_major else (BATCH, steps)), WIDTH)
    weights = lstm_weights(file, **traits)
    if bias:
        weights[11:15] = [old and file.constant(np.full(UNITS, bias, "float32")) for old in weights[11:15]]
    states = [file.state(BATCH, traits.get("projected") or UNITS), file.state(BATCH, UNITS)]
    y = file.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [x, *weights, *states, *(file.weights(UNITS) if norms else None for _ in range(4))],
        "UnidirectionalSequenceLSTM",
        fusedActivationFunction=TANH,
        timeMajor=time_major,
        cellClip=cell_clip,
        diagonalRecurrentTensors=traits.get("diagonal", False),
    )
    return file.save(path / "model.tflite", y)


@pytest.mark.parametrize(
    ("traits", "folds"),
    [
        ({}, True),
        ({"time_major": True, "peepholes": True}, True),
        ({"coupled": True}, True),
        ({"projected": 2}, True),
        ({"diagonal": True}, True),
        ({"norms": True}, False),
        ({"cell_clip": 0.3}, False),
    ],
    ids=str,
)
def test_a_sequence_lstm_folds_if_onnx_has_it_and_carries_its_state(convert, tmp_path, traits, folds):
    report = convert(sequence_lstm(tmp_path, **traits))
    assert (len(report.layers), len(report.rolled), len(report.states)) == (folds, not folds, 2)
    assert "unless it is reset" in report.notes[0]
    assert report.verification.reference == "TFLite"
    assert_interprets(report)


@pytest.mark.parametrize(("steps", "scans"), [(1, 0), (30, 1)])
@pytest.mark.parametrize("traits", [{}, {"projected": 2}, {"coupled": True}], ids=str)
def test_the_converters_clip_is_exact(convert, tmp_path, traits, steps, scans):
    report = convert(sequence_lstm(tmp_path, cell_clip=10.0, bias=4, steps=steps, **traits))  # its cells keep growing
    assert (len(report.layers), report.onnx_ops["LSTM"], report.onnx_ops.get("Scan", 0)) == (1, 1, scans)
    assert any("--no-keep-cell-clip" in note for note in report.notes) == bool(scans)
    assert_interprets(report, calls=15, scale=3)


def test_without_the_clip_it_is_the_trained_models_plain_node(convert, tmp_path):
    source = sequence_lstm(tmp_path, cell_clip=10.0, bias=4, steps=30)
    report = convert(source, keep_cell_clip=False)
    assert not {"Scan", "Clip", "Min"} & set(report.onnx_ops)
    stream = Stream(report.target)
    stream(np.zeros((BATCH, 30, WIDTH), "f"))
    assert stream.save()["lstm1_c"].max() > 15
    assert rewriter.verify(source, report.target).status == "passed"


def both_ways(path, kind, other, is_time_major, is_merged=False, rows=BATCH, other_width=WIDTH):
    file = File()
    shape = (STEPS, rows) if is_time_major else (rows, STEPS)
    x, second = file.input(*shape, WIDTH), None if other == "none" else file.input(*shape, other_width, name="other")
    extra = [
        file.weights(UNITS, other_width) if other == "auxiliary" else None for _ in range(8 if kind == "LSTM" else 2)
    ]
    if kind == "LSTM":
        own = [*lstm_weights(file), *lstm_weights(file), *(file.state(rows, UNITS) for _ in range(4))]
    else:
        sides = (
            [*map(file.weights, [UNITS] * 2, [WIDTH, UNITS]), file.weights(UNITS), file.state(rows, UNITS)]
            for _ in "fb"
        )
        own = [number for side in sides for number in side]
    options = {"fusedActivationFunction": TANH, "timeMajor": is_time_major, "mergeOutputs": is_merged}
    name, results = f"BIDIRECTIONAL_SEQUENCE_{kind}", 1 if is_merged else 2
    y = file.op(name, [x, *own, second, *extra], f"BidirectionalSequence{kind}", results, **options)
    return file.save(path / "model.tflite", y)


def test_a_batch_major_rnn_never_reads_a_second_input_without_weights(convert, tmp_path):
    assert convert(both_ways(tmp_path, "RNN", "backward", False)).layers[0].direction == "bidirectional"


@pytest.mark.parametrize("form", [("LSTM", "none", True, True, 2), ("RNN", "auxiliary", True, False, 1, WIDTH + 1)])
def test_a_form_for_which_the_kernel_is_at_fault_is_refused_by_name(convert, tmp_path, form):
    with pytest.raises(rewriter.ConversionError, match=f"BIDIRECTIONAL_SEQUENCE_{form[0]}.*TFLite's kernel"):
        convert(both_ways(tmp_path, *form))


def test_an_initial_state_that_other_ops_compute(convert, tmp_path):
    file = File()
    x = file.input(BATCH, STEPS, WIDTH)
    start, state = file.input(BATCH, UNITS, name="start"), file.state(BATCH, UNITS)
    file.op("TANH", [start])
    file.graph.operators[-1].outputs = [state]
    weights = [file.weights(UNITS, WIDTH), file.weights(UNITS, UNITS), file.weights(UNITS)]
    y = file.op("UNIDIRECTIONAL_SEQUENCE_RNN", [x, *weights, state], "SequenceRNN", fusedActivationFunction=TANH)
    report = convert(file.save(tmp_path / "model.tflite", y))
    assert not report.states
    assert_interprets(report)


def test_a_clipped_lstm_takes_no_step_before_a_streams_first_real_frame(convert, tmp_path):
    file = File()
    x = file.op(
        "SLICE", [file.input(1, 20, WIDTH), *(file.constant(np.array(v, "int32")) for v in ([0, 2, 0], [-1] * 3))]
    )
    operands = [x, *lstm_weights(file), file.state(1, UNITS), file.state(1, UNITS)]
    y = file.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        operands,
        "UnidirectionalSequenceLSTM",
        fusedActivationFunction=TANH,
        cellClip=10.0,
    )
    source, clip = file.save(tmp_path / "model.tflite", y), normal(1, 20, WIDTH)
    [expected] = Stream(convert(source).target)(clip).values()
    [got] = Stream(convert(source, stream=True).target)(clip).values()
    assert_close(got, expected)


@pytest.mark.parametrize("other", ["none", "auxiliary", "backward"])
@pytest.mark.parametrize("kind", ["LSTM", "RNN"])
def test_both_directions(convert, tmp_path, kind, other):
    is_merged = other == "none"
    report = convert(both_ways(tmp_path, kind, other, other != "auxiliary", is_merged, 1 if is_merged else BATCH))
    assert [layer.direction for layer in report.layers] == (
        ["forward", "reverse"] if other == "backward" else ["bidirectional"]
    )
    assert_interprets(report)


def one_step_lstm(file):
    states = [file.state(BATCH, UNITS) for _ in "hc"]
    return file.op(
        "LSTM", [file.input(BATCH, WIDTH), *lstm_weights(file), *states], "LSTM", fusedActivationFunction=TANH
    )


def basic_lstm(file):
    x, h, c = (file.input(BATCH, size, name=name) for name, size in (("x", WIDTH), ("h", UNITS), ("c", UNITS)))
    operands = [x, h, file.weights(4 * UNITS, WIDTH + UNITS), file.weights(4 * UNITS), c]
    return file.op("LSTM", operands, "LSTM", 4, fusedActivationFunction=TANH, kernelType=1)[:2]


def rnn(file, *steps):
    weights = [file.weights(UNITS, WIDTH), file.weights(UNITS, UNITS), file.weights(UNITS)]
    operands = [file.input(BATCH, *steps, WIDTH), *weights, file.state(BATCH, UNITS)]
    name, options = ("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNN") if steps else ("RNN", "RNN")
    return file.op(name, operands, options, fusedActivationFunction=RELU)


def svdf(file):
    operands = [
        file.input(BATCH, WIDTH),
        file.weights(6, WIDTH),
        file.weights(6, 4),
        file.weights(3),
        file.state(BATCH, 24),
    ]
    return file.op("SVDF", operands, "SVDF", rank=2, fusedActivationFunction=RELU)


@pytest.mark.parametrize(
    ("make", "kinds", "states"),
    [
        (one_step_lstm, ["LSTM"], 2),
        (basic_lstm, ["LSTM"], 2),
        (rnn, ["RNN"], 1),
        (lambda file: rnn(file, STEPS), ["RNN"], 1),
        (svdf, [], 1),
    ],
)
def test_the_other_fused_ops(convert, tmp_path, make, kinds, states):
    file = File()
    report = convert(source := file.save(tmp_path / "model.tflite", make(file)))
    assert ([layer.kind for layer in report.layers], len(report.states)) == (kinds, states)
    assert_interprets(report, calls=5)
    assert rewriter.verify(source, report.target).status == "passed"
