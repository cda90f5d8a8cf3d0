"""What the rules for TFLite's ops share."""

from __future__ import annotations

from collections.abc import Callable

from rewriter._front.tflite.schema import name_in
from rewriter._ir import build, ops
from rewriter._ir.build import apply
from rewriter._ir.ops.definition import NoFormError
from rewriter._ir.value import Value
from rewriter._lower.common.arithmetic import clipped
from rewriter._source.graph import Node

_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "NONE": lambda x: x,
    "RELU": lambda x: apply(ops.Relu, x),
    "RELU6": lambda x: apply(ops.Relu6, x),
    "RELU_N1_TO_1": lambda x: clipped(x, -1, 1),
    "TANH": lambda x: apply(ops.Tanh, x),
}


def activation_of(node: Node) -> str:
    return name_in("ActivationFunctionType", node.attrs.get("fusedActivationFunction", 0))


def with_activation(node: Node, x: Value) -> Value:
    if (name := activation_of(node)) not in _ACTIVATIONS:
        raise NoFormError(f"has the activation {name}, which has no ONNX form")
    return _ACTIVATIONS[name](x)


def times_weights(x: Value, weights: Value) -> Value:
    """TFLite keeps a matrix as [units, inputs]."""
    return x @ build.transpose(build.with_rank(weights, 2), (1, 0))


def biased(x: Value, bias: Value | None) -> Value:
    return x if bias is None or bias.shape == (0,) else x + bias
