"""--stream as a user meets it: the summary, the refusals, other interfaces, and `Stream`."""

import numpy as np
import onnx
import pytest
from keras_support import KERAS, randomised, saved
from live_stages import ENDINGS, STAGES, convolution, in_chunks

import rewriter
from rewriter import ConversionError, MismatchError, UsageError
from rewriter._stream.live.clock import Clock
from rewriter.runtime import Stream
from support import (
    Gru,
    assert_close,
    graph,
    loop,
    normal,
    output,
    placeholder,
    run_tensorflow,
    save,
    tf,
    v1,
    weights,
)


def stack(*stages, steps=None, batch=None):
    with graph() as made:
        x = placeholder("x", batch, steps, 3)
        for stage in stages:
            x = (STAGES | ENDINGS).get(stage, stage)(x)
        output(x)
    return made


def joined(pieces, name="y:0"):
    return np.concatenate([piece[name] for piece in pieces], 1)


def whole(made, clip):
    return run_tensorflow(made, "y:0", {"x:0": clip})


def test_the_summary_gives_the_multiple_the_delay_and_the_state(cli, tmp_path):
    source = save(stack("same", "max_pool", "gru"), tmp_path / "m.pb")
    said = cli(source, tmp_path / "m.onnx", "--stream", "--outputs", "y").out
    assert "a chunk of x:0 has a multiple of 2 steps" in said
    assert "y:0 is late by 1 frame\n" in said
    assert f"the state takes {4 * (4 * 3 + 3) + 8} bytes a row" in said  # 4 frames, h, and a count
    assert "batch2" not in said


@pytest.mark.parametrize(
    "stages, delay",
    [(["causal", "causal_dilated"], 0), (["same", "same_dilated"], 4), (["branches"], 3), (["valid"], 2)],
)
def test_the_delay_is_the_look_ahead(convert, stages, delay):
    assert convert(stack(*stages), stream=True).stream.delays == {"y:0": delay}


@pytest.mark.parametrize("name", ["sum", "mean", "maximum", "attention", "last_state"])
def test_after_each_chunk_an_ending_gives_the_result_of_all_steps_so_far(convert, name):
    made, clip = stack("causal", name), normal(2, 12, 3)
    stream = Stream(convert(made, stream=True, outputs="y").target)
    for stop in (4, 8, 12):
        assert_close(stream(clip[:, stop - 4 : stop])["y:0"], whole(made, clip[:, :stop]))


@pytest.mark.parametrize(
    "stage, reason",
    [
        (lambda x: tf.reverse(x, [1], "culprit"), "runs backward in time"),
        (lambda x: tf.cumsum(x, 1, reverse=True, name="culprit"), "runs backward in time"),
        (lambda x: tf.subtract(x, tf.reduce_mean(x, 1, True), "culprit"), "uses the whole sequence in each frame"),
        (lambda x: tf.matmul(x, x, transpose_b=True, name="culprit"), "relates every step to every other"),
    ],
)
def test_a_refusal_names_the_node_and_a_cut_that_streams(convert, stage, reason):
    made = stack("causal", stage)
    with pytest.raises(ConversionError, match=f"'culprit' {reason}") as refusal:
        convert(made, stream=True)
    [cut] = refusal.value.suggestions
    assert list(cut["outputs"]) == ["Tanh:0"]
    assert convert(made, **{"stream": True, **cut}).stream.delays == {"Tanh:0": 0}


def test_steps_and_batch_size_make_every_shape_static(convert, tmp_path):
    made, clip = stack("same", "max_pool", "gru"), normal(2, 23, 3)
    report = convert(made, stream=True, steps=4, batch_size=2, outputs="y")
    assert all(isinstance(size, int) for info in (*report.inputs, *report.outputs) for size in info.shape)
    assert not {"Shape", "Range"} & set(report.onnx_ops)
    assert_close(joined(in_chunks(Stream(report.target), clip, np.random.default_rng(0))), whole(made, clip))
    assert rewriter.verify(tmp_path / "model.pb", report.target).status == "passed"
    with pytest.raises(UsageError, match="a multiple of 2"):
        convert(made, stream=True, steps=3, outputs="y")


def test_several_inputs_and_outputs(convert):
    with graph() as made:
        audio, video, gain = (
            placeholder("audio", None, 24, 3),
            placeholder("video", None, 12, 3),
            placeholder("gain", None, 3),
        )
        frames = output(STAGES["strided_same"](audio) + convolution(3)(video) * gain[:, None], "frames")
        output(ENDINGS["mean"](frames), "average")
    report = convert(made, stream=True, outputs=["frames", "average"])
    assert report.stream.multiples == {"audio:0": 2, "video:0": 1}
    feed = {"audio:0": normal(2, 24, 3), "video:0": normal(2, 12, 3), "gain:0": normal(2, 3)}
    stream, pieces = Stream(report.target), []
    for audio, video in zip(np.split(feed["audio:0"], [5, 6], 1), np.split(feed["video:0"], [1, 9], 1)):
        pieces.append(stream(feed | {"audio:0": audio, "video:0": video}))
    pieces.append(stream.finish())
    assert_close(joined(pieces, "frames:0"), run_tensorflow(made, "frames:0", feed))
    assert_close(pieces[-1]["average:0"], run_tensorflow(made, "average:0", feed))


@pytest.mark.parametrize("steps", [1, 8])
def test_a_model_that_has_state_already(convert, steps):
    with graph() as made:
        h, past = v1.Variable(normal(2, 3), name="h"), v1.Variable(normal(2, 2, 3), name="past")
        frames = tf.concat([past, placeholder("x", 2, steps, 3)], 1)
        outputs, [last] = loop(Gru(3, 3), convolution(3, padding="VALID")(frames), [h.read_value()])
        with tf.control_dependencies([outputs]):
            writes = [h.assign(last), past.assign(frames[:, -2:])]
        with tf.control_dependencies(writes):
            output(outputs)
    report, clip = convert(made, stream=True, outputs="y"), normal(2, 16, 3)
    with made.as_default(), v1.Session() as session:
        session.run(v1.global_variables_initializer())
        calls = [session.run({"y:0": "y:0"}, {"x:0": part}) for part in np.split(clip, 16 // steps, 1)]
    assert len(report.states) == 2
    assert_close(joined(in_chunks(Stream(report.target), clip, np.random.default_rng(0))), joined(calls))


@pytest.fixture
def delayed(convert):
    made = stack("same", "max_pool", "lstm", "same_even")
    return made, convert(made, stream=True, outputs="y").target


def test_save_and_restore_cover_the_remainder(delayed, tmp_path):
    (made, path), clip = delayed, normal(2, 21, 3)
    first, second = Stream(path), Stream(path)
    pieces = [first(clip[:, :11])]
    np.savez(tmp_path / "state", **first.save())
    second.restore(np.load(tmp_path / "state.npz"))
    assert_close(joined([*pieces, second(clip[:, 11:]), second.finish()]), whole(made, clip))
    assert second.save() == {}


def test_chunks_of_just_one_multiple(delayed):
    (made, path), clip = delayed, normal(2, 41, 3)
    stream = Stream(path)
    assert_close(joined([*map(stream, np.split(clip, range(2, 41, 2), 1)), stream.finish()]), whole(made, clip))


def test_a_row_that_is_reset_begins_a_signal_of_its_own(delayed):
    (made, path), clip = delayed, normal(2, 31, 3)
    stream = Stream(path)
    before = stream(clip[:, :11])["y:0"]
    stream.reset([1])
    after = joined([stream(clip[:, 11:14]), stream(clip[:, 14:]), stream.finish()])
    assert_close(np.concatenate([before[0], after[0]]), whole(made, clip)[0])
    assert_close(after[1][after[1].any(-1)], whole(made, clip[:, 11:])[1])  # it has zeros where it has no frame


def test_a_row_that_is_reset_forgets_its_result_at_once(convert):
    stream, clip = Stream(convert(stack("max_pool", "sum"), stream=True).target), normal(2, 5, 3)
    assert stream(clip[:, :1])["y:0"].tolist() == [[0] * 3] * 2
    before = stream(clip[:, 1:4])["y:0"]
    stream.reset([0])
    assert stream(clip[:, 4:])["y:0"].tolist() == [[0] * 3, before[1].tolist()]


def test_a_signal_ends_only_where_the_source_would_agree(convert):
    made, clip = stack("stacked_frames"), normal(1, 6, 3)
    stream = Stream(convert(made, stream=True).target)
    first = stream(clip[:, :5])
    with pytest.raises(UsageError, match=r"signal of length 5. Feed 1 more"):
        stream.finish()
    assert_close(joined([first, stream(clip[:, 5:]), stream.finish()]), whole(made, clip))


def test_a_rejected_chunk_changes_nothing(delayed):
    (made, path), clip = delayed, normal(2, 21, 3)
    stream = Stream(path)
    first = stream(clip[:, :11])
    for wrong in (normal(3, 4, 3), normal(2, 4, 5), normal(2, 3)):
        with pytest.raises(UsageError):
            stream(wrong)
    assert_close(joined([first, stream(clip[:, 11:]), stream.finish()]), whole(made, clip))


def test_the_check_sees_a_buffer_that_is_not_carried(convert, monkeypatch):
    def forgetful(clock, state, following):
        clock.states[state].following = state if clock.states[state].holds == "buffer" else following
        return following

    monkeypatch.setattr(Clock, "hand_on", forgetful)
    with pytest.raises(MismatchError):
        convert(stack(convolution(2, padding="CAUSAL", dilation=64)), stream=True)


def test_the_check_reaches_the_range_behind_a_scaler(convert):
    assert convert(stack(lambda x: (x - 1013) / 7, "same", "max_pool", "gru"), stream=True, outputs="y").stream


@pytest.mark.parametrize("steps", [12, None])
def test_exposed_state_names_the_flag_where_chunks_would_differ(convert, steps):
    notes = convert(stack("causal", "gru", steps=steps), expose_state=True, outputs="y").notes
    assert any("Chunks do not give" in note and "--stream" in note for note in notes)
    notes = convert(stack("gru", "last_frame", steps=steps), expose_state=True, outputs="y").notes
    assert not any("Chunks do not give" in note for note in notes)


def test_convolutions_come_out_as_a_person_would_write_them(convert):
    def block(dilation):
        def stage(x):
            y = tf.nn.conv1d(
                tf.pad(x, [[0, 0], [2 * dilation, 0], [0, 0]]), weights(3, 3, 3), 1, "VALID", dilations=dilation
            )
            return x + tf.nn.relu(
                tf.nn.batch_normalization(y, weights(3), 1 + weights(3) ** 2, weights(3), weights(3), 1e-3)
            )

        return stage

    assert convert(stack(*map(block, (1, 2, 4, 8)))).onnx_ops == {"Add": 4, "Conv": 4, "Relu": 4, "Transpose": 2}
    report = convert(stack("transposed_same", "transposed_valid"))
    assert report.onnx_ops == {"ConvTranspose": 2, "Transpose": 2}


@pytest.mark.parametrize("stream", [False, True])
def test_a_rolled_layer_of_convolutions_is_not_turned_in_each_step(convert, stream):
    def layer(x):
        over_x, over_h = weights(3, 3, 3, 3), weights(3, 3, 3, 3)

        def step(h, frame):
            return tf.tanh(tf.nn.conv2d(frame, over_x, 1, "SAME") + tf.nn.conv2d(h, over_h, 1, "SAME") / 4)

        steps = tf.scan(step, tf.transpose(x, [1, 0, 2, 3, 4]), tf.zeros([tf.shape(x)[0], 5, 4, 3]))
        return tf.transpose(steps, [1, 0, 2, 3, 4])

    with graph() as made:
        output(layer(layer(placeholder("x", None, None, 5, 4, 3))))
    report = convert(made, stream=stream, outputs="y")
    bodies = [node.attribute[0].g for node in onnx.load(report.target).graph.node if node.op_type == "Scan"]
    assert [sum(node.op_type in ("Conv", "Transpose") for node in body.node) for body in bodies] == [1, 1]
    assert report.onnx_ops["Transpose"] == 3 + 2 * len(report.states)  # all at the interface


@pytest.mark.parametrize("flag", ["stream", "dynamic_time"])
def test_the_result_of_a_single_step_is_not_spread_over_a_chunk(convert, flag):
    with graph() as made:
        x, state = placeholder("x", 1, 1, 3), placeholder("state", 1, 3)
        [h] = Gru(3, 3)(x[:, 0], [state])
        output(h, "next"), output(x * tf.cumsum(h, 1)[:, None])
    with pytest.raises(ConversionError):
        convert(made, outputs=["y", "next"], **{flag: True})


@pytest.mark.parametrize("version", [2, 3])
def test_a_masked_step_holds_its_output_from_one_chunk_to_the_next(convert, tmp_path, version):
    keras, clip = KERAS[version], normal(2, 12, 3)
    clip[0, 3:7] = clip[1, :2] = 0
    layers = [keras.layers.Masking(), keras.layers.LSTM(4, return_sequences=True, name="y")]
    model = randomised(keras.Sequential([keras.Input((None, 3)), *layers]))
    stream = Stream(convert(saved(model, tmp_path / "m.keras"), stream=True).target)
    assert_close(joined(map(stream, np.split(clip, 6, 1)), "y"), model(clip).numpy())


@pytest.mark.parametrize("steps", [12, None])
def test_a_sequence_in_a_branch_of_its_own_has_time_too(convert, steps):
    with graph() as made:
        a, b = placeholder("a", None, steps, 3), placeholder("b", None, steps, 3)
        output(ENDINGS["last_state"](a) + ENDINGS["mean"](STAGES["same"](b)))
    stream, feed = (
        Stream(convert(made, stream=True, outputs="y").target),
        {"a:0": normal(2, 12, 3), "b:0": normal(2, 12, 3)},
    )
    for start in (0, 4, 8):
        stream({name: x[:, start : start + 4] for name, x in feed.items()})
    assert_close(stream.finish()["y:0"], run_tensorflow(made, "y:0", feed))


def test_without_a_layer_time_is_where_a_window_slides(convert):
    with graph() as made:
        output(tf.transpose(STAGES["same"](tf.transpose(placeholder("x", None, 4, 3), [1, 0, 2])), [1, 0, 2]))
    stream, clip = Stream(convert(made, stream=True).target), normal(9, 4, 3)
    pieces = in_chunks(stream, clip, np.random.default_rng(0), axis=0)
    assert_close(np.concatenate([piece["y:0"] for piece in pieces]), whole(made, clip))


def test_the_first_frame_serves_all_others(convert):
    made, clip = stack(lambda x: x - x[:, :1], "same"), normal(2, 9, 3)
    stream = Stream(convert(made, stream=True).target)
    assert_close(joined(in_chunks(stream, clip, np.random.default_rng(0))), whole(made, clip))


def test_a_given_state_counts_once_and_other_inputs_are_copied(convert):
    with graph() as made:
        x, h, gain = placeholder("x", None, None, 3), placeholder("h", None, 3), placeholder("gain", None, 3)
        outputs, [last] = loop(Gru(3, 3), STAGES["max_pool"](STAGES["same"](x)), [h])
        output(outputs * gain[:, None]), output(last, "last")
    stream = Stream(convert(made, stream=True, outputs=["y", "last"]).target)
    feed = {"x:0": normal(2, 10, 3), "h:0": normal(2, 3), "gain:0": normal(2, 3)}
    expected, rest = run_tensorflow(made, "y:0", feed), {"x:0": feed["x:0"][:, 1:], "gain:0": feed["gain:0"]}
    pieces = [stream(feed | {"x:0": feed["x:0"][:, :1]}), stream(rest)]
    feed["gain:0"][:] = 0
    assert_close(joined([*pieces, stream.finish()]), expected)


@pytest.mark.parametrize("flags", [{"stream": True}, {"dynamic_time": True}])
def test_a_dense_layer_behind_a_single_step_keeps_every_frame(convert, tmp_path, flags):
    keras, clip = KERAS[3], normal(2, 5, 3)
    layers = [keras.layers.GRU(4, return_sequences=True), keras.layers.Dense(2, "softmax", name="y")]
    model = randomised(keras.Sequential([keras.Input((1, 3)), *layers]))
    stream = Stream(convert(saved(model, tmp_path / "m.keras"), **flags).target)
    assert_close(stream(clip)["y"], layers[1](layers[0](clip)).numpy())


def test_each_row_is_mirrored_at_its_own_ends(convert):
    made, clip = stack("reflected"), normal(2, 20, 3)
    stream = Stream(convert(made, stream=True).target)
    before = stream(clip[:, :9])["y:0"]
    stream.reset([1])
    after = joined([stream(clip[:, 9:11]), stream(clip[:, 11:]), stream.finish()])
    assert_close(np.concatenate([before[0], after[0]]), whole(made, clip)[0])
    assert_close(after[1][after[1].any(-1)], whole(made, clip[:, 9:])[1])
    stream(clip[:, :3])
    with pytest.raises(UsageError, match="Feed 1 more"):  # TensorFlow cannot mirror three frames of three
        stream.finish()


def test_padding_of_the_rows_is_refused(convert):
    with pytest.raises(ConversionError, match="pads the rows"):
        convert(stack(lambda x: tf.pad(x, [[1, 0], [2, 0], [0, 0]], "REFLECT"), "gru"), stream=True)
