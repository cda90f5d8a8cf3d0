"""TensorFlow's op registry: the truth about the results of any op. Asking it waits for TensorFlow's import."""

from __future__ import annotations

import functools
from typing import Any

from rewriter._front.tensorflow import host
from rewriter._front.tensorflow.load import schema
from rewriter._front.tensorflow.load.attributes import decode, dtype_of
from rewriter._front.tensorflow.tf_import import raw_op_names, serialised_definition
from rewriter._ir.value import DType
from rewriter._source.graph import ForeignType, Node

_known: dict[str, Any] = {}  # an unknown op is asked about again, since its library may have been loaded since


def definition_of(op: str) -> Any:
    """None for an op that TensorFlow does not know."""
    if op not in _known:
        with host.working_on(f"the definition of {op}"):
            serialised = host.run(serialised_definition, op)
        if serialised:
            _known[op] = schema.message("OpDef").FromString(serialised)
    return _known.get(op)


@functools.cache
def op_names() -> list[str]:
    with host.working_on("the list of its ops"):
        return host.run(raw_op_names)


def result_names(op: str) -> list[str]:
    definition = definition_of(op)
    return [] if definition is None else [argument.name for argument in definition.output_arg]


def result_types(node: Node) -> list[DType | ForeignType | None]:
    """An op that TensorFlow does not know is taken to have one result."""
    definition = definition_of(node.op)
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
