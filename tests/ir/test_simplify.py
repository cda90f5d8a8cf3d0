import numpy as np
import pytest

from rewriter._ir import build, ops, walk
from rewriter._ir.factory import Factory
from rewriter._ir.value import FLOAT32, INT32


@pytest.fixture
def x():
    return Factory().input("x", FLOAT32, (None, 6, 3))


def test_equal_ops_and_equal_constants_are_one_value(x):
    first, second = (build.apply(ops.Add, x, x.graph.const(np.arange(3, dtype="f"))) for _ in "ab")
    assert first is second


def test_arithmetic_keeps_the_order_of_its_operands_and_gives_a_number_their_type():
    graph = Factory()
    a, b = graph.const([[6, 8]], FLOAT32), graph.const([[2, 4]], FLOAT32)
    result = (-(a - b) / b * 3 + 1) @ graph.const([[1], [10]], FLOAT32)
    assert (result.dtype, result.const.tolist()) == (FLOAT32, [[-25]])


def test_a_flattened_batch_is_recovered(x):
    rows = build.reshape(build.transpose(x, (1, 0, 2)), (-1, 3))
    assert build.reshape(rows, (6, -1, 3)).shape == (6, x.shape[0], 3)


def test_a_size_is_read_from_the_input_and_not_from_an_inner_value(x):
    size = build.take(build.apply(ops.Shape, build.apply(ops.Tanh, build.take(x, 1, 2))), 0, 0)
    assert [value.op for value in walk.ordered([size])] == [ops.Input, ops.Dim]


def test_cutting_a_stack_gives_its_part(x):
    parts = [build.apply(op, x) for op in (ops.Tanh, ops.Relu, ops.Exp)]
    assert build.take(build.transpose(build.stack(parts, 1), (1, 0, 2, 3)), 0, 1) is parts[1]


def test_reversals_cancel_across_a_transpose_and_a_product(x):
    kernel = x.graph.const(np.eye(3, 2, dtype="f"))
    there = build.apply(ops.MatMul, build.transpose(build.reverse(x, 1), (1, 0, 2)), kernel)
    assert build.reverse(there, 0) is build.apply(ops.MatMul, build.transpose(x, (1, 0, 2)), kernel)


def test_a_reversal_does_not_pass_an_operand_that_varies_along_it(x):
    by_position = x.graph.const(np.arange(6, dtype="f").reshape(6, 1))
    assert build.apply(ops.Add, build.reverse(x, 1), by_position).op is ops.Add


def test_ones_that_would_broadcast_are_kept(x):
    column = build.narrow(x, 2, 0, 1)
    assert build.apply(ops.Mul, x, x.graph.const(np.ones(3, "f"))) is x
    assert build.apply(ops.Mul, column, x.graph.const(np.ones(3, "f"))).shape == x.shape


@pytest.mark.parametrize(("keep", "fill"), [(1.0, 1.0), (0.999, None), (0.0, 0.0)])
def test_a_dropout_mask_is_constant_only_if_every_draw_agrees(x, keep, fill):
    noise = build.apply(ops.RandomUniform, build.apply(ops.Shape, x), dtype=FLOAT32)
    assert build.apply(ops.Floor, build.apply(ops.Add, noise, keep)).fill == fill


def test_rewriting_does_not_recurse(x):
    deep = x
    for _ in range(20_000):
        deep = build.apply(ops.Tanh, deep)
    other = x.graph.input("other", FLOAT32, (2, 2))
    assert walk.rewrite([deep], {x: other})[0].shape == (2, 2)


def test_a_range_with_a_limit_that_is_no_scalar_is_not_evaluated(x):
    assert x.graph.op(ops.Range, *(x.graph.const(n, INT32) for n in (0, [3], 1))).const is None


def test_a_cut_has_a_formula_for_its_size_only_if_no_bound_can_lie_outside(x):
    first, second = (build.narrow(build.apply(op, x), 0, 1, None) for op in (ops.Tanh, ops.Exp))
    assert first.shape == second.shape
    assert build.concat([build.narrow(x, 0, 0, 1), first], 0).shape == x.shape
    assert build.is_own_size(build.narrow(x, 0, 2, None), 0)


def test_an_op_on_a_constant_is_evaluated_after_the_same_op_on_an_input_of_its_shape():
    x = Factory().input("x", FLOAT32, (2,))
    assert build.apply(ops.Neg, x).const is None
    assert build.apply(ops.Neg, x.graph.const([1, 2], FLOAT32)).const.tolist() == [-1, -2]
