"""The files that the real versions of Keras wrote mean what they meant to them. REWRITER_ZOO=all replays each kind."""

import functools
import json
import os

import pytest

from rewriter._front.keras.past import coverage
from rewriter._front.keras.past.meanings import MEANINGS
from rewriter.runtime import Stream
from zoo import measured, record, replay, sample
from zoo.writers import WRITERS

COMPUTING = [row for row in MEANINGS if not row.is_a_spelling]


@functools.cache
def all_distinct():
    return list(replay.distinct(WRITERS))


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("writer", WRITERS, ids=lambda writer: writer.name)
def test_its_files_give_its_results(tmp_path, writer):
    is_all = os.environ.get("REWRITER_ZOO") == "all"
    replays = [each for each in all_distinct() if each.writer == writer] if is_all else sample.of(writer)
    faults = {}
    with replay.quickly():
        for number, each in enumerate(replays):
            (folder := tmp_path / str(number)).mkdir()
            if fault := replay.fault_in(each, folder):
                faults[each.name, each.file] = fault
    assert faults == {}


@functools.cache
def first_of_each_row():
    found = {}
    for writer in WRITERS:
        for each in sample.of(writer):
            for row in replay.rows_for(each):
                found.setdefault(row, each)
    return found


@pytest.mark.slow
def test_the_zoo_shows_every_row_of_the_table():
    unseen = [row.meant for row in COMPUTING if row not in first_of_each_row()]
    assert unseen == ["calls a function that the file holds as code"]  # the zoo holds no code


@pytest.mark.slow
def test_a_conversion_claims_what_the_record_holds():
    assert json.loads(coverage.FILE.read_text()) == measured.summary()


def case_of(writer, name):
    return record.read(next(each for each in WRITERS if each.name == writer))[name]


SEQUENCES = "return_sequences=True"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("writer", "name", "folded"),
    [
        ("keras-2.1.6", "merged_sequentials", 2),
        ("keras-2.1.6", "recurrent RNN([GRUCell(2), SimpleRNNCell(2)], return_state=True) False [2, 2]", 2),
        ("keras-2.2.4", "translator LSTM(2)", 2),
        ("keras-2.2.4", f"recurrent GRU(2, stateful=True, {SEQUENCES}) True []", 1),
        ("keras-2.2.4", "alone image UpSampling2D((2, 1), interpolation='bilinear')", 0),
        ("theano-2.2.4", "alone steps AveragePooling1D(4, padding='same')", 0),
        ("theano-2.2.4", "alone steps MaxPooling1D(4, padding='same')", 0),
        ("tf.keras-2.15", f"recurrent Bidirectional(GRU(2, unroll=True, {SEQUENCES})) True [2, 2]", 1),
        ("keras3-3.0.0", "alone steps LayerNormalization(rms_scaling=True)", 0),
        ("keras3-3.3.3", "joined Multiply() (1, 1) {}", 1),
        ("keras3-3.15.1", f"in_a_masked_sequential LSTM(3, {SEQUENCES})", 2),
        ("keras3-3.8.0", "called_for_training", 0),
        ("keras3-3.8.0", "shared_by_towers False", 2),
    ],
)
def test_the_converted_model_gives_the_writers_results(convert, tmp_path, writer, name, folded):
    case = case_of(writer, name)
    report = convert(record.restore(case, tmp_path)[0])
    states = {pair.input for pair in report.states if pair.input.startswith(("gru1", "lstm1"))}
    inputs, stream = [info for info in report.inputs if info.name not in states], Stream(report.target)
    for expected in case["calls"]:
        results = stream(dict(zip([info.name for info in inputs], replay.as_fed(case, inputs))))
        assert all(record.agree(results[info.name], wanted) for info, wanted in zip(report.outputs, expected))
    assert len(report.layers) >= folded
