"""--stream, op by op and in random stacks. TensorFlow's run of the whole clip is the judge."""

import json

import numpy as np
import onnx
import pytest
from live_stages import ENDINGS, STAGES, in_chunks

from rewriter.runtime import Stream
from support import graph, output, placeholder, run_tensorflow

STEPS = 96


def check(convert, stages, steps, seed=0, **flags):
    with graph() as made:
        x = placeholder("x", None, steps, 3)
        for stage in stages:
            x = stage(x)
        output(x)
    path = convert(made, stream=True, outputs="y", **flags).target
    timing = json.loads({each.key: each.value for each in onnx.load(path).metadata_props}["rewriter.stream"])
    lengths = [n for n in range(STEPS, 4 * STEPS) if n % timing["period"] in timing["remainders"]][:3]
    stream, random = Stream(path), np.random.default_rng(seed)
    for length in [steps] if steps else lengths:
        clip = random.normal(size=(2, length, 3)).astype(np.float32)
        pieces = [piece["y:0"] for piece in in_chunks(stream, clip, random)]
        got = pieces[-1] if timing["outputs"]["y:0"]["axis"] is None else np.concatenate(pieces, 1)
        expected = run_tensorflow(made, "y:0", {"x:0": clip})
        assert got.shape == expected.shape
        np.testing.assert_allclose(got, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("steps", [STEPS, None])
@pytest.mark.parametrize("name", STAGES)
def test_a_stage(convert, name, steps):
    check(convert, [STAGES[name]], steps)


@pytest.mark.parametrize("steps", [STEPS, None])
@pytest.mark.parametrize("name", ENDINGS)
def test_an_ending_behind_a_delay(convert, name, steps):
    check(convert, [STAGES["same"], STAGES["max_pool"], ENDINGS[name]], steps)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_a_random_stack(convert, seed):
    random = np.random.default_rng(seed)
    names = [*random.choice([name for name in STAGES if name != "stacked_frames"], random.integers(2, 5))]
    ending = random.choice([None] * len(ENDINGS) + list(ENDINGS))
    stages = [STAGES[name] for name in names] + ([ENDINGS[ending]] if ending else [])
    check(convert, stages, random.choice([STEPS, None]), seed, **random.choice([{}, {}, {"batch_size": 2}]))
