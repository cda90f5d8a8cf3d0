"""Each op's definition against TensorFlow, and its claims about sizes, axes and time against its own `evaluate`."""

import itertools

import numpy as np
import onnx_ir
import onnxruntime
import pytest
from op_cases import CASES, Fixed

from rewriter._base.report import TensorInfo
from rewriter._base.targets import TARGETS
from rewriter._emit.emission import NeedsOpsetError
from rewriter._emit.model import emit
from rewriter._fold.over_time import over_time
from rewriter._fold.recurrence import Recurrent
from rewriter._ir import build, ops, walk
from rewriter._ir.evaluate import annotate
from rewriter._ir.factory import Factory
from rewriter._ir.ops.definition import Fate
from rewriter._ir.program import Program
from rewriter._ir.sizes import fixed_part, substituted
from rewriter._ir.value import FLOAT32, Value
from support import Lstm, assert_agrees, graph, loop, normal, output, placeholder, run_onnx, tf, v1

EACH_CASE = pytest.mark.parametrize("case", CASES, ids=lambda case: case.op.name)
FIXED_AND_FREE = pytest.mark.parametrize("is_free", [False, True], ids=["fixed", "free"])


def arrays_of(case):
    return [np.asarray(x.array if isinstance(x, Fixed) else x) for x in case.operands]


def from_tensorflow(case):
    results = case.in_tensorflow(*arrays_of(case))
    return [np.asarray(each) for each in (results if case.op.has_results else [results])]


def results_of(case, is_free=False):
    """The op itself, which the simplifier has not seen. Its inputs are named by their positions."""
    factory, operands = Factory(), []
    for position, (given, array) in enumerate(zip(case.operands, arrays_of(case))):
        shape = [None if is_free and size > 1 else size for size in array.shape]
        if case.op in ops.CONVOLUTIONS or case.op is ops.GatherNd:
            shape[-1] = array.shape[-1]
        operands.append(
            factory.const(array) if isinstance(given, Fixed) else factory.input(str(position), array.dtype, shape)
        )
    case.op.check_use(operands, case.attrs)
    value = Value(factory, case.op, tuple(operands), case.attrs)
    if case.op.has_results:
        return [factory.output(value, index) for index in range(len(from_tensorflow(case)))]
    annotate(value)
    return [value]


def evaluated(value, arrays):
    with np.errstate(all="ignore"):
        return np.asarray(value.definition.evaluate(*arrays), value.dtype)


def assert_same(got, expected):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "fc":
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5 * np.abs(np.nan_to_num(expected)).mean())
    else:
        assert got.tolist() == expected.tolist()


def run_as_onnx(results, arrays, opset=15):
    inputs = {value.attrs["name"]: value for value in walk.ordered(results) if value.op is ops.Input}
    program = Program(results[0].graph, inputs, {f"y{k}": value for k, value in enumerate(results)})
    infos = {name: TensorInfo(name, None, fixed_part(x.dims)) for name, x in (inputs | program.outputs).items()}
    try:
        model = onnx_ir.to_proto(emit(program, infos, opset, TARGETS["onnxruntime"], False).model)
    except NeedsOpsetError as error:
        return run_as_onnx(results, arrays, error.opset)
    feed = {name: arrays[int(name)] for name in inputs}
    feed |= {name: np.vectorize(bytes.decode, [object])(x) for name, x in feed.items() if x.dtype == object}
    got = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    return [np.vectorize(str.encode, [object])(x) if x.dtype == object else x for x in got]


@EACH_CASE
def test_evaluate_gives_tensorflows_result(case):
    for value, expected in zip(results_of(case), from_tensorflow(case), strict=True):
        assert_same(evaluated(value, arrays_of(case)), expected)


@FIXED_AND_FREE
@pytest.mark.parametrize("case", [case for case in CASES if case.op is not ops.Complex], ids=lambda case: case.op.name)
def test_the_onnx_form_gives_tensorflows_result(case, is_free):
    for got, expected in zip(
        run_as_onnx(results_of(case, is_free), arrays_of(case)), from_tensorflow(case), strict=True
    ):
        assert_same(got, expected)


@FIXED_AND_FREE
@EACH_CASE
def test_the_inferred_sizes_are_the_real_ones(case, is_free):
    arrays = arrays_of(case)
    for value, expected in zip(results_of(case, is_free), from_tensorflow(case), strict=True):

        def real(symbol, expected=expected):
            is_given = symbol.origin.op is ops.Input
            return (arrays[int(symbol.origin.attrs["name"])] if is_given else expected).shape[symbol.axis]

        assert tuple(substituted(size, real) for size in value.dims) == expected.shape


@EACH_CASE
def test_the_fates_of_the_axes(case):
    """Turning a kept axis round turns the result. Turning those that meet in a sum changes nothing."""
    arrays = arrays_of(case)
    for value in results_of(case):
        flows, before = list(value.definition.flows()), evaluated(value, arrays)
        assert len(flows) == sum(array.ndim for array in arrays)
        for claim in {fate for _, _, fate in flows if fate.fate in (Fate.KEPT, Fate.CONTRACTED, Fate.MEASURED)}:
            rolled = list(arrays)
            for position, axis in ((position, axis) for position, axis, fate in flows if fate == claim):
                rolled[position] = np.roll(rolled[position], 1, axis)
            assert_same(evaluated(value, rolled), np.roll(before, 1, claim.to) if claim.fate is Fate.KEPT else before)


@EACH_CASE
def test_over_time_is_the_op_at_each_step(case):
    arrays = arrays_of(case)
    choices = [(False,) if isinstance(given, Fixed) else (False, True) for given in case.operands]
    for value, varying in itertools.product(results_of(case), filter(any, itertools.product(*choices))):
        const = value.graph.const
        later = [np.roll(x, 1, 0) if varies and x.ndim else x for x, varies in zip(arrays, varying)]
        operands = [const(np.stack([a, b, a]) if varies else a) for a, b, varies in zip(arrays, later, varying)]
        if (lifted := over_time(value, varying, operands.__getitem__)) is not None:
            given = {x: constant for x, constant in zip(value.definition.inputs, operands) if x.op is ops.Input}
            assert_same(
                walk.substitute([lifted], given)[0].array,
                np.stack([evaluated(value, step) for step in (arrays, later, arrays)]),
            )


def test_an_op_refuses_an_unknown_attribute_and_a_wrong_number_of_operands():
    x = Factory().input("x", FLOAT32, (2, 3))
    with pytest.raises(TypeError, match="Reverse has no attribute 'axes'"):
        build.apply(ops.Reverse, x, axes=0)
    with pytest.raises(TypeError, match="Add does not take 3 operands"):
        build.apply(ops.Add, x, x, x)


# These have no `evaluate`. Each graph is converted, and must make the ops that are listed with it.


def a_cell_in_a_loop(x):
    return loop(Lstm(), x)[0]


def a_loop_without_a_cell(x):
    return loop(lambda step, states: [tf.sin(step * states[0])], x, [x[:, 0] + 1])[0]


def a_branch(x):
    return tf.cond(x[0, 0, 0] > 0, lambda: tf.squeeze(x[:1]) * 2, lambda: tf.squeeze(x[1:2]) - 1)


def uneven_lists(x):
    items = tf.raw_ops.TensorListSplit(tensor=x[0], element_shape=[-1, 3], lengths=tf.constant([1, 3], "int64"))
    items = tf.raw_ops.TensorListResize(input_handle=items, size=3)
    items = tf.raw_ops.TensorListSetItem(input_handle=items, index=2, item=x[1])
    return tf.raw_ops.TensorListConcat(input_handle=items, element_dtype="float32", element_shape=[None, 3])[0]


def scattered_lists(x):
    items = tf.TensorArray(tf.float32, 0, dynamic_size=True).scatter(tf.argsort(x[0, :, 0]), x[1])
    return items.stack() + tf.cast(items.size(), "float32")


def a_table(x):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1, 2], [0.5, 4.0]), -1.0)
    return table.lookup(tf.cast(x * 4, "int32"))


def an_op_without_a_definition(x):
    return tf.nn.lrn(x[None], 1)


def slices_that_may_mean_the_length(x):
    steps = loop(Lstm(), x[:, :, :3])[0]
    return steps[:, :, :, None][:, :, 3:] * tf.cast(tf.shape(x)[1], "float32")


GRAPHS = {
    a_cell_in_a_loop: (ops.Input, ops.Output, ops.Dim, ops.Onnx, ops.Absent, Recurrent),
    a_loop_without_a_cell: (ops.Loop, ops.Iteration, ops.Carried, ops.Steps, ops.Item),
    a_branch: (ops.Choose, ops.SqueezeAll),
    uneven_lists: (ops.SplitList, ops.ListResize, ops.ListSet, ops.ListLengths, ops.ListConcat),
    scattered_lists: (ops.EmptyList, ops.FullList, ops.ListScatter, ops.ListLength, ops.ListGather),
    a_table: (ops.Table,),
    an_op_without_a_definition: (ops.Foreign,),
    slices_that_may_mean_the_length: (ops.Measure, ops.Cap, ops.From),
}
DRAWS = {
    ops.RandomUniform: (lambda x: tf.random.uniform(tf.shape(x)), 0.5, 12**-0.5),
    ops.RandomStandardNormal: (lambda x: tf.random.normal(tf.shape(x)), 0, 1),
    ops.Multinomial: (lambda x: tf.random.categorical(x + np.log([0.2, 0.8]), 2), 0.8, 0.4),
}


@pytest.fixture
def made_ops(monkeypatch):
    made, make = set(), Factory.op
    monkeypatch.setattr(
        Factory, "op", lambda self, op, *inputs, **attrs: made.add(op) or make(self, op, *inputs, **attrs)
    )
    return made


@pytest.mark.parametrize("function", GRAPHS, ids=lambda function: function.__name__)
def test_an_op_without_a_value_in_numpy(convert, made_ops, function):
    frees_time = function is slices_that_may_mean_the_length
    with graph() as made:
        output(function(placeholder("x", None, 4 if frees_time else None, 3)))
        v1.tables_initializer()
    report = convert(made, "skipped", outputs="y", dynamic_time=frees_time, verify=False)
    assert made_ops >= set(GRAPHS[function])
    assert_agrees(report, made, *({"x:0": sign * normal(2, 4, 3)} for sign in (1, -1, 1)))


@pytest.mark.parametrize("op", DRAWS, ids=lambda op: op.name)
def test_a_draw_has_tensorflows_distribution(convert, made_ops, op):
    function, mean, spread = DRAWS[op]
    with graph() as made:
        output(function(placeholder("x", None, 2)))
    drawn = run_onnx(convert(made, "skipped", verify=False).target, {"x:0": np.zeros((20_000, 2), FLOAT32)})["y:0"]
    assert op in made_ops
    assert (drawn.mean(), drawn.std()) == pytest.approx((mean, spread), abs=0.03)


def test_every_op_has_a_case():
    tried = {case.op for case in CASES} | {op for listed in GRAPHS.values() for op in listed} | DRAWS.keys()
    assert set(ops.Op.defined.values()) - tried == {ops.Const}  # which is no more than its array
