"""A copy of the graph in which ops do otherwise what TensorFlow leaves open: how they round, and what they draw."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rewriter._base.variations import UNIT, Variation, fixed_draws
from rewriter._front.tensorflow.ops import families
from rewriter._front.tensorflow.reference.edits import respell, results_of
from rewriter._front.tensorflow.reference.stand_ins import call_numpy, numpy_token
from rewriter._front.tensorflow.tf_import import op_definition, tensorflow
from rewriter._ir.value import Array
from rewriter._source.reference import UnavailableError

_FLOAT32, _FLOAT64, _INT32 = 1, 2, 3
_SEEDED = ("StatelessRandom", "StatelessTruncated", "StatelessMultinomial", "StatelessShuffle")


def _summed(error: float, x: Array) -> Array:
    """A sum of whole numbers, such as a length, is exact in any order."""
    return np.where(x == np.round(x), x, x * np.float32(1 + error))


def _approximated(error: float, x: Array) -> Array:
    return np.asarray(x * np.float32(1 + error))


def _squashed(error: float, x: Array) -> Array:
    """Runtimes compute a tanh from an exponential, so its error does not shrink with its result."""
    return np.where(x == 0, x, x + np.float32(error))


_ROUNDINGS: dict[str, Callable[[float, Array], Array]] = {
    **dict.fromkeys(("Sum", "Mean", "Cumsum", "AddN", "MatMul", "BatchMatMul", "BatchMatMulV2"), _summed),
    **dict.fromkeys(("Einsum", "AvgPool", "Conv2D", "Conv3D", "DepthwiseConv2dNative"), _summed),
    **dict.fromkeys(("Exp", "Log", "Log1p", "Sigmoid", "Softmax", "LogSoftmax", "Softplus", "Rsqrt"), _approximated),
    **dict.fromkeys(("Sin", "Cos", "Erf", "Atan2"), _approximated),
    "Tanh": _squashed,
}


def _cast(dtype: np.dtype[Any], is_high: bool, x: Array) -> Array:
    """TensorFlow does not say what a float past the integer's range becomes."""
    limits = np.iinfo(dtype)
    fits = (np.trunc(x) >= limits.min) & (np.trunc(x) < float(limits.max + 1))
    return np.where(fits, np.where(fits, x, 0).astype(dtype), dtype.type(limits.max if is_high else limits.min))


def _drawn(is_normal: bool, dtype: np.dtype[Any], shape: Array) -> Array:
    return np.resize(fixed_draws(is_normal), shape).astype(dtype)


def _likeliest(dtype: np.dtype[Any], logits: Array, count: Array) -> Array:
    return np.repeat(logits.argmax(1)[:, None], count, 1).astype(dtype)


def vary(graph_def: Any, variation: Variation, keep_alive: list[object]) -> None:
    @functools.cache
    def token(function: Callable[..., Array], *arguments: object) -> bytes:
        return numpy_token(functools.partial(function, *arguments), keep_alive)

    random = np.random.default_rng(0)
    for function in (None, *graph_def.library.function):
        body = function.node_def if function else graph_def.node
        for node in body if variation.fixes_draws else ():
            _fix_draws(node, token)
        if variation.rounding:
            _round_otherwise(body, function, variation.rounding, random, token)


def _numpy_type(code: int) -> np.dtype[Any]:
    return np.dtype(tensorflow().as_dtype(code).as_numpy_dtype)


def _fix_draws(node: Any, token: Callable[..., bytes]) -> None:
    if node.op not in (*families.UNIFORM, *families.NORMAL, "Multinomial"):
        is_seeded = node.op.startswith(_SEEDED) and "GetKey" not in node.op and "GetAlg" not in node.op
        if node.op in families.RANDOM or is_seeded:
            raise UnavailableError(f"the draws of '{node.name}' ({node.op}) cannot be turned off")
        return
    definition = op_definition(node.op)
    types = {attr.name: attr.default_value.type for attr in definition.attr} | {k: v.type for k, v in node.attr.items()}
    first, result = types[definition.input_arg[0].type_attr], results_of(node, definition)[0][1]
    if node.op == "Multinomial":
        call_numpy(node, token(_likeliest, _numpy_type(result)), node.input[:2], [first, _INT32], result)
    else:
        drawn = token(_drawn, node.op in families.NORMAL, _numpy_type(result))
        call_numpy(node, drawn, node.input[:1], [first], result)


def _round_otherwise(
    body: Any, function: Any, units: int, random: np.random.Generator, token: Callable[..., bytes]
) -> None:
    """Each op hands its name to a follower, so that its readers and the check see the other result."""
    spellings, added = {}, []
    for node in body:
        if node.op in _ROUNDINGS and "T" in node.attr and node.attr["T"].type == _FLOAT32:
            old = results_of(node, op_definition(node.op))[0][0]
            added.append(copy.deepcopy(node))
            added[-1].name += "/exact"
            exact = old.replace(node.name, added[-1].name, 1) if function else added[-1].name
            call = token(_ROUNDINGS[node.op], units * UNIT * random.choice([-1, 1]))
            call_numpy(node, call, [exact], [_FLOAT32], _FLOAT32)
        elif node.op == "Cast" and _casts_a_float_to_an_integer(node):
            old, source, target = f"{node.name}:y:0", node.attr["SrcT"].type, node.attr["DstT"].type
            call_numpy(node, token(_cast, _numpy_type(target), units > 0), node.input[:1], [source], target)
        else:
            continue
        spellings[old] = f"{node.name}:output:0"
    body.extend(added)
    if function:  # where a result is named after its op's argument
        respell(body, function, spellings)


def _casts_a_float_to_an_integer(node: Any) -> bool:
    return node.attr["SrcT"].type in (_FLOAT32, _FLOAT64) and tensorflow().as_dtype(node.attr["DstT"].type).is_integer
