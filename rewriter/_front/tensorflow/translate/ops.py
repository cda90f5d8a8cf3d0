"""One TensorFlow node as values. An op without a rule here passes through to tf2onnx as it is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from rewriter._front.tensorflow.load import schema
from rewriter._front.tensorflow.load.attributes import ForeignType, array_of
from rewriter._front.tensorflow.load.graph import Node
from rewriter._ir import build, infer, kinds
from rewriter._ir.graph import Graph
from rewriter._ir.value import BOOL, FLOAT32, INT32, INT64, DType, Foreign, Value

Rule = TypeVar("Rule", bound=Callable[..., Value | Sequence[Value] | None])  # None: no normal form

_RULES: dict[str, Callable[..., Value | Sequence[Value] | None]] = {}

# TensorFlow derives these from a node's inputs.
_DERIVED = frozenset({"T", "N", "Tidx", "Tshape", "Tmultiples", "Tpaddings", "TI", "index_type", "_output_shapes"})
_RENAMED = {"AddV2": "Add", "RealDiv": "Div", "Inv": "Reciprocal", "SelectV2": "Where"}
_ATTRIBUTE_DEFAULTS: dict[str, dict[str, Any]] = {"LeakyRelu": {"alpha": 0.2}}
_WITH_ATTRIBUTES = frozenset({"Cumsum", "LRN", "MirrorPad", *kinds.CONVOLUTIONS, *kinds.POOLS, *_ATTRIBUTE_DEFAULTS})
_RESULT_TYPES = ("DstT", "out_type", "output_type", "output_dtype", "dtype", "Tout", "Tparams", "T")


def translates(*ops: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def translate_node(graph: Graph, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
    if node.op == "Const":
        return [graph.const(array_of(node.attrs["value"], node.name))]
    if node.op == "Placeholder":
        return [graph.input(node.name, node.attrs["dtype"], node.attrs.get("shape"))]
    op = _RENAMED.get(node.op, node.op)
    result = None
    if node.op in _RULES:
        result = _RULES[node.op](node, *inputs)
    elif infer.knows(op):
        attrs = _attributes(node) if op in _WITH_ATTRIBUTES else {}
        result = graph.op(op, *inputs, **{**_ATTRIBUTE_DEFAULTS.get(op, {}), **attrs})
    if result is None:
        return opaque(graph, node, inputs)
    return [result] if isinstance(result, Value) else result


def _attributes(node: Node) -> dict[str, Any]:
    return {key: value for key, value in node.attrs.items() if key not in _DERIVED}


def result_count(node: Node) -> int:
    if node.op in ("IdentityN", "ShapeN"):
        return len(node.inputs)
    listed = node.attrs.get("num_split") or node.attrs.get("num_partitions") or node.attrs.get("num")
    return listed if isinstance(listed, int) else len(schema.result_names().get(node.op, "."))


def opaque(
    graph: Graph, node: Node, inputs: Sequence[Value], shapes: Sequence[Sequence[int | None] | None] = ()
) -> list[Value]:
    """Two such nodes are never taken for one, since the op may have effects."""
    attrs = {key: value for key, value in node.attrs.items() if key != "_output_shapes"}
    whole = graph.op("TensorFlow", *inputs, node=Foreign(node.op, attrs))
    saved = node.attrs.get("_output_shapes", ())
    shapes = shapes or [None if shape is None else (None,) * len(shape) for shape in saved]
    return [
        graph.op(
            "Output",
            whole,
            index=index,
            dtype=_result_type(node) if index == 0 or "N" in node.attrs or "Split" in node.op else None,
            shape=None if index >= len(shapes) or (shape := shapes[index]) is None else tuple(shape),
        )
        for index in range(result_count(node))
    ]


def _result_type(node: Node) -> DType | None:
    if node.op in ("Where", "Multinomial"):
        return node.attrs.get("output_dtype", INT64)
    found = next((node.attrs[key] for key in _RESULT_TYPES if key in node.attrs), None)
    return None if isinstance(found, ForeignType | tuple) else found


def integers(value: Value) -> list[int] | None:
    return None if value.const is None else value.const.ravel().tolist()


def axis_of(x: Value, axis: Value | int, extra: int = 0) -> int | None:
    """A constant axis, counted from the front of `x` with `extra` more axes."""
    number = axis if isinstance(axis, int) else axis.scalar
    if number is None or (number < 0 and x.rank is None):
        return None
    return build.from_front(number, None if x.rank is None else x.rank + extra)


@translates("Identity", "RefIdentity", "StopGradient", "Snapshot", "PreventGradient", "CheckNumerics")
def _identity(node: Node, x: Value) -> Value:
    return x


@translates("EnsureShape")
def _ensure_shape(node: Node, x: Value) -> Value:
    return x if node.attrs["shape"] is None else build.assume(x, node.attrs["shape"])


@translates("Where", "Stack", "Input", "Output", "Choose", "Assume", "Dim", "Take", "Narrow")
@translates("Carried", "Iteration", "Measure", "Cap")
def _same_name_as_a_normal_form(node: Node, *inputs: Value) -> None:
    return None


@translates("Cast")
def _cast(node: Node, x: Value) -> Value | None:
    return None if isinstance(node.attrs["DstT"], ForeignType) else build.cast(x, node.attrs["DstT"])


@translates("Div")
def _div(node: Node, x: Value, y: Value) -> Value | None:
    return build.apply("Div", x, y) if x.dtype is not None and x.dtype.kind == "f" else None


@translates("RandomUniform", "RandomStandardNormal")
def _random(node: Node, shape: Value) -> Value:
    return shape.graph.op(node.op, shape, dtype=node.attrs["dtype"], draw=object())


@translates("BiasAdd", "BiasAddV1")
def _bias_add(node: Node, x: Value, bias: Value) -> Value | None:
    if node.attrs.get("data_format", b"NHWC") == b"NHWC" or x.rank == 2:
        return build.apply("Add", x, build.with_rank(bias, 1))
    return None if x.rank is None else build.apply("Add", x, build.reshape(bias, (-1,) + (1,) * (x.rank - 2)))


@translates("ClipByValue")
def _clip(node: Node, x: Value, low: Value, high: Value) -> Value:
    return build.apply("Maximum", build.apply("Minimum", x, high), low)


@translates("MatMul")
def _matmul(node: Node, *operands: Value) -> Value:
    matrices = [build.with_rank(operand, 2) for operand in operands]
    return _product(matrices, [node.attrs.get(key) for key in ("transpose_a", "transpose_b")])


@translates("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _batch_matmul(node: Node, *operands: Value) -> Value | None:
    if any(operand.rank is None for operand in operands):
        return None
    return _product(operands, [node.attrs.get(key) for key in ("adj_x", "adj_y")])


def _product(operands: Sequence[Value], transposed: Sequence[Any]) -> Value:
    left, right = (
        build.move_axis(x, len(x.dims) - 1, len(x.dims) - 2) if flip else x for x, flip in zip(operands, transposed)
    )
    return build.apply("MatMul", left, right)


@translates("_FusedMatMul")
def _fused_matmul(node: Node, x: Value, weights: Value, *extra: Value) -> Value | None:
    """What the optimiser's remapper makes of MatMul, BiasAdd and an activation."""
    result, operands = _matmul(node, x, weights), list(extra)
    for op in (name.decode() for name in node.attrs["fused_ops"]):
        if op in ("BiasAdd", "Add"):
            result = build.apply("Add", result, operands.pop(0))
        elif op in ("Relu", "Relu6", "Elu", "Tanh", "Sigmoid"):
            result = build.apply(op, result)
        else:
            return None
    return result


@translates("Select")
def _select(node: Node, condition: Value, yes: Value, no: Value) -> Value | None:
    """Unlike broadcasting, a vector here picks rows."""
    rank = yes.rank if no.rank is None else no.rank
    if rank is None or condition.rank is None:
        return None
    for axis in range(1, rank if condition.rank == 1 else 0):
        condition = build.expand_dims(condition, axis)
    return build.apply("Where", build.cast(condition, BOOL), yes, no)


@translates("Shape")
def _shape(node: Node, x: Value) -> Value:
    return build.cast(build.apply("Shape", x), node.attrs.get("out_type", INT32))


@translates("ShapeN")
def _shapes(node: Node, *inputs: Value) -> list[Value]:
    return [_shape(node, x) for x in inputs]


@translates("Size")
def _size(node: Node, x: Value) -> Value:
    return build.cast(build.reduce("Prod", build.apply("Shape", x), [0]), node.attrs.get("out_type", INT32))


@translates("Rank")
def _rank(node: Node, x: Value) -> Value | None:
    return None if x.rank is None else x.graph.const(x.rank, INT32)


@translates("ZerosLike", "OnesLike")
def _filled_like(node: Node, x: Value) -> Value | None:
    number = x.graph.const(int(node.op == "OnesLike"), x.dtype)
    return None if x.dtype is None else build.apply("Fill", build.apply("Shape", x), number)


@translates(*kinds.REDUCTIONS)
def _reduce(node: Node, x: Value, axes: Value) -> Value | None:
    listed = integers(axes)
    if listed is None or x.rank is None:
        return None
    return build.reduce(node.op, x, listed, bool(node.attrs.get("keep_dims")))


@translates("ArgMax", "ArgMin")
def _arg_extreme(node: Node, x: Value, axis: Value) -> Value | None:
    number = axis_of(x, axis)
    return None if number is None else build.apply(node.op, x, axis=number, dtype=node.attrs.get("output_type", INT64))


@translates("OneHot")
def _one_hot(node: Node, indices: Value, *others: Value) -> Value:
    return build.apply("OneHot", indices, *others, axis=node.attrs.get("axis", -1), dtype=others[1].dtype)


@translates("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def _batch_norm(node: Node, x: Value, scale: Value, offset: Value, mean: Value, variance: Value) -> Value | None:
    if node.attrs.get("is_training", True) or x.rank is None or x.dtype != scale.dtype:
        return None
    factor = build.apply(
        "Mul", scale, build.apply("Rsqrt", build.apply("Add", variance, node.attrs.get("epsilon", 1e-4)))
    )
    shift = build.apply("Sub", offset, build.apply("Mul", mean, factor))
    if node.attrs.get("data_format", b"").startswith(b"NC"):
        factor, shift = (build.reshape(vector, (-1,) + (1,) * (x.rank - 2)) for vector in (factor, shift))
    return build.apply("Add", build.apply("Mul", x, factor), shift)


@translates("Dequantize")
def _stored_in_bytes(node: Node, codes: Value, low: Value, high: Value) -> Value | None:
    """Weights that TensorFlow's graph transforms shrank to eight bits."""
    mode = node.attrs.get("mode", b"MIN_COMBINED")
    is_plain = codes.const is not None and codes.dtype == np.uint8 and None not in (low.scalar, high.scalar)
    if not is_plain or mode not in (b"MIN_COMBINED", b"MIN_FIRST") or node.attrs.get("dtype", FLOAT32) != FLOAT32:
        return None
    step = (high.scalar - low.scalar) / 255
    start = round(low.scalar / step) * step if mode == b"MIN_FIRST" and step else low.scalar
    return codes.graph.const(start + codes.array * step, FLOAT32)
