"""At least one case for every op. tests/ir/test_ops.py walks the table of ops, and fails for any that has none."""

import math
from typing import Any, NamedTuple

import numpy as np

from rewriter._front.tensorflow.tf_import import op_definition
from rewriter._ir import ops
from rewriter._ir.value import BOOL, FLOAT32, INT32, INT64
from support import tf

_random = np.random.default_rng(0)


class Fixed(NamedTuple):
    """An operand that must be a constant."""

    array: np.ndarray


class Case(NamedTuple):
    op: type
    operands: tuple
    attrs: dict
    in_tensorflow: Any  # from the operands, the result or the results


def floats(*shape, low=-3.0, high=3.0):
    return _random.uniform(low, high, shape).astype(FLOAT32)


def whole(*shape, low=-9, high=10):
    return _random.integers(low, high, shape, INT32)


def flags(*shape):
    return _random.random(shape) < 0.5


def ints(numbers):
    return Fixed(np.array(numbers, INT32))


CASES = []


def case(op, in_tensorflow, *operands, **attrs):
    CASES.append(Case(op, operands, attrs, in_tensorflow))


def raw(name, **attrs):
    """TensorFlow's own op, with its operands in order."""
    function = getattr(tf.raw_ops, name)
    keys = [argument.name for argument in op_definition(name).input_arg]
    return lambda *operands: function(**dict(zip(keys, operands)), **attrs)


X = floats(2, 3, 4)
EDGES = np.array([[-2.5, -1.5, -0.5, 0], [0.5, 1.5, 2.5, 7]], FLOAT32)  # halves, zero, and past a Relu6
ODD = np.array([[math.nan, math.inf], [-math.inf, 1]], FLOAT32)
NOT_ZERO = whole(3, 4, low=1, high=5) * np.array([1, -1, 1, -1], INT32)
WORDS = np.array([[b"Ab", b"c"], ["\u00c9t\u00e9".encode(), b"d"]], object)

UNARY = {
    "Neg Abs Sign Square Exp Expm1 Floor Ceil Round Rint Sin Cos Tan Sinh Cosh Atan Asinh Erf Erfc": [X, EDGES],
    "Sigmoid Tanh Relu Relu6 Elu Selu Softplus Softsign Softmax LogSoftmax": [X, EDGES],
    "Neg Abs Sign Square Relu": [whole(2, 3)],
    "Sqrt Rsqrt Reciprocal Log Log1p Acosh": [floats(2, 3, low=1.1)],
    "Asin Acos Atanh": [floats(2, 3, low=-0.9, high=0.9)],
    "IsNan IsInf IsFinite": [ODD],
    "LogicalNot": [flags(2, 5)],
}
for names, operands in UNARY.items():
    for name in names.split():
        for x in operands:
            case(ops.Op.defined[name], raw(name), x)

FLOATS, WHOLE = (X, floats(3, 4)), (whole(2, 3, 4), NOT_ZERO)
BINARY = {
    "Add Sub Mul Maximum Minimum SquaredDifference FloorDiv FloorMod Mod TruncateDiv": [FLOATS, WHOLE],
    "Less LessEqual Greater GreaterEqual Equal NotEqual": [(EDGES, EDGES[0]), (ODD, ODD.T), WHOLE],
    "Div Atan2": [FLOATS],
    "DivNoNan MulNoNan Atan2": [(EDGES, EDGES[0])],
    "Pow": [(floats(2, 3, low=0.1), floats(3))],
    "LogicalAnd LogicalOr": [(flags(4, 5), flags(5))],
}
for names, pairs in BINARY.items():
    for name in names.split():
        for pair in pairs:
            case(ops.Op.defined[name], raw(name), *pair)

case(ops.AddN, lambda *parts: tf.add_n(parts), X, X * X, -X / 2)
case(ops.AddN, lambda *parts: tf.add_n(parts), whole(2, 3), whole(2, 3), whole(2, 3))
case(ops.LeakyRelu, lambda x: tf.nn.leaky_relu(x, 0.3), X, alpha=0.3)
case(ops.Where, tf.where, flags(3, 1), X, floats(4))
for dtype in (INT32, BOOL):
    case(ops.Cast, lambda x, dtype=dtype: tf.cast(x, dtype), EDGES, dtype=dtype)

case(ops.Take, lambda x: x[:, -2], X, axis=1, index=-2)
for start, stop in ((1, None), (0, -1), (-1, None), (1, 3), (-3, -1), (0, 1)):
    case(ops.Narrow, lambda x, cut=slice(start, stop): x[:, :, cut], X, axis=2, start=start, stop=stop)
for bounds in ((0, 4, 3), (-1, -5, -2), (-9, -9, -1)):
    case(ops.Span, lambda x, start, stop, step: x[:, :, start:stop:step], X, *map(ints, bounds), axis=2)
case(ops.Slice, tf.slice, X, ints([0, 1, 1]), ints([-1, 2, -1]))
case(ops.Gather, lambda x, ids: tf.gather(x, ids, axis=1), X, whole(5, 2, low=0, high=3), axis=1)
case(ops.GatherNd, tf.gather_nd, X, whole(5, 2, low=0, high=2))
case(ops.GatherNd, lambda x, at: tf.gather_nd(x, at, 1), X, whole(2, 5, 1, low=0, high=3), batch_dims=1)
for axis in (-1, 1):
    on, off, ids = Fixed(np.float32(2)), Fixed(np.float32(-1)), whole(2, 5, low=-1, high=4)
    case(ops.OneHot, raw("OneHot", axis=axis), ids, ints(3), on, off, axis=axis, dtype=FLOAT32)
case(ops.Coordinates, tf.where, flags(3, 4))
SCATTERS = {None: "Update", "add": "Add", "min": "Min", "max": "Max"}
for combine, name in SCATTERS.items():
    case(ops.Scatter, raw(f"TensorScatter{name}"), X, ints([[1, 2], [0, 1]]), floats(2, 4), combine=combine)

case(ops.Assume, tf.identity, X, shape=(None, 3, None))
case(ops.Transpose, lambda x: tf.transpose(x, (2, 0, 1)), X, perm=(2, 0, 1))
case(ops.ExpandDims, lambda x: x[:, None], X, axis=1)
case(ops.Squeeze, lambda x: x[:, 0], X[:, :1], axis=1)
for shape in ([-1, 4], [2, 12], [4, 3, 2]):
    case(ops.Reshape, tf.reshape, X, ints(shape))
case(ops.Reverse, lambda x: x[:, ::-1], X, axis=1)
for along, rows in ((1, 0), (2, 0)):
    axes = {"seq_dim": along, "batch_dim": rows}
    case(ops.ReverseSequence, raw("ReverseSequence", **axes), X, np.array([2, 3], INT32), **axes)
case(ops.Tile, tf.tile, X, ints([1, 2, 1]))
case(ops.BroadcastTo, tf.broadcast_to, floats(3, 1), ints([2, 3, 4]))
case(ops.Stack, lambda *parts: tf.stack(parts, 1), X, -X, axis=1)
case(ops.Concat, lambda *parts: tf.concat(parts, 1), X, Fixed(floats(2, 5, 4)), axis=1)
case(ops.Concat, lambda *parts: tf.concat(parts, 1), X, floats(2, 5, 4), axis=1)
MARGINS = ints([[0, 0], [2, 1], [0, 3]])
case(ops.Pad, tf.pad, X, MARGINS)
case(ops.PadV2, raw("PadV2"), X, MARGINS, Fixed(np.float32(7)))
for mode in (b"REFLECT", b"SYMMETRIC"):
    case(ops.MirrorPad, raw("MirrorPad", mode=mode), X, MARGINS, mode=mode)

case(ops.MatMul, tf.matmul, X, floats(4, 5))
case(ops.MatMul, tf.matmul, X, floats(2, 4, 5))
case(ops.Dense, lambda x, w, b: tf.matmul(x, w) + b, floats(3, 4), floats(4, 5), floats(5))
case(ops.Einsum, lambda *pair: tf.einsum("abc,dc->da", *pair), X, floats(5, 4), operands=("abc", "dc"), output="da")
for keep_dims in (False, True):
    for name in ("Sum", "Prod", "Max", "Min", "Mean", "Any", "All"):
        x = flags(2, 6, 2) if name in ("Any", "All") else X
        reduce = raw(name, axis=(0, 2), keep_dims=keep_dims)
        case(ops.Op.defined[name], reduce, x, axes=(0, 2), keep_dims=keep_dims)
    case(ops.Cumsum, raw("Cumsum", exclusive=keep_dims), X, ints(1), exclusive=keep_dims)
    case(ops.Cumsum, raw("Cumsum", exclusive=keep_dims, reverse=True), X, ints(1), exclusive=keep_dims, reverse=True)
case(ops.ArgMax, lambda x: tf.argmax(x, 1), X, axis=1, dtype=INT64)
case(ops.ArgMin, lambda x: tf.argmin(x, 1, INT32), X, axis=1, dtype=INT32)
case(ops.TopK, raw("TopKV2"), X.round(), ints(3), index_type=INT32)

IMAGES, VOLUMES = floats(2, 7, 6, 2), floats(2, 5, 4, 3, 2)
for padding in (b"SAME", b"VALID"):
    for strides, dilations in (((1, 2, 3, 1), (1, 1, 1, 1)), ((1, 1, 1, 1), (1, 2, 1, 1))):
        window = {"padding": padding, "strides": strides, "dilations": dilations}
        case(ops.Conv2D, raw("Conv2D", **window), IMAGES, Fixed(floats(3, 2, 2, 3)), **window)
    window = {"padding": padding, "strides": (1, 2, 2, 1)}
    case(ops.DepthwiseConv2dNative, raw("DepthwiseConv2dNative", **window), IMAGES, Fixed(floats(3, 2, 2, 3)), **window)
    for name in ("MaxPool", "AvgPool"):
        case(ops.Op.defined[name], raw(name, ksize=(1, 3, 1, 1), **window), IMAGES, ksize=(1, 3, 1, 1), **window)
    window = {"padding": padding, "strides": (1, 2, 1, 1, 1)}
    case(ops.Conv3D, raw("Conv3D", **window), VOLUMES, Fixed(floats(2, 3, 1, 2, 3)), **window)
    for name in ("MaxPool3D", "AvgPool3D"):
        case(ops.Op.defined[name], raw(name, ksize=(1, 3, 2, 1, 1), **window), VOLUMES, ksize=(1, 3, 2, 1, 1), **window)


for padding, wanted, crops in ((b"SAME", (14, 18), ((0, 1), (0, -1))), (b"VALID", (16, 17), ((0, -1), (0, 0)))):
    window = {"strides": (1, 2, 3, 1), "dilations": (1, 1, 1, 1)}

    def transposed(x, kernel, padding=padding, wanted=wanted):
        return tf.nn.conv2d_transpose(x, kernel, (2, *wanted, 5), (2, 3), padding.decode())

    case(ops.ConvTranspose, transposed, IMAGES, Fixed(floats(3, 2, 5, 2)), crops=crops, **window)


case(ops.Upsample, lambda x: tf.repeat(tf.repeat(x, 3, 2), 2, 3), IMAGES, factors=(1, 1, 3, 2))


def parts(spectrum):
    return [tf.math.real(spectrum), tf.math.imag(spectrum)]


case(ops.Frames, lambda x: tf.signal.frame(x, 4, 3), floats(2, 12), size=4, step=3)
for length in (8, 6):
    case(ops.RealFourier, lambda x, n: parts(tf.signal.rfft(x, [n])), floats(2, 7), ints(length))
    spectrum = floats(2, length // 2 + 1), floats(2, length // 2 + 1)
    case(ops.InverseRealFourier, lambda a, b, n: [tf.signal.irfft(tf.complex(a, b), [n])], *spectrum, ints(length))
for function in (tf.signal.fft, tf.signal.ifft):
    transform = lambda a, b, n, function=function: parts(function(tf.complex(a, b)))  # noqa: E731
    case(ops.Fourier, transform, X, X * X, ints(4), inverse=function is tf.signal.ifft)
case(ops.Complex, tf.complex, X, X * X)

case(ops.Shape, tf.shape, X)
case(ops.StridedSize, lambda size: (size - 2) // 3, np.int32(13), offset=-2, stride=3, least=0)
case(ops.Fill, tf.fill, ints([2, 3]), np.float32(1.5))
case(ops.Range, tf.range, ints(7), ints(-1), ints(-3))
case(ops.Position, lambda x, keys: tf.constant([[2, 0], [2, 1]], INT64), WORDS, Fixed(WORDS[:, 1]))
case(ops.Position, lambda x, keys: tf.constant([1, 2, 0], INT64), np.array([3, 4, 9]), Fixed(np.array([9, 3])))
case(ops.AsciiCase, tf.strings.upper, WORDS, is_upper=True)
case(ops.AsciiCase, tf.strings.lower, WORDS, is_upper=False)
case(ops.Decimal, tf.strings.as_string, whole(2, 3))
