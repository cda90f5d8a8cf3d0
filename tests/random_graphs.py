"""Small random graphs. A recipe is plain numbers, so that a failing one shrinks."""

import contextlib
import random

import numpy as np
from hypothesis import strategies as st

from support import graph, tf, v1

FLOATS = [0.0, 1.0, -1.0, 0.5, -2.5, 1.5, 1e-6, -1e-4, 30.0, -30.0]
INTEGERS = [0, 1, -1, 2, -2, 3, -7, 5, 2**24 + 1, -(2**24) - 3]


class Picker:
    """Draws a step's operands from the tensors so far, and its attributes."""

    def __init__(self, pool, seed):
        self.pool, self.random = pool, random.Random(seed)

    def of(self, *choices):
        return self.random.choice(choices)

    def tensor(self, kinds="fi", ranks=range(5)):
        fitting = [x for x in self.pool if np.dtype(x.dtype.as_numpy_dtype).kind in kinds and x.shape.rank in ranks]
        return self.random.choice(fitting[-4:] if self.random.random() < 0.7 else fitting)

    def array(self, kinds="fi", rank=1):
        return self.tensor(kinds, range(rank, 5))

    def axis(self, x, extra=0):
        return self.random.randrange(-x.shape.rank - extra, x.shape.rank + extra)

    def axes(self, x):
        return self.random.sample(range(x.shape.rank), self.random.randint(1, x.shape.rank))

    def const(self, *shape, dtype=tf.float32):
        numbers = np.random.default_rng(self.random.getrandbits(32)).normal(0, 1 if dtype.is_floating else 4, shape)
        return tf.constant(numbers.astype(dtype.as_numpy_dtype))

    def like(self, x):
        """A tensor that broadcasts against `x`."""
        others = [y for y in self.pool if y.dtype == x.dtype and y.shape.is_compatible_with(x.shape)]
        last = [] if not x.shape.rank or x.shape[-1] is None else [x.shape[-1]]
        if x.dtype == tf.bool:
            return self.of(*others)
        return self.of(*others, self.const(dtype=x.dtype), self.const(*last, dtype=x.dtype))

    def number(self, low=-3, high=4):
        """An int32 scalar: a constant, a size, or a value that only the run tells."""
        size = tf.shape(self.array())[0]
        seen = tf.reshape(self.pool[2], [-1])[0]
        return self.of(*[self.random.randrange(low, high)] * 2, size % (high - low) + low, seen % (high - low) + low)


def unary(kinds, *functions):
    return lambda p: p.of(*functions)(p.tensor(kinds))


def binary(kinds, *functions):
    def step(p):
        x = p.tensor(kinds)
        return p.of(*functions)(*p.random.sample([x, p.like(x)], 2))

    return step


def on(kinds="fi", rank=1):
    return lambda function: lambda p: function(p, p.array(kinds, rank))


@on("fib")
def strided_slice(p, x):
    def item():
        bound = lambda: p.of(None, None, p.number(-7, 7))  # noqa: E731
        step = p.of(None, None, 1, -1, 2, -2, 3, p.number(-1, 1) * 4 + 2)
        return p.of(slice(bound(), bound(), step), slice(bound(), bound(), step), slice(None), None, p.number(-1, 1))

    items = [item() for _ in range(p.random.randint(1, x.shape.rank))]
    if p.of(True, False):
        items.insert(p.random.randint(0, len(items)), ...)
    return x[tuple(items)]


@on("fib")
def gather(p, x):
    axis, shared = p.random.randrange(x.shape.rank), 0
    indices = p.tensor("i", range(3))
    if axis and p.of(True, False):
        shared, indices = 1, tf.range(tf.shape(x)[0])[:, None] + [[1, 0, 2]]
    return tf.gather(x, tf.cast(indices, tf.int32) % tf.shape(x)[axis], axis=axis, batch_dims=shared)


@on("f", 3)
def window_1d(p, x):
    stride, padding, width = p.of(1, 1, 2, 3), p.of("SAME", "VALID"), p.of(1, 2, 3)
    x = tf.ensure_shape(tf.cast(x, tf.float32), [None] * 3)
    if p.of(True, False):
        return p.of(tf.nn.max_pool1d, tf.nn.avg_pool1d)(x, width, stride, padding)
    y = tf.nn.conv1d(x, p.const(width, x.shape[-1], 3), stride, padding, dilations=p.of(1, 2) if stride == 1 else 1)
    return tf.nn.relu(y + p.const(3))


@on("f", 3)
def window_2d(p, x):
    x = tf.cast(x, tf.float32)
    x = tf.stack([x, -x], -1) if x.shape.rank == 3 else x
    strides, padding, size = [1, *[p.of(1, 1, 2, 3)] * 2, 1], p.of("SAME", "VALID"), (p.of(1, 2, 3), p.of(1, 2))
    return p.of(
        lambda: tf.nn.conv2d(
            x, p.const(*size, x.shape[-1], 2), strides, p.of(padding, [[0, 0], [1, 0], [0, 2], [0, 0]])
        ),
        lambda: tf.nn.depthwise_conv2d(x, p.const(*size, x.shape[-1], 2), strides, padding),
        lambda: tf.nn.max_pool2d(x, size, strides, padding),
        lambda: tf.nn.avg_pool2d(x, size, strides, padding),
    )()


@on("f", 2)
def einsum(p, x):
    width = x.shape[-1]
    return p.of(
        lambda: tf.einsum("...i,ij->...j", x, p.const(width, 2, dtype=x.dtype)),
        lambda: tf.einsum("...i,jki->...kj", x, p.const(2, 3, width, dtype=x.dtype)),
        lambda: tf.einsum("...ti,...si->...ts", x, x),
        lambda: tf.einsum("a...B->B...", x),
        lambda: tf.matmul(x, x, transpose_b=True),
        lambda: tf.tensordot(x, p.const(width, 3, dtype=x.dtype), 1),
    )()


@on("f", 3)
def normalise(p, x):
    x = tf.cast(x, tf.float32)[:, None]
    scale, offset, is_training = p.const(x.shape[-1]), p.const(x.shape[-1]), p.of(True, False)
    stored = {} if is_training else {"mean": p.const(x.shape[-1]), "variance": p.const(x.shape[-1]) ** 2}
    return v1.nn.fused_batch_norm(x, scale, offset, **stored, epsilon=0.1, is_training=is_training)[0]


@on("fi")
def pad(p, x):
    margins = [[p.of(0, 0, 1), p.of(0, 0, 1, 2)] for _ in x.shape]
    mode = p.of("CONSTANT", "CONSTANT", "REFLECT", "SYMMETRIC")
    if mode == "CONSTANT":
        margins[-1][0] = p.number(0, 3)
    return tf.pad(x, margins, mode, p.of(0, 2) if mode == "CONSTANT" else 0)


@on("fi", 2)
def reverse_sequence(p, x):
    time, rows = p.random.sample(range(x.shape.rank), 2)
    return tf.reverse_sequence(x, tf.range(tf.shape(x)[rows]) % (tf.shape(x)[time] + 1), time, rows)


def cast(p):
    x, dtype = p.tensor("fib"), p.of(tf.float32, tf.float32, tf.float64, tf.int32, tf.int64, tf.int16, tf.bool)
    if x.dtype.is_floating and not dtype.is_floating:
        x = tf.clip_by_value(x + 0.123, -99, 99)
    return tf.cast(x, dtype)


m = tf.math
STEPS = {
    "smooth": unary(
        "f", tf.tanh, tf.sigmoid, m.erf, m.erfc, m.expm1, m.softplus, m.softsign, tf.nn.elu, tf.nn.selu, m.atan, m.asinh
    ),
    "bounded": lambda p: p.of(m.sin, m.cos, m.tan, m.sinh, m.cosh, m.asin, m.acos, m.atanh, m.exp, m.log1p)(
        tf.tanh(p.tensor("f")) * 0.9
    ),
    "positive": lambda p: p.of(m.sqrt, m.rsqrt, m.log, m.reciprocal, m.acosh, m.log1p)(tf.abs(p.tensor("f")) + 1.5),
    "kinked": unary(
        "f", tf.nn.relu, tf.nn.relu6, tf.nn.leaky_relu, tf.nn.gelu, lambda x: tf.nn.gelu(x, True), tf.nn.silu
    ),
    "steps": lambda p: p.of(m.floor, m.ceil, m.round, m.rint, m.sign, m.is_nan, m.is_inf, m.is_finite)(
        p.pool[p.of(0, 1)]
    ),
    "signed": unary("fi", tf.negative, tf.abs, tf.square, tf.nn.relu, tf.zeros_like, tf.ones_like),
    "arithmetic": binary("fi", tf.add, tf.subtract, tf.multiply, tf.maximum, tf.minimum, m.squared_difference),
    "integer division": binary("i", m.floordiv, m.floormod, tf.truncatediv, tf.truncatemod),
    "float division": lambda p: p.of(
        tf.divide, m.floordiv, m.floormod, m.divide_no_nan, m.multiply_no_nan, m.atan2, m.xdivy, tf.truncatemod
    )(p.pool[0], p.of(p.pool[1], 0.75, -2.0)),
    "power": lambda p: tf.abs(p.tensor("f")) ** p.of(2, 1.5),
    "sum of many": on()(lambda p, x: tf.add_n([x, -x * 2, x])),
    "compare": binary("i", tf.less, tf.less_equal, tf.greater, tf.greater_equal, tf.equal, tf.not_equal),
    "compare floats": lambda p: p.of(tf.less, tf.less_equal, tf.greater_equal, tf.equal)(
        p.pool[0], p.of(p.pool[1], 0.0)
    ),
    "logic": binary("b", tf.logical_and, tf.logical_or, m.logical_xor, tf.equal),
    "select": on("fib")(lambda p, x: tf.where(p.tensor("b"), x, p.like(x))),
    "cast": cast,
    "reduce": on()(
        lambda p, x: p.of(tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min)(x, p.axes(x), p.of(True, False))
    ),
    "product": on()(lambda p, x: tf.reduce_prod(tf.clip_by_value(x, -2, 2), p.axis(x))),
    "any": on("b")(lambda p, x: p.of(tf.reduce_any, tf.reduce_all)(x, p.axes(x))),
    "rank": lambda p: p.of(tf.argmax, tf.argmin)(
        x := p.of(p.pool[0], p.array("i")), p.axis(x), p.of(tf.int32, tf.int64)
    ),
    "top k": lambda p: p.of(*m.top_k(p.of(p.pool[0], p.array("i")), p.number(1, 3))),
    "cumsum": on()(lambda p, x: tf.cumsum(x, p.axis(x), p.of(True, False), p.of(True, False))),
    "softmax": on("f")(lambda p, x: p.of(tf.nn.softmax, tf.nn.log_softmax)(x, p.axis(x))),
    "strided slice": strided_slice,
    "slice": on()(
        lambda p, x: tf.slice(x, [p.number(0, 2), *[0] * (x.shape.rank - 1)], [p.of(-1, 1), *[-1] * (x.shape.rank - 1)])
    ),
    "split": on()(lambda p, x: p.of(*tf.split(x, p.of(2, [1, -1], [p.number(0, 2), -1]), p.axis(x)))),
    "unstack": on()(lambda p, x: p.of(*tf.unstack(x, axis=p.axis(x)))),
    "gather": gather,
    "gather nd": on("fib", 2)(lambda p, x: tf.gather_nd(x, tf.constant([[0, 1], [2, 0]]) % tf.shape(x)[:2])),
    "one hot": lambda p: tf.one_hot(
        x := tf.cast(p.tensor("i", range(3)), p.of(tf.int32, tf.int64)),
        p.number(1, 5),
        *p.of((), (2, -1)),
        axis=p.of(-1, 0, x.shape.rank),
    ),
    "transpose": on("fib")(lambda p, x: tf.transpose(x, p.random.sample(range(x.shape.rank), x.shape.rank))),
    "reshape": on("fib")(
        lambda p, x: tf.reshape(x, p.of([-1], [tf.shape(x)[0], -1], [-1, 1, tf.shape(x)[-1]], tf.shape(x)[::-1]))
    ),
    "expand": on("fib")(lambda p, x: tf.expand_dims(x, p.axis(x, 1))),
    "squeeze": on("fib")(lambda p, x: tf.squeeze(x[:1], 0)),
    "reverse": on("fib")(lambda p, x: tf.reverse(x, p.axes(x))),
    "reverse sequence": reverse_sequence,
    "join": on("fib")(lambda p, x: p.of(tf.concat, tf.stack)([x, p.like(x), x][: p.of(2, 3)], p.axis(x))),
    "tile": on("fib")(lambda p, x: tf.tile(x, [p.number(1, 3) for _ in x.shape])),
    "broadcast": on("fib")(lambda p, x: tf.broadcast_to(x, tf.concat([[p.number(1, 3)], tf.shape(x)], 0))),
    "pad": pad,
    "sizes": on("fib")(
        lambda p, x: p.of(tf.shape(x), tf.size(x), tf.rank(x), -tf.shape(x)[0] // 2, tf.fill(tf.shape(x), 2.0))
    ),
    "range": lambda p: tf.range(p.number(-3, 1), p.number(1, 6), p.of(1, 2)),
    "einsum": einsum,
    "window 1-D": window_1d,
    "window 2-D": window_2d,
    "normalise": normalise,
}


def recipes(steps=STEPS):
    seeds = st.integers(0, 999)
    return st.tuples(seeds, st.lists(st.tuples(st.sampled_from(sorted(steps)), seeds), min_size=1, max_size=6))


def build(recipe, steps=STEPS, control_flow_v2=True):
    """The graph, its outputs' names, and two feeds of different sizes. A step that does not fit is passed over."""
    seed, chosen = recipe
    choices = random.Random(seed)
    rows, length, width = choices.choice([None, 2, 1]), choices.choice([None, 5, 4]), choices.choice([1, 3, 4])
    with graph(control_flow_v2) as made:
        shapes = {"a": (rows, length, width), "b": (rows, length, width), "n": (rows, length)}
        pool = [v1.placeholder(tf.int32 if name == "n" else tf.float32, shape, name) for name, shape in shapes.items()]
        pool.append(pool[2] > 0)
        for name, own_seed in chosen:
            with contextlib.suppress(ValueError, TypeError, IndexError):
                result = tf.convert_to_tensor(steps[name](Picker(pool, own_seed)))
                if result.shape.rank is not None and result.shape.rank < 5:
                    pool.append(result)
        names = [tf.identity(x, "y").name for x in pool[4:]]
    numbers, feeds = np.random.default_rng(seed), []
    for free_rows, free_length in ((3, 6), (choices.choice([1, 2]), choices.choice([1, 3, 7]))):
        shape = (rows or free_rows, length or free_length, width)
        floats = [
            np.where(numbers.random(shape) < 0.3, numbers.choice(FLOATS, shape), numbers.normal(size=shape))
            for _ in "ab"
        ]
        feeds.append(
            {
                "a:0": np.float32(floats[0]),
                "b:0": np.float32(floats[1]),
                "n:0": np.int32(numbers.choice(INTEGERS, shape[:2])),
            }
        )
    return made, names, feeds
