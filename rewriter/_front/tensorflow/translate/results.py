"""How many results a node has, and what they are called.

TensorFlow's op registry knows, but takes seconds to import. It is asked only about the ops that need TensorFlow anyway.
"""

from __future__ import annotations

from collections.abc import Sequence

from rewriter._front.tensorflow import registry, variable_ops
from rewriter._front.tensorflow.load.graph import Node
from rewriter._front.tensorflow.translate import (  # noqa: F401  (they register rules)
    arithmetic,
    composites,
    decoders,
    fused,
    layout,
    lists,
    scatters,
    signal,
    text,
)
from rewriter._front.tensorflow.translate.complex_numbers import FORMULAS
from rewriter._front.tensorflow.translate.nodes import RULES

_BATCH_NORM = ("y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2")
_CUDNN = ("output", "output_h", "output_c", "reserve_space")
SEVERAL: dict[str, Sequence[str]] = {
    **dict.fromkeys(("Switch", "RefSwitch"), ("output_false", "output_true")),
    **dict.fromkeys(("Merge", "RefMerge"), ("output", "value_index")),
    **dict.fromkeys(("LSTMBlockCell", "BlockLSTM", "BlockLSTMV2"), ("i", "cs", "f", "o", "ci", "co", "h")),
    **dict.fromkeys(("TopK", "TopKV2"), ("values", "indices")),
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2"), _BATCH_NORM),
    **dict.fromkeys(("CudnnRNNV2", "CudnnRNNV3"), (*_CUDNN, "host_reserved")),
    "FusedBatchNormV3": (*_BATCH_NORM, "reserve_space_3"),
    "CudnnRNN": _CUDNN,
    "GRUBlockCell": ("r", "u", "c", "h"),
    **dict.fromkeys(("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"), ("loss", "backprop")),
    "CTCGreedyDecoder": ("decoded_indices", "decoded_values", "decoded_shape", "log_probability"),
    "ListDiff": ("out", "idx"),
    **dict.fromkeys(("TensorListConcat", "TensorListConcatV2"), ("tensor", "lengths")),
    "TensorListPopBack": ("output_handle", "tensor"),
    "TensorArrayConcatV3": ("value", "lengths"),
    "TensorArrayV3": ("handle", "flow"),
}
PLUMBING = frozenset({
    "Const", "Placeholder", "PlaceholderV2", "PlaceholderWithDefault", "IdentityN", "Enter", "Exit", "NextIteration",
    "LoopCond", "PartitionedCall", "StatefulPartitionedCall", "If", "StatelessIf", "While", "StatelessWhile",
    "Case", "StatelessCase",
})  # fmt: skip


def result_position(op: str, name: str) -> int:
    """Inside a function, a result goes by its name."""
    names = SEVERAL.get(op) or (() if _has_one_result(op) else registry.result_names(op))
    return names.index(name) if name in names else 0


def result_count(node: Node) -> int:
    if node.op in ("IdentityN", "ShapeN"):
        return len(node.inputs)
    if node.op in ("Split", "SplitV", "Unpack"):
        return node.attrs.get("num_split") or node.attrs.get("num") or 0
    if node.op in SEVERAL:
        return len(SEVERAL[node.op])
    return 1 if _has_one_result(node.op) else len(registry.result_types(node))


def _has_one_result(op: str) -> bool:
    return op in RULES or op in PLUMBING or op in FORMULAS or variable_ops.is_declared(op)
