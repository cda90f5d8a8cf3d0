"""What runs in the place of an op that must not run as it is, or that this TensorFlow lacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rewriter._front.tensorflow.reference.edits import functions_of
from rewriter._front.tensorflow.tf_import import tensorflow
from rewriter._ir.value import Array
from rewriter._source.places import Site

REPLACED = ("Print", "PrintV2", "GatherTree", "Addons>GatherTree")
_INT32, _STRING = 3, 7


def replace_op(node: Any, keep_alive: list[object]) -> None:
    if node.op == "Print":  # it would write a customer's text to the terminal
        _become(node, "Identity", node.input[:1], keep={"T"})
    elif node.op == "PrintV2":  # and this one to a file
        _become(node, "NoOp", [], keep=set())
    elif node.op in REPLACED:
        dtype = node.attr["T"].type
        call_numpy(node, numpy_token(_gather_tree, keep_alive), node.input[:4], [dtype, dtype, _INT32, dtype], dtype)


def numpy_token(function: Callable[..., Array], keep_alive: list[object]) -> bytes:
    """The name by which a graph calls one of our functions."""
    tf = tensorflow()
    with tf.Graph().as_default() as graph:
        call = tf.numpy_function(function, [], tf.float32)
    keep_alive.append(graph)  # which holds the function
    return call.op.get_attr("token")


def call_numpy(node: Any, token: bytes, operands: list[str], types: Sequence[int], result_type: int) -> None:
    _become(node, "PyFunc", operands, keep=set())
    node.attr["token"].s = token
    node.attr["Tin"].list.type.extend(types)
    node.attr["Tout"].list.type.append(result_type)


def _become(node: Any, op: str, operands: list[str], keep: set[str]) -> None:
    node.op, node.input[:] = op, [*operands, *(name for name in node.input if name.startswith("^"))]
    for key in set(node.attr) - keep:
        del node.attr[key]


def _gather_tree(ids: Array, parents: Array, lengths: Array, end: Array) -> Array:
    """tf.contrib's op, one beam at a time."""
    if ids.shape != parents.shape or lengths.shape != ids.shape[1:2]:
        raise ValueError(f"GatherTree got the shapes {ids.shape}, {parents.shape} and {lengths.shape}")
    beams = np.full_like(ids, end)
    for row, beam in np.ndindex(ids.shape[1:]):
        path: list[int] = []
        current = beam
        for time in reversed(range(min(len(ids), int(lengths[row])))):
            path.insert(0, ids[time, row, current])
            current = parents[time, row, current]
        length = path.index(int(end)) if end in path else len(path)
        beams[:length, row, beam] = path[:length]
    return beams


def read_only_this_file(graph_def: Any, site: Site, file: Path) -> None:
    """The op that fills a table gets the checked path, whatever the graph would compute."""
    tf = tensorflow()
    body = functions_of(graph_def)[site.function].node_def if site.function else graph_def.node

    def path_in(body: Any, owner: Any, is_function: bool) -> str:
        constant = body.add(name=f"{owner.name}/path_{len(body)}", op="Const")
        constant.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(bytes(file)))
        constant.attr["dtype"].type = _STRING
        return constant.name + (":output:0" if is_function else "")

    filler = next(node for node in body if node.name == site.name)
    filler.input[1] = path_in(body, filler, bool(site.function))
    if site.callers:  # the call passes the path too, and would read it from a variable that nothing has set
        call = next(node for node in graph_def.node if node.name == site.top)
        for position, dtype in enumerate(call.attr["Tin"].list.type):
            if dtype == _STRING:
                call.input[position] = path_in(graph_def.node, call, False)
