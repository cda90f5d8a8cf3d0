"""Which free sizes are one, and which of them are the batch and time."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from networkx.utils import UnionFind

from rewriter._base.timing import Timing
from rewriter._fold.layers import layers
from rewriter._ir import ops
from rewriter._ir.loop import loops_among
from rewriter._ir.ops.definition import Axis, Fate
from rewriter._ir.program import Program
from rewriter._ir.sizes import Free, Size, Symbol
from rewriter._ir.value import Value
from rewriter._stream.timeline import time_symbols, timeline

BATCH, TIME = "batch", "time"


def symbols_of(size: Size | None) -> tuple[Symbol, ...]:
    return size.symbols if isinstance(size, Free) else ()


def is_among(size: Size | None, symbols: Collection[Symbol]) -> bool:
    return any(symbol in symbols for symbol in symbols_of(size))


def _around_scans(values: Iterable[Value]) -> Iterator[tuple[Free, Free]]:
    """A rolled layer's rows are the same before it, in its body, and after it."""
    for loop in loops_among(values):
        if not loop.sequences or any(x.op is ops.Concat and x.attrs["axis"] == 0 for x in loop.body()):
            continue
        inside = [*loop.following, *loop.collected]
        rows = [result.size(-len(x.dims)) if x.shape else None for result, x in zip(loop.results(), inside)]
        pairs = [*zip(rows, (x.size(0) for x in inside))]
        pairs += [(state.inputs[0].size(0), state.size(0)) for state in loop.carried]
        yield from ((a, b) for a, b in pairs if isinstance(a, Free) and isinstance(b, Free) and a.scale == b.scale)


def _ties(values: Sequence[Value]) -> UnionFind[Size]:
    """The free sizes that meet in some op, and so must agree."""
    ties: UnionFind[Size] = UnionFind()
    for value in values:
        definition = value.definition
        if len({size for x in definition.inputs for size in x.shape or () if isinstance(size, Free)}) < 2:
            continue
        meeting: dict[Axis, list[Free]] = defaultdict(list)
        for position, axis, fate in definition.flows():
            size = definition.inputs[position].dims[axis]
            if isinstance(size, Free) and fate.fate in (Fate.KEPT, Fate.CONTRACTED):
                meeting[fate] += size.covers
        for sizes in meeting.values():
            ties.union(*sizes)
    for first, second in _around_scans(values):
        ties.union(*first.covers, *second.covers)
    return ties


def axis_names(program: Program) -> dict[Size, str]:
    """A name for each free size of the inputs, and for each size that is tied to one."""
    values = program.values()
    timed, ties = time_symbols(timeline(values)), _ties(values)
    if program.timing:
        fed = program.timing.inputs.items()
        timed.update(symbol for name, each in fed for symbol in symbols_of(program.inputs[name].dims[each.axis]))
        ties.union(*_rows_of_a_stream(program, program.timing))
    for state in program.states:
        for pair in zip(program.inputs[state.input].shape or (), program.outputs[state.output].shape or ()):
            ties.union(*(size for size in pair if isinstance(size, Free)))
    shapes = [[size for size in x.shape or () if isinstance(size, Free)] for x in program.inputs.values()]
    times = {ties[size] for shape in shapes for size in shape if is_among(size, timed)}
    rows = [layer.rows for layer in layers(values)]
    firsts = [next((size for size in shape if ties[size] not in times), None) for shape in shapes]
    batches = [ties[size] for size in firsts if size is not None]
    shown = [ties[value.dims[0]] for value in program.outputs.values() if value.rank]
    batches.sort(key=lambda size: (all(ties[other] != size for other in rows), size not in shown))
    names: dict[Size, str] = {}
    counts: Counter[str] = Counter()
    for tie in [*batches, *(ties[size] for shape in shapes for size in shape)]:
        if tie not in names:
            word = TIME if tie in times else BATCH if tie in batches else "size"
            counts[word] += 1
            names[tie] = word if counts[word] == 1 and word != "size" else f"{word}{counts[word]}"
    return {size: names[ties[size]] for size in list(ties) if ties[size] in names}


def _rows_of_a_stream(program: Program, timing: Timing) -> list[Size]:
    axes = {name: each.rows for name, each in timing.inputs.items()}
    axes |= {state.input: state.row_axis for state in program.states if state.exposed}
    sizes = (program.inputs[name].dims[axis] for name, axis in axes.items() if axis is not None)
    return [size for size in sizes if isinstance(size, Free)]


def name_of(size: Size, names: dict[Size, str]) -> int | str | None:
    if not isinstance(size, Free):
        return size
    candidates = sorted({names[part] for part in size.covers if part in names})
    return candidates[0] if candidates else None


def batch_axes(program: Program) -> dict[str, int]:
    """Along which axis each state keeps its rows. A counter has none."""
    shapes = {state.input: program.inputs[state.input].dims for state in program.states}
    found = {state.input: state.row_axis for state in program.states if state.row_axis is not None}
    batches = {shapes[name][axis] for name, axis in found.items()}
    for name, shape in shapes.items():
        fitting = [axis for axis, size in enumerate(shape) if isinstance(size, Free) or (size in batches and not axis)]
        if name not in found and fitting:
            found[name] = fitting[0]
    return found
