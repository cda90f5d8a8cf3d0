"""Variables, and what each op that touches one means. Read, compute, write chains are built from these."""

from rewriter.patterns import Expr, op, variable, variable_read, variable_write

variables = variable("VarHandleOp", "VariableV2", "Variable")


@variable_read("ReadVariableOp")
def read(value: Expr) -> Expr:
    return value


@variable_read("ResourceGather")
def read_rows(value: Expr, indices: Expr) -> Expr:
    return op.GatherV2(value, indices, 0)


@variable_write("AssignVariableOp", "Assign")
def assign(old: Expr, value: Expr) -> Expr:
    return value


@variable_write("AssignAddVariableOp", "AssignAdd")
def assign_add(old: Expr, value: Expr) -> Expr:
    return old + value


@variable_write("AssignSubVariableOp", "AssignSub")
def assign_sub(old: Expr, value: Expr) -> Expr:
    return old - value
