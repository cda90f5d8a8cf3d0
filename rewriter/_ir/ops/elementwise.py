"""Ops that work on each element, with broadcasting."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from rewriter._ir.ops import precise
from rewriter._ir.ops.definition import ONE_OR_MORE, Axis, Op, Tensor, Writer, kept
from rewriter._ir.shapes import Sketch, broadcast, sizes_in
from rewriter._ir.sizes import Size
from rewriter._ir.value import BOOL, INT32, INT64, Array, DType, Value

_OnnxForm = Callable[..., Tensor]


class _Elementwise(Op):
    is_elementwise = broadcasts = True
    is_predicate: ClassVar[bool] = False

    def infer_dtype(self) -> DType | None:
        return BOOL if self.is_predicate else super().infer_dtype()

    may_be_empty = Op.has_an_empty_operand

    def infer_shape(self) -> Sketch:
        return broadcast([operand.shape for operand in self.inputs])

    def fates(self, position: int) -> list[Axis]:
        rank = len(self.value.dims)
        return kept(range(rank - len(self.inputs[position].dims), rank))


def _define(name: str, value: Callable[..., Any], form: _OnnxForm | str | None = None, **traits: Any) -> type[Op]:
    """An op from its numpy function and its ONNX form: a function of a writer, or the name of one ONNX op."""

    def onnx(self: Op, b: Writer, *operands: Tensor) -> Tensor:
        if name in precise.IN_FLOAT64 and precise.is_float64(operands[0]):
            return precise.IN_FLOAT64[name](b, operands[0])
        return form(b, *operands) if callable(form) else b.op(form or name, *operands)

    traits.setdefault("operand_counts", (value.nin if isinstance(value, np.ufunc) else _parameter_count(value),))
    return type(name, (_Elementwise,), {"evaluate": staticmethod(value), "onnx": onnx, **traits})


def _parameter_count(function: Callable[..., Any]) -> int:
    return function.__code__.co_argcount if inspect.isfunction(function) else 1


def _is_float(x: Tensor) -> bool:
    return bool(x.dtype.is_floating_point())


def _truncated(b: Writer, x: Tensor, y: Tensor) -> Tensor:
    quotient = b.op("Div", x, y)
    return b.op("Mul", b.op("Sign", quotient), b.op("Floor", b.op("Abs", quotient))) if _is_float(x) else quotient


def _truncated_rest(b: Writer, x: Tensor, y: Tensor) -> Tensor:
    if _is_float(x):
        return b.op("Mod", x, y, fmod=1)
    floored = b.op("Mod", x, y)  # onnxruntime's fmod goes through a double
    return b.op("Where", _rounds_up(b, x, y), b.op("Sub", floored, y), floored)


def _rounds_up(b: Writer, x: Tensor, y: Tensor) -> Tensor:
    """Whether ONNX's integer division, which rounds towards zero, gives more than the exact quotient."""
    is_negative = b.op("Xor", b.op("Less", x, 0), b.op("Less", y, 0))
    return b.op("And", is_negative, b.cast(b.op("Mod", x, y), BOOL))


def _floored_rest(b: Writer, x: Tensor, y: Tensor) -> Tensor:
    if not _is_float(x):
        return b.op("Mod", x, y)
    rest = b.op("Mod", x, y, fmod=1)
    has_other_sign = b.op("Less", b.op("Mul", b.op("Sign", rest), y), 0)
    return b.op("Where", has_other_sign, b.op("Add", rest, y), rest)


def _atan2(b: Writer, y: Tensor, x: Tensor) -> Tensor:
    def is_negative(z: Tensor) -> Tensor:  # -0.0 is
        return b.op("Or", b.op("Less", z, 0), b.op("Less", b.op("Reciprocal", z), 0))

    angle = b.op("Atan", b.op("Where", b.op("Equal", y, 0), y, b.op("Div", y, x)))
    turned = b.op("Where", is_negative(y), b.op("Sub", angle, math.pi), b.op("Add", angle, math.pi))
    return b.op("Where", is_negative(x), turned, angle)


def _unless_zero(op_type: str) -> _OnnxForm:
    return lambda b, x, y: b.op("Where", b.op("Equal", y, 0), 0, b.op(op_type, x, y))


def _rounding(op_type: str) -> _OnnxForm:
    return lambda b, x: b.op(op_type, x) if _is_float(x) else x


def _equal(b: Writer, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.is_string():
        b.require(19)
    return b.op("Equal", x, y)


def _sum(b: Writer, *parts: Tensor) -> Tensor:
    return b.op("Sum", *parts) if _is_float(parts[0]) else functools.reduce(functools.partial(b.op, "Add"), parts)


def _truncate(x: Array, y: Array) -> Array:
    return np.trunc(x / y) if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _elu(x: Array) -> Array:
    return np.where(x > 0, x, np.expm1(x))


Add = _define("Add", np.add, is_commutative=True)
AddN = _define("AddN", lambda *parts: functools.reduce(np.add, parts), _sum, operand_counts=ONE_OR_MORE)
Sub = _define("Sub", np.subtract)
Mul = _define("Mul", np.multiply, is_commutative=True, takes_sizes=None)
Div = _define("Div", np.divide)
TruncateDiv = _define("TruncateDiv", _truncate, _truncated)
Mod = _define("Mod", np.fmod, _truncated_rest)
FloorMod = _define("FloorMod", np.mod, _floored_rest)
DivNoNan = _define("DivNoNan", lambda x, y: np.where(y == 0, 0, x / y), _unless_zero("Div"))
MulNoNan = _define("MulNoNan", lambda x, y: np.where(y == 0, 0, x * y), _unless_zero("Mul"))
Pow = _define("Pow", np.power)
Maximum = _define("Maximum", np.maximum, "Max", is_commutative=True)
Minimum = _define("Minimum", np.minimum, "Min", is_commutative=True)
SquaredDifference = _define(
    "SquaredDifference",
    lambda x, y: np.square(x - y),
    lambda b, x, y: b.op("Mul", b.op("Sub", x, y), b.op("Sub", x, y)),
    is_commutative=True,
)
Atan2 = _define("Atan2", np.arctan2, _atan2)

Neg = _define("Neg", np.negative)
Abs = _define("Abs", np.abs)
Sign = _define("Sign", np.sign)
Square = _define("Square", np.square, lambda b, x: b.op("Mul", x, x))
Sqrt = _define("Sqrt", np.sqrt)
Rsqrt = _define("Rsqrt", lambda x: 1 / np.sqrt(x), lambda b, x: b.op("Reciprocal", b.op("Sqrt", x)))
Reciprocal = _define("Reciprocal", np.reciprocal)
Exp = _define("Exp", np.exp)
Expm1 = _define("Expm1", np.expm1, precise.expm1)
Log = _define("Log", np.log)
Log1p = _define("Log1p", np.log1p, precise.log1p)
Floor = _define("Floor", np.floor, _rounding("Floor"))
Ceil = _define("Ceil", np.ceil, _rounding("Ceil"))
Round = _define("Round", np.round, _rounding("Round"))
Rint = _define("Rint", np.round, _rounding("Round"))
Sin = _define("Sin", np.sin)
Cos = _define("Cos", np.cos)
Tan = _define("Tan", np.tan)
Sinh = _define("Sinh", np.sinh)
Cosh = _define("Cosh", np.cosh)
Asin = _define("Asin", np.arcsin)
Acos = _define("Acos", np.arccos)
Atan = _define("Atan", np.arctan)
Asinh = _define("Asinh", np.arcsinh)
Acosh = _define("Acosh", np.arccosh)
Atanh = _define("Atanh", np.arctanh)
Erf = _define("Erf", np.vectorize(math.erf, [float]))
Erfc = _define("Erfc", np.vectorize(math.erfc, [float]), precise.erfc)

Sigmoid = _define("Sigmoid", lambda x: 1 / (1 + np.exp(-x)))
Tanh = _define("Tanh", np.tanh)
Relu = _define("Relu", lambda x: np.maximum(x, 0), lambda b, x: b.op("Relu", x) if _is_float(x) else b.op("Max", x, 0))
Relu6 = _define("Relu6", lambda x: np.clip(x, 0, 6), lambda b, x: b.op("Clip", x, 0, 6))
Elu = _define("Elu", _elu)
Selu = _define("Selu", lambda x: precise.SELU_SCALE * np.where(x > 0, x, precise.SELU_ALPHA * np.expm1(x)))
Softplus = _define("Softplus", lambda x: np.logaddexp(0, x))
Softsign = _define("Softsign", lambda x: x / (1 + np.abs(x)))

_predicate = functools.partial(_define, is_predicate=True)
Less = _predicate("Less", np.less)
LessEqual = _predicate("LessEqual", np.less_equal, "LessOrEqual")
Greater = _predicate("Greater", np.greater)
GreaterEqual = _predicate("GreaterEqual", np.greater_equal, "GreaterOrEqual")
Equal = _predicate("Equal", np.equal, _equal, is_commutative=True)
NotEqual = _predicate("NotEqual", np.not_equal, lambda b, x, y: b.op("Not", _equal(b, x, y)), is_commutative=True)
LogicalAnd = _predicate("LogicalAnd", np.logical_and, "And", is_commutative=True)
LogicalOr = _predicate("LogicalOr", np.logical_or, "Or", is_commutative=True)
LogicalNot = _predicate("LogicalNot", np.logical_not, "Not")
IsNan = _predicate("IsNan", np.isnan, "IsNaN")
IsInf = _predicate("IsInf", np.isinf, lambda b, x: b.op("Equal", b.op("Abs", x), math.inf))
IsFinite = _predicate("IsFinite", np.isfinite, lambda b, x: b.op("Less", b.op("Abs", x), math.inf))


class FloorDiv(_Elementwise):
    operand_counts = (2,)

    def evaluate(self, x: Array, y: Array) -> Array:
        return np.floor(x / y) if x.dtype.kind == "f" else x // y

    def onnx(self, b: Writer, x: Tensor, y: Tensor) -> Tensor:
        quotient = b.op("Div", x, y)
        if _is_float(x):
            return b.op("Floor", quotient)
        if self.x.sizes is not None and (self.inputs[1].fill or 0) > 0:
            return quotient
        return b.op("Sub", quotient, b.cast(_rounds_up(b, x, y), self.value.dtype))


class LeakyRelu(_Elementwise):
    alpha: float

    def evaluate(self, x: Array) -> Array:
        return np.where(x > 0, x, x * self.alpha)

    def onnx(self, b: Writer, x: Tensor) -> Tensor:
        if precise.is_float64(x):
            return b.op("Where", b.op("Greater", x, 0), x, b.op("Mul", x, float(self.alpha)))
        return b.op("LeakyRelu", x, alpha=float(self.alpha))


class Where(_Elementwise):
    operand_counts = (3,)

    def infer_dtype(self) -> DType | None:
        return self.inputs[1].dtype

    def evaluate(self, condition: Array, yes: Array, no: Array) -> Array:
        return np.where(condition, yes, no)

    def onnx(self, b: Writer, condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
        return b.op("Where", condition, yes, no)


class Cast(_Elementwise):
    dtype: DType
    takes_sizes = 1

    def evaluate(self, x: Array) -> Array:
        return x if x.dtype == object else x.astype(self.dtype)

    def elements(self) -> list[Size | None] | None:
        return sizes_in(self.x) if self.x.dtype in (INT32, INT64) else super().elements()

    def onnx(self, b: Writer, x: Tensor) -> Tensor:
        return b.cast(x, self.dtype)


def cast(x: Value, dtype: DType | None) -> Value:
    return x if x.dtype == dtype else x.graph.op(Cast, x, dtype=dtype)
