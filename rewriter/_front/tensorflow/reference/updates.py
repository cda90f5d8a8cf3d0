"""The writes that no output waits for, and how the reference runs them. Each question takes one pass over the graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from rewriter._front.tensorflow.reference.repair import node_of
from rewriter._ir.walk import reach

VARIABLES = ("VarHandleOp", "VariableV2", "Variable")


class Updates:
    def __init__(self, graph_def: Any) -> None:
        self._graph_def = graph_def
        self._nodes = {node.name: node for node in graph_def.node}
        self._sources = {name: [*map(node_of, node.input)] for name, node in self._nodes.items()}
        self._users: dict[str, list[str]] = defaultdict(list)
        for name, sources in self._sources.items():
            for source in sources:
                self._users[source].append(name)

    def runnable(
        self, writes: Sequence[str], running: Collection[str], fed: Collection[str], skipped: Collection[str]
    ) -> list[str]:
        """Those of the writes that wait for no skipped one, and for no input that is not fed."""
        missing = {name for name, node in self._nodes.items() if _is_input(node.op)}
        blocked = self._downstream(missing.union(skipped).difference(running, fed))
        return self._sharing_variables([name for name in writes if name not in blocked], running)

    def _sharing_variables(self, writes: Sequence[str], running: Collection[str]) -> list[str]:
        """Any other cannot reach an output, but may fail, as the epoch counter of an input queue does."""
        handles = defaultdict(list)
        for name, node in self._nodes.items():
            if node.op in VARIABLES:
                handles[_identity(node)].append(name)
        candidates = set(writes)

        def following(step: tuple[str, str]) -> list[tuple[str, str]]:
            """From a variable down to the writes that touch it, and from each of those up to its other variables."""
            way, name = step
            if way == "down":
                steps = [("down", user) for user in self._users[name]]
                return [*steps, ("up", name)] if name in candidates else steps
            if self._nodes[name].op in VARIABLES:
                return [("down", handle) for handle in handles[_identity(self._nodes[name])]]
            return [("up", source) for source in self._sources[name]]

        reached = reach([("up", name) for name in running if self._nodes[name].op in VARIABLES], following)
        return [name for name in writes if ("down", name) in reached]

    def run_last(self, writes: Sequence[str], outputs: Sequence[str]) -> None:
        """As Keras runs its updates: after the outputs, and on values that were all read before any is written."""
        after_another = self._downstream(user for name in writes for user in self._users[name])
        guarded = self._downstream(name for name, node in self._nodes.items() if node.op.endswith("Switch"))
        first = list(outputs)
        for name in writes if len(writes) > 1 else ():
            node = self._nodes[name]
            if node.op.startswith("Assign") and name not in after_another and name not in guarded:
                copy = self._graph_def.node.add(name=f"{name}/copy", op="DeepCopy", input=[node.input[1]])
                copy.attr["T"].CopyFrom(node.attr["dtype" if "dtype" in node.attr else "T"])
                node.input[1] = copy.name
                first.append(copy.name)
        if writes:
            barrier = self._graph_def.node.add(name=f"{writes[0]}/all_read", op="NoOp", input=[f"^{n}" for n in first])
            for name in sorted(self._starts(writes)):
                self._nodes[name].input.append(f"^{barrier.name}")

    def _starts(self, writes: Iterable[str]) -> set[str]:
        """The writes themselves. Nothing inside a loop can wait for what is outside, so then the loop's entries."""
        entries = {name for name, node in self._nodes.items() if node.op.endswith("Enter")}
        exits = {name for name, node in self._nodes.items() if node.op.endswith("Exit")}
        inside = reach(entries, lambda name: [user for user in self._users[name] if user not in exits])

        def before(name: str) -> list[str]:
            sources = self._sources[name][:1] if name in entries else self._sources[name]
            return [source for source in sources if source in inside]

        outermost = {name for name in reach(inside.intersection(writes), before) & entries if not before(name)}
        return outermost | set(writes).difference(inside)

    def _downstream(self, names: Iterable[str]) -> set[str]:
        return reach(names, self._users.__getitem__)


def _is_input(op: str) -> bool:
    return op == "Placeholder" or op.startswith(("IteratorGet", "QueueDequeue"))


def _identity(handle: Any) -> object:
    """Several handles may stand for one variable."""
    return handle.attr["shared_name"].s or handle.name
