"""The `Writer` that ops' definitions get. It shares equal nodes and constants, and evens out onnxruntime's types."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import ArrayLike

from rewriter._ir import ops
from rewriter._ir.ops.definition import NeedsFloat32Error, NoFormError, Tensor
from rewriter._ir.value import BOOL, FLOAT32, INT32, INT64, TEXT, DType, Value


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_RESULT_TYPES = {
    **dict.fromkeys(_names("Less LessOrEqual Greater GreaterOrEqual Equal IsNaN"), BOOL),
    **dict.fromkeys(_names("Shape ArgMax ArgMin"), INT64),
}
# What onnxruntime lacks: these ops on narrow and unsigned integers, and those on float64.
_ON_WIDE_INTEGERS = _names("""
    Add Sub Mul Div Pow Max Min Neg Clip Where ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ArgMax ArgMin CumSum
    TopK MatMul Einsum Pad Range
""")
_WIDER = {
    **{np.dtype(name): INT32 for name in ("bool", "int8", "uint8", "int16", "uint16")},
    **{np.dtype(name): INT64 for name in ("uint32", "uint64")},
}
_ON_FLOAT32 = _names("Asin Acos Atan Erf Conv AveragePool")
_ML_OPSET = "ai.onnx.ml", 2
_SHARED_BYTES = 256  # smaller constants are shared by content here, and larger ones were as values


class OpsetTooLowError(Exception):
    def __init__(self, opset: int) -> None:
        super().__init__(opset)
        self.opset = opset


def data_type(dtype: DType) -> ir.DataType:
    return ir.DataType.STRING if dtype.kind == "O" else ir.DataType.from_numpy(dtype)


def dtype_of(tensor: Tensor) -> DType | None:
    if tensor is None or tensor.dtype is None:
        return None
    return TEXT if tensor.dtype.is_string() else tensor.dtype.numpy()


class GraphWriter:
    def __init__(self, main: ir.Graph, opset: int, allows_float32: bool) -> None:
        self.opset, self.graph, self._main, self._allows_float32 = opset, main, main, allows_float32
        self.tensors: ChainMap[Value, Tensor] = ChainMap()
        self.narrowed: set[str] = set()  # the ONNX ops that compute a float64 in float32
        self._nodes: ChainMap[object, list[Tensor]] = ChainMap()
        self._constants: dict[object, Tensor] = {}

    @contextlib.contextmanager
    def inside(self, graph: ir.Graph) -> Iterator[None]:
        outer = self.graph, self.tensors, self._nodes
        self.graph, self.tensors, self._nodes = graph, self.tensors.new_child(), self._nodes.new_child()
        yield
        self.graph, self.tensors, self._nodes = outer

    def require(self, opset: int) -> None:
        if opset > self.opset:
            raise OpsetTooLowError(opset)

    def of(self, value: Value) -> Tensor:
        if value.const is None:
            if value not in self.tensors:
                raise NoFormError(f"needs a result of '{value.name}' ({value.kind}) that has no ONNX form")
            return self.tensors[value]
        if value.fill is not None and value.const.size > 1 << 16:
            return self.op("Expand", self.const(value.fill, value.dtype), self.ints(*value.const.shape))
        if value not in self._constants:
            self._constants[value] = self.const(value.const)
        return self._constants[value]

    def const(self, contents: ArrayLike, dtype: DType | None = None) -> Tensor:
        array = np.asarray(contents, dtype)
        is_small = array.dtype != object and array.nbytes <= _SHARED_BYTES
        key = (array.dtype, array.shape, array.tobytes()) if is_small else object()
        if key not in self._constants:
            name = f"constant{len(self._constants)}"
            if array.dtype == object:
                data: Any = ir.StringTensor(list(array.flat), shape=ir.Shape(array.shape), name=name)
            else:
                data = ir.Tensor(array, name=name)
            self._constants[key] = ir.val(name, data.dtype, data.shape, const_value=data)
            self._main.register_initializer(self._constants[key])
        return self._constants[key]

    def ints(self, *numbers: int) -> Tensor:
        return self.const(numbers, INT64)

    def cast(self, x: Tensor, dtype: DType | None) -> Tensor:
        assert dtype is not None
        if dtype_of(x) == dtype:
            return x
        if x.is_initializer() and not x.is_graph_input() and x.const_value.size <= 64 and dtype.kind != "O":
            return self.const(x.const_value.numpy().astype(dtype))
        return self.several("Cast", [dtype], x, to=data_type(dtype).value)[0]

    def in_float32(self, x: Tensor, op_type: str) -> Tensor:
        self._narrow(op_type)
        return self.cast(x, FLOAT32)

    def _narrow(self, op_type: str) -> None:
        if not self._allows_float32:
            raise NeedsFloat32Error(f"computes in float64, for which onnxruntime has no {op_type}")
        self.narrowed.add(op_type)

    def sizes(self, vector: Value) -> Tensor:
        """Sizes are int32 in the source and int64 here, so those that are only passed on are not cast at all."""
        if vector.const is not None:
            return self.ints(*vector.const.ravel())
        if vector.op is ops.Cast and vector.inputs[0].dtype == INT32:
            return self.sizes(vector.inputs[0])
        if vector.op is ops.Shape:
            return self.op("Shape", self.of(vector.inputs[0]))
        if vector.op is ops.Dim:
            return self.op("Gather", self.op("Shape", self.of(vector.inputs[0])), self.ints(vector.attrs["axis"]))
        if vector.op in (ops.Stack, ops.Concat, ops.ExpandDims) and vector.rank == 1:
            parts = [self.sizes(part) for part in vector.inputs]
            return self.op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]
        wide = self.cast(self.of(vector), INT64)
        return wide if vector.rank == 1 else self.op("Reshape", wide, self.ints(-1))

    def op(self, op_type: str, /, *inputs: Tensor | float | None, **attrs: Any) -> Tensor:
        data = inputs[1:] if op_type == "Where" else inputs
        dtype = next(dtype_of(x) for x in data if isinstance(x, ir.Value))
        operands = [self.const(x, dtype) if isinstance(x, int | float) else x for x in inputs]
        return self.several(op_type, [_RESULT_TYPES.get(op_type, dtype)], *operands, **attrs)[0]

    def several(self, op_type: str, dtypes: Sequence[DType | None], /, *inputs: Tensor, **attrs: Any) -> list[Tensor]:
        first = 1 if op_type == "Where" else 0
        own = dtype_of(inputs[first]) if inputs else None
        if op_type in _ON_FLOAT32 and own == np.float64:
            self._narrow(op_type)
            other = FLOAT32
        elif op_type in _ON_WIDE_INTEGERS and own is not None and own in _WIDER:
            other = _WIDER[own]
        else:
            return self._node(op_type, dtypes, inputs, attrs)
        operands = [self.cast(x, other) if k >= first and dtype_of(x) == own else x for k, x in enumerate(inputs)]
        results = self._node(op_type, [other if dtype == own else dtype for dtype in dtypes], operands, attrs)
        return [self.cast(result, dtype) for result, dtype in zip(results, dtypes)]

    def _node(
        self, op_type: str, dtypes: Sequence[DType | None], inputs: Sequence[Tensor], attrs: Mapping[str, Any]
    ) -> list[Tensor]:
        is_shared = not op_type.startswith(("Random", "Multinomial", "Bernoulli", "Dropout", "If", "Loop", "Identity"))
        key = (op_type, len(dtypes), *inputs, repr(attrs)) if is_shared else object()
        if key not in self._nodes:
            node = ir.node(op_type, inputs, dict(sorted(attrs.items())), num_outputs=len(dtypes), graph=self.graph)
            for result, dtype in zip(node.outputs, dtypes):
                if dtype is not None:
                    result.dtype = data_type(dtype)
            self._nodes[key] = list(node.outputs)
        return self._nodes[key]

    def ml(self, op_type: str, dtype: DType, /, *inputs: Tensor, **attrs: Any) -> Tensor:
        self._main.opset_imports.setdefault(*_ML_OPSET)
        [result] = self._node(op_type, [dtype], inputs, attrs)
        result.producer().domain = _ML_OPSET[0]
        return result

    def inline(self, model: bytes, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        proto = onnx.load_from_string(model)
        if next(entry.version for entry in proto.opset_import if not entry.domain) < self.opset:
            try:
                proto = onnx.version_converter.convert_version(proto, self.opset)
            except (RuntimeError, onnx.shape_inference.InferenceError) as error:
                raise NoFormError("has no ONNX form above opset 18") from error
        graph = ir.from_proto(proto).graph
        results, nodes = list(graph.outputs), list(graph)
        if any(x.dtype == ir.DataType.DOUBLE for x in graph.inputs) and any(map(_casts_to_float32, nodes)):
            self._narrow(next((node.op_type for node in nodes if node.op_type != "Cast"), "such op"))
        given = {old: inputs[old.name or ""] for old in graph.inputs if not old.is_initializer()}
        given |= {old: self.const(_array(old)) for old in graph.initializers.values()}
        graph.outputs.clear()
        graph.remove(nodes)
        for old, new in given.items():
            old.replace_all_uses_with(new)
        for node in nodes:
            self._main.opset_imports.setdefault(node.domain, graph.opset_imports[node.domain])
            for result in node.outputs:
                result.shape = None  # its free sizes have names of tf2onnx's
        self.graph.extend(nodes)
        return [given.get(result, result) for result in results]


def _casts_to_float32(node: ir.Node) -> bool:
    return node.op_type == "Cast" and node.attributes.get_int("to") == ir.DataType.FLOAT


def _array(initializer: ir.Value) -> Any:
    assert initializer.const_value is not None
    array = initializer.const_value.numpy()
    return array.astype(object) if array.dtype.kind == "S" else array
