"""Small TensorFlow graphs for the tests, and ways to run them."""

import contextlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime

from rewriter._front.tensorflow.tf_import import tensorflow
from rewriter.runtime import Stream

tf = tensorflow()
v1 = tf.compat.v1
tf.debugging.disable_traceback_filtering()
_AS_WRITTEN = v1.ConfigProto()  # the optimiser takes longer than any of these graphs
_AS_WRITTEN.graph_options.rewrite_options.disable_meta_optimizer = True

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "fixtures"

_random = np.random.default_rng(0)


@contextlib.contextmanager
def graph(control_flow_v2=True):
    """A new graph, whose random weights do not depend on the tests before it."""
    global _random
    _random = np.random.default_rng(0)
    if not control_flow_v2:
        v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as made:
            yield made
    finally:
        v1.enable_control_flow_v2()


def normal(*shape):
    return _random.normal(0, 0.5, shape).astype(np.float32)


def weights(*shape):
    return tf.constant(normal(*shape))


def placeholder(name, *shape, dtype="float32"):
    return v1.placeholder(dtype, shape, name)


def zeros(x, units):
    return tf.zeros([x.shape[0] or tf.shape(x)[0], units])


def output(value, name="y"):
    return tf.identity(value, name=name)


class Cell:
    """A step function with fixed weights: (x, states) -> states, of which the first is h."""

    gates, states = 1, 1

    def __init__(self, inputs=3, units=4, activation=tf.tanh):
        self.units, self.activation = units, activation
        self.kernel, self.bias = weights(inputs + units, self.gates * units), weights(self.gates * units)

    def products(self, x, h):
        return tf.split(tf.nn.bias_add(tf.concat([x, h], 1) @ self.kernel, self.bias), self.gates, 1)


class Lstm(Cell):
    gates, states = 4, 2

    def __call__(self, x, states):
        i, g, f, o = self.products(x, states[0])
        c = states[1] * tf.sigmoid(f + 1.0) + tf.sigmoid(i) * self.activation(g)
        return [self.activation(c) * tf.sigmoid(o), c]


class Gru(Cell):
    gates = 3

    def __call__(self, x, states):
        r, z, _ = self.products(x, states[0])
        n = self.activation(self.products(x, tf.sigmoid(r) * states[0])[2])
        return [tf.sigmoid(z) * states[0] + (1.0 - tf.sigmoid(z)) * n]


class Rnn(Cell):
    def __call__(self, x, states):
        return [self.activation(self.products(x, states[0])[0])]


def unroll(cell, x, states=None):
    """Each step's h, and the final states. `x` is [batch, time, features], or a list of steps."""
    steps = x if isinstance(x, list) else tf.unstack(x, axis=1)
    states, outputs = states or [zeros(steps[0], cell.units)] * cell.states, []
    for step in steps:
        states = cell(step, states)
        outputs.append(states[0])
    return outputs, states


def loop(cell, x, states=None):
    """The same as a while loop over tensor arrays. The outputs are [batch, time, units]."""
    steps = tf.transpose(x, [1, 0, 2])
    count = tf.shape(steps)[0]
    reads = tf.TensorArray(tf.float32, count).unstack(steps)

    def body(time, written, states):
        following = cell(reads.read(time), states)
        return (
            time + 1,
            written.write(time, following[0]),
            [tf.ensure_shape(a, b.shape) for a, b in zip(following, states)],
        )

    start = (0, tf.TensorArray(tf.float32, count), states or [zeros(x, cell.units)] * cell.states)
    _, written, states = tf.while_loop(lambda time, *_: time < count, body, start)
    return tf.transpose(written.stack(), [1, 0, 2]), states


def simple_model(cell=Lstm, steps=6, batch=None):
    with graph() as made:
        output(tf.stack(unroll(cell(), placeholder("x", batch, steps, 3))[0], 1))
    return made


def unverifiable():
    """A seed fixes TensorFlow's draws, and ONNX cannot repeat them."""
    with graph() as made:
        x = placeholder("x", None, 9)
        output(x + tf.random.stateless_uniform(tf.shape(x), [1, 2]))
    return made


def save(made, path):
    path.write_bytes((made.as_graph_def() if hasattr(made, "as_graph_def") else made).SerializeToString())
    return path


def imported(path):
    with tf.Graph().as_default() as made:
        tf.import_graph_def(v1.GraphDef.FromString(path.read_bytes()), name="")
    return made


def run_tensorflow(made, fetches, feed):
    with v1.Session(graph=made, config=_AS_WRITTEN) as session:
        return session.run(fetches, feed)


def run_onnx(path, feed):
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    return dict(zip([info.name for info in session.get_outputs()], session.run(None, feed)))


def assert_close(got, expected):
    assert np.shape(got) == np.shape(expected)
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=2e-6)


def assert_agrees(report, made, *feeds):
    """TensorFlow itself judges the written file, call after call, on inputs that the verifier did not draw."""
    stream = Stream(report.target)
    with made.as_default(), v1.Session(config=_AS_WRITTEN) as session:
        session.run([*(each.initializer for each in v1.global_variables()), v1.tables_initializer()])
        for feed in feeds:
            feed = {name: np.asarray(x, made.get_tensor_by_name(name).dtype.as_numpy_dtype) for name, x in feed.items()}
            results = stream(feed)
            assert results
            for name, expected in session.run({name: name for name in results}, feed).items():
                assert results[name].dtype == expected.dtype
                if expected.dtype.kind == "f":
                    assert_close(results[name], expected)
                elif expected.dtype == object:
                    assert np.char.encode(results[name].astype(str), "utf-8").tolist() == expected.tolist()
                else:
                    assert results[name].tolist() == expected.tolist()


def python(*arguments, **options):
    """A fresh interpreter, for what must be seen from outside."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **{"cwd": ROOT, "timeout": 300, **options})


def variable(*shape, name=None):
    return v1.Variable(normal(*shape), name=name, use_resource=False)


def trainable(cell):
    cell.kernel, cell.bias = variable(*cell.kernel.shape), variable(*cell.bias.shape)
    return cell


def checkpoint(made, folder):
    with made.as_default(), v1.Session(config=_AS_WRITTEN) as session:
        saver = v1.train.Saver()
        session.run(v1.global_variables_initializer())
        return Path(saver.save(session, str(folder / "model")) + ".meta")
