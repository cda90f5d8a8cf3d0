"""ONNX's windows want the channels first. The transposes that this takes move on until they cancel."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rewriter._emit.turned_loops import turn_loops
from rewriter._ir import build, ops, walk
from rewriter._ir.ops.windows import Windowed
from rewriter._ir.program import Program
from rewriter._ir.sizes import fixed_part
from rewriter._ir.value import FLOAT32, Value

_AFFINE = (ops.Add, ops.Sub, ops.Mul)


def lower_layouts(program: Program) -> None:
    """Padding, a bias and a batch normalisation also join the product or the convolution beside them."""
    program.change(ops.CONVOLUTIONS, _with_its_padding)
    turned_loops = turn_loops(program)
    users = walk.users_of(program.values())
    channels_first = {value for name, value in program.inputs.items() if name in program.channels_first}
    window_inputs: set[Value] = set()  # these are turned in any case

    def make(value: Value, inputs: Sequence[Value]) -> Value:
        new = walk.rebuilt(value, inputs)
        if new.const is not None:
            return new
        if (new.inputs[0] if new.op is ops.Output else new).attrs.get("loop") in turned_loops:
            channels_first.add(new)
        if new.op is ops.Reshape and (reshaped := _with_other_rows(new, channels_first)):
            return reshaped
        if new.op in ops.WINDOWS:
            new = new.definition.lowered() or new
            windows = [x for x in walk.ordered([new], _views) if x.op in ops.WINDOWS]
            channels_first.update(windows)
            window_inputs.update(x.inputs[0] for x in windows)
            return new
        takes_a_bias = new.op in _AFFINE and all(len(users[x]) == 1 for x in value.inputs if x.const is None)
        turned = next((x for x in new.inputs if x.op is ops.Transpose and x.inputs[0] in channels_first), None)
        if turned is not None and (inner := _before_the_transpose(new, turned, window_inputs)):
            inner = (_with_bias(inner) if takes_a_bias else None) or inner
            channels_first.add(inner)
            return build.transpose(inner, turned.attrs["perm"])
        return (_with_bias(new) if takes_a_bias else None) or new

    program.rewrite(make=make)


def _views(value: Value) -> Sequence[Value]:
    return value.inputs if value.op in (ops.Transpose, ops.ExpandDims) else ()


def _with_other_rows(reshape: Value, channels_first: set[Value]) -> Value | None:
    """A Reshape of the first axes alone, as between [time, batch] and [time * batch], goes before the transpose."""
    turned = reshape.inputs[0]
    if turned.op is not ops.Transpose or turned.inputs[0] not in channels_first or reshape.shape is None:
        return None
    perm = turned.attrs["perm"]
    moved = len(perm) - next(axis for axis in range(len(perm)) if perm[axis] != axis)
    rows, frame = reshape.dims[:-moved], fixed_part(turned.inputs[0].dims[-moved:])
    if not rows or reshape.dims[-moved:] != turned.dims[-moved:] or None in frame:
        return None
    leading, last = build.narrow(reshape.inputs[1], 0, 0, len(rows)), np.array(frame, reshape.inputs[1].dtype)
    inner = build.apply(ops.Reshape, turned.inputs[0], build.concat([leading, reshape.graph.const(last)], 0))
    channels_first.add(inner)
    added = len(reshape.dims) - len(perm)
    return build.transpose(inner, [*range(len(rows)), *(axis + added for axis in perm[-moved:])])


def _before_the_transpose(value: Value, turned: Value, window_inputs: set[Value]) -> Value | None:
    """The same op, on operands that have the channels first."""
    perm = turned.attrs["perm"]
    back = np.argsort(perm).tolist()
    if value.op in ops.PADDINGS and value.inputs[1].const is not None:
        margins = value.graph.const(value.inputs[1].const[back])
        return value.definition.remade(turned.inputs[0], margins, *value.inputs[2:])
    if value.op is ops.Narrow:
        return value.definition.remade(turned.inputs[0], axis=perm[value.attrs["axis"]])
    if not (value.op.is_elementwise or value.op is ops.Concat) or value.rank != len(perm):
        return None
    operands = []
    for x in value.inputs:
        if x.op is ops.Transpose and x.attrs["perm"] == perm:
            operands.append(x.inputs[0])
        elif x.shape == ():
            operands.append(x)
        elif x.const is not None:
            operands.append(x.graph.const(np.array(x.const, ndmin=len(perm), copy=None).transpose(back)))
        elif x.rank == len(perm) and (shared := build.transpose(x, back)) in window_inputs:
            operands.append(shared)
        else:
            return None
    changes = {"axis": perm[value.attrs["axis"]]} if value.op is ops.Concat else {}
    return value.definition.remade(*operands, **changes)


def _with_its_padding(window: Value) -> Value:
    op, x = window.definition, window.inputs[0]
    added = x.attrs["axis"] if x.op is ops.ExpandDims else None
    padding = x if added is None else x.inputs[0]
    if padding.op is not ops.Pad or padding.inputs[1].const is None:
        return window
    assert isinstance(op, Windowed)
    margins, x = padding.inputs[1].array.copy(), padding.inputs[0]
    if added is not None:
        margins, x = np.insert(margins, added, 0, 0), build.expand_dims(x, added)
    if margins[[0, op.channels]].any() or any(slide.margins is None for slide in op.slides):
        return window
    for slide in op.slides:
        margins[slide.axis] += slide.margins
    return op.remade(x, *window.inputs[1:], padding=b"EXPLICIT", explicit_paddings=tuple(margins.ravel().tolist()))


def _with_bias(total: Value) -> Value | None:
    """A sum or a product with one constant for each channel, as part of the op before it."""
    is_swapped = total.inputs[0].const is not None and total.op is not ops.Sub
    product, constant = total.inputs[::-1] if is_swapped else total.inputs
    if total.dtype != FLOAT32 or total.shape != product.shape or constant.const is None:
        return None
    if not constant.const.size == product.size(1) == constant.size(1 - len(total.dims)):
        return None
    vector, const = -constant.const.ravel() if total.op is ops.Sub else constant.const.ravel(), total.graph.const
    if product.op is ops.MatMul and product.rank == 2 and total.op is ops.Add:
        return build.apply(ops.Dense, *product.inputs, const(vector))
    if product.op not in ops.WINDOWS - ops.POOLS:
        return None
    x, kernel, *bias = product.inputs
    if total.op is not ops.Mul:
        return product.definition.remade(x, kernel, const(vector + bias[0].array if bias else vector))
    if kernel.const is None or not np.isfinite(vector).all():
        return None
    channels_in_the_kernel = {ops.ConvTranspose: (-1, 1), ops.DepthwiseConv2dNative: kernel.const.shape[-2:]}
    scaled = kernel.const * vector.reshape(channels_in_the_kernel.get(product.op, -1))
    return product.definition.remade(x, const(scaled), *(const(each.array * vector) for each in bias))
