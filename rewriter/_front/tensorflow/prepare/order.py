"""The order in which a graph reads and writes its variables. One that it leaves open is refused."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence

import networkx as nx

from rewriter._front.tensorflow.load.graph import Node, SourceGraph
from rewriter._front.tensorflow.places import Port
from rewriter._front.tensorflow.prepare.places import Places
from rewriter._front.tensorflow.prepare.variables import Access, Variable
from rewriter._front.tensorflow.translate.frames import Frame


class Order:
    """Which writes each node waits for, and which wait for it, as bit sets from one pass each way."""

    def __init__(
        self,
        graph: SourceGraph,
        places: Places,
        variables: Iterable[Variable],
        writes: Collection[str],
        apart: Collection[str],
    ) -> None:
        self._graph, self._places, self._apart = graph, places, apart
        self._bit = {name: 1 << position for position, name in enumerate(sorted(writes))}
        written = [variable for variable in variables if any(write.name in writes for write in variable.writes)]
        dag = self._with_loops_finished([*writes, *(read.node for variable in written for read in variable.reads)])
        names = graph.order(dag) if writes else []
        self._after = self._spread(names, dag.pred)
        self._before = self._spread(names[::-1], dag.succ)
        self._in_next_step: dict[tuple[Frame, str], set[str]] = {}

    def _with_loops_finished(self, accesses: Iterable[str]) -> nx.DiGraph[str]:
        """An Exit also waits for the last step of each variable that it depends on."""
        frames = {frame for name in accesses for frame in self._places.loops_around(name)}
        dag = self._graph.dag.copy() if frames else self._graph.dag
        for frame in frames:
            steps = {variable.following.node for variable in frame.variables}
            for name in (name for variable in frame.variables for name in variable.exits):
                dag.add_edges_from((step, name) for step in steps & self._graph.upstream([name]))
        return dag

    def _spread(self, names: Iterable[str], neighbours: Mapping[str, Iterable[str]]) -> dict[str, int]:
        bits: dict[str, int] = {}
        for name in names:
            bits[name] = 0
            for other in neighbours[name]:
                bits[name] |= bits[other] | self._bit.get(other, 0)
        return bits

    def _follows(self, name: str, write: Node) -> bool:
        return bool(self._after[name] & self._bit[write.name])

    def _precedes(self, name: str, write: Node) -> bool:
        return name == write.name or bool(self._before[name] & self._bit[write.name])

    def sorted(self, variable: Variable, writes: Sequence[Node]) -> list[Node]:
        """Writes on opposite sides of a condition need no order, since only one of them runs."""
        own = sum(self._bit[write.name] for write in writes)
        ordered = sorted(writes, key=lambda write: (self._after[write.name] & own).bit_count())
        for first, second in itertools.combinations(ordered, 2):
            if not self._follows(second.name, first) and not self._places.exclude(first.name, second.name):
                raise variable.refusal(f"the graph leaves the order of '{first.name}' and '{second.name}' open")
        return ordered

    def seen_by(self, access: Access, variable: Variable, writes: Sequence[Node], outputs: Collection[Port]) -> int:
        """How many of the sorted writes lie before an access. A write that stands apart runs after the outputs."""
        is_view = access.is_view and Port(access.node) not in outputs  # its own readers are what counts
        count = 0
        for position, write in enumerate(writes):
            if self._follows(access.node, write):
                count = position + 1
            elif not (is_view or self._is_before(access, write)):
                raise variable.refusal(
                    f"the graph leaves open whether '{access.node}' reads it before '{write.name}' writes it"
                )
            if not is_view and not self._is_in_step(access, write):
                raise variable.refusal(
                    f"the graph leaves open which step's value of '{write.name}' is read by '{access.node}'"
                )
        return count

    def _is_before(self, access: Access, write: Node) -> bool:
        return (
            write.name in self._apart
            or any(self._precedes(name, write) for name in (access.node, *access.via))
            or self._places.exclude(access.node, write.name)
        )

    def _is_in_step(self, access: Access, write: Node) -> bool:
        """TensorFlow runs several steps of a loop at once, unless each waits for the last."""
        shared = set(self._places.loops_around(write.name)).intersection(self._places.loops_around(access.node))
        return all(
            frame.enters[0].attrs.get("parallel_iterations") == 1
            or access.node in self._waiting_in_next_step(frame, write)
            for frame in shared
        )

    def _waiting_in_next_step(self, frame: Frame, write: Node) -> set[str]:
        if (frame, write.name) not in self._in_next_step:
            heads = [variable.head for variable in frame.variables if self._follows(variable.following.node, write)]
            self._in_next_step[frame, write.name] = self._graph.downstream(heads)
        return self._in_next_step[frame, write.name]
