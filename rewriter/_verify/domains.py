"""What each input means to the graph, which tells where its ordinary values and its edges lie."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rewriter._ir import ops, walk
from rewriter._ir.loop import Loop, loops_among
from rewriter._ir.sizes import fixed
from rewriter._ir.value import Array, Value
from rewriter._prepare.prepared import Prepared

_CARRIERS = ops.MOVEMENTS | {ops.Cast, ops.Stack, ops.Concat, ops.Minimum, ops.Maximum, ops.AsciiCase}
_HARMLESS_WHEN_LARGE = (
    ops.ELEMENTWISE | ops.REDUCTIONS | {ops.Stack, ops.Concat, ops.Gather, ops.MatMul, ops.Dim, ops.ArgMax}
)


@dataclass
class Domain:
    ids: int | None = None  # they index a table of this many rows
    is_batch_size: bool = False  # a scalar that sizes a zero state
    is_length: bool = False
    longest: int | None = None  # None: as long as the free time axis
    padding: Any = None  # a step that holds only this is masked
    always: Array | None = None  # a training switch's inference value
    thresholds: list[float] = field(default_factory=list)  # the numbers that it is compared with
    keys: Array | None = None  # of the table in which it is looked up
    window: int = 0  # how many of its elements go into one frame of a spectrum
    is_share: bool = False  # a float that masks or blends, as a reset flag does
    is_one_hot: bool = False  # so that no table holds a row for each of its ids
    may_be_large: bool = False  # it sizes no tensor and counts no loop


def domains(prepared: Prepared) -> dict[str, Domain]:
    program = prepared.program
    values = program.values()
    users = walk.users_of(values)
    loops = {loop.key: loop for loop in loops_among(values)}
    found = {name: _domain(value, users, loops) for name, value in program.inputs.items()}
    for name, domain in found.items():
        domain.always = prepared.switches.get(prepared.tensors.get(name, ""))
    return found


def _domain(source: Value, users: walk.Users, loops: Mapping[object, Loop]) -> Domain:
    rows: list[int | None] = []
    limits: list[int | None] = []
    counts: list[int] = []
    domain = Domain(may_be_large=source.holds("iu") and not _sizes_something(source, users))
    for value in walk.ordered([source], lambda v: [u for u in users[v] if u.op in _CARRIERS and u.sizes is None]):
        for user in users[value]:
            first, last = user.inputs[0], user.inputs[-1]
            if user.op in ops.PREDICATES or user.op in (ops.Minimum, ops.Maximum):
                domain.thresholds += [x.scalar for x in user.inputs if x.scalar not in (None, *domain.thresholds)]
            domain.is_share |= not source.holds("iu") and _masks(value, user, users)
            if user.op is ops.Gather and last is value:
                rows.append(fixed(first.size(user.attrs["axis"])))
            elif user.op is ops.GatherNd and last is value and user.attrs.get("batch_dims"):
                rows.append(fixed(first.size(user.attrs["batch_dims"])))
            elif user.op is ops.Position:
                domain.keys = last.const
            elif user.op is ops.OneHot and first is value:
                rows.append(user.inputs[1].scalar)
                domain.is_one_hot = True
            elif user.op is ops.Fill and first is value and source.rank == 0 and user.rank == 2:
                domain.is_batch_size = True
            elif user.op is ops.NotEqual and last.scalar is not None:
                domain.padding = last.scalar
            elif user.op is ops.ReverseSequence and last is value:
                limits.append(fixed(first.size(user.attrs["seq_dim"])))
            elif user.op is ops.Less and value.holds("iu") and last is value and source.rank == 1:
                if first.op is ops.Iteration:
                    limits.append(fixed(loops[first.attrs["loop"]].steps))
                else:
                    counts.append(0 if first.const is None else int(first.const.max(initial=0)) + 1)
    domain.window = _window(source, users)
    domain.ids = min(filter(None, rows), default=None)
    domain.is_length = bool(limits or counts)
    domain.longest = min(filter(None, [*limits, max(counts, default=0)]), default=None)
    return domain


def _masks(value: Value, user: Value, users: walk.Users) -> bool:
    """Whether it is x in h * (1 - x), or in h * x with one number for each row."""
    if user.op is ops.Sub and user.inputs[0].fill == 1:
        return any(later.op is ops.Mul and not any(x.is_constant for x in later.inputs) for later in users[user])
    is_product = user.op is ops.Mul and not any(x.is_constant for x in user.inputs)
    return is_product and value.size(-1) == 1 != user.size(-1)


def _window(source: Value, users: walk.Users) -> int:
    if all(isinstance(size, int) for size in source.shape or ()):
        return 0
    later = walk.reach([source], lambda value: () if value.op is ops.MatMul else users[value])
    return max((value.inputs[-1].scalar or 0 for value in later if value.op is ops.RealFourier), default=0)


def _sizes_something(source: Value, users: walk.Users) -> bool:
    """A large number there could take all the memory, or all day."""

    def further(value: Value) -> list[Value]:
        return [user for user in users[value] if user.op is not ops.Dim and (user.holds("iu") or user.op is ops.Cast)]

    for value in (value for value in walk.ordered([source], further) if value.holds("iu")):
        for user in users[value]:
            only_moves = (user.op in ops.MOVEMENTS or user.op is ops.OneHot) and value not in user.inputs[1:]
            if user.op not in _HARMLESS_WHEN_LARGE and not only_moves:
                return True
    return False
