"""Every op's definition, and the families that the stages treat alike."""

# ruff: noqa: F401
from rewriter._ir.ops.control import Carried, Choose, Item, Iteration, Loop, Output, Steps
from rewriter._ir.ops.definition import Op
from rewriter._ir.ops.elementwise import (
    Abs,
    Acos,
    Acosh,
    Add,
    AddN,
    Asin,
    Asinh,
    Atan,
    Atan2,
    Atanh,
    Cast,
    Ceil,
    Cos,
    Cosh,
    Div,
    DivNoNan,
    Elu,
    Equal,
    Erf,
    Erfc,
    Exp,
    Expm1,
    Floor,
    FloorDiv,
    FloorMod,
    Greater,
    GreaterEqual,
    IsFinite,
    IsInf,
    IsNan,
    LeakyRelu,
    Less,
    LessEqual,
    Log,
    Log1p,
    LogicalAnd,
    LogicalNot,
    LogicalOr,
    Maximum,
    Minimum,
    Mod,
    Mul,
    MulNoNan,
    Neg,
    NotEqual,
    Pow,
    Reciprocal,
    Relu,
    Relu6,
    Rint,
    Round,
    Rsqrt,
    Selu,
    Sigmoid,
    Sign,
    Sin,
    Sinh,
    Softplus,
    Softsign,
    Sqrt,
    Square,
    SquaredDifference,
    Sub,
    Tan,
    Tanh,
    TruncateDiv,
    Where,
)
from rewriter._ir.ops.indexing import Cap, Coordinates, From, Gather, GatherNd, Narrow, OneHot, Slice, Span, Take
from rewriter._ir.ops.layout import (
    Assume,
    BroadcastTo,
    Concat,
    ExpandDims,
    Reshape,
    Reverse,
    ReverseSequence,
    Squeeze,
    SqueezeAll,
    Stack,
    Tile,
    Transpose,
)
from rewriter._ir.ops.lists import (
    EmptyList,
    FullList,
    ListConcat,
    ListGather,
    ListLength,
    ListLengths,
    ListResize,
    ListScatter,
    ListSet,
    SplitList,
)
from rewriter._ir.ops.opaque import Absent, Foreign, Onnx
from rewriter._ir.ops.padding import MirrorPad, Pad, PadV2
from rewriter._ir.ops.products import Dense, Einsum, MatMul
from rewriter._ir.ops.reductions import (
    All,
    Any,
    ArgMax,
    ArgMin,
    Cumsum,
    LogSoftmax,
    Max,
    Mean,
    Min,
    Prod,
    Softmax,
    Sum,
    TopK,
)
from rewriter._ir.ops.scatter import Scatter
from rewriter._ir.ops.signal import Complex, Fourier, Frames, InverseRealFourier, RealFourier
from rewriter._ir.ops.sources import (
    Const,
    Dim,
    Fill,
    Input,
    Measure,
    Multinomial,
    RandomStandardNormal,
    RandomUniform,
    Range,
    Shape,
    StridedSize,
)
from rewriter._ir.ops.text import AsciiCase, Decimal, Position, Table
from rewriter._ir.ops.transposed import ConvTranspose, Upsample
from rewriter._ir.ops.windows import AvgPool, AvgPool3D, Conv2D, Conv3D, DepthwiseConv2dNative, MaxPool, MaxPool3D

ELEMENTWISE = frozenset(op for op in Op.defined.values() if op.is_elementwise)
PREDICATES = frozenset(op for op in ELEMENTWISE if vars(op).get("is_predicate"))
MOVEMENTS = frozenset(op for op in Op.defined.values() if op.is_movement)
REDUCTIONS = frozenset({Sum, Mean, Max, Min, Prod, Any, All})
CONVOLUTIONS = frozenset({Conv2D, Conv3D, DepthwiseConv2dNative})
POOLS = frozenset({MaxPool, AvgPool, MaxPool3D, AvgPool3D})
WINDOWS = CONVOLUTIONS | POOLS | {ConvTranspose}
PADDINGS = frozenset({Pad, PadV2, MirrorPad})
