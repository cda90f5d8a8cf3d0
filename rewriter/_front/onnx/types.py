"""ONNX's types, as numpy's."""

from __future__ import annotations

import numpy as np
import onnx

from rewriter._ir.value import DType
from rewriter._source.table import Declared


def declared(kind: onnx.TypeProto) -> Declared:
    tensor = kind.tensor_type
    if tensor.elem_type not in onnx.helper.get_all_tensor_dtypes():
        return None, None
    shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim)
    return numpy_type(tensor.elem_type), shape if tensor.HasField("shape") else None


def numpy_type(number: int) -> DType:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(number))
