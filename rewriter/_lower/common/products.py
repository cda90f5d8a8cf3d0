"""Matrix products, convolutions, pools and upsampling."""

from __future__ import annotations

import string
from collections.abc import Sequence

import numpy as np

from rewriter._ir import build, ops
from rewriter._ir.shapes import size_in
from rewriter._ir.sizes import Size, divide, fixed, fixed_part
from rewriter._ir.value import FLOAT32, Value
from rewriter._lower.common.registry import common, for_each
from rewriter._source import kinds


@common("MatMul")
def matmul(left: Value, right: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    return _turned(build.with_rank(left, 2), transpose_a) @ _turned(build.with_rank(right, 2), transpose_b)


@common("BatchMatMul")
def _batch_matmul(left: Value, right: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value | None:
    if (transpose_a and left.rank is None) or (transpose_b and right.rank is None):
        return None
    return _turned(left, transpose_a) @ _turned(right, transpose_b)


def _turned(x: Value, is_turned: bool) -> Value:
    return build.move_axis(x, len(x.dims) - 1, len(x.dims) - 2) if is_turned else x


@common("Einsum")
def einsum(*operands: Value, equation: bytes) -> Value | None:
    given, _, wanted = equation.decode().replace(" ", "").partition("->")
    terms = given.split(",")
    if any(x.rank is None and "..." in term for x, term in zip(operands, terms)):
        return None
    terms, output = _spelled_out(terms, wanted, operands)
    ranked = [build.with_rank(x, len(term)) for x, term in zip(operands, terms)]
    if len(terms) == 2 and len(terms[0]) > 1 and len(set(terms[0] + terms[1])) == len(terms[0]) + 1 == len(output) + 1:
        for matrix, turned in ((terms[1], False), (terms[1][::-1], True)):  # a dense layer, which may be a gate's
            if matrix == terms[0][-1] + output[-1] and terms[0][:-1] == output[:-1]:
                return ranked[0] @ _turned(ranked[1], turned)
    return build.apply(ops.Einsum, *ranked, operands=tuple(terms), output=output)


def _spelled_out(terms: Sequence[str], output: str, operands: Sequence[Value]) -> tuple[list[str], str]:
    """With a letter for each axis, from a on. For three axes, "...x,xy->...y" becomes "abc,cd->abd"."""
    hidden = [len(x.dims) - len(term) + 3 if "..." in term else 0 for x, term in zip(operands, terms)]
    letters = iter(string.ascii_lowercase)
    batch = "".join(next(letters) for _ in range(max(hidden)))
    renamed = str.maketrans({old: next(letters) for old in dict.fromkeys("".join(terms)) if old.isalpha()})
    whole = [term.translate(renamed).replace("...", batch[len(batch) - count :]) for term, count in zip(terms, hidden)]
    return whole, output.translate(renamed).replace("...", batch)


def windowed(
    op: type[ops.Op],
    x: Value,
    *kernel: Value,
    strides: tuple[int, ...],
    padding: bytes,
    data_format: bytes | None = None,
    dilations: tuple[int, ...] | None = None,
    explicit_paddings: tuple[int, ...] | None = None,
    ksize: tuple[int, ...] | None = None,
) -> Value | None:
    """The attributes have an entry for each axis. A window must not slide along the batch or the channels."""
    if any(each.shape is None or None in fixed_part(each.shape) for each in kernel):
        return None
    channels = 1 if (data_format or b"").startswith(b"NC") else -1
    if any(sizes[0] != 1 or sizes[channels] != 1 for sizes in (strides, ksize) if sizes):
        return None
    optional = {
        "data_format": data_format,
        "dilations": dilations,
        "explicit_paddings": explicit_paddings,
        "ksize": ksize,
    }
    given = {key: value for key, value in optional.items() if value is not None}
    return build.apply(op, build.with_rank(x, len(strides)), *kernel, strides=strides, padding=padding, **given)


for_each(windowed, kinds.CONVOLUTIONS | kinds.POOLS)


def transposed_convolution(
    shape: Value,
    kernel: Value,
    x: Value,
    *,
    strides: tuple[int, ...],
    padding: bytes,
    data_format: bytes = b"NHWC",
    dilations: tuple[int, ...] = (),
) -> Value | None:
    """What a convolution with these attributes would turn into `x` has this shape."""
    rank = len(strides)
    if padding not in (b"SAME", b"VALID") or kernel.rank != rank or None in fixed_part(kernel.dims):
        return None
    x, dilations, crops = build.with_rank(x, rank), dilations or (1,) * rank, []
    channels = 1 if data_format.startswith(b"NC") else rank - 1
    results = size_in(build.take(shape, 0, channels))
    if fixed(x.dims[channels]) not in (None, kernel.dims[-1]) or results != kernel.dims[-2]:
        return None  # it has groups
    for axis, window in zip((axis for axis in range(1, rank) if axis != channels), fixed_part(kernel.dims)):
        line, stride = _as_a_line(build.take(shape, 0, axis), x.dims[axis]), strides[axis]
        if line is None or line[0] != (0 if fixed(x.dims[axis]) else stride):
            return None
        wanted = line[1] - (fixed(x.dims[axis]) or 0) * stride  # beyond the size times the stride
        spare = ((window or 1) - 1) * dilations[axis] + 1 - stride - wanted
        before = max(spare, 0) // 2 if padding == b"SAME" else 0
        crops.append((before, spare - before))
    attrs = {"strides": strides, "dilations": dilations, "crops": tuple(crops), "data_format": data_format}
    return build.apply(ops.ConvTranspose, x, kernel, **attrs)


def nearest_neighbours(x: Value, size: Value, align_corners: bool, half_pixel_centers: bool) -> Value | None:
    """A resized image, where that repeats each pixel a whole number of times."""
    if align_corners or x.rank != 4 or x.dtype != FLOAT32:
        return None
    factors = []
    for axis in (1, 2):
        line, old = _as_a_line(build.take(size, 0, axis - 1), x.dims[axis]), fixed(x.dims[axis])
        factor, rest = (0, 0) if line is None else divmod(line[1], old) if old else line
        # The source multiplies by the rounded reciprocal, so from a corner it may fall one pixel short.
        if factor < 1 or rest or (not half_pixel_centers and float(np.float32(1 / factor)) < 1 / factor):
            return None
        factors.append(factor)
    planes = build.transpose(x, (0, 3, 1, 2))
    planes = build.apply(ops.Upsample, planes, factors=(1, 1, *factors), to_a_fixed_size=size.const is not None)
    return build.transpose(planes, (0, 2, 3, 1))


def _as_a_line(number: Value, size: Size) -> tuple[int, int] | None:
    """The a and b with which a scalar is a * size + b."""
    if (held := size_in(number)) is not None:
        times = divide(held, size)
        return (0, held) if isinstance(held, int) else (times, 0) if isinstance(times, int) else None
    lines = [_as_a_line(x, size) for x in number.inputs] if number.op in (ops.Add, ops.Sub, ops.Mul) else [None]
    if not (lines[0] and lines[-1]):
        return None
    (a, b), (c, d) = lines[0], lines[-1]
    if number.op is ops.Mul:
        return None if a and c else (a * d + b * c, b * d)
    return (a + c, b + d) if number.op is ops.Add else (a - c, b - d)
