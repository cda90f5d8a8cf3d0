"""Layers as speech models and quantised models hold them."""

import numpy as np
import pytest

from support import Gru, Lstm, assert_agrees, graph, loop, output, placeholder, tf, unroll, v1, weights

X = np.sin(np.arange(30, dtype="float32")).reshape(5, 2, 3)


def fused_cell(x, lengths, c, h, masks=True):
    """As LSTMBlockFusedCell takes lengths."""
    peepholes = dict.fromkeys(("wci", "wcf", "wco"), tf.zeros(4))
    longest = tf.cast(tf.reduce_max(lengths), "int64")
    results = tf.raw_ops.BlockLSTM(
        seq_len_max=longest, x=x, cs_prev=c, h_prev=h, w=weights(7, 16), b=weights(16), cell_clip=-1, **peepholes
    )
    mask = tf.transpose(tf.sequence_mask(lengths, x.shape[0] or tf.shape(x)[0], "float32"))
    y = results.h * tf.tile(mask[:, :, None], [1, 1, 4]) if masks else results.h
    places = tf.stack([lengths, tf.range(x.shape[1] or tf.shape(x)[1])], 1)
    return y, *(tf.gather_nd(tf.concat([start[None], steps], 0), places) for start, steps in ((c, results.cs), (h, y)))


@pytest.mark.parametrize(("steps", "batch"), [(5, 2), (5, 1), (None, None)])
@pytest.mark.parametrize("masks", [True, False])
def test_a_fused_cell_with_lengths_and_state_placeholders(convert, steps, batch, masks):
    with graph() as made:
        x, lengths = placeholder("x", steps, batch, 3), placeholder("n", batch, dtype="int32")
        results = fused_cell(x, lengths, placeholder("c", batch, 4), placeholder("h", batch, 4), masks)
        for result, name in zip(results, ("y", "new_c", "new_h")):
            output(result, name)
    report = convert(made)
    assert [layer.masked for layer in report.layers] == ([True] if masks else [])  # else the later steps show
    assert [(pair.input, pair.output) for pair in report.states] == [("c:0", "new_c:0"), ("h:0", "new_h:0")]
    rows = slice(batch)
    state = {"c:0": np.full((2, 4), 0.3)[rows], "h:0": np.full((2, 4), -0.2)[rows]}
    assert_agrees(report, made, *({"x:0": X[:, rows], "n:0": n[rows], **state} for n in ([5, 2], [0, 3])))


def test_a_fused_cell_with_lengths_and_state_variables(convert):
    with graph() as made:
        c, h = (v1.Variable(np.zeros((2, 4), "float32"), use_resource=False) for _ in range(2))
        y, *following = fused_cell(placeholder("x", 5, 2, 3), placeholder("n", 2, dtype="int32"), c, h)
        with tf.control_dependencies([v1.assign(old, new) for old, new in zip((c, h), following)]):
            output(y)
    report = convert(made)
    assert (len(report.layers), len(report.states), report.unfolded) == (1, 2, ())
    assert_agrees(report, made, *({"x:0": X, "n:0": n} for n in ([5, 2], [0, 3], [1, 1])))


class LinearGru(Gru):
    def __call__(self, x, states):
        (xz, xr, xn), (hz, hr, hn) = (
            tf.split(a @ w + self.bias, 3, 1) for a, w in ((x, self.kernel[:3]), (states[0], self.kernel[3:]))
        )
        z, r = tf.sigmoid(xz + hz), tf.sigmoid(xr + hr)
        return [z * states[0] + (1 - z) * (xn + r * hn)]


@pytest.mark.parametrize("run", [loop, unroll])
def test_a_gru_that_resets_after_and_has_no_activation(convert, run):
    with graph() as made:
        output(run(LinearGru(), placeholder("x", None, 2, 3))[1][0])
    report = convert(made)
    assert [(layer.kind, layer.steps) for layer in report.layers] == [("GRU", 2)]
    assert_agrees(report, made, {"x:0": X})


COMPUTED = {
    "quantised": lambda w: tf.quantization.fake_quant_with_min_max_vars(w, tf.reduce_min(w), tf.reduce_max(w)),
    "by channel": lambda w: tf.quantization.fake_quant_with_min_max_vars_per_channel(w, -tf.ones(16), tf.ones(16)),
    "rounded": lambda w: tf.quantization.quantize_and_dequantize_v2(w, -1, 1),
    "squashed": lambda w: tf.tanh(w * 2.0) * tf.sigmoid(w + w),
    "normalised": lambda w: tf.nn.l2_normalize(w, 0),
    "foreign": lambda w: tf.linalg.band_part(w, 2, -1),
}


@pytest.mark.parametrize("name", COMPUTED)
def test_weights_that_are_computed_from_constants(convert, name):
    with graph() as made:
        cell = Lstm()
        cell.kernel = COMPUTED[name](cell.kernel)
        output(unroll(cell, placeholder("x", None, 2, 3))[1][0])
    report = convert(made)
    assert [(layer.kind, layer.steps) for layer in report.layers] == [("LSTM", 2)]
    assert_agrees(report, made, {"x:0": X})
