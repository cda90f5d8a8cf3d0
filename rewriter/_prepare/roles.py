"""What a source node is for, told by its op."""

import functools
import re

from rewriter._load.graph import Node

PLACEHOLDERS = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")

_TRAINING = re.compile(r"Grad(V\d)?$|Backprop|^BroadcastGradientArgs$|^ConcatOffset$|^(Resource)?(Sparse)?Apply")
_SAVING = re.compile(r"(Save|Restore)(V2|Slices?)?|MergeV2Checkpoints|ShardedFilename")
_MUTATING = re.compile(
    r"Assign|(Resource)?(Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update)|StridedSliceAssign|CountUpTo|(Sparse)?Apply)"
)


def is_training_or_saving(node: Node) -> bool:
    return _trains_or_saves(node.op)


@functools.cache
def _trains_or_saves(op: str) -> bool:
    return bool(_TRAINING.search(op) or _SAVING.fullmatch(op))


def mutates(node: Node) -> bool:
    """Whether it changes the variable that is its first input."""
    return _mutates(node.op) and bool(node.inputs)


@functools.cache
def _mutates(op: str) -> bool:
    return bool(_MUTATING.match(op))
