"""What is known of a value as it is made: its type, its shape, and its elements where they are constant."""

from __future__ import annotations

import math

import numpy as np

from rewriter._base import limits
from rewriter._base.errors import LoadError
from rewriter._ir import ops
from rewriter._ir.sizes import Free, Symbol
from rewriter._ir.value import Array, Value

_ACTIVATIONS = {ops.Sigmoid, ops.Tanh, ops.Relu, ops.Relu6, ops.LeakyRelu, ops.Elu, ops.Softplus, ops.Softsign}


def set_constant(value: Value, array: Array) -> None:
    value.const = array
    if array.size and array.dtype != object:
        first = array.flat[0]
        if not any(array.strides) or (first == array.flat[-1] and (array == first).all()):
            value.fill = first.item()


def annotate(value: Value) -> None:
    definition = value.definition
    value.dtype = definition.infer_dtype()
    sketch = definition.infer_shape()
    if value.inputs and sketch is value.inputs[0].shape:
        value.shape = value.inputs[0].shape
    elif sketch is not None:
        sizes = [
            size if isinstance(size, (int, Free)) else Free(1, (Symbol(value, axis, size or frozenset()),))
            for axis, size in enumerate(sketch)
        ]
        value.shape = tuple(sizes)
    if value.op is ops.Dim:
        _set_sizes(value, np.array(value.inputs[0].size(value.attrs["axis"]), object))
    elif all(operand.const is not None for operand in definition.inputs):
        # A step whose input and state are both constant is still a step of its layer.
        if value.op not in _ACTIVATIONS or value.inputs[0].op is ops.Const:
            _fold(value, definition)
    elif value.op is ops.Fill:
        value.fill = value.inputs[1].scalar
    elif definition.takes_sizes != 0 and value.holds("i"):
        _fold_sizes(value, definition)


def _fold(value: Value, definition: ops.Op) -> None:
    shape = [size for size in value.shape or () if isinstance(size, int)]
    if value.dtype is None or len(shape) != value.rank or type(definition).evaluate is ops.Op.evaluate:
        return
    if math.prod(shape) > max((operand.array.size for operand in definition.inputs), default=0):
        limits.check_constant(shape, value.dtype.itemsize, value.name)
    with np.errstate(all="ignore"):
        result = definition.evaluate(*(operand.const for operand in definition.inputs))
        if result is None:
            return
        array = np.asarray(result, value.dtype)
    value.graph.constant_bytes += array.nbytes if array.flags.owndata else 0
    if value.graph.constant_bytes > limits.COMPUTED_BYTES:
        raise LoadError(
            f"At '{value.name}', the constants that the graph computes pass the limit of 8 GiB.",
            "Convert the model in parts, with --inputs and --outputs.",
        )
    set_constant(value, array)


def _fold_sizes(value: Value, definition: ops.Op) -> None:
    if not all(v.sizes is not None or (v.const is not None and v.const.size <= 64) for v in value.inputs):
        return
    symbolic = value.inputs[: definition.takes_sizes]
    rest = [operand.const for operand in value.inputs[len(symbolic) :]]
    if any(operand is None for operand in rest):
        return
    operands = [v.array.astype(object) if v.sizes is None else np.array(v.sizes, object) for v in symbolic]
    if (result := definition.evaluate(*operands, *rest)) is not None:
        _set_sizes(value, np.asarray(result, object))


def _set_sizes(value: Value, sizes: Array) -> None:
    if not any(isinstance(size, Free) for size in sizes.flat):
        set_constant(value, sizes.astype(value.dtype))
    elif sizes.ndim <= 1 and all(size.scale > 0 for size in sizes.flat if isinstance(size, Free)):
        value.sizes = tuple(sizes) if sizes.ndim else sizes.item()
