"""Cut and splice. What tf2onnx cannot convert is cut out of its graph, and put back as ONNX nodes.

A cut-out op's results are placeholders to tf2onnx, and its operands are outputs. Bodies of loops and branches
are converted along with everything else, and moved into their subgraphs afterwards.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rewriter._base import limits
from rewriter._emit import ordinary, subgraphs
from rewriter._emit.native import RECURRENT_OPS
from rewriter._front.tensorflow.export import emit_op, placeholder, unsupported
from rewriter._front.tensorflow.library import tensorflow
from rewriter._ir import build, walk
from rewriter._ir.loop import Loop
from rewriter._ir.value import FLOAT32, INT32, INT64, Value

_CUT_OUT = ("Onnx", "Loop", "Choose", "Input", "Carried", "Iteration", "Absent")


def _is_cut_out(value: Value) -> bool:
    whole = value.inputs[0] if value.op == "Output" else value
    return value.const is None and (whole.op in _CUT_OUT or _is_inexact_in_tf2onnx(value))


def _is_inexact_in_tf2onnx(value: Value) -> bool:
    """It selects by multiplying, so NaN on the other side leaks through, and it compares integers as floats."""
    if value.op == "Where":
        return value.dtype in (FLOAT32, INT32, INT64)
    return value.op == "Less" and value.inputs[0].dtype in (INT32, INT64)


def name_of(value: Value) -> str:
    return "" if value.op == "Absent" else f"v{value.index}:0"


def _loop_operands(loop: Loop) -> list[Value]:
    """The ONNX node's inputs, then its body's outputs. ONNX tests the condition after each iteration."""
    initial, step = [state.inputs[0] for state in loop.carried], loop.iteration
    count = build.cast(build.apply("Maximum", loop.count, 0), INT64)
    first = build.with_rank(loop.at(step.graph.const(0, step.dtype), initial, [loop.condition])[0], 0)
    [following] = loop.at(build.apply("Add", step, 1), loop.following, [loop.condition])
    return [count, first, *initial, following, *loop.following, *loop.collected]


def _operands(value: Value) -> Sequence[Value]:
    if value.const is not None:
        return ()
    if value.op == "Loop":
        return [*_loop_operands(Loop.of(value)), *Loop.of(value).carried]
    return value.inputs


class Splice:
    def __init__(self, roots: Sequence[Value], opset: int) -> None:
        self._values = walk.ordered(roots, _operands)
        self._users = walk.users_of(self._values)
        self._tensors: dict[Value, Any] = {}
        self._owners: dict[str, Value] = {}  # of each TensorFlow op
        cut_out = [value for value in self._values if _is_cut_out(value)]
        operands = (x for value in cut_out if value.op != "Output" for x in _operands(value))
        wanted = [value for value in dict.fromkeys([*roots, *operands]) if not _is_cut_out(value)]
        converted = self._convert([value for value in wanted if value.const is None], opset)
        constants = [value for value in wanted if value.const is not None]
        self.initializers = [*converted.initializer, *(numpy_helper.from_array(v.array, name_of(v)) for v in constants)]
        self.nodes = list(converted.node)
        for value in cut_out:
            self._put_back(value)

    def _convert(self, wanted: Sequence[Value], opset: int) -> onnx.GraphProto:
        tf = tensorflow()
        inputs = []
        constant: set[Value] = set()
        with tf.Graph().as_default() as graph:
            for value in self._values:
                if _is_cut_out(value):
                    if value.op not in ("Onnx", "Loop", "Absent"):
                        self._tensors[value] = placeholder(value, f"v{value.index}", self.dtype(value))
                        inputs.append(name_of(value))
                elif value.const is None:
                    with tf.name_scope(f"op{value.index}"):
                        self._tensors[value] = emit_op(value, [self._tensor(x) for x in value.inputs])
                    self._owners[f"op{value.index}"] = value
                    if all(x.const is not None or x in constant for x in value.inputs):
                        constant.add(value)  # tf2onnx is going to compute it
                        for tensor in tf.nest.flatten(self._tensors[value]):
                            limits.check_constant(
                                list(tensor.shape) if tensor.shape else (), tensor.dtype.size, value.name
                            )
            for value in wanted:
                tf.identity(self._tensors[value], name=f"v{value.index}")
        if not wanted:
            self.opsets = [helper.make_opsetid("", opset)]
            return onnx.GraphProto()
        model = ordinary.convert_graph(graph, inputs, [name_of(value) for value in wanted], opset, self._blame)
        self.opsets = list(model.opset_import)
        return model.graph

    def _tensor(self, value: Value) -> Any:
        if value not in self._tensors:
            self._tensors[value] = emit_op(value, [])  # a constant, made only if an ordinary op reads it
        return self._tensors[value]

    def _blame(self, op_name: str, reason: str) -> Exception | None:
        owner = self._owners.get(op_name.partition("/")[0])
        return None if owner is None else unsupported(owner, reason)

    def dtype(self, value: Value) -> Any:
        """TensorFlow knows the types that this project does not infer."""
        if value.dtype is not None:
            return value.dtype
        if value in self._tensors:
            return self._tensors[value].dtype.as_numpy_dtype
        if value.op == "Output" and value.inputs[0].op == "Loop":
            loop = Loop.of(value.inputs[0])
            return self.dtype((*loop.carried, *loop.collected)[value.attrs["index"]])
        if value.op in ("Carried", "Choose"):
            return self.dtype(value.inputs[-1])
        raise unsupported(value, "has a result of unknown type")

    def shape(self, value: Value) -> list[int | None] | None:
        shape = self._tensors[value].shape if value in self._tensors else None
        return None if shape is None or shape.rank is None else shape.as_list()

    def _info(self, value: Value) -> onnx.ValueInfoProto:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype(value)))
        return helper.make_tensor_value_info(
            name_of(value), element, None if value.rank is None else [None] * value.rank
        )

    def _results(self, whole: Value, count: int) -> list[str]:
        used = {user.attrs["index"]: name_of(user) for user in self._users[whole]}
        return [used.get(index, f"v{whole.index}:unused{index}") for index in range(max(count, max(used) + 1))]

    def _put_back(self, value: Value) -> None:
        if value.op == "Onnx":
            foreign, inputs = value.attrs["node"], [name_of(x) for x in value.inputs]
            outputs = self._results(value, 0)
            if foreign.op in RECURRENT_OPS:
                outputs = ["" if "unused" in name else name for name in outputs]
            while not inputs[-1]:
                inputs.pop()
            self.nodes.append(helper.make_node(foreign.op, inputs, outputs, **foreign.attrs))
        elif _is_inexact_in_tf2onnx(value):
            self.nodes.append(helper.make_node(value.op, [*map(name_of, value.inputs)], [name_of(value)]))
        elif value.op == "Choose":
            branches = [self._info(x) for x in value.inputs[1:]]
            self.nodes.append(subgraphs.conditional(name_of(value.inputs[0]), branches, name_of(value)))
        elif value.op == "Loop":
            loop = Loop.of(value)
            operands, split = _loop_operands(loop), 2 + len(loop.carried)
            subgraphs.add_loop(
                self.nodes,
                inputs=[name_of(x) for x in operands[:split]],
                outputs=self._results(value, len(loop.carried) + len(loop.collected)),
                iteration=name_of(loop.iteration),
                carried=[self._info(state) for state in loop.carried],
                body_outputs=[self._info(x) for x in operands[split:]],
            )
