"""A graph as a few boxes in SVG. Whatever repeats on every step is one box, so size does not matter."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import NamedTuple

import networkx as nx

from rewriter._app.summary import printable

_MOST_BOXES = 48
_WIDTH, _HEIGHT, _GAP, _ROW, _COLUMNS = 184, 42, 14, 68, 3
_CHARACTERS, _LANES, _EDGE = 27, 12, 22


class Landmark(NamedTuple):
    """Parts that are drawn as one box, whatever else is merged."""

    key: Hashable
    style: str
    title: str
    detail: str


@dataclass(eq=False)
class Part:
    """One op of a graph, or one of its inputs and outputs."""

    op: str
    operands: Sequence[Part]
    landmark: Landmark | None
    result: str = ""  # the name or the shape of what it computes


@dataclass(eq=False)
class _Box:
    landmark: Landmark | None
    ops: Counter[str] = field(default_factory=Counter)
    result: str = ""  # that of its last part

    @property
    def texts(self) -> tuple[str, str]:
        if self.landmark:
            return self.landmark.title, self.landmark.detail
        return ", ".join(op if count == 1 else f"{count:,} {op}" for op, count in self.ops.most_common()), self.result


def _boxes(parts: Sequence[Part], coarse: bool) -> nx.DiGraph[_Box]:
    """Parts share a box if they apply one op to the same boxes; coarsely, if they follow the same landmarks."""
    graph: nx.DiGraph[_Box] = nx.DiGraph()
    boxes: dict[Hashable, _Box] = {}
    home: dict[Part, _Box] = {}
    after: dict[_Box, frozenset[_Box]] = {}
    for part in parts:
        sources = list(dict.fromkeys(home[x] for x in part.operands))
        follows = frozenset[_Box]().union(*({box} if box.landmark else after[box] for box in sources))
        key = part.landmark.key if part.landmark else follows if coarse else (part.op, frozenset(sources))
        box = home[part] = boxes.setdefault(key, _Box(part.landmark))
        box.ops[part.op] += 1
        box.result = part.result or box.result
        after[box] = follows
        graph.add_node(box)
        graph.add_edges_from((source, box) for source in sources if source is not box)
    return graph


def picture_of(parts: Sequence[Part], pairs: Sequence[tuple[Hashable, Hashable]]) -> str:
    """Each part comes after its operands. `pairs` holds the keys of each state's output and input."""
    graph = _boxes(parts, coarse=False)
    if len(graph) > _MOST_BOXES:
        graph = _boxes(parts, coarse=True)
    places, rows = _places(graph)
    columns = max((x for x, _ in places.values()), default=0) * 2 + _WIDTH
    lanes = [(a, b) for a, b in graph.edges if places[b][1] - places[a][1] != _ROW]
    marked = {box.landmark.key: box for box in graph if box.landmark}
    carried = [(marked[after], marked[before]) for after, before in pairs if after in marked and before in marked]
    margin = 8 + 6 * min(len(carried), _LANES)
    width, height = margin + columns + 16 + 6 * min(len(lanes), _LANES), rows * _ROW - (_ROW - _HEIGHT) + 2 * _EDGE
    left, places = margin + columns / 2 - _WIDTH / 2, {box: (x, y + _EDGE) for box, (x, y) in places.items()}
    shapes = []
    for number, (after, before) in enumerate(carried):  # back up along the left side
        (x1, y1), (x2, y2), side = places[after], places[before], margin - 8 - 6 * (number % _LANES)
        rise = 12 + 3 * (number % 3)
        path = f"M{x1 + left + 24},{y1 + _HEIGHT + 2} v{rise - 4} H{side} V{y2 - rise} H{x2 + left + 24} v{rise + 1}"
        shapes.append(f'<path class="carried" d="{path}" marker-end="url(#arrow)"/>')
    for source, target in graph.edges:
        (x1, y1), (x2, y2) = places[source], places[target]
        x1, x2, y1 = x1 + left + _WIDTH / 2, x2 + left + _WIDTH / 2, y1 + _HEIGHT + 2
        if (source, target) in lanes:  # past the boxes in between, not behind them
            lane = margin + columns + 8 + 6 * (lanes.index((source, target)) % _LANES)
            path = f"M{x1 + 40},{y1} v7 H{lane} V{y2 - 10} H{x2 + 40} v11"
        else:
            path = f"M{x1},{y1} C{x1},{y1 + 14} {x2},{y2 - 16} {x2},{y2 + 1}"
        shapes.append(f'<path d="{path}" marker-end="url(#arrow)"/>')
    for box, (x, y) in places.items():
        title, detail = box.texts
        shapes.append(
            f'<g class="{box.landmark.style if box.landmark else "op"}" transform="translate({x + left},{y + 2})">'
            f"<title>{_text(f'{title} {detail}', 400)}</title>"
            f'<rect width="{_WIDTH}" height="{_HEIGHT}" rx="6"/>'
            f'<text x="{_WIDTH / 2}" y="{18 if detail else 26}" class="title">{_text(title, _CHARACTERS - 4)}</text>'
            f'<text x="{_WIDTH / 2}" y="34">{_text(detail, _CHARACTERS + 2)}</text></g>'
        )
    return f'<svg role="img" viewBox="0 0 {width} {height}" width="{width}">{"".join(shapes)}</svg>'


def _places(graph: nx.DiGraph[_Box]) -> tuple[dict[_Box, tuple[float, int]], int]:
    """Each box's offset from the middle and its top, and the number of rows."""
    order = {box: position for position, box in enumerate(graph)}
    level: dict[_Box, int] = {}
    groups = nx.condensation(graph)
    for group in nx.topological_sort(groups):
        for box in sorted(groups.nodes[group]["members"], key=order.__getitem__):
            level[box] = 1 + max((level[source] for source in graph.pred[box] if source in level), default=-1)
    for box in sorted(graph, key=level.__getitem__, reverse=True):  # each sits just above its first reader
        level[box] = max(level[box], min((level[target] for target in graph.succ[box]), default=0) - 1)
    places: dict[_Box, tuple[float, int]] = {}
    rows = 0
    for depth in sorted(set(level.values())):
        boxes = [box for box in graph if level[box] == depth]
        boxes.sort(key=lambda box: statistics.fmean([places[s][0] for s in graph.pred[box] if s in places] or [0]))
        for first in range(0, len(boxes), _COLUMNS):
            row = boxes[first : first + _COLUMNS]
            places |= {box: ((k - (len(row) - 1) / 2) * (_WIDTH + _GAP), rows * _ROW) for k, box in enumerate(row)}
            rows += 1
    return places, rows


def _text(text: str, most: int) -> str:
    shown = printable(text)
    return escape(shown if len(shown) <= most else shown[: most - 1] + "…")
