"""A loop's body runs once a step, so what does not depend on the state is done before it, for all steps at once."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from rewriter._fold.objections import are_safe_in_a_loop
from rewriter._fold.over_time import in_a_loop
from rewriter._ir import build, ops, walk
from rewriter._ir.loop import Loop, items
from rewriter._ir.program import Program
from rewriter._ir.sizes import fixed_part
from rewriter._ir.value import Value
from rewriter._repeat.likeness import may_fail

# For each product with weights: the axis of the weights that meets the last axis of its operand.
_PRODUCTS = {ops.MatMul: 0, ops.Conv2D: 2, ops.Conv3D: 3}


def lift_inputs(program: Program) -> None:
    """Each counted loop that reads sequences comes out as a scan of them."""
    program.change([ops.Loop], _as_a_scan)


def _as_a_scan(whole: Value) -> Value | None:
    loop = Loop.of(whole)
    if not is_counted(loop) or not are_safe_in_a_loop(loop.body()):
        return None
    return _lifted(_with_products_apart(loop), whole).value


def is_counted(loop: Loop) -> bool:
    passed_on = (*loop.carried, *loop.collected)
    are_tensors = all(value.dtype is not None and value.shape is not None for value in passed_on)
    return bool(loop.condition.fill and loop.carried) and are_tensors


def _with_products_apart(loop: Loop) -> Loop:
    """[x, h] @ W + b becomes (x @ W1 + b) + h @ W2."""
    body = loop.body()
    users = walk.users_of(body)
    stateful = walk.reach(loop.carried, users.__getitem__)
    for product in (value for value in body if _joins_input_and_state(value, stateful)):
        with product.beside():
            ahead, recurrent = (_share(product, stateful, wanted) for wanted in (False, True))
            total = product
            is_inner = len(users[product]) == 1 and product not in (*loop.following, *loop.collected)
            if is_inner and (user := users[product][0]).op is ops.Add and user.shape == product.shape:
                for bias in (x for x in user.inputs if not loop.varies(x)):
                    total, ahead = user, ahead + bias
            return _with_products_apart(loop.replaced({total: recurrent + ahead}))
    return loop


def _joins_input_and_state(value: Value, stateful: Collection[Value]) -> bool:
    if value.op not in _PRODUCTS or len(value.inputs) != 2 or value.attrs.get("data_format", b"").startswith(b"NC"):
        return False
    joined, weights = value.inputs
    if joined.op is not ops.Concat or weights.const is None or weights.rank != _PRODUCTS[value.op] + 2:
        return False
    is_whole_axis = joined.attrs["axis"] + 1 == joined.rank and joined.size(-1) == weights.size(-2)
    return is_whole_axis and bool(build.spans(joined)) and len({part in stateful for part in joined.inputs}) == 2


def _share(product: Value, stateful: Collection[Value], of_the_state: bool) -> Value:
    joined, weights = product.inputs
    chosen = [(x, span) for x, span in zip(joined.inputs, build.spans(joined)) if (x in stateful) == of_the_state]
    rows = [row for _, span in chosen for row in range(*span)]
    operand = build.concat([part for part, _ in chosen], joined.attrs["axis"])
    return product.definition.remade(operand, product.graph.const(weights.array.take(rows, _PRODUCTS[product.op])))


def _lifted(loop: Loop, original: Value) -> Loop:
    graph, body = loop.count.graph, loop.body()
    sequences = dict(zip(loop.items, loop.sequences))
    if not sequences:
        sequences[loop.iteration] = build.cast(loop.times, loop.iteration.dtype)
    always = set(walk.ordered([*loop.following, *loop.collected], lambda value: _always_needs(value, loop)))
    for value in body:
        is_guarded = value not in always and may_fail(value)
        is_nested = not value.loops <= {loop.key, *original.loops}
        if not (is_guarded or is_nested or value in sequences) and (sequence := _for_all_steps(value, loop, sequences)):
            sequences[value] = sequence
    roots = [*loop.following, *loop.collected]
    inside = walk.ordered(roots, lambda value: value.inputs if loop.varies(value) and value not in sequences else ())
    read = [value for value in inside if value in sequences]
    if not set(read) - {loop.iteration}:
        return loop
    steps = graph.op(ops.Steps, *(sequences[value] for value in read))
    return loop.replaced(dict(zip(read, items(steps, loop.key))), steps)


def _always_needs(value: Value, loop: Loop) -> Sequence[Value]:
    """A branch, or an inner loop's body, may never run."""
    if not loop.varies(value):
        return ()
    return value.inputs[:1] if value.op in (ops.Choose, ops.Loop) else value.inputs


def _for_all_steps(value: Value, loop: Loop, sequences: Mapping[Value, Value]) -> Value | None:
    if value.op is ops.Dim or value.op.has_results or _grows(value, sequences):
        return None
    sequence = in_a_loop(loop, value, sequences.get)
    if sequence is None or sequence.shape is None or fixed_part(sequence.shape[1:]) != fixed_part(value.dims):
        return None
    return sequence


def _grows(value: Value, sequences: Collection[Value]) -> bool:
    """A step's input, spread over a memory, could be too large to keep for all steps."""
    spreads = value.op.is_elementwise or value.op in (ops.Tile, ops.BroadcastTo)
    return spreads and (value.rank or 0) > 2 and all(x.shape != value.shape for x in value.inputs if x in sequences)
