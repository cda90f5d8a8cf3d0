"""TFLite's table of ops: the kind of each, and the common rules' names for their options."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from rewriter._front.tensorflow.ops.table import TENSORFLOW
from rewriter._ir.value import Graph, Value
from rewriter._source.graph import Node
from rewriter._source.table import OpTable

_SPELLED_ALIKE = (
    "ABS", "ADD", "ADD_N", "ARG_MAX", "ARG_MIN", "ATAN2", "BROADCAST_TO", "CAST", "CEIL", "COMPLEX_ABS", "COS",
    "CUMSUM", "DIV", "ELU", "EQUAL", "EXP", "EXPAND_DIMS", "FILL", "FLOOR", "FLOOR_DIV", "FLOOR_MOD", "GATHER",
    "GATHER_ND", "GREATER", "GREATER_EQUAL", "IMAG", "LEAKY_RELU", "LESS", "LESS_EQUAL", "LOG", "LOG_SOFTMAX",
    "LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR", "MAXIMUM", "MEAN", "MINIMUM", "MIRROR_PAD", "MUL", "MULTINOMIAL",
    "NEG", "NOT_EQUAL", "ONE_HOT", "PAD", "POW", "RANDOM_UNIFORM", "RANGE", "RANK", "REAL", "RELU", "RELU6", "RESHAPE",
    "REVERSE_SEQUENCE", "ROUND", "RSQRT", "SHAPE", "SIGN", "SIN", "SLICE", "SPARSE_TO_DENSE", "SPLIT", "SQRT", "SQUARE",
    "SQUARED_DIFFERENCE", "SQUEEZE", "STRIDED_SLICE", "SUB", "SUM", "TANH", "TILE", "TRANSPOSE", "ZEROS_LIKE",
    "IF", "WHILE",
)  # fmt: skip
_KINDS = {
    **{op: op.title().replace("_", "") for op in _SPELLED_ALIKE},
    **{f"REDUCE_{kind.upper()}": kind for kind in ("All", "Any", "Max", "Min", "Prod")},
    "BATCH_MATMUL": "BatchMatMul",
    "CONCATENATION": "Concat",
    "FAKE_QUANT": "FakeQuantise",
    "HASHTABLE": "Table",
    "HASHTABLE_FIND": "Lookup",
    "HASHTABLE_IMPORT": "FillTable",
    "HASHTABLE_SIZE": "TableSize",
    "LOGISTIC": "Sigmoid",
    "PACK": "Stack",
    "PADV2": "Pad",
    "RANDOM_STANDARD_NORMAL": "RandomNormal",
    "REVERSE_V2": "Reverse",
    "SELECT": "Where",
    "SELECT_V2": "Where",
    "SPLIT_V": "SplitBySizes",
    "TOPK_V2": "TopK",
    "UNPACK": "Unstack",
    "WHERE": "Coordinates",
}
_KEYWORDS = {
    "adjX": "transpose_a",
    "adjY": "transpose_b",
    "batchDim": "batch_dim",
    "batchDims": "batch_dims",
    "beginMask": "begin_mask",
    "ellipsisMask": "ellipsis_mask",
    "endMask": "end_mask",
    "keepDims": "keep_dims",
    "max": "high",
    "min": "low",
    "narrowRange": "is_narrow",
    "newAxisMask": "new_axis_mask",
    "num": "count",
    "numBits": "bits",
    "numSplits": "count",
    "seqDim": "seq_dim",
    "shrinkAxisMask": "shrink_axis_mask",
    "squeezeDims": "axes",
}

_NORMALISING = {"depth_radius": "radius", "bias": "bias", "alpha": "alpha", "beta": "beta"}
RESIZING = {"align_corners": "alignCorners", "half_pixel_centers": "halfPixelCenters"}
# These have no rule, so tf2onnx writes them. Each has the op that it knows, and the option behind each attribute.
_BY_TF2ONNX: dict[str, tuple[str, Mapping[str, str]]] = {
    "BATCH_TO_SPACE_ND": ("BatchToSpaceND", {}),
    "BROADCAST_ARGS": ("BroadcastArgs", {}),
    "DEPTH_TO_SPACE": ("DepthToSpace", {"block_size": "blockSize"}),
    "LOCAL_RESPONSE_NORMALIZATION": ("LRN", _NORMALISING),
    "RESIZE_BILINEAR": ("ResizeBilinear", RESIZING),
    "SPACE_TO_BATCH_ND": ("SpaceToBatchND", {}),
    "SPACE_TO_DEPTH": ("SpaceToDepth", {"block_size": "blockSize"}),
}


class _TFLiteOps(OpTable):
    """A node's attributes are its op's options, and `dtype`."""

    def kind(self, op: str) -> str:
        return _KINDS.get(op, "Other")

    def identity(self, node: Node) -> Hashable:
        return node.attrs.get("identity", node.attrs.get("tableId", node.name))

    def foreign(self, graph: Graph, node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        if node.op not in _BY_TF2ONNX:
            return None
        op, options = _BY_TF2ONNX[node.op]
        attrs = {name: node.attrs[option] for name, option in options.items() if option in node.attrs}
        return by_tf2onnx(node, op, *operands, T=operands[0].dtype, **attrs)


def by_tf2onnx(node: Node, op: str, *operands: Value, **attrs: Any) -> Sequence[Value]:
    return TENSORFLOW.foreign(operands[0].graph, Node(node.name, "Other", attrs=attrs, op=op), operands)


TFLITE = _TFLiteOps(_KEYWORDS)
operator = TFLITE.rule
