"""Variables, and what each op that touches one means. Read, compute, write chains are built from these."""

from rewriter.patterns import Expr, op, variable, variable_read, variable_write

resources = variable("VarHandleOp", "VAR_HANDLE")
references = variable("VariableV2", "Variable", by_reference=True)


@variable_read("ReadVariableOp", "READ_VARIABLE")
def read(value: Expr) -> Expr:
    return value


@variable_read("ResourceGather")
def read_rows(value: Expr, indices: Expr) -> Expr:
    return op.GatherV2(value, indices, 0)


@variable_read("ResourceGatherNd")
def read_at(value: Expr, coordinates: Expr) -> Expr:
    return op.GatherNd(value, coordinates)


@variable_read("VariableShape")
def read_shape(value: Expr) -> Expr:
    return op.Shape(value)


@variable_read("VarIsInitializedOp", "IsVariableInitialized")
def is_initialised(value: Expr) -> Expr:
    return op.Equal(0, 0)  # a converted variable always is


@variable_write("AssignVariableOp", "Assign", "ASSIGN_VARIABLE")
def assign(old: Expr, value: Expr) -> Expr:
    return value


@variable_write("AssignAddVariableOp", "AssignAdd")
def assign_add(old: Expr, value: Expr) -> Expr:
    return old + value


@variable_write("AssignSubVariableOp", "AssignSub")
def assign_sub(old: Expr, value: Expr) -> Expr:
    return old - value


@variable_write("ResourceStridedSliceAssign", "StridedSliceAssign")
def assign_slice(old: Expr, begin: Expr, end: Expr, strides: Expr, value: Expr) -> Expr:
    return op.TensorStridedSliceUpdate(old, begin, end, strides, value)


@variable_write("ResourceScatterNdUpdate", "ScatterNdUpdate")
def assign_at(old: Expr, coordinates: Expr, values: Expr) -> Expr:
    return op.TensorScatterUpdate(old, coordinates, values)


@variable_write("ResourceScatterNdAdd", "ScatterNdAdd")
def add_at(old: Expr, coordinates: Expr, values: Expr) -> Expr:
    return op.TensorScatterAdd(old, coordinates, values)


@variable_write("ResourceScatterNdSub", "ScatterNdSub")
def subtract_at(old: Expr, coordinates: Expr, values: Expr) -> Expr:
    return op.TensorScatterSub(old, coordinates, values)


@variable_write("ResourceScatterNdMin", "ScatterNdMin")
def lower_at(old: Expr, coordinates: Expr, values: Expr) -> Expr:
    return op.TensorScatterMin(old, coordinates, values)


@variable_write("ResourceScatterNdMax", "ScatterNdMax")
def raise_at(old: Expr, coordinates: Expr, values: Expr) -> Expr:
    return op.TensorScatterMax(old, coordinates, values)


def _rows(indices: Expr) -> Expr:
    return op.ExpandDims(indices, -1)


@variable_write("ResourceScatterUpdate", "ScatterUpdate")
def assign_rows(old: Expr, indices: Expr, values: Expr) -> Expr:
    return op.TensorScatterUpdate(old, _rows(indices), values)


@variable_write("ResourceScatterAdd", "ScatterAdd")
def add_to_rows(old: Expr, indices: Expr, values: Expr) -> Expr:
    return op.TensorScatterAdd(old, _rows(indices), values)


@variable_write("ResourceScatterSub", "ScatterSub")
def subtract_from_rows(old: Expr, indices: Expr, values: Expr) -> Expr:
    return op.TensorScatterSub(old, _rows(indices), values)


@variable_write("ResourceScatterMin", "ScatterMin")
def lower_rows(old: Expr, indices: Expr, values: Expr) -> Expr:
    return op.TensorScatterMin(old, _rows(indices), values)


@variable_write("ResourceScatterMax", "ScatterMax")
def raise_rows(old: Expr, indices: Expr, values: Expr) -> Expr:
    return op.TensorScatterMax(old, _rows(indices), values)


@variable_write("ResourceScatterMul", "ScatterMul")
def multiply_rows(old: Expr, indices: Expr, values: Expr) -> Expr:
    return op.TensorScatterMul(old, _rows(indices), values)


@variable_write("ResourceScatterDiv", "ScatterDiv")
def divide_rows(old: Expr, indices: Expr, values: Expr) -> Expr:
    return op.Div(old, op.TensorScatterMul(op.OnesLike(old), _rows(indices), values))
