"""A quick part of benchmarks/mutations.py."""

from pathlib import Path

import numpy as np
import pytest
from mutants import KINDS, drawn_calls, verdicts

from support import FIXTURES, Gru, Lstm, graph, normal, output, placeholder, unroll, weights


@pytest.mark.parametrize("name", ["stateful.pb", "tf1/dynamic_bidirectional_lengths.pb", "tflite/fused.tflite"])
def test_every_mutant_of_a_fixture_is_caught(convert, name):
    report = convert(FIXTURES / name)
    found = list(verdicts(FIXTURES / name, Path(report.target), drawn_calls(report, 1), seed=1))
    assert len(found) >= 3 and [each for each in found if each[2] != "caught"] == []


def test_and_of_two_layers_behind_a_scaler(convert):
    mean, spread = np.float32([1013, 288, 60]), np.float32([7, 8, 15])
    with graph() as made:
        steps = unroll(Lstm(), (placeholder("x", None, 6, 3) - mean) / spread)[0]
        last = unroll(Gru(4), steps)[1][0]
        output(last @ weights(4, 2), "low"), output(last @ weights(4, 2), "high")
    report, calls = convert(made), [{"x:0": normal(9, 6, 3) * spread + mean}]
    found = list(verdicts(report.source, Path(report.target), calls, seed=2, kinds=KINDS * 3))
    assert {kind for kind, _, _ in found} == {kind.__name__ for kind in KINDS}
    assert [each for each in found if each[2] != "caught"] == []
