"""The table itself.

TensorFlow's op registry knows every op's results, but takes seconds to import. It is asked only about the ops that need
TensorFlow anyway.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence

from rewriter._front.tensorflow import registry
from rewriter._front.tensorflow.foreign import foreign_results
from rewriter._front.tensorflow.ops.dilations import restore_dilations
from rewriter._front.tensorflow.ops.words import KEYWORDS, kind_of
from rewriter._ir.value import Graph, Value
from rewriter._lower import nodes
from rewriter._lower.complex_numbers import FORMULAS
from rewriter._source import variable_ops
from rewriter._source.graph import Node, SourceGraph
from rewriter._source.table import DeclaredShape, OpTable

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
_ANONYMOUS = b"cd2c89b7-88b7"  # a shared name that shares nothing
_STRUCTURE = ("Constant", "Input", "InputWithDefault", "Identity", "Copies", "Call", "If", "Case", "While")
_FRAMES = ("Enter", "Exit", "NextIteration", "LoopCondition")


class _TensorFlowOps(OpTable):
    def kind(self, op: str) -> str:
        return kind_of(op)

    def result_position(self, op: str, name: str) -> int:
        """Inside a function, a result goes by its name."""
        names = SEVERAL.get(op) or (() if self._is_known(op) else registry.result_names(op))
        return names.index(name) if name in names else 0

    def result_count(self, node: Node) -> int:
        if node.op == "ShapeN":
            return len(node.inputs)
        if node.kind in ("Split", "SplitBySizes", "Unstack"):
            return node.keywords.get("count") or 0
        if node.op in SEVERAL:
            return len(SEVERAL[node.op])
        return 1 if self._is_known(node.op) else len(registry.result_types(node))

    def _is_known(self, op: str) -> bool:
        kind = kind_of(op)
        is_lowered = op in self.rules or kind in nodes.RULES or kind in FORMULAS
        return is_lowered or kind in _STRUCTURE or kind in _FRAMES or variable_ops.is_declared(op)

    def result_types(self, node: Node) -> Sequence[object]:
        return registry.result_types(node)

    def result_shapes(self, node: Node) -> Sequence[DeclaredShape]:
        inferred, given = (node.attrs.get(key) or () for key in ("_output_shapes", "output_shapes"))
        return [second if first is None else first for first, second in itertools.zip_longest(inferred, given)]

    def identity(self, node: Node) -> Hashable:
        shared = node.attrs.get("shared_name", b"")
        return node.name if not shared or shared.startswith(_ANONYMOUS) else (node.attrs.get("container", b""), shared)

    def initialises(self, write: str, variable: str) -> bool:
        return write.startswith(f"{variable}/Assign")

    def foreign(self, graph: Graph, node: Node, operands: Sequence[Value]) -> Sequence[Value]:
        return foreign_results(graph, node, operands)

    def tidy(self, graph: SourceGraph) -> None:
        restore_dilations(graph)


TENSORFLOW = _TensorFlowOps(KEYWORDS)
translates = TENSORFLOW.rule
