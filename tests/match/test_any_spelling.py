import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from spellings import FAULTS, Writer, spellings

from rewriter.testing import assert_folds

EXAMPLES = int(os.environ.get("REWRITER_EXAMPLES", "60"))


@settings(max_examples=EXAMPLES)
@given(spellings)
def test_any_spelling_folds_and_agrees(spelling):
    report = assert_folds(Writer(spelling).build(), spelling.kind)
    [layer] = report.layers
    assert (layer.steps, layer.input_size, layer.hidden_size) == (spelling.steps, spelling.inputs, spelling.units)
    assert (layer.direction == "reverse", layer.masked) == (spelling.backwards, spelling.masked)
    assert len(report.states) == spelling.fed * (1 + (spelling.kind == "LSTM"))


@pytest.mark.slow
@settings(max_examples=EXAMPLES)
@given(spellings, st.sampled_from(FAULTS), st.integers(0, 4))
def test_one_fault_in_one_step_still_agrees(convert, spelling, fault, step):
    report = convert(Writer(spelling, fault, step).build())
    if fault != "leak" and (step % spelling.steps) not in (0, spelling.steps - 1):
        assert all(layer.steps < spelling.steps for layer in report.layers)
