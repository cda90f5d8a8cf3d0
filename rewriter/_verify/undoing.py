"""Running the simple ops in front of a layer backwards: which input gives a tensor the values that are wanted.

NaN stands for an element on which nothing depends.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np
import onnx

from rewriter._ir.value import Array
from rewriter._ir.walk import ordered
from rewriter._verify.structure import attributes

_Undo = Callable[[Array, Array], Array]  # from the wanted result and the other operand, the operand

_KEEP_THE_LEVEL = ("Identity", "Cast", "Abs", "Relu", "LeakyRelu", "Elu", "Clip", "Max", "Min", "Where", "Tanh")
_OF_THE_FIRST: dict[str, _Undo] = {
    **dict.fromkeys((*_KEEP_THE_LEVEL, "Sigmoid", "Softplus", "Round", "Floor"), lambda y, _: y),
    "Add": np.subtract,
    "Sub": np.add,
    "Mul": np.divide,
    "Div": np.multiply,
    "Pow": lambda y, power: np.abs(y) ** (1 / power),
    "Neg": lambda y, _: -y,
    "Log": lambda y, _: np.exp(y),
    "Exp": lambda y, _: np.log(np.abs(y)),
    "Sqrt": lambda y, _: y * y,
}
_OF_THE_SECOND = _OF_THE_FIRST | {"Sub": lambda y, first: first - y, "Div": lambda y, first: first / y}
_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "ReverseSequence")
_MOVES = (*_RESHAPES, "Transpose", "Slice", "Gather", "Split")
_MOST_NODES = 64


class Front:
    """The ops between the inputs and one tensor, as far as they can be undone."""

    def __init__(self, tensor: str, producers: Mapping[str, onnx.NodeProto], data: Collection[str]) -> None:
        """`data` holds the tensors that depend on the inputs."""
        self.tensor, self._producers, self._data = tensor, producers, data
        self.path = ordered([tensor], self._operands)[-_MOST_NODES:]

    def _operands(self, tensor: str) -> list[str]:
        node = self._producers.get(tensor)
        if node and node.op_type in (*_MOVES, "BatchNormalization"):
            return [name for name in node.input[:1] if name in self._data]
        if node and node.op_type in (*_OF_THE_FIRST, "Concat"):
            return [name for name in node.input[node.op_type == "Where" :] if name in self._data]
        return []

    @property
    def needs(self) -> list[str]:
        """The tensors whose present values `inputs_for` must know."""
        nodes = [self._producers[name] for name in self.path if self._operands(name)]
        return [self.tensor, *(name for node in nodes for name in (*node.input, *node.output) if name)]

    def inputs_for(self, wanted: Array, known: Mapping[str, Array]) -> dict[str, Array]:
        targets = {self.tensor: wanted}
        for name in reversed(self.path):
            if name in targets and self._operands(name):
                with np.errstate(all="ignore"):
                    for operand, target in self._undone(name, targets[name], known):
                        earlier = targets.get(operand, np.nan)
                        targets[operand] = np.where(np.isfinite(target), target, earlier)
        return {name: target for name, target in targets.items() if name not in self._producers}

    def _undone(self, name: str, wanted: Array, known: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
        node, operands = self._producers[name], self._operands(name)
        values = [known[each] if each else np.zeros(0, int) for each in node.input]
        if node.op_type in _MOVES:
            target = np.full(values[0].size, np.nan)
            places = _moved(node, name, np.arange(target.size).reshape(values[0].shape), values, known)
            target[places.ravel()] = wanted.ravel()
            yield operands[0], target.reshape(values[0].shape)
        elif node.op_type == "Concat":
            axis = attributes(node)["axis"]
            parts = np.split(wanted, np.cumsum([x.shape[axis] for x in values[:-1]], dtype=int), axis)
            yield from ((each, part) for each, part in zip(node.input, parts) if each in operands)
        elif node.op_type == "BatchNormalization":
            scale, offset, mean, variance = (x.reshape(-1, *[1] * (wanted.ndim - 2)) for x in values[1:])
            spread = np.sqrt(variance + attributes(node).get("epsilon", 1e-5))
            yield operands[0], (wanted - offset) / scale * spread + mean
        elif node.op_type == "Mul" and node.input[0] == node.input[1]:
            yield operands[0], np.sqrt(np.abs(wanted))
        else:
            whole = [each for each in operands if known[each].shape == wanted.shape]
            for operand in whole if node.op_type == "Where" else whole[:1]:
                is_first = operand == node.input[0]
                undo = (_OF_THE_FIRST if is_first else _OF_THE_SECOND)[node.op_type]
                yield operand, undo(wanted, values[-1] if is_first else values[0])


def _moved(node: onnx.NodeProto, result: str, x: Array, values: Sequence[Array], known: Mapping[str, Array]) -> Array:
    """The op, on another first operand."""
    attrs = attributes(node)
    if node.op_type in _RESHAPES:
        return x
    if node.op_type == "Transpose":
        return x.transpose(attrs.get("perm"))
    axis = attrs.get("axis", 0)
    if node.op_type == "Gather":
        return x.take(values[1], axis)
    if node.op_type == "Split":
        ends = np.cumsum([known[name].shape[axis] for name in node.output])
        return np.split(x, ends[:-1], axis)[list(node.output).index(result)]
    bounds = [each.tolist() for each in values[1:]] or [attrs.get(key, []) for key in ("starts", "ends", "axes")]
    starts, stops, axes, steps = bounds + [[]] * (4 - len(bounds))
    index = [slice(None)] * x.ndim
    for k, axis in enumerate(axes or range(len(starts))):
        index[axis] = slice(starts[k], stops[k], steps[k] if steps else 1)
    return x[tuple(index)]
