"""Families of TensorFlow's ops."""

from rewriter._ir import ops

RENAMED = {"AddV2": "Add", "RealDiv": "Div", "Inv": "Reciprocal", "SelectV2": "Where", "TruncateMod": "Mod"}
ELEMENTWISE = frozenset({*(op.name for op in ops.ELEMENTWISE), *RENAMED, "Select", "ClipByValue"} - {"Where"})
REDUCTIONS = frozenset(op.name for op in ops.REDUCTIONS)
CONVOLUTIONS = frozenset(op.name for op in ops.CONVOLUTIONS)
POOLS = frozenset(op.name for op in ops.POOLS)
UNIFORM = frozenset({"RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2"})
NORMAL = frozenset({"RandomStandardNormal", "StatelessRandomNormal", "StatelessRandomNormalV2"})
RANDOM = frozenset({
    "RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal", "ParameterizedTruncatedNormal",
    "Multinomial", "RandomShuffle", "RandomGamma", "RandomPoisson", "RandomPoissonV2",
})  # fmt: skip
RESTORE_OPS = ("RestoreV2", "RestoreSlice", "Restore")
SHAPE_ONLY = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
# The names of the ops that apply a layer's weights start so.
WITH_WEIGHTS = ("MatMul", "BatchMatMul", "Einsum", "LSTMBlock", "GRUBlock", "BlockLSTM", "Cudnn", *sorted(CONVOLUTIONS))
