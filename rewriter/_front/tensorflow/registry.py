"""TensorFlow's op registry: the truth about the results of any op. Asking it imports TensorFlow."""

from __future__ import annotations

from typing import Any

import numpy as np

from rewriter._front.tensorflow.library import op_definition, tensorflow
from rewriter._front.tensorflow.load.attributes import ForeignType, FunctionName, array_of, decode, dtype_of
from rewriter._front.tensorflow.load.graph import Node
from rewriter._ir.value import DType


def result_names(op: str) -> list[str]:
    definition = op_definition(op)
    return [] if definition is None else [argument.name for argument in definition.output_arg]


def result_types(node: Node) -> list[DType | ForeignType | None]:
    """An op that TensorFlow does not know is taken to have one result."""
    definition = op_definition(node.op)
    if definition is None:
        return [None]
    attrs = {attr.name: decode(attr.default_value) for attr in definition.attr} | node.attrs
    types: list[DType | ForeignType | None] = []
    for argument in definition.output_arg:
        if argument.type_list_attr:
            types += attrs[argument.type_list_attr] or ()
        else:
            count = attrs[argument.number_attr] or 0 if argument.number_attr else 1
            types += [attrs[argument.type_attr] if argument.type_attr else dtype_of(argument.type)] * count
    return types


def encode_attributes(node: Node, proto: Any) -> None:
    """Put a node's attributes back into a NodeDef."""
    tf = tensorflow()
    from tensorflow.python.framework import op_def_library

    def encoded(item: Any, kind: str) -> Any:
        if kind.startswith("list("):
            return [encoded(each, kind[5:-1]) for each in item]
        if isinstance(item, FunctionName):
            raise ValueError("it calls a function")
        if isinstance(item, ForeignType | np.dtype):
            return tf.as_dtype(item.number if isinstance(item, ForeignType) else item)
        if kind == "tensor":
            return tf.make_tensor_proto(array_of(item, node.name))
        return tf.TensorShape(item) if kind == "shape" else item

    for attr in (attr for attr in op_definition(node.op).attr if attr.name in node.attrs):
        value = encoded(node.attrs[attr.name], attr.type)
        proto.attr[attr.name].CopyFrom(op_def_library.value_to_attr_value(value, attr.type, attr.name))
