"""ONNX Loop and If nodes, filled from a flat list of nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper

from rewriter._front.tensorflow.load.graph import reach


def bodies(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def replace_nodes(body: GraphProto, nodes: Sequence[NodeProto]) -> None:
    del body.node[:]
    body.node.extend(nodes)


def all_nodes(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for body in bodies(node):
            yield from all_nodes(body.node)


def reads(node: NodeProto) -> list[str]:
    """Its inputs, and what its bodies read."""
    return [name for inner in all_nodes([node]) for name in inner.input if name]


def _body(
    name: str, nodes: Sequence[NodeProto], inputs: Sequence[ValueInfoProto], outputs: Sequence[ValueInfoProto]
) -> GraphProto:
    """A body may not return an outer value or an input as it is, so each result is a copy."""
    copies = [helper.make_node("Identity", [info.name], [f"{name}/{k}"]) for k, info in enumerate(outputs)]
    results = [helper.make_value_info(copy.output[0], info.type) for copy, info in zip(copies, outputs)]
    return helper.make_graph([*nodes, *copies], "body", inputs, results)


def conditional(condition: str, branches: Sequence[ValueInfoProto], output: str) -> NodeProto:
    yes, no = (_body(f"{output}/{side}", [], [], [info]) for side, info in enumerate(branches))
    return helper.make_node("If", [condition], [output], then_branch=yes, else_branch=no)


def add_loop(
    nodes: list[NodeProto],
    inputs: Sequence[str],
    outputs: Sequence[str],
    iteration: str,
    carried: Sequence[ValueInfoProto],
    body_outputs: Sequence[ValueInfoProto],
) -> None:
    """The body is whatever depends on the iteration or on a carried value."""
    counter = helper.make_tensor_value_info(f"{iteration}/wide", TensorProto.INT64, [])
    going = helper.make_tensor_value_info(f"{iteration}/going", TensorProto.BOOL, [])
    results: dict[str, list[str]] = defaultdict(list)
    for node in nodes:
        for name in reads(node):
            results[name] += filter(None, node.output)
    varying = reach([iteration, *(info.name for info in carried)], results.__getitem__)
    inside = [node for node in nodes if not varying.isdisjoint(node.output)]
    nodes[:] = [node for node in nodes if varying.isdisjoint(node.output)]
    narrow = helper.make_node("Cast", [counter.name], [iteration], to=TensorProto.INT32)
    body = _body(iteration, [narrow, *inside], [counter, going, *carried], body_outputs)
    nodes.append(helper.make_node("Loop", inputs, outputs, body=body))


def sink_into_branches(nodes: list[NodeProto], outputs: Collection[str]) -> list[NodeProto]:
    """A node that only one branch needs runs only in that branch, where it may be the only valid place."""
    homes: dict[str, set[int]] = defaultdict(set, {name: {-1} for name in outputs})
    branches: list[GraphProto] = []
    moved: dict[int, list[NodeProto]] = defaultdict(list)
    kept: list[NodeProto] = []
    for node in reversed(nodes):
        wanted_in = set().union(*(homes[name] for name in node.output))
        home = wanted_in.pop() if len(wanted_in) == 1 else -1
        (kept if home < 0 else moved[home]).append(node)
        splits = node.op_type == "If" and home < 0
        for name in node.input if splits else reads(node):
            homes[name].add(home)
        for body in bodies(node) if splits else ():
            for name in (name for inner in body.node for name in reads(inner)):
                homes[name].add(len(branches))
            branches.append(body)
    for home, inside in moved.items():
        replace_nodes(branches[home], [*reversed(inside), *branches[home].node])
    for body in (body for node in kept for body in bodies(node)):
        replace_nodes(body, sink_into_branches(list(body.node), [info.name for info in body.output]))
    return kept[::-1]
