"""Which free sizes are the batch and which are time."""

from __future__ import annotations

from collections.abc import Collection

from rewriter._fold.recurrence import recurrences
from rewriter._ir.program import Program
from rewriter._ir.sizes import Free, Size, Symbol
from rewriter._ir.value import Value

BATCH, TIME = "batch", "time"


def symbols_of(size: Size | None) -> tuple[Symbol, ...]:
    return size.symbols if isinstance(size, Free) else ()


def is_among(size: Size | None, symbols: Collection[Symbol]) -> bool:
    return any(symbol in symbols for symbol in symbols_of(size))


def _sources(symbol: Symbol) -> list[Symbol]:
    """The sizes that this one is computed from, as through a convolution."""
    origin = symbol.origin
    sizes = [x.size(symbol.axis) for x in origin.inputs if x.rank == origin.rank]
    if origin.op == "Reshape" and origin.inputs[0].shape:
        sizes = [size for size in origin.inputs[0].shape if size not in origin.dims]
    return [source for size in (*symbol.covers, *sizes) for source in symbols_of(size)]


def time_symbols(values: list[Value]) -> set[Symbol]:
    steps = [whole.inputs[0].dims[0] for whole in recurrences(values)]
    reads = [value for value in values if value.op == "Gather" and value.inputs[1].op in ("Iteration", "Range")]
    reads = [read for read in reads if read.inputs[1].loops or read.size(read.attrs["axis"]) in steps]
    steps += [read.inputs[0].size(read.attrs["axis"]) or 0 for read in reads]
    found = [symbol for size in steps for symbol in symbols_of(size)]
    for symbol in found:
        found += [source for source in _sources(symbol) if source not in found]
    return set(found)


def axis_names(program: Program) -> dict[Size, str]:
    """A name for each free size of the inputs."""
    timed = time_symbols(program.values())
    names: dict[Size, str] = {}
    times = 0
    for value in program.inputs.values():
        free = [size for size in value.shape or () if isinstance(size, Free)]
        others = [size for size in free if not is_among(size, timed)]
        for size in free:
            if size not in others:
                times += 1
                names[size] = TIME + (str(times) if times > 1 else "")
            else:
                names[size] = BATCH if size is others[0] else f"size{len(names)}"
    return names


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
