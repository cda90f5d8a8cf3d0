"""Ordinary values as TensorFlow ops again, for tf2onnx to convert."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rewriter._base.errors import ConversionError, first_line
from rewriter._front.tensorflow import safety
from rewriter._front.tensorflow.library import apply_op, op_definition, tensorflow
from rewriter._front.tensorflow.load.attributes import ForeignType
from rewriter._ir import kinds
from rewriter._ir.sizes import fixed_part
from rewriter._ir.value import Value

_RENAMED = {"Add": "AddV2", "Div": "RealDiv", "Where": "SelectV2"}
_LISTS = ("EmptyList", "FullList", "ListSet")


def unsupported(value: Value, reason: str = "has no ONNX form") -> ConversionError:
    kind = value.kind
    if kind in _LISTS or kind.startswith(("TensorList", "TensorArray")):
        kind, reason = "a tensor list", "is not filled once, in order, by a loop or by constant indices"
    return ConversionError(
        f"The node '{value.name}' ({kind}) {reason}.", "Cut it off with --inputs or --outputs, or replace it."
    )


def placeholder(value: Value, name: str, dtype: Any) -> Any:
    tf = tensorflow()
    shape = None if value.shape is None else fixed_part(value.shape)
    return tf.compat.v1.placeholder(tf.as_dtype(dtype), shape, name)


def emit_op(value: Value, inputs: Sequence[Any]) -> Any:
    """The tensor for `value`, or the list of them for an op with several results."""
    tf = tensorflow()
    if value.const is not None:
        return tf.constant(value.const, tf.as_dtype(value.const.dtype))
    if value.op == "TensorFlow":
        if reason := safety.objection(value.kind):
            raise unsupported(value, reason)
    elif value.op in _LISTS:
        raise unsupported(value)
    try:
        return _emit(tf, value, inputs)
    except (ValueError, TypeError, AttributeError, IndexError, NotImplementedError, tf.errors.OpError) as error:
        raise unsupported(value, f"does not fit its inputs: {first_line(error)}") from error


def _emit(tf: Any, value: Value, inputs: Sequence[Any]) -> Any:
    op, attrs = value.op, value.attrs
    x: Any = inputs[0] if inputs else None
    special: dict[str, Callable[[], Any]] = {
        "Output": lambda: x[attrs["index"]],
        "Assume": lambda: x,
        "Dim": lambda: tf.gather(tf.raw_ops.Shape(input=x), attrs["axis"]),
        "Take": lambda: _take(tf, x, **attrs),
        "Narrow": lambda: x[(slice(None),) * attrs["axis"] + (slice(attrs["start"], attrs["stop"]),)],
        "Gather": lambda: tf.raw_ops.GatherV2(params=x, indices=inputs[1], axis=attrs["axis"]),
        "Stack": lambda: tf.raw_ops.Pack(values=inputs, **attrs),
        "Concat": lambda: tf.raw_ops.ConcatV2(values=inputs, **attrs),
        "Transpose": lambda: tf.raw_ops.Transpose(x=x, **attrs),
        "Reverse": lambda: x[(slice(None),) * attrs["axis"] + (slice(None, None, -1),)],  # one ONNX node, not seven
        "ExpandDims": lambda: tf.raw_ops.ExpandDims(input=x, **attrs),
        "Squeeze": lambda: tf.raw_ops.Squeeze(input=x, axis=[attrs["axis"]]),
        "Cast": lambda: tf.raw_ops.Cast(x=x, DstT=tf.as_dtype(attrs["dtype"])),
        "MatMul": lambda: _raw("MatMul" if value.rank == 2 else "BatchMatMulV2", inputs, {})[0],
        "TensorFlow": lambda: _raw(value.kind, inputs, attrs["node"].attrs),
    }
    if op in special:
        return special[op]()
    if op in kinds.REDUCTIONS:
        return _raw(op, [x, tf.constant(attrs["axes"])], attrs)[0]
    if op in ("ArgMax", "ArgMin"):
        return _raw(op, [x, tf.constant(attrs["axis"])], {"output_type": attrs["dtype"]})[0]
    if op == "Add" and value.inputs[0].op in kinds.CONVOLUTIONS and _is_bias(value):
        return tf.raw_ops.BiasAdd(value=x, bias=inputs[1])  # which tf2onnx merges into the convolution
    return _raw(_RENAMED.get(op, op), inputs, attrs)[0]


def _is_bias(value: Value) -> bool:
    convolution, bias = value.inputs
    return bias.shape == (convolution.size(-1),) and convolution.attrs.get("data_format", b"NHWC") == b"NHWC"


def _take(tf: Any, x: Any, axis: int, index: int) -> Any:
    return (
        tf.raw_ops.GatherV2(params=x, indices=index, axis=axis) if index >= 0 else x[(slice(None),) * axis + (index,)]
    )


def _raw(op: str, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> list[Any]:
    tf, definition = tensorflow(), op_definition(op)
    arguments: dict[str, Any] = {}
    rest, derived = list(inputs), set()
    for position, argument in enumerate(definition.input_arg):
        derived |= {argument.type_attr, argument.number_attr, argument.type_list_attr}
        if argument.number_attr or argument.type_list_attr:
            fallback = len(rest) - (len(definition.input_arg) - position - 1)
            count = attrs.get(argument.number_attr) or len(attrs.get(argument.type_list_attr, ())) or fallback
            arguments[argument.name], rest = rest[:count], rest[count:]
        else:
            arguments[argument.name] = rest.pop(0)
    for attribute in definition.attr:
        if attribute.name not in derived:
            arguments[attribute.name] = _attribute(tf, attrs.get(attribute.name))  # None takes the default
    return tf.nest.flatten(apply_op(op, arguments))


def _attribute(tf: Any, item: Any) -> Any:
    if isinstance(item, tuple):
        return [_attribute(tf, part) for part in item]
    if isinstance(item, ForeignType):
        return tf.as_dtype(item.number)
    return tf.as_dtype(item) if isinstance(item, np.dtype) else item
