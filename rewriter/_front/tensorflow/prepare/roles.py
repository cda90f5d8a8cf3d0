"""What a source node is for, told by its op."""

import functools
import re

from rewriter._front.tensorflow import variable_ops
from rewriter._front.tensorflow.load.graph import Node

PLACEHOLDERS = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")

_TRAINING = re.compile(
    r"Grad(V\d)?$|Backprop(?!Input)|^BroadcastGradientArgs$|^ConcatOffset$|^(Resource)?(Sparse)?Apply"
)
_SAVING = re.compile(r"^((Save|Restore)(V2|Slices?)?|MergeV2Checkpoints|ShardedFilename)$")
_UNDESCRIBED_WRITES = re.compile(r"^(Resource)?(CountUpTo|(Sparse)?Apply)")


def trains(node: Node) -> bool:
    return _matches(_TRAINING, node.op)


def saves_or_restores(node: Node) -> bool:
    return _matches(_SAVING, node.op)


def is_training_or_saving(node: Node) -> bool:
    return trains(node) or saves_or_restores(node)


def may_mutate(node: Node) -> bool:
    return variable_ops.is_write(node.op) or _matches(_UNDESCRIBED_WRITES, node.op)


def mutates(node: Node) -> bool:
    """Whether it changes the variable that is its first input."""
    return may_mutate(node) and bool(node.inputs)


@functools.cache
def _matches(pattern: re.Pattern[str], op: str) -> bool:
    return bool(pattern.search(op))
