"""Control edges would make TensorFlow run what lies before a cut. Here they are led round it, in the same order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

from rewriter._front.tensorflow.reference.repair import node_of
from rewriter._ir.walk import reach

_CONTROL_FLOW = ("Switch", "Merge", "Enter", "Exit", "NextIteration", "LoopCond")


def bypass(
    graph_def: Any,
    roots: Collection[str],
    cuts: Collection[str],
    fed: Collection[str],
    writes: Callable[[Any], bool],
    is_unsafe: Callable[[Any], bool],
) -> None:
    """Leave out what `roots` only wait for, if it comes before one of `cuts` or reads something that does.

    A write stays if it can run, so that the check still sees one that the conversion lost.
    """
    nodes = {node.name: node for node in graph_def.node}

    def sources(name: str) -> list[str]:
        return [node_of(tensor) for tensor in nodes[name].input]

    def operands(name: str) -> list[str]:
        return [node_of(tensor) for tensor in nodes[name].input if not tensor.startswith("^")]

    running, needed = reach(roots, sources), reach(roots, operands)
    readers = defaultdict(list)
    for name in running - needed:
        for operand in operands(name):
            readers[operand].append(name)

    def with_readers(names: Iterable[str]) -> set[str]:
        return reach(names, readers.__getitem__)

    unfed = {name for name in running - needed if nodes[name].op == "Placeholder" and name not in fed}
    unable = with_readers(unfed | {name for name in running - needed if is_unsafe(nodes[name])})
    needed |= reach([name for name in running - unable if writes(nodes[name])], operands)
    before = (reach(cuts, sources) & running).difference(needed, fed)
    skipped = with_readers(before | unfed) - needed
    # In TensorFlow 1's loops and branches a control edge also says where a node lies.
    steers = any(nodes[name].op.endswith(_CONTROL_FLOW) for name in skipped)
    if steers or any(nodes[operand].op.endswith("Switch") for name in skipped for operand in operands(name)):
        return
    stand_ins = {name: f"{name}/bypassed_{len(nodes)}" for name in skipped}  # a node may be bypassed twice
    for name in sorted(skipped):
        waits = dict.fromkeys(f"^{stand_ins.get(source, source)}" for source in sources(name))
        graph_def.node.add(name=stand_ins[name], op="NoOp", input=waits)
    for node in (nodes[name] for name in running - skipped):
        node.input[:] = [f"^{stand_ins[node_of(x)]}" if node_of(x) in skipped else x for x in node.input]
