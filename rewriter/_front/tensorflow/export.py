"""Values as a GraphDef again, for `rewriter extract`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rewriter._base.errors import ConversionError, first_line
from rewriter._base.noise import quiet
from rewriter._front.tensorflow import safety
from rewriter._front.tensorflow.tf_import import op_definition, tensorflow
from rewriter._ir import ops, walk
from rewriter._ir.sizes import fixed_part
from rewriter._ir.value import Value

_RENAMED = {ops.Add: "AddV2", ops.Div: "RealDiv", ops.Where: "SelectV2", ops.TopK: "TopKV2"}


def graph_def_of(outputs: Sequence[Value]) -> bytes:
    tf = tensorflow()
    tensors: dict[Value, Any] = {}
    with quiet, tf.Graph().as_default() as graph:
        for value in walk.ordered(outputs, lambda v: v.inputs if v.const is None else ()):
            try:
                tensors[value] = _tensor(tf, value, [tensors[x] for x in value.inputs if value.const is None])
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                raise ConversionError(
                    f"The node '{value.name}' ({value.kind}) cannot be extracted: {first_line(error)}.",
                    "Name another step with --at.",
                ) from error
        for output in outputs:
            tf.identity(tensors[output], name="output")
    return graph.as_graph_def().SerializeToString(deterministic=True)


def _tensor(tf: Any, value: Value, inputs: Sequence[Any]) -> Any:
    """The tensor for `value`, or the list of them for an op with several results."""
    op, attrs = value.op, value.attrs
    if value.const is not None:
        return tf.constant(value.const, tf.as_dtype(value.const.dtype))
    x: Any = inputs[0] if inputs else None

    def cut(index: Any) -> Any:
        return x[(slice(None),) * attrs["axis"] + (index,)]

    special: dict[type[ops.Op], Callable[[], Any]] = {
        ops.Input: lambda: tf.compat.v1.placeholder(value.dtype, fixed_part(value.dims), attrs["name"]),
        ops.Output: lambda: x[attrs["index"]],
        ops.Assume: lambda: x,
        ops.Dim: lambda: tf.raw_ops.Shape(input=x)[attrs["axis"]],
        ops.StridedSize: lambda: (x + attrs["offset"]) // attrs["stride"],
        ops.Take: lambda: cut(attrs["index"]),
        ops.Narrow: lambda: cut(slice(attrs["start"], attrs["stop"])),
        ops.Span: lambda: cut(slice(*(tf.cast(bound, tf.int64) for bound in inputs[1:]))),
        ops.Reverse: lambda: tf.reverse(x, [attrs["axis"]]),
        ops.Gather: lambda: tf.gather(*inputs, **attrs),
        ops.GatherNd: lambda: tf.gather_nd(*inputs, **attrs),
        ops.Stack: lambda: tf.stack(inputs, **attrs),
        ops.Concat: lambda: tf.concat(inputs, **attrs),
        ops.AddN: lambda: tf.add_n(inputs),
        ops.Transpose: lambda: tf.transpose(x, **attrs),
        ops.ExpandDims: lambda: tf.expand_dims(x, **attrs),
        ops.Squeeze: lambda: tf.squeeze(x, **attrs),
        ops.Cast: lambda: tf.cast(x, **attrs),
        ops.MatMul: lambda: tf.matmul(*inputs),
        ops.Einsum: lambda: tf.einsum(f"{','.join(attrs['operands'])}->{attrs['output']}", *inputs),
        ops.ArgMax: lambda: tf.argmax(x, attrs["axis"], attrs["dtype"]),
        ops.ArgMin: lambda: tf.argmin(x, attrs["axis"], attrs["dtype"]),
        ops.Foreign: lambda: tf.nest.flatten(_raw(value.kind, inputs, attrs["node"].attrs)),
    }
    if op in special:
        return special[op]()
    return _raw(_RENAMED.get(op, op.name), [x, attrs["axes"]] if op in ops.REDUCTIONS else inputs, attrs)


def _raw(op: str, inputs: Sequence[Any], attrs: Any) -> Any:
    from tensorflow.python.framework import op_def_library

    if reason := safety.danger_of(op):
        raise ValueError(f"it {reason}")
    definition = op_definition(op)
    derived = {argument.type_attr for argument in definition.input_arg}
    arguments = {attr.name: attrs.get(attr.name) for attr in definition.attr if attr.name not in derived}
    arguments |= {argument.name: tensor for argument, tensor in zip(definition.input_arg, inputs)}
    return op_def_library.apply_op(op, **arguments)
