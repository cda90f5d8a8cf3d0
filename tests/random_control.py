"""Steps with branches, loops, lists and variables for the random graphs."""

import numpy as np
from random_graphs import Picker, on

from support import tf, v1


def flag(p):
    return p.of(tf.greater(p.number(0, 2), 0), tf.reshape(p.pool[0], [-1])[0] > 0, tf.reshape(p.pool[3], [-1])[-1])


def change(p, depth=1):
    """A function that keeps a float tensor's shape, and may hold further control flow."""
    seed, factor = p.random.getrandbits(32), p.of(0.5, -1.0, 0.25)
    plain = [tf.tanh, lambda x: x * factor + 1.0, lambda x: x - tf.reduce_max(tf.abs(p.pool[1])) * 0.25, tf.identity]
    nested = [lambda x, step=step: step(Picker(p.pool, seed), x, depth - 1) for step in (branch, repeat, switch)]
    return p.of(*plain, *nested[: 3 * (depth > 0)])


def branch(p, x, depth=1):
    def side(first, second, scale):
        return lambda: (first(x), second(x), tf.constant(scale))

    sides = [side(change(p, depth), change(p, 0), p.of(1.0, 2.0)) for _ in "ab"]
    first, second, scale = tf.cond(flag(p), *sides)
    return first * scale + second


def switch(p, x, depth=1):
    branches = [(lambda function: lambda: function(x))(change(p, depth)) for _ in range(p.of(1, 2, 3, 5))]
    return tf.switch_case(tf.identity(p.number(-2, 6)), branches)


def repeat(p, x, depth=1):
    body, count, stride, stops = change(p, depth), p.number(-1, 4), p.of(1, 2), p.of(True, False)

    def going(step, y):
        return (step < count) & (tf.reduce_sum(tf.cast(y > 0.1, tf.int32)) > 1 if stops else True)

    return tf.while_loop(going, lambda step, y: (step + stride, tf.ensure_shape(body(y), x.shape)), (0, x))[1]


@on("f")
def guarded_index(p, x):
    index = p.number(0, 9)

    def inside():
        row = tf.gather(x, index)
        return row + 1.0, row * 2.0

    return tf.add(*tf.cond(index < tf.shape(x)[0], inside, lambda: (tf.reduce_sum(x, 0),) * 2))


@on("f")
def higher_order(p, x):
    body = change(p)

    def step(state, item):
        return tf.ensure_shape(body(state) * 0.5 + item, item.shape)

    start = p.of(None, tf.reduce_sum(x, 0))
    return p.of(
        lambda: tf.map_fn(body, x),
        lambda: tf.foldl(step, x, start),
        lambda: tf.foldr(step, x, start),
        lambda: tf.scan(step, x, start),
        lambda: tf.scan(step, x, start, reverse=True),
    )()


def read_out(p, items, count):
    return p.of(
        items.stack,
        items.concat,
        lambda: items.read(count - 1),
        lambda: items.read(0),
        lambda: items.gather([count - 1, 0]),
        lambda: tf.convert_to_tensor(items.size()),
    )()


@on("f", 2)
def filled_list(p, x):
    count, body, grows, reads_back = tf.shape(x)[0], change(p), p.of(True, False), p.of(True, False)
    place = p.of(lambda k: k, lambda k: count - 1 - k, lambda k: (k + 1) % count)
    items = tf.TensorArray(tf.float32, 0 if grows else count, dynamic_size=grows, clear_after_read=False)
    first = p.of(0, 1) if not reads_back else 1
    items = items.write(place(0), x[0]) if first else items

    def step(k, items):
        item = body(x[k]) + (items.read(place(k - 1)) * 0.5 if reads_back else 0.0)
        return k + 1, items.write(place(k), item)

    end = count - p.of(0, 0, 1)
    return read_out(p, tf.while_loop(lambda k, _: k < end, step, (first, items))[1], count)


@on("f", 2)
def scattered_list(p, x):
    count = tf.shape(x)[0]
    items = tf.TensorArray(tf.float32, count + 1, clear_after_read=False).scatter(tf.range(count)[::-1] + 1, x)
    if p.of(True, False):
        items = tf.cond(flag(p), lambda: items.write(0, x[-1] * 2.0), lambda: items.write(0, x[0] + 1.0))
    return read_out(p, items, count + 1)


@on("f")
def ragged_list(p, x):
    cut, body = p.number(0, 2), change(p, 0)
    parts = tf.TensorArray(tf.float32, 2, infer_shape=False, clear_after_read=False)
    parts = parts.split(x, tf.cast([cut, tf.shape(x)[0] - cut], tf.int64))
    start = (0, tf.TensorArray(tf.float32, 2, infer_shape=False))
    mapped = tf.while_loop(lambda k, _: k < 2, lambda k, out: (k + 1, out.write(1 - k, body(parts.read(k)))), start)[1]
    return tf.ensure_shape(p.of(mapped.concat, parts.concat, lambda: mapped.read(0))(), [None, *x.shape[1:]])


@on("f")
def growing(p, x):
    shapes = (tf.TensorShape([]), tf.TensorShape([None, *x.shape[1:]]))
    count, body = p.number(0, 3), change(p, 0)
    return tf.while_loop(lambda k, _: k < count, lambda k, y: (k + 1, tf.concat([y, body(y[-1:])], 0)), (0, x), shapes)[
        1
    ]


def write(p, variable, depth):
    """A function that writes to the variable, and returns a number once it has."""
    seed = p.random.getrandbits(32)
    values = tf.tanh(tf.reshape(p.pool[0], [-1])[0] + p.const(2, 3))
    row, rows = p.number(0, 4), tf.stack([p.number(0, 4), p.number(0, 4)])
    apart, places = tf.stack([row, (row + 1) % 4]), tf.stack([rows, rows % 3], 1)
    plain = [
        lambda: v1.assign(variable, tf.concat([values, values * 2.0], 0)),
        lambda: v1.assign_add(variable, tf.concat([values, values], 0)),
        lambda: variable[row].assign(values[0]),
        lambda: variable[::-2, :].assign(values),
        lambda: v1.scatter_update(variable, apart, values),
        lambda: v1.scatter_add(variable, rows, values),
        lambda: v1.scatter_sub(variable, rows, tf.constant(1.5)),
        lambda: v1.scatter_mul(variable, rows, values),
        lambda: v1.scatter_div(variable, rows, values + 2.0),
        lambda: v1.scatter_max(variable, rows, values),
        lambda: v1.scatter_min(variable, row, values[0]),
        lambda: v1.scatter_nd_add(variable, places, values[:, 0]),
        lambda: v1.scatter_nd_update(variable, apart[:, None], values),
    ]

    def after(effect, then=lambda: tf.constant(1)):
        with tf.control_dependencies([effect]):
            return then()

    def inner(offset):
        return lambda: write(Picker(p.pool, seed + offset), variable, depth - 1)()

    def in_a_loop():
        count = p.number(0, 3)
        return tf.while_loop(lambda k, _: k < count, lambda k, _: (k + inner(0)(), k), (0, 0))[0] * 0 + 1

    nested = [
        lambda: tf.cond(flag(p), inner(0), inner(1)),
        lambda: tf.cond(flag(p), inner(0), lambda: tf.constant(1)),
        lambda: after(inner(0)(), inner(1)),
        in_a_loop,
    ]
    return p.of(*nested) if depth and p.of(True, True, False) else lambda: after(p.of(*plain)())


def written_variable(p):
    is_resource = tf.compat.v1.control_flow_v2_enabled() or p.of(True, False)
    variable = v1.Variable(np.arange(12, dtype="float32").reshape(4, 3) / 6, use_resource=is_resource)
    with tf.control_dependencies([write(p, variable, 2)()]):
        return variable.read_value() + tf.reshape(p.pool[1], [-1])[0]


CONTROL = {
    "branch": on("f", 0)(branch),
    "switch": on("f", 0)(switch),
    "repeat": on("f", 0)(repeat),
    "guarded index": guarded_index,
    "higher order": higher_order,
    "filled list": filled_list,
    "scattered list": scattered_list,
    "ragged list": ragged_list,
    "growing": growing,
    "variable": written_variable,
}
