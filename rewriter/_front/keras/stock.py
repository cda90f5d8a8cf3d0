"""The objects that a config may name: those that come with Keras and do nothing but compute."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Sequence
from typing import Any

from google.protobuf import json_format

from rewriter._front.keras.architecture import MODELS, Config
from rewriter._front.tensorflow import safety
from rewriter._front.tensorflow.tf_import import tensorflow

# These load code or other files.
_NEVER = ("Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer", "Layer")
# Many projects wrote a class of such a name before Keras had one. Keras's own always has these keys.
_HALLMARKS = {
    "Attention": {"use_scale"},
    "AdditiveAttention": {"use_scale"},
    "MultiHeadAttention": {"key_dim", "attention_axes"},
    "LayerNormalization": {"axis", "center"},
    "GroupNormalization": {"groups", "center"},
    "Normalization": {"axis"},
}
_RENAMED = {"OrthogonalInitializer": "Orthogonal", "IdentityInitializer": "Identity"}
_OPERATIONS = ("numpy", "nn", "math", "linalg", "image")  # in Keras 3
_CORE_OPERATIONS = (
    "Cast", "ConvertToTensor", "Slice", "SliceUpdate", "Scatter", "ScatterUpdate", "StopGradient", "Unstack",
)  # fmt: skip
_UNEXPORTED = {
    (2, "Functional"): "tf_keras.src.engine.functional",
    (2, "TFOpLambda"): "tf_keras.src.layers.core.tf_op_layer",
    (2, "SlicingOpLambda"): "tf_keras.src.layers.core.tf_op_layer",
    (2, "TensorFlowOpLayer"): "tf_keras.src.engine.base_layer",
    (3, "Functional"): "keras.src.models.functional",
}
_ACTIVATIONS = (
    "relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "sigmoid", "tanh", "softplus", "softsign", "softmax",
    "log_softmax",
)  # fmt: skip
_PURE_MODULES = (
    "array_ops", "array_ops_stack", "math_ops", "nn_ops", "nn_impl", "clip_ops", "special_math_ops", "sort_ops",
    "manip_ops", "linalg_ops", "linalg_impl", "bitwise_ops", "random_ops", "tensor_getitem_override",
    "tensor_math_operator_overrides", "override_binary_operator", "tensor_conversion", "ops", "fft_ops", "spectral_ops",
    "shape_ops", "window_ops", "dct_ops", "mfcc_ops", "reconstruction_ops", "image_ops_impl", "check_ops",
)  # fmt: skip


class Stock:
    def __init__(self, keras: Any, generation: int) -> None:
        self._keras, self._generation = keras, generation

    def find(self, name: str, config: Config) -> type | None:
        """The model, layer, operation or dtype policy of this name, if the config can be one of it."""
        if name in _NEVER or not _HALLMARKS.get(name, set()) <= config.keys():
            return None
        keras = self._keras
        if module := _UNEXPORTED.get((self._generation, name)):
            return getattr(importlib.import_module(module), name)
        if name in MODELS:
            return getattr(keras, name)
        if self._generation == 2:
            return _class_in([keras.layers, keras.mixed_precision], name)
        packages = ("core",) if name in _CORE_OPERATIONS else _OPERATIONS
        operation = _class_in([importlib.import_module(f"keras.src.ops.{package}") for package in packages], name)
        operation = operation if operation and issubclass(operation, keras.Operation) else None
        is_layer = "trainable" in config  # Add, Multiply and Softmax are both
        layer = _class_in([keras.layers, keras.dtype_policies], name)
        return (layer or operation) if is_layer else (operation or layer)

    def initializer(self, name: str) -> type | None:
        return _class_in([self._keras.initializers], _RENAMED.get(name, name))

    def activation_of_tensorflow(self, name: str, module: str) -> Any:
        """Keras 3 stores `activation=tf.nn.relu` by the module that defines it."""
        functions = (getattr(tensorflow().nn, each) for each in _ACTIVATIONS)
        return next((each for each in functions if (each.__module__, each.__name__) == (module, name)), None)

    def is_activation(self, name: str) -> bool:
        if not name.isidentifier() or name in ("get", "serialize", "deserialize"):
            return False
        try:
            return inspect.isfunction(self._keras.activations.get(name))
        except (ValueError, TypeError):
            return False


def _class_in(modules: Sequence[Any], name: str) -> type | None:
    return next(filter(inspect.isclass, (getattr(module, name, None) for module in modules)), None)


def reason_against(name: str, config: Config) -> str | None:
    """Why a layer that comes with Keras must not be made from this config."""
    if isinstance(config.get("vocabulary"), str):
        return f"reads its vocabulary from the file '{config['vocabulary']}'"
    if name == "TensorFlowOpLayer":
        return _objection_to_node(config["node_def"])
    if name in ("TFOpLambda", "SlicingOpLambda") and not _is_pure(str(config.get("function"))):
        return f"calls tf.{config.get('function')}, which is not known to do nothing but compute"
    return None


def _objection_to_node(described: Config) -> str | None:
    """It is parsed as Keras will parse it, since protobuf takes several spellings."""
    node = json_format.ParseDict(described, tensorflow().compat.v1.NodeDef())
    for op in (node.op, *safety.functions_named(node)):
        if reason := safety.danger_of(op):
            return f"runs the op {op}, which {reason}"
    if safety.calls_functions(node.op):
        return f"runs the op {node.op}, which calls a function that no Keras file holds"
    return None


def _is_pure(symbol: str) -> bool:
    from tensorflow.python.util.tf_export import get_symbol_from_name

    function = get_symbol_from_name(symbol)
    if "raw_ops." in symbol:
        op = symbol.rpartition(".")[2]
        return not safety.danger_of(op) and not safety.calls_functions(op)
    module = getattr(function, "__module__", "").rpartition(".")[2].removeprefix("gen_")
    return module in _PURE_MODULES and hasattr(function, "_tf_fallback_dispatchers")
