"""tf2onnx's names for the tensors of a TensorFlow 2 SavedModel. It sees them from inside the signature's function."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rewriter._source.model import Aliases
from rewriter._source.places import Port


def find_aliases(graph_def: Any, outputs: Iterable[Port]) -> Aliases:
    callers = {port.node for port in outputs}
    calls = [node for node in graph_def.node if node.name in callers and node.op.endswith("PartitionedCall")]
    if len(callers) != 1 or not calls:
        return Aliases({})
    call = calls[0]
    function = next(each for each in graph_def.library.function if each.signature.name == call.attr["f"].func.name)
    placeholders = {node.name for node in graph_def.node if node.op == "Placeholder"}
    operands = zip(function.signature.input_arg, map(Port.parse, call.input))
    ends = {Port(argument.name): port for argument, port in operands if port.node in placeholders}
    for number in range(len(function.signature.output_arg)):
        ends.setdefault(Port(f"Identity_{number}" if number else "Identity"), Port(call.name, number))
    return Aliases(ends, f"{call.name}/")
