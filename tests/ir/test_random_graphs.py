"""Random graphs of the defined ops: numpy, the simplified graph and onnxruntime must all agree with TensorFlow."""

import numpy as np
import random_graphs
from hypothesis import assume, given
from hypothesis import strategies as st
from random_judge import SHRINKING, accepted, assert_same

import rewriter
from rewriter._base.options import parse_options
from rewriter._base.targets import OPSETS
from rewriter._front.source import Source
from rewriter._ir import walk
from rewriter._ir.sizes import fixed
from rewriter._language.library import load_library
from rewriter._prepare.prepare import prepare
from support import run_onnx, save, tf


def program_of(source, names):
    return prepare(Source(source).open(parse_options({})), parse_options({"outputs": names}), load_library()).program


def frozen(made, feed):
    graph_def = made.as_graph_def()
    for node in (node for node in graph_def.node if node.op == "Placeholder"):
        node.op = "Const"
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(feed[f"{node.name}:0"]))
    return graph_def


def check(recipe, opset, folder):
    made, names, feeds = random_graphs.build(recipe)
    runs = list(accepted(made, names, feeds)) if names else []
    assume(runs)
    report = rewriter.convert(
        save(made, folder / "model.pb"), folder / "model.onnx", outputs=names, opset=opset, verify=False
    )
    simplified = program_of(folder / "model.pb", names)
    for feed, expected in runs:
        if any(not result.size for result in expected.values()) and {"Conv", "MaxPool", "AveragePool"} & set(
            report.onnx_ops
        ):
            continue  # onnxruntime rejects an input that is shorter than a window
        scale = max(1, *(np.abs(x).max(initial=0) for x in (feed["a:0"], *expected.values()) if x.dtype.kind == "f"))
        constants = {value: simplified.graph.const(feed[name]) for name, value in simplified.inputs.items()}
        evaluated = dict(zip(names, walk.substitute(list(simplified.outputs.values()), constants)))
        from_constants = program_of(save(frozen(made, feed), folder / "frozen.pb"), names).outputs
        results = run_onnx(report.target, {name: feed[name] for name in simplified.inputs})
        for name in names:
            assert_same(results[name], expected[name], scale)
            for value in (evaluated[name], from_constants[name]):
                if value.const is not None:
                    assert_same(value.const, expected[name], scale)
            claimed = simplified.outputs[name].shape
            assert claimed is None or all(
                fixed(a) in (None, b) for a, b in zip(claimed, expected[name].shape, strict=True)
            )


@SHRINKING
@given(random_graphs.recipes(), st.sampled_from([15, *OPSETS]))
def test_every_form_of_a_graph_agrees_with_tensorflow(tmp_path, recipe, opset):
    check(recipe, opset, tmp_path)
