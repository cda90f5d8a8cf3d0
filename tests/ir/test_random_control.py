"""Random graphs with branches, loops, lists and variables, as frames and as functions, judged by TensorFlow."""

import numpy as np
import random_graphs
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from random_control import CONTROL
from random_judge import EXAMPLES, SHRINKING, accepted, assert_same

import rewriter
from rewriter.runtime import Stream
from support import save

STEPS = {name: step for name, step in random_graphs.STEPS.items() if not name.startswith("window")} | CONTROL


def check(recipe, as_functions, folder):
    made, names, feeds = random_graphs.build(recipe, STEPS, as_functions)
    runs = list(accepted(made, names, feeds)) if names else []
    assume(runs and (len(runs) == len(feeds) or not made.get_collection("variables")))
    report = rewriter.convert(save(made, folder / "model.pb"), folder / "model.onnx", outputs=names, verify=False)
    stream, given_inputs = Stream(report.target), {info.name for info in report.inputs}
    for feed, expected in runs:
        scale = max(1, *(np.abs(x).max(initial=0) for x in (feed["a:0"], *expected.values()) if x.dtype.kind == "f"))
        results = stream({name: x for name, x in feed.items() if name in given_inputs})
        for name in names:
            assert_same(results[name], expected[name], scale)


@settings(SHRINKING, max_examples=EXAMPLES // 2)
@given(random_graphs.recipes([*STEPS, *[*CONTROL] * 4]), st.booleans())
def test_a_graph_with_control_flow_agrees_with_tensorflow(tmp_path, recipe, as_functions):
    check(recipe, as_functions, tmp_path)
