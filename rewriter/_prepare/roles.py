"""What a node is for, told by its op."""

from __future__ import annotations

from rewriter._source import kinds, variable_ops
from rewriter._source.graph import Node


def trains(node: Node) -> bool:
    return node.kind in kinds.TRAINING


def saves_or_restores(node: Node) -> bool:
    return node.kind in kinds.SAVING


def is_training_or_saving(node: Node) -> bool:
    return trains(node) or saves_or_restores(node)


def may_mutate(node: Node) -> bool:
    """No pattern describes what an optimiser or a counter writes."""
    return variable_ops.is_write(node.op) or node.kind in ("Optimiser", "CountUp")


def mutates(node: Node) -> bool:
    """Whether it changes the variable that is its first input."""
    return may_mutate(node) and bool(node.inputs)


def is_stored(node: Node) -> bool:
    return node.kind == "Constant" or variable_ops.is_variable(node.op) or variable_ops.reads_whole(node.op)
