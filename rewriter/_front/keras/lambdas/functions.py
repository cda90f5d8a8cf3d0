"""All that a Lambda may do. Its file does not hold its global names, so these are read as everyone uses them."""

from __future__ import annotations

import functools
import importlib
import math
import operator
from collections.abc import Callable
from typing import Any

from rewriter._front.keras.lambdas.marshalled import UnreadableError
from rewriter._front.tensorflow.tf_import import tensorflow

# Each has meant the same in every version, and in Keras's old backend and its new ops alike.
_OF_KERAS = """abs argmax argmin cast clip cos exp expand_dims log max maximum mean min minimum ones_like prod relu
    reshape round shape sigmoid sign sin softmax softplus square squeeze stack std sum tanh tile var zeros_like"""
_OF_THE_BACKEND = """batch_flatten concatenate dot epsilon int_shape l2_normalize permute_dimensions pow repeat
    repeat_elements reverse sqrt stop_gradient"""
_OF_THE_OPS = "add concatenate divide flip matmul multiply power repeat sqrt subtract transpose"
_OF_TENSORFLOW = """abs add argmax cast clip_by_value concat cos cumsum divide exp expand_dims identity log matmul
    maximum minimum multiply norm ones_like pad pow reduce_max reduce_mean reduce_min reduce_prod reduce_sum reshape
    reverse shape sigmoid sin split sqrt square squeeze stack stop_gradient subtract tanh tile transpose
    unstack zeros_like
    math.abs math.add math.exp math.l2_normalize math.log math.multiply math.reduce_max math.reduce_mean math.reduce_std
    math.reduce_sum math.sqrt math.square nn.l2_normalize nn.log_softmax nn.relu nn.sigmoid nn.softmax nn.tanh"""

_SPELLINGS = {
    "tensorflow.": "tf.",
    "tf.keras.": "keras.",
    "keras.backend.": "K.",
    "backend.": "K.",
    "keras.ops.": "ops.",
    "numpy.": "np.",
}
CONSTANTS: dict[str, Any] = {"None": None, "True": True, "False": False, "tf.newaxis": None, "np.newaxis": None}
CONSTANTS |= {"np.pi": math.pi, "math.pi": math.pi}
CONSTANTS |= {f"tf.{name}": name for name in ("float32", "int32", "int64")}


def usual_name(name: str) -> str:
    for spelling, usual in _SPELLINGS.items():
        if name.startswith(spelling):
            name = usual + name.removeprefix(spelling)
    return name


def function(name: str, generation: int) -> Callable[..., Any]:
    """In a file of Keras 3, `K` may as well be its ops."""
    home, _, own = usual_name(name).partition(".")
    if home == "tf" and own in _OF_TENSORFLOW.split():  # the old functions take both the old keywords and the new
        return functools.reduce(getattr, own.split("."), tensorflow().compat.v1)
    if home == "K" and own in (_OF_KERAS if generation == 3 else f"{_OF_KERAS} {_OF_THE_BACKEND}").split():
        return getattr(importlib.import_module("tf_keras").backend, own)
    if home == "ops" and generation == 3 and own in f"{_OF_KERAS} {_OF_THE_OPS}".split():
        return getattr(importlib.import_module("keras").ops, own)
    raise UnreadableError(f"calls {name}")


def _arithmetic(compute: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Python's own would also repeat a list, or raise whole numbers to any size."""

    def checked(left: Any, right: Any) -> Any:
        if compute is not operator.add and any(isinstance(x, str | list | tuple) for x in (left, right)):
            raise TypeError("a Lambda computes with a list")
        result = compute(float(left) if compute is operator.pow and isinstance(left, int) else left, right)
        is_long = isinstance(result, str | list | tuple) and len(result) > 64
        if is_long or (isinstance(result, int) and abs(result) >= 2**63):
            raise OverflowError("a Lambda computes too large a constant")
        return result

    return checked


def _divided_in_python_2(left: Any, right: Any) -> Any:
    if tensorflow().is_tensor(left) or tensorflow().is_tensor(right):
        return tensorflow().compat.v1.div(left, right)
    return left // right if isinstance(left, int) and isinstance(right, int) else left / right


OPERATORS = {
    "+": _arithmetic(operator.add),
    "-": _arithmetic(operator.sub),
    "*": _arithmetic(operator.mul),
    "/": _arithmetic(operator.truediv),
    "//": _arithmetic(operator.floordiv),
    "**": _arithmetic(operator.pow),
    "@": _arithmetic(operator.matmul),
    "div": _arithmetic(_divided_in_python_2),
}
