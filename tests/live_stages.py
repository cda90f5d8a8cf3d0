"""What may stand between a signal and its result. Each stage takes [batch, time, 3]."""

import numpy as np

from support import Gru, Lstm, loop, tf, weights


def convolution(width, stride=1, padding="SAME", dilation=1):
    def stage(x):
        if padding == "CAUSAL":
            x = tf.pad(x, [[0, 0], [(width - 1) * dilation, 0], [0, 0]])
        margins = "SAME" if padding == "SAME" else "VALID"
        return tf.tanh(tf.nn.conv1d(x, weights(width, 3, 3), stride, margins, dilations=dilation) + weights(3))

    return stage


def transposed(width, stride, padding):
    def stage(x):
        steps = (x.shape[1] or tf.shape(x)[1]) * stride + (0 if padding == "SAME" else max(width - stride, 0))
        made = tf.nn.conv1d_transpose(x, weights(width, 3, 3), [tf.shape(x)[0], steps, 3], stride, padding)
        return tf.ensure_shape(made, [None, steps if x.shape[1] else None, 3]) + weights(3)

    return stage


def over_time_and_frequency(x):
    planes = tf.nn.relu(tf.nn.conv2d(x[..., None], weights(3, 2, 1, 2), 1, "SAME") + 0.3)
    return tf.reduce_sum(tf.nn.avg_pool2d(planes, [2, 3], [2, 1], "SAME"), -1)


def separable(x):
    return tf.nn.separable_conv2d(x[:, :, None], weights(4, 1, 3, 2), weights(1, 1, 6, 3), [1] * 4, "SAME")[:, :, 0]


def stacked_frames(x):
    return tf.reshape(x, [tf.shape(x)[0], x.shape[1] // 2 if x.shape[1] else -1, 6]) @ weights(6, 3)


def split_frames(x):
    return tf.reshape(x @ weights(3, 6), [tf.shape(x)[0], x.shape[1] * 2 if x.shape[1] else -1, 3])


def spectrum_and_back(x):
    spectrum = tf.signal.stft(tf.transpose(x, [0, 2, 1]), 8, 2)
    masked = spectrum * tf.cast(tf.sigmoid(tf.abs(spectrum) @ weights(5, 5)), tf.complex64)
    return tf.transpose(tf.signal.inverse_stft(masked, 8, 2), [0, 2, 1])


def dense_on_all_rows(x):
    flat = tf.tanh(tf.reshape(x, [-1, 3]) @ weights(3, 3))
    return tf.reshape(flat, [tf.shape(x)[0], x.shape[1] or tf.shape(x)[1], 3])


def rolled_cell():
    kernel = weights(6, 3)

    def cell(x, states):
        return [tf.sin(tf.concat([x, states[0]], 1) @ kernel) * tf.cos(states[0])]

    cell.units, cell.states = 3, 1
    return cell


def layer(make):
    return lambda x: tf.ensure_shape(loop(make(), x)[0], x.shape)


def attention(x):
    return tf.reduce_sum(x * tf.nn.softmax(x @ weights(3, 1), 1), 1)


def attention_by_hand(x):
    scores = tf.exp(tf.tanh(x @ weights(3, 1)))
    return tf.reduce_sum(x * (scores / (tf.reduce_sum(scores, 1, keepdims=True) + 1e-7)), 1)


STAGES = {
    "reflected": lambda x: tf.pad(x, [[0, 0], [3, 2], [0, 0]], "REFLECT"),
    "mirrored": lambda x: tf.pad(x, [[0, 0], [1, 3], [0, 0]], "SYMMETRIC"),
    "reflected_at_the_end": lambda x: tf.pad(x, [[0, 0], [0, 2], [0, 0]], "REFLECT"),
    "causal": convolution(3, padding="CAUSAL"),
    "causal_dilated": convolution(2, padding="CAUSAL", dilation=3),
    "same": convolution(5),
    "same_even": convolution(4),
    "same_dilated": convolution(3, dilation=2),
    "valid": convolution(3, padding="VALID"),
    "strided_same": convolution(5, 2),
    "strided_valid": convolution(4, 3, "VALID"),
    "strided_causal": convolution(3, 2, "CAUSAL"),
    "strided_past_its_width": convolution(1, 2, "VALID"),
    "two_dimensions": over_time_and_frequency,
    "separable": separable,
    "depthwise_dilated": lambda x: tf.nn.depthwise_conv2d(
        x[:, None], weights(1, 3, 3, 1), [1] * 4, "SAME", dilations=[1, 2]
    )[:, 0],
    "transposed_same": transposed(4, 2, "SAME"),
    "transposed_valid": transposed(3, 2, "VALID"),
    "transposed_narrow": transposed(1, 2, "SAME"),
    "max_pool": lambda x: tf.nn.max_pool1d(x, 2, 2, "VALID"),
    "max_pool_same": lambda x: tf.nn.max_pool1d(x - 2, 3, 1, "SAME"),
    "average_pool_same": lambda x: tf.nn.avg_pool1d(x, 4, 2, "SAME"),
    "repeat": lambda x: tf.repeat(x, 2, 1),
    "resize": lambda x: tf.image.resize(x[:, :, None], [2 * (x.shape[1] or tf.shape(x)[1]), 1], "nearest")[:, :, 0],
    "every_other": lambda x: x[:, 1::2],
    "difference": lambda x: x[:, 1:] - x[:, :-1],
    "shift_back": lambda x: x - tf.pad(x, [[0, 0], [2, 0], [0, 0]], constant_values=0.5)[:, :-2],
    "shift_ahead": lambda x: x * tf.pad(x[:, 2:], [[0, 0], [0, 2], [0, 0]]),
    "zeros_in_front": lambda x: tf.concat([tf.zeros_like(x[:, :1]), x[:, :-1]], 1),
    "pre_emphasis": lambda x: tf.concat([x[:, :1], x[:, 1:] - 0.97 * x[:, :-1]], 1),
    "two_zeros_in_front": lambda x: x + tf.concat([tf.zeros_like(x[:, :2]), x[:, :-2]], 1),
    "mean_by_a_range": lambda x: tf.cumsum(x, 1) / tf.cast(tf.range(1, tf.shape(x)[1] + 1), tf.float32)[:, None],
    "running_sum": lambda x: tf.cumsum(x, 1) / 16,
    "running_mean": lambda x: tf.cumsum(x, 1) / tf.cumsum(tf.ones_like(x), 1),
    "frames": lambda x: tf.einsum("btwc,wcd->btd", tf.signal.frame(x, 4, 2, axis=1), weights(4, 3, 3)),
    "frames_padded": lambda x: tf.reduce_max(tf.signal.frame(x, 3, 2, pad_end=True, axis=1), 2),
    "spectrum_and_back": spectrum_and_back,
    "stacked_frames": stacked_frames,
    "split_frames": split_frames,
    "dense_on_all_rows": dense_on_all_rows,
    "branches": lambda x: x + convolution(3)(x) * convolution(7)(x),
    "gru": layer(lambda: Gru(3, 3)),
    "lstm": layer(lambda: Lstm(3, 3)),
    "rolled": layer(rolled_cell),
}

ENDINGS = {
    "sum": lambda x: tf.reduce_sum(x, 1),
    "mean": lambda x: tf.reduce_mean(x, 1),
    "maximum": lambda x: tf.reduce_max(x - 3, 1),
    "mean_of_everything": lambda x: tf.reduce_mean(x, [1, 2]),
    "last_frame": lambda x: x[:, -1],
    "last_state": lambda x: loop(Lstm(3, 3), x)[1][1],
    "attention": attention,
    "attention_by_hand": attention_by_hand,
    "attention_by_einsum": lambda x: tf.einsum("btk,btc->bck", tf.nn.softmax(x @ weights(3, 2), 1), x),
    "attention_as_a_product": lambda x: tf.nn.softmax(tf.transpose(x @ weights(3, 2), [0, 2, 1])) @ x,
}


def in_chunks(stream, clip, random, axis=1):
    """The results of each call, and of the end."""
    cuts = np.sort(random.integers(0, clip.shape[axis] + 1, random.integers(1, 12)))
    return [*map(stream, np.split(clip, cuts, axis)), stream.finish()]
