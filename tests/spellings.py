"""One cell, written in whichever way a hypothesis example chooses."""

import functools
import random
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

from support import graph, normal, output, placeholder, tf, zeros

GATES = {"LSTM": "ifgo", "GRU": "zrn", "RNN": "n"}
FAULTS = ("bias", "weights", "scaled_state", "activation", "clip", "sign", "stale_state", "leak")


@dataclass(frozen=True)
class Spelling:
    kind: str
    batch: int | None
    steps: int
    inputs: int
    units: int
    order: tuple[int, ...]
    kernels: str
    cut: str
    transposed: bool
    biased: bool
    peepholes: bool
    gate: str
    blend: int
    flipped: bool
    reset_after: bool
    fed: bool
    backwards: bool
    masked: bool
    seed: int


spellings = st.builds(
    Spelling,
    kind=st.sampled_from(["LSTM", "LSTM", "GRU", "RNN"]),
    batch=st.sampled_from([None, 1, 3]),
    steps=st.integers(2, 5),
    inputs=st.integers(1, 3),
    units=st.integers(1, 3),
    order=st.permutations(range(4)).map(tuple),
    kernels=st.sampled_from(["joined", "two", "each", "hoisted"]),
    cut=st.sampled_from(["split", "split_v", "slices"]),
    transposed=st.booleans(),
    biased=st.booleans(),
    peepholes=st.booleans(),
    gate=st.sampled_from(["sigmoid", "keras2", "keras3"]),
    blend=st.integers(0, 2),
    flipped=st.booleans(),
    reset_after=st.booleans(),
    fed=st.booleans(),
    backwards=st.booleans(),
    masked=st.booleans(),
    seed=st.integers(0, 999),
)


class Writer:
    def __init__(self, spelling, fault=None, faulty_step=0):
        self.s, self.fault, self.faulty_step = spelling, fault, faulty_step % spelling.steps
        self.random = random.Random(spelling.seed)
        names = GATES[spelling.kind]
        self.names = [names[k] for k in spelling.order if k < len(names)]

    def build(self):
        s = self.s
        with graph() as made:
            width = len(self.names) * s.units
            self.w, self.r, self.b = normal(s.inputs, width), normal(s.units, width), normal(width) * s.biased
            self.p = {name: normal(s.units) for name in "ifo"}
            x = placeholder("x", s.batch, s.steps, s.inputs)
            live = placeholder("live", s.batch, s.steps, dtype="bool") if s.masked else None
            self.hoisted = tf.tensordot(x, self.w, 1) if s.kernels == "hoisted" else None
            count = 1 + (s.kind == "LSTM")
            states = [placeholder(name, s.batch, s.units) if s.fed else zeros(x, s.units) for name in "hc"[:count]]
            self.first, outputs = states, {}
            for time in range(s.steps)[:: -1 if s.backwards else 1]:
                self.time = time
                following = self.step(x[:, time], states)
                if s.masked:
                    following = [tf.where(live[:, time, None], *pair) for pair in zip(following, states)]
                states, outputs[time] = following, following[0]
            output(tf.stack([outputs[time] for time in range(s.steps)], 1), "result")
        return self.scrambled(made)

    def scrambled(self, made):
        graph_def = tf.compat.v1.graph_util.extract_sub_graph(
            made.as_graph_def(), ["result", *["leak"] * (self.fault == "leak")]
        )
        nodes = list(graph_def.node)
        self.random.shuffle(nodes)
        names = {
            n.name: n.name if n.op == "Placeholder" or n.name == "result" else f"n{k}" for k, n in enumerate(nodes)
        }
        for node in nodes:
            node.name = names[node.name]
            node.input[:] = [names[name] + colon + port for name, colon, port in (i.partition(":") for i in node.input)]
        return tf.compat.v1.GraphDef(node=nodes, versions=graph_def.versions)

    def has(self, fault):
        return self.fault == fault and self.time == self.faulty_step

    def add(self, *parts):
        parts = self.random.sample(parts, len(parts))
        alike = all(tf.convert_to_tensor(part).shape.rank == 2 for part in parts)
        return tf.add_n(parts) if alike and self.s.blend == 1 and not self.s.fed else functools.reduce(tf.add, parts)

    def mul(self, *parts):
        return tf.multiply(*self.random.sample(parts, 2))

    def product(self, x, matrix):
        return tf.matmul(x, matrix.T.copy(), transpose_b=True) if self.s.transposed else tf.matmul(x, matrix)

    def cut(self, whole):
        count, units = len(self.names), self.s.units
        if self.s.cut == "slices":
            return [whole[:, k * units : (k + 1) * units] for k in range(count)]
        return tf.split(whole, count if self.s.cut == "split" else [units] * count, 1)

    def products(self, x, h):
        """For each gate, the parts that sum to its argument. The last is the state's, if it stands apart."""
        s, r, b = self.s, self.r * (1.05 if self.has("weights") else 1), self.b + 0.05 * self.has("bias")
        apart = s.kind == "GRU" and s.reset_after
        bias = [b] if b.any() else []
        if s.kernels == "each":
            spans = [slice(k * s.units, (k + 1) * s.units) for k in range(len(self.names))]
            parts = [[self.product(x, self.w[:, k]), *(v[k] for v in bias), self.product(h, r[:, k])] for k in spans]
        elif s.kernels == "joined" and not apart:
            whole = self.product(tf.concat([x, h], 1), np.vstack([self.w, r]))
            parts = [[part] for part in self.cut(self.add(whole, *bias))]
        else:
            from_x = self.add(self.product(x, self.w) if self.hoisted is None else self.hoisted[:, self.time], *bias)
            parts = list(zip(self.cut(from_x), self.cut(self.product(h, r))))
        return dict(zip(self.names, parts))

    def gate(self, *parts):
        x = self.add(*parts)
        if self.s.gate == "keras2":
            return tf.clip_by_value(self.add(self.mul(x, 0.2), 0.5), 0.0, 1.0)
        return tf.nn.relu6(x + 3.0) / 6.0 if self.s.gate == "keras3" else tf.sigmoid(x)

    def activation(self, *parts):
        return (tf.nn.softsign if self.has("activation") else tf.tanh)(self.add(*parts))

    def step(self, x, states):
        states = self.first if self.has("stale_state") else states
        states = [state * 0.9 for state in states] if self.has("scaled_state") else states
        following = getattr(self, self.s.kind.lower())(x, *states)
        if self.has("leak"):
            output(following[-1], "leak")
        return [tf.clip_by_value(state, -0.1, 0.1) for state in following] if self.has("clip") else following

    def lstm(self, x, h, c):
        parts = self.products(x, h)

        def gate(name, seen):
            return self.gate(*parts[name], *[self.mul(seen, self.p[name])] * self.s.peepholes)

        kept, new = self.mul(gate("f", c), c), self.mul(gate("i", c), self.activation(*parts["g"]))
        c = kept - new if self.has("sign") else self.add(kept, new)
        return [self.mul(gate("o", c), tf.tanh(c)), c]

    def gru(self, x, h):
        parts = self.products(x, h)
        z, r = self.gate(*parts["z"]), self.gate(*parts["r"])
        if self.s.reset_after:
            n = self.activation(*parts["n"][:-1], self.mul(r, parts["n"][-1]))
        else:
            n = self.activation(*self.products(x, self.mul(r, h))["n"])
        a, b = (n, h) if self.s.flipped != self.has("sign") else (h, n)
        if self.s.blend == 0:
            return [self.add(self.mul(z, a), self.mul(1.0 - z, b))]
        return [self.add(b, self.mul(z, a - b))] if self.s.blend == 1 else [a - self.mul(z - 1.0, b - a)]

    def rnn(self, x, h):
        return [self.activation(*self.products(x, -h if self.has("sign") else h)["n"])]
