"""A TFLite file as the schema's objects, with every index and size in it checked."""

from __future__ import annotations

import contextlib
import itertools
import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rewriter._base import limits
from rewriter._base.errors import ConversionError, LoadError, first_line
from rewriter._base.files import read_bytes
from rewriter._front.tflite.schema import numpy_type, schema, type_name
from rewriter._ir.value import Array

ABSENT = -1  # in place of an optional operand
_MOST_OPS, _MOST_TYPES = 1024, 64  # with room for those that are newer than the schema
_DAMAGE = (struct.error, ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


@contextlib.contextmanager
def blamed_on(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = "an offset leads outside it" if isinstance(error, struct.error) else first_line(error)
        raise LoadError(
            f"'{path}' is a TFLite model that is truncated or damaged: {cause}.",
            "Copy or download it again, in binary mode.",
        ) from error


def read_flatbuffer(path: Path) -> Any:
    """Each list in it is a Python list, even an empty one."""
    data = read_bytes(path)
    with blamed_on(path):
        root = schema().Model.GetRootAs(data, 0)
        count = root.SubgraphsLength()
        for graph in map(root.Subgraphs, range(count)):  # before they are unpacked, since they may share their bytes
            count += graph.TensorsLength() + graph.OperatorsLength()
            _require(count <= len(data), "it claims more tensors than it has bytes")
        limits.check_nodes(count)
        model = schema().ModelT.InitFromObj(root)
        _listed(model, "subgraphs", "buffers", "operatorCodes", "signatureDefs")
        _require(model.subgraphs, "it has no graph")
        for buffer in model.buffers:
            if getattr(buffer, "offset", 0) > 1:
                buffer.data, buffer.offset = np.frombuffer(data, np.uint8, buffer.size, buffer.offset), 0
        _require(all(0 <= code.builtinCode < _MOST_OPS for code in model.operatorCodes), "an op has no valid code")
        for graph in model.subgraphs:
            _check_graph(model, graph)
        for signature in model.signatureDefs:
            _listed(signature, "inputs", "outputs")
            tensors = model.subgraphs[signature.subgraphIndex].tensors
            _require(all(end.tensorIndex < len(tensors) for end in signature.inputs + signature.outputs), "a signature")
    return model


def _listed(table: Any, *fields: str) -> None:
    for field in fields:
        items = getattr(table, field)
        setattr(table, field, items.tolist() if isinstance(items, np.ndarray) else items or [])


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def _check_graph(model: Any, graph: Any) -> None:
    _listed(graph, "tensors", "inputs", "outputs", "operators")
    named = graph.inputs + graph.outputs
    for operator in graph.operators:
        _listed(operator, "inputs", "outputs")
        _require(operator.opcodeIndex < len(model.operatorCodes), "an op is not in its table")
        named += operator.outputs + [index for index in operator.inputs if index != ABSENT]
    _require(all(0 <= index < len(graph.tensors) for index in named), "it names a tensor that it does not have")
    for tensor in graph.tensors:
        _listed(tensor, "shape", "shapeSignature")
        _require(tensor.buffer < max(len(model.buffers), 1), "it names a buffer that it does not have")
        _require(min(tensor.shape, default=0) >= -1 and len(tensor.shape) < 32, "a tensor has no valid shape")
        _require(0 <= tensor.type < _MOST_TYPES, "a tensor has no valid type")
        if tensor.isVariable:
            limits.check_constant(tensor.shape, 4, text(tensor.name))


def text(stored: bytes | str | None) -> str:
    return stored.decode(errors="replace") if isinstance(stored, bytes) else stored or ""


def shape_of(tensor: Any) -> tuple[int | None, ...]:
    return tuple(None if size < 0 else size for size in tensor.shapeSignature or tensor.shape)


def constant(model: Any, tensor: Any) -> Array | None:
    stored = model.buffers[tensor.buffer].data if model.buffers else None
    if getattr(tensor, "externalBuffer", 0):
        raise LoadError(f"The tensor '{text(tensor.name)}' lies in another file.", "Export the model as one file.")
    if stored is None or not len(stored):
        return None
    data, dtype = np.asarray(stored, np.uint8), numpy_type(tensor.type)
    if dtype is None or tensor.sparsity:
        form = "sparse" if tensor.sparsity else f"of type {type_name(tensor)}"
        raise ConversionError(
            f"The constant '{text(tensor.name)}' is {form}, which is not supported.", "Export the model in float32."
        )
    if dtype.kind == "O":
        return _strings(data.tobytes()).reshape(tensor.shape)
    _require(len(data) == math.prod(tensor.shape) * dtype.itemsize, f"'{text(tensor.name)}' does not fit its shape")
    return np.require(data.view(dtype.newbyteorder("<")), dtype, "A").reshape(tensor.shape)


def store(model: Any, tensor: Any, array: Array) -> None:
    """In a buffer of its own, since tensors may share one."""
    model.buffers.append(buffer := schema().BufferT())
    buffer.data, tensor.buffer = np.ascontiguousarray(array).reshape(-1).view(np.uint8), len(model.buffers) - 1


def _strings(data: bytes) -> Array:
    """Their count, the offset of each and of the end, and then the bytes."""
    (count,) = struct.unpack_from("<I", data)
    edges = np.frombuffer(data, "<i4", count + 1, 4).tolist()
    return np.array([data[start:stop] for start, stop in itertools.pairwise(edges)], object)
