"""Cuts and joins that only TensorFlow spells so."""

from __future__ import annotations

from rewriter._front.tensorflow.ops.table import translates
from rewriter._ir.value import INT32, Value
from rewriter._lower.common.layout import concat, reverse
from rewriter._lower.common.registry import integers
from rewriter._source.graph import Node


@translates("ConcatV2")
def _concat(node: Node, *inputs: Value) -> Value | None:
    return concat(*inputs[:-1], axis=inputs[-1].scalar)


@translates("Concat")
def _concat_with_the_axis_first(node: Node, axis: Value, *parts: Value) -> Value | None:
    return concat(*parts, axis=axis.scalar)


@translates("Reverse")
def _reverse_by_flags(node: Node, x: Value, flags: Value) -> Value | None:
    return None if flags.const is None else reverse(x, x.graph.const(flags.const.nonzero()[0]))


@translates("ListDiff")
def _list_difference(node: Node, x: Value, y: Value) -> list[Value] | None:
    listed, removed = integers(x), integers(y)
    if listed is None or removed is None:
        return None
    kept = [position for position, item in enumerate(listed) if item not in removed]
    return [x.graph.const(x.array[kept]), x.graph.const(kept, node.attrs.get("out_idx", INT32))]


@translates("Merge", "RefMerge", "Exit", "RefExit", any_type=True)
def _stray(node: Node, *inputs: Value) -> Value:
    raise ValueError("it does not join the two branches of one conditional, or end a loop")
