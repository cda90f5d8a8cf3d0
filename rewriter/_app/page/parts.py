"""What a picture shows: the source's values before, and the nodes that were really written after."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import onnx_ir as ir

from rewriter._app import summary
from rewriter._app.analysis import Analysis
from rewriter._app.page.picture import Landmark, Part
from rewriter._base.onnx_terms import RECURRENT_OPS
from rewriter._base.report import Inspection, TensorInfo
from rewriter._ir import ops, walk
from rewriter._ir.value import Value


def _end(side: str, name: str, infos: Sequence[TensorInfo], found: Inspection) -> Landmark:
    info = next((info for info in infos if info.name == name), None)
    is_state = any(name in (pair.input, pair.output) for pair in found.states)
    detail = summary.tensor_text(info).removeprefix(name).strip() if info else "optional"
    return Landmark((side, name), "state" if is_state else "edge", name, detail)


def _outputs(sources: dict[str, Part | None], infos: Sequence[TensorInfo], found: Inspection) -> list[Part]:
    return [Part("", [*filter(None, [x])], _end("out", name, infos, found)) for name, x in sources.items()]


def before(analysis: Analysis, found: Inspection) -> list[Part]:
    program = analysis.before
    inputs, outputs = (_as_in_the_source(side) for side in (program.inputs, program.outputs))
    landmarks = _layers(analysis) | {x: _end("in", name, inputs, found) for name, x in program.inputs.items()}
    parts: dict[Value, Part] = {}
    for value in walk.ordered(program.outputs.values()):
        operands, landmark = [parts[x] for x in value.inputs if x in parts], landmarks.get(value)
        if landmark or (operands and not value.is_constant and value.sizes is None):
            is_a_copy = not landmark and value.op in (ops.Output, ops.Assume)
            parts[value] = operands[0] if is_a_copy else Part(value.kind, operands, landmark, _tail(value.name))
    ends = _outputs({name: parts.get(value) for name, value in program.outputs.items()}, outputs, found)
    return [*dict.fromkeys(parts.values()), *ends]


def _as_in_the_source(values: Mapping[str, Value]) -> list[TensorInfo]:
    """A flag may have freed or fixed a size since."""
    return [TensorInfo(name, getattr(x.dtype, "name", None), x.fixed_shape) for name, x in values.items()]


def _layers(analysis: Analysis) -> dict[Value, Landmark]:
    landmarks = {}
    for value in analysis.folding.finder.values:
        if key := value.attrs["loop"] if value.op is ops.Loop else next(iter(value.loops), None):
            landmarks[value] = Landmark(key, "layer", "While loop", "one step, repeated")
    for chain in analysis.folding.chains:
        values = {value for step in chain.steps for value in (*step.insides, *step.after)}
        detail = f"{summary.counted(len(chain.steps), 'step')}, {len(values):,} ops"
        landmarks |= dict.fromkeys(values, Landmark(chain, "layer", f"{chain.steps[0].cell.kind} chain", detail))
    for run in analysis.folding.runs:
        detail = f"{summary.counted(len(run.steps), 'step')}, {len(run.values):,} ops"
        landmarks |= dict.fromkeys(run.values, Landmark(run, "rolled", "Repeated steps", detail))
    return landmarks


def after(graph: ir.Graph, found: Inspection) -> list[Part]:
    """Weights and constants are left out. Every other node is a part."""
    makers = {x: Part("", [], _end("in", x.name or "", found.inputs, found)) for x in graph.inputs}
    parts = list(makers.values())
    for node in (node for node in graph if node.op_type != "Constant"):
        read = (x for each in (node, *_inside(node)) for x in each.inputs)
        parts.append(Part(node.op_type, [makers[x] for x in read if x in makers], _landmark(node), _shape(node)))
        makers |= dict.fromkeys(node.outputs, parts[-1])
    return parts + _outputs({x.name or "": makers.get(x) for x in graph.outputs}, found.outputs, found)


def _tail(name: str) -> str:
    """The end of a long name tells the most."""
    return name if len(name) < 28 else f"…{name[-27:]}"


def _shape(node: ir.Node) -> str:
    shape = node.outputs[0].shape
    return "" if shape is None else f"[{', '.join(str(size).partition('unk_')[0] or '?' for size in shape)}]"


def _inside(node: ir.Node) -> Iterator[ir.Node]:
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            yield from (inner for inner in attribute.as_graph().all_nodes() if inner.op_type != "Constant")


def _landmark(node: ir.Node) -> Landmark | None:
    if node.op_type in RECURRENT_OPS:
        direction, units = node.attributes.get_string("direction", "forward"), node.attributes.get_int("hidden_size")
        return Landmark(node, "layer", node.op_type, f"{direction}, hidden {units}")
    if body := Counter(inner.op_type for inner in _inside(node)):
        title = f"{node.op_type} of {summary.counted(body.total(), 'op')}"
        detail = ", ".join(op for op, _ in body.most_common())
        return Landmark(node, "op" if node.op_type == "If" else "rolled", title, detail)
    return None
