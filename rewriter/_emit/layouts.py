"""ONNX's windows want the channels first. The transposes that this takes move on until they cancel."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rewriter._ir import build, ops, walk
from rewriter._ir.program import Program
from rewriter._ir.value import FLOAT32, Value

_WINDOWS = ops.CONVOLUTIONS | ops.POOLS


def lower_layouts(program: Program) -> None:
    """A bias also joins the product or the convolution before it."""
    users = walk.users_of(program.values())
    channels_first = {value for name, value in program.inputs.items() if name in program.channels_first}
    window_inputs: set[Value] = set()  # these are turned in any case

    def make(value: Value, inputs: Sequence[Value]) -> Value:
        new = walk.rebuilt(value, inputs)
        if new.const is not None:
            return new
        if new.op in _WINDOWS:
            new = new.definition.lowered() or new
            windows = [x for x in walk.ordered([new], _views) if x.op in _WINDOWS]
            channels_first.update(windows)
            window_inputs.update(x.inputs[0] for x in windows)
            return new
        takes_a_bias = new.op is ops.Add and len(users[value.inputs[0]]) == 1
        turned = next((x for x in new.inputs if x.op is ops.Transpose and x.inputs[0] in channels_first), None)
        if turned is not None and (inner := _before_the_transpose(new, turned, window_inputs)):
            inner = (_with_bias(inner) if takes_a_bias else None) or inner
            channels_first.add(inner)
            return build.transpose(inner, turned.attrs["perm"])
        return (_with_bias(new) if takes_a_bias else None) or new

    program.rewrite(make=make)


def _views(value: Value) -> Sequence[Value]:
    return value.inputs if value.op in (ops.Transpose, ops.ExpandDims) else ()


def _before_the_transpose(value: Value, turned: Value, window_inputs: set[Value]) -> Value | None:
    """The same op, on operands that have the channels first."""
    perm = turned.attrs["perm"]
    back = np.argsort(perm).tolist()
    if value.op in ops.PADDINGS and value.inputs[1].const is not None:
        return value.definition.remade(
            turned.inputs[0], value.graph.const(value.inputs[1].const[back]), *value.inputs[2:]
        )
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
            operands.append(
                x.graph.const(x.const.reshape((1,) * (len(perm) - x.const.ndim) + x.const.shape).transpose(back))
            )
        elif x.rank == len(perm) and (shared := build.transpose(x, back)) in window_inputs:
            operands.append(shared)
        else:
            return None
    changes = {"axis": perm[value.attrs["axis"]]} if value.op is ops.Concat else {}
    return value.definition.remade(*operands, **changes)


def _with_bias(total: Value) -> Value | None:
    if total.op is not ops.Add or total.dtype != FLOAT32 or total.shape != total.inputs[0].shape:
        return None
    product, bias = total.inputs
    if bias.const is None or bias.const.size != product.size(1) or len(product.inputs) != 2:
        return None
    if bias.size(1 - len(total.dims)) != bias.const.size:
        return None
    vector = bias.graph.const(bias.const.ravel())
    if product.op in ops.CONVOLUTIONS:
        return product.definition.remade(*product.inputs, vector)
    return build.apply(ops.Dense, *product.inputs, vector) if product.op is ops.MatMul and product.rank == 2 else None
