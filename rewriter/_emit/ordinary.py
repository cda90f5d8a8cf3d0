"""The only module that imports tf2onnx."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import onnx

from rewriter._base.errors import ConversionError, first_line


def convert_graph(
    graph: Any, inputs: Sequence[str], outputs: Sequence[str], opset: int, blame: Callable[[str, str], Exception | None]
) -> onnx.ModelProto:
    """`blame` makes the error for a TensorFlow op's name and a reason."""
    from tf2onnx import optimizer, tfonnx

    try:
        converted = tfonnx.process_tf_graph(graph, opset=opset, input_names=list(inputs), output_names=list(outputs))
        model = optimizer.optimize_graph(converted, catch_errors=False).make_model("")
    except Exception as error:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        names = [str(getattr(frame.f_locals.get("node"), "name", "")) for frame in frames]
        reason = re.sub(r"^make_sure failure: ", "", first_line(error))
        blamed = next(
            filter(None, (blame(name, f"has no ONNX form in opset {opset}: {reason}") for name in names)), None
        )
        raise blamed or ConversionError(f"tf2onnx failed: {reason}.", "Try another --opset.") from error
    for node in model.graph.node:
        # tf2onnx leaves an op that it does not know in the model, with no more than a log line.
        if not onnx.defs.has(node.op_type, node.domain):
            raise blame(node.name, "has no ONNX form") or ConversionError(f"{node.op_type} has no ONNX form.")
    return model
