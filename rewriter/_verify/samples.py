"""Inputs to verify with: drawn so that they are valid and exercise the model, or read from the user's file."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rewriter import _limits
from rewriter._errors import LoadError, UsageError, first_line
from rewriter._ir import kinds, walk
from rewriter._ir.loop import Loop
from rewriter._ir.sizes import fixed
from rewriter._ir.value import Array, Value
from rewriter._prepare.prepare import Prepared
from rewriter._report import TensorInfo

_CARRIERS = kinds.MOVEMENTS | {"Cast", "Stack", "Concat", "Minimum", "Maximum"}


@dataclass
class Domain:
    """What an input's values must be like."""

    ids: int | None = None  # they index a table of this many rows
    is_batch_size: bool = False  # a scalar that sizes a zero state
    is_length: bool = False
    longest: int | None = None  # None: as long as the free time axis
    padding: Any = None  # a step that holds only this is masked
    always: Array | None = None  # a training switch's inference value


def domains(prepared: Prepared) -> dict[str, Domain]:
    values = prepared.program.values()
    users = walk.users_of(values)
    loops = {value.attrs["loop"]: Loop.of(value) for value in values if value.op == "Loop"}
    return {
        name: replace(_domain(value, users, loops), always=prepared.switches.get(str(prepared.tensors.get(name))))
        for name, value in prepared.program.inputs.items()
    }


def _domain(source: Value, users: walk.Users, loops: Mapping[object, Loop]) -> Domain:
    rows: list[int | None] = []
    limits: list[int | None] = []
    counts: list[int] = []
    domain = Domain()
    for value in walk.ordered([source], lambda v: [u for u in users[v] if u.op in _CARRIERS and u.sizes is None]):
        is_integer = value.dtype is not None and value.dtype.kind in "iu"
        for user in users[value]:
            first, last = user.inputs[0], user.inputs[-1]
            if user.op == "Gather" and last is value:
                rows.append(fixed(first.size(user.attrs["axis"])))
            elif user.op == "OneHot" and first is value:
                rows.append(user.inputs[1].scalar)
            elif user.op == "Fill" and first is value and source.rank == 0 and user.rank == 2:
                domain.is_batch_size = True
            elif user.op == "NotEqual" and last.scalar is not None:
                domain.padding = last.scalar
            elif user.op == "ReverseSequence" and last is value:
                limits.append(fixed(first.size(user.attrs["seq_dim"])))
            elif user.op == "Less" and is_integer and last is value and source.rank == 1:
                if first.op == "Iteration":
                    limits.append(fixed(loops[first.attrs["loop"]].steps))
                else:
                    counts += [0 if first.const is None else int(first.const.max(initial=0)) + 1]
    domain.ids = min(filter(None, rows), default=None)
    domain.is_length = bool(limits or counts)
    domain.longest = min(filter(None, [*limits, max(counts, default=0)]), default=None)
    return domain


def draw(
    random: np.random.Generator, dtype: Any, shape: Sequence[int], domain: Domain, call: int, steps: int, positive: bool
) -> Array:
    """`call` shifts which row gets which length and which mask, so that even one row meets them all."""
    _limits.check_constant(shape, 8, "a verification input")
    dtype = np.dtype(dtype)
    rows = np.arange(shape[0] if shape else 1) + call
    if domain.always is not None:
        return np.full(shape, domain.always.flat[0], dtype)
    if domain.is_length:
        longest = domain.longest or steps
        return np.array([longest, 0, (longest + 1) // 2, 1, max(longest - 1, 1)], dtype)[rows % 5].reshape(shape)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.6)
    if domain.ids or dtype.kind in "iu":
        top = min(domain.ids or (256 if dtype == np.uint8 else 3), np.iinfo(dtype).max if dtype.kind in "iu" else 2**24)
        values = np.asarray(random.integers(0 if domain.ids or shape else 1, top, shape), dtype)
    else:
        values = np.asarray(random.uniform(0.05, 1, shape) if positive else random.standard_normal(shape), dtype)
    if domain.padding is not None and len(shape) > 1:
        third = max(shape[1] // 3, 1)
        spans = [slice(third, 2 * third), slice(0, third), slice(-third, None), slice(None), slice(0, 0)]
        for row, pattern in enumerate(rows % 5):
            values[row, spans[pattern]] = domain.padding
    return values


def read_samples(path: Path, inputs: Sequence[TensorInfo], optional: Sequence[str]) -> list[dict[str, Array]]:
    """One feed, or several where the file holds more rows than a fixed batch takes."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _limits.FILE_BYTES:
                raise LoadError(f"'{path}' holds more than 2 GiB, which is the limit.", "Give fewer samples.")
        with np.load(path, allow_pickle=False) as archive:
            stored = {key: np.asarray(archive[key]) for key in archive.files}
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise LoadError(
            f"Cannot read the samples '{path}': {first_line(error)}.", "Save them with numpy.savez."
        ) from error
    names = [info.name for info in inputs]
    given = {key if key in names else f"{key}:0": array for key, array in stored.items()}
    wrong = [f"lacks '{name}'" for name in names if name not in given and name not in optional]
    wrong += [f"holds '{key}', which is no input" for key in stored if key not in names and f"{key}:0" not in names]
    if wrong:
        raise UsageError(f"'{path}' {' and '.join(wrong)}.", f"Key the arrays by: {', '.join(names)}.")
    pieces = {info.name: _batches(given[info.name], info, path) for info in inputs if info.name in given}
    count = max(map(len, pieces.values()), default=1)
    return [{name: parts[k % len(parts)] for name, parts in pieces.items()} for k in range(count)]


def _batches(array: Array, info: TensorInfo, path: Path) -> list[Array]:
    wanted = [size if isinstance(size, int) else None for size in info.shape or ()]
    is_numeric = array.dtype.kind in "biuf" and np.dtype(info.dtype).kind in "biuf"
    if is_numeric and np.dtype(info.dtype).kind != "f" and not np.array_equal(array, array.astype(info.dtype)):
        raise UsageError(f"The samples for '{info.name}' in '{path}' are not all {info.dtype} values.", "Mend them.")
    parts = [array]
    if array.size and array.ndim == len(wanted) > 0 and wanted[0] and not len(array) % wanted[0]:
        parts = np.split(array, len(array) // wanted[0])
    fits = parts[0].ndim == len(wanted) and all(size in (None, n) for size, n in zip(wanted, parts[0].shape))
    if not array.size or not fits or not (is_numeric or info.dtype == "object"):
        raise UsageError(
            f"The samples for '{info.name}' in '{path}' are {array.dtype} {list(array.shape)}.",
            f"The model takes {info.dtype} {list(info.shape or ())}, and no empty array.",
        )
    return [part.astype(info.dtype) for part in parts]
