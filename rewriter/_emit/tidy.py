"""The last pass over the ONNX graph. Order and names follow from structure, so equal inputs give equal bytes."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from onnx import NodeProto, TensorProto, helper, numpy_helper

from rewriter._emit.native import RECURRENT_OPS
from rewriter._emit.subgraphs import all_nodes, bodies, reads, replace_nodes, sink_into_branches
from rewriter._ir import walk

_WEIGHT_NAMES = {1: "W", 2: "R", 3: "B", 7: "P"}


def tidy(
    nodes: Sequence[NodeProto],
    initializers: Sequence[TensorProto],
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
) -> tuple[list[NodeProto], list[TensorProto]]:
    """`inputs` and `outputs` map the final names to the present ones."""
    constants, same = _distinct(initializers)
    same |= {node.output[0]: node.input[0] for node in nodes if node.op_type == "Identity"}

    def original(name: str) -> str:
        while name in same:
            name = same[name]
        return name

    kept = [node for node in nodes if node.op_type != "Identity"]
    _rename(kept, original)
    names = {present: final for final, present in inputs.items()}
    produced = {name for node in kept for name in node.output}
    for final, present in outputs.items():
        present = original(present)
        if names.get(present) != final and (present in names or present not in produced):
            kept.append(helper.make_node("Identity", [present], [f"copy for {final}"]))
            present = kept[-1].output[0]
        names[present] = final
    roots = [present for final in outputs for present in names if names[present] == final]
    kept = sink_into_branches(_in_order(kept, roots), roots)
    _choose_names(kept, names)
    used = dict.fromkeys(name for node in kept for name in reads(node) if name in constants)
    for name in used:
        constants[name].name = names[name]
    _rename(kept, lambda name: names.get(name, name))
    return kept, [constants[name] for name in used]


def _distinct(initializers: Sequence[TensorProto]) -> tuple[dict[str, TensorProto], dict[str, str]]:
    first: dict[object, TensorProto] = {}
    same = {}
    for tensor in initializers:
        array = numpy_helper.to_array(tensor)
        digest = tuple(array.flat) if array.dtype == object else hashlib.sha256(array.tobytes()).digest()
        twin = first.setdefault((array.dtype, array.shape, digest), tensor)
        if twin is not tensor:
            same[tensor.name] = twin.name
    return {tensor.name: tensor for tensor in first.values()}, same


def _rename(nodes: Sequence[NodeProto], new: Callable[[str], str]) -> None:
    for node in all_nodes(nodes):
        node.input[:] = map(new, list(node.input))
        node.output[:] = map(new, list(node.output))
        for body in bodies(node):
            del body.value_info[:]
            for info in (*body.input, *body.output):
                info.name = new(info.name)
            for tensor in body.initializer:
                tensor.name = new(tensor.name)


def _in_order(nodes: Sequence[NodeProto], roots: Sequence[str]) -> list[NodeProto]:
    """Only the nodes that the roots need, each after its operands."""
    makers = {name: position for position, node in enumerate(nodes) for name in node.output if name}

    def operands(position: int) -> list[int]:
        return [makers[name] for name in reads(nodes[position]) if name in makers]

    ordered = [nodes[position] for position in walk.ordered([makers[r] for r in roots if r in makers], operands)]
    for body in (body for node in ordered for body in bodies(node)):
        body.name = "body"
        replace_nodes(body, _in_order(list(body.node), [info.name for info in body.output]))
    return ordered


def _choose_names(nodes: Sequence[NodeProto], names: dict[str, str]) -> None:
    taken, counts = set(names.values()), Counter[str]()

    def choose(old: str, wish: str) -> None:
        if old and old not in names:
            while wish in taken:
                wish += "_"
            names[old] = wish
            taken.add(wish)

    for node in all_nodes(nodes):
        counts[node.op_type] += 1
        node.name = f"{node.op_type}_{counts[node.op_type]}"
        node.attribute.sort(key=lambda attribute: attribute.name)
        for position, name in enumerate(node.output):
            choose(name, f"{node.name}.out{position}")
        for side, body in enumerate(bodies(node)):
            for position, info in enumerate(body.input):
                choose(info.name, f"{node.name}.body{side}.in{position}")
    for node in all_nodes(nodes):
        roles = _WEIGHT_NAMES if node.op_type in RECURRENT_OPS else {}
        for position, name in enumerate(node.input):
            choose(name, f"{node.name}.{roles.get(position, f'in{position}')}")
