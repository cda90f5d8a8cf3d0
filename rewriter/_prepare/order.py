"""The order in which a graph reads and writes its variables. One that it leaves open is refused."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import networkx as nx

from rewriter._prepare.variables import Access, SourceVariable
from rewriter._source.graph import Node, SourceGraph
from rewriter._source.places import Port


class Order:
    """Which writes each node waits for, and which wait for it, as bit sets from one pass each way."""

    def __init__(
        self,
        graph: SourceGraph,
        variables: Iterable[SourceVariable],
        writes: Collection[str],
        apart: Collection[str],
    ) -> None:
        self._graph, self._loops = graph, graph.loops()
        written = [variable for variable in variables if any(write.name in writes for write in variable.writes)]
        dag = self._with_loops_finished([*writes, *(read.node for variable in written for read in variable.reads)])
        names = graph.order(dag) if writes else []
        self._writes = [name for name in names if name in writes]  # so a higher bit never comes first
        self._bit = {name: 1 << position for position, name in enumerate(self._writes)}
        self._apart = sum(self._bit[name] for name in apart)
        self._after = self._spread(names, dag.pred)
        self._before = self._spread(names[::-1], dag.succ)
        self._inside: dict[tuple[Port, int], int] = defaultdict(int)
        self._in_loop: dict[str, int] = defaultdict(int)  # by gate
        for name, bit in self._bit.items():
            for branch in self._conditions_of(name):
                self._inside[branch] |= bit
            for gate in self._loops_around(name):
                self._in_loop[gate] |= bit
        self._own: dict[str, int] = {}  # by variable
        self._count: dict[str, int] = {}  # by write: how many its variable has had, with this one
        self._earlier_steps: dict[str, dict[str, int]] = {}

    def _loops_around(self, name: str) -> list[str]:
        return [body.gate for body in self._graph[name].place if body.is_loop]

    def _conditions_of(self, name: str) -> list[tuple[Port, int]]:
        """Each predicate, with its side. Of two nodes on opposite sides of one, at most one runs."""
        branches = [body for body in self._graph[name].place if not body.is_loop]
        return [(self._graph.origin(Port(body.gate)), body.side) for body in branches]

    def _with_loops_finished(self, accesses: Iterable[str]) -> nx.DiGraph[str]:
        """A loop's result also waits for the last step of each variable that it depends on."""
        gates = {gate for name in accesses for gate in self._loops_around(name)}
        dag = self._graph.dag.copy() if gates else self._graph.dag
        for parts in map(self._loops.__getitem__, gates):
            steps = {variable.inputs[1].node for variable in parts.carried}
            for last in parts.lasts:
                dag.add_edges_from((step, last.name) for step in steps & self._graph.upstream([last.name]))
        return dag

    def _spread(self, names: Iterable[str], neighbours: Mapping[str, Iterable[str]]) -> dict[str, int]:
        bits: dict[str, int] = {}
        for name in names:
            bits[name] = 0
            for other in neighbours[name]:
                bits[name] |= bits[other] | self._bit.get(other, 0)
        return bits

    def _last(self, bits: int) -> str:
        return self._writes[bits.bit_length() - 1]

    def _excluded_by(self, name: str) -> int:
        """The writes on the other side of a condition that this node lies under."""
        bits = 0
        for predicate, side in self._conditions_of(name):
            bits |= self._inside[predicate, 1 - side]
        return bits

    def sorted(self, variable: SourceVariable, writes: Sequence[Node]) -> list[Node]:
        """Writes on opposite sides of a condition need no order, since only one of them runs."""
        ordered = sorted(writes, key=lambda write: self._bit[write.name])
        earlier = 0
        for count, write in enumerate(ordered, start=1):
            if unordered := earlier & ~(self._after[write.name] | self._excluded_by(write.name)):
                other = self._last(unordered)
                raise variable.refusal(f"the graph leaves the order of '{other}' and '{write.name}' open")
            earlier |= self._bit[write.name]
            self._count[write.name] = count
        self._own[variable.name] = earlier
        return ordered

    def seen_by(self, access: Access, variable: SourceVariable, outputs: Collection[Port]) -> int:
        """How many of the `sorted` writes lie before an access. A write that stands apart runs after the outputs."""
        own = self._own[variable.name]
        seen = own & self._after[access.node]
        is_view = access.is_view and Port(access.node) not in outputs  # its own readers are what counts
        if not is_view:
            if unordered := own & ~(seen | self._later_than(access)):
                raise variable.refusal(
                    f"the graph leaves open whether '{access.node}' reads it before '{self._last(unordered)}' writes it"
                )
            if racing := own & self._in_other_steps(access.node):
                raise variable.refusal(
                    f"the graph leaves open which step's value of '{self._last(racing)}' is read by '{access.node}'"
                )
        return self._count[self._last(seen)] if seen else 0

    def _later_than(self, access: Access) -> int:
        """The writes that run after it, or in its place."""
        bits = self._apart | self._excluded_by(access.node)
        for name in (access.node, *access.via):
            bits |= self._before[name] | self._bit.get(name, 0)
        return bits

    def _in_other_steps(self, name: str) -> int:
        """The writes that may run at the same time. A loop may run several steps at once, unless each waits."""
        bits = 0
        for gate in self._loops_around(name):
            if not self._graph[gate].attrs.get("is_sequential"):
                bits |= self._in_loop[gate] & ~self._awaited_from_earlier_steps(gate).get(name, 0)
        return bits

    def _awaited_from_earlier_steps(self, gate: str) -> dict[str, int]:
        """For each node, the writes that it waits for by way of the loop's variables."""
        if gate not in self._earlier_steps:
            awaited = self._earlier_steps[gate] = defaultdict(int)
            for variable in self._loops[gate].carried if self._in_loop[gate] else ():
                if bits := self._after[variable.inputs[1].node]:
                    for name in self._graph.downstream([variable.name]):
                        awaited[name] |= bits
        return self._earlier_steps[gate]
