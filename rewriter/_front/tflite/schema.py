"""TFLite's published flatbuffer schema, as TensorFlow ships it. It is loaded alone, which saves TensorFlow's import."""

from __future__ import annotations

import functools
import importlib.util
from typing import Any

import numpy as np

from rewriter._front.tensorflow.load.schema import package_folder
from rewriter._ir.value import DType


@functools.cache
def schema() -> Any:
    path = package_folder() / "lite" / "python" / "schema_py_generated.py"
    spec: Any = importlib.util.spec_from_file_location("rewriter_tflite_schema", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@functools.cache
def _names(enumeration: str) -> dict[int, str]:
    return {number: name for name, number in vars(getattr(schema(), enumeration)).items() if name.isupper()}


def name_in(enumeration: str, number: int) -> str:
    return _names(enumeration).get(number, f"number {number}")


def op_name(model: Any, operator: Any) -> str:
    """Older files have only the narrower of the two fields."""
    code = model.operatorCodes[operator.opcodeIndex]
    return name_in("BuiltinOperator", max(code.builtinCode, code.deprecatedBuiltinCode))


def code_for(model: Any, op: str) -> int:
    """Add an op to the model's table, and return its place there."""
    code, number = schema().OperatorCodeT(), getattr(schema().BuiltinOperator, op)
    code.builtinCode = number
    code.deprecatedBuiltinCode = min(number, schema().BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    model.operatorCodes.append(code)
    return len(model.operatorCodes) - 1


def type_name(tensor: Any) -> str:
    return name_in("TensorType", tensor.type)


def numpy_type(number: int) -> DType | None:
    name = name_in("TensorType", number).lower()
    if name == "string":
        return np.dtype(object)
    is_plain = name.rstrip("0123456789") in ("float", "int", "uint", "complex", "bool")
    return np.dtype(name) if is_plain and not name.endswith(("int2", "int4")) else None
