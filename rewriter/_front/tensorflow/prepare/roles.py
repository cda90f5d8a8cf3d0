"""What a source node is for, told by its op."""

import functools
import re

from rewriter._front.tensorflow.load.graph import Node

PLACEHOLDERS = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")

_TRAINING = re.compile(r"Grad(V\d)?$|Backprop|^BroadcastGradientArgs$|^ConcatOffset$|^(Resource)?(Sparse)?Apply")
_SAVING = re.compile(r"^((Save|Restore)(V2|Slices?)?|MergeV2Checkpoints|ShardedFilename)$")
_MUTATING = re.compile(
    r"^Assign|^(Resource)?(Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update)|StridedSliceAssign|CountUpTo|(Sparse)?Apply)"
)


def trains(node: Node) -> bool:
    return _matches(_TRAINING, node.op)


def saves_or_restores(node: Node) -> bool:
    return _matches(_SAVING, node.op)


def is_training_or_saving(node: Node) -> bool:
    return trains(node) or saves_or_restores(node)


def overwrites(write: Node) -> bool:
    """Whether the variable's old value plays no part."""
    return write.op in ("Assign", "AssignVariableOp")


def mutates(node: Node) -> bool:
    """Whether it changes the variable that is its first input."""
    return _matches(_MUTATING, node.op) and bool(node.inputs)


@functools.cache
def _matches(pattern: re.Pattern[str], op: str) -> bool:
    return bool(pattern.search(op))
