"""A tensor that --inputs or a signature names is an input that counts."""

import pytest

import rewriter
from support import Lstm, assert_agrees, graph, normal, output, placeholder, run_onnx, tf, unroll, v1


def behind_defaults():
    with graph() as made:
        parts = [v1.placeholder_with_default(part, [None, 4]) for part in tf.split(placeholder("state", None, 8), 2, 1)]
        output(unroll(Lstm(), placeholder("x", None, 2, 3), parts)[0][-1] * 2)
    return made


def test_one_behind_placeholders_with_defaults(convert):
    report = convert(made := behind_defaults(), inputs="x,state")
    assert ([info.name for info in report.inputs], report.states[0].input) == (["x:0", "state:0"], "state:0")
    assert_agrees(report, made, {"x:0": normal(2, 2, 3), "state:0": normal(2, 8)})


def test_where_none_is_named_the_summary_tells_of_the_other_reading(convert):
    assert "only its default from 'state:0'" in convert(behind_defaults()).notes[0]


def test_one_that_only_a_decoder_reads_is_refused(convert):
    with graph() as made:
        output(tf.io.decode_raw(placeholder("bytes", None, dtype="string"), "float32") * 2)
    with pytest.raises(rewriter.UsageError, match="'bytes:0', but ONNX lacks its reader"):
        convert(made, inputs="bytes")


def test_a_signatures_unread_copies(convert, tmp_path):
    with graph(), v1.Session() as session:
        batches = tf.data.Dataset.from_tensors((normal(2, 3), normal(2)))
        frames, labels = v1.data.make_one_shot_iterator(batches).get_next()
        copies = {"frames": tf.identity(frames), "labels": tf.identity(labels)}
        v1.saved_model.simple_save(session, str(tmp_path / "saved"), copies, {"y": frames * 2})
    report, x = convert(tmp_path / "saved"), normal(2, 3)
    assert [info.name for info in report.inputs] == ["frames"]
    assert run_onnx(report.target, {"frames": x})["y"].tolist() == (x * 2).tolist()


@pytest.mark.parametrize("options", [{}, {"batch_size": 2}, {"rename_inputs": "label,x"}], ids=str)
def test_what_a_signature_lists_and_no_output_reads_need_not_be_fed(convert, tmp_path, options):
    with graph(), v1.Session() as session:
        x = placeholder("x", None, 3)
        listed = {"x": x, "x_logged": tf.identity(x), "label": placeholder("label", None)}
        v1.saved_model.simple_save(session, str(tmp_path / "saved"), listed, {"y": x * 2})
    report, x = convert(tmp_path / "saved", **options), normal(2, 3)
    assert ([info.name for info in report.inputs], report.optional) == (["x"], ("label",))
    for more in ({}, {"label": normal(2)}):
        assert run_onnx(report.target, {"x": x, **more})["y"].tolist() == (x * 2).tolist()


def test_a_transposed_convolution_is_no_gradient(convert):
    with graph() as made:
        x = placeholder("x", 1, 1, 3, 2)
        output(tf.nn.conv2d_transpose(x, normal(1, 2, 2, 2), [1, 1, 6, 2], [1, 2])), output(-x, "z")
    assert [info.name for info in convert(made).outputs] == ["y:0", "z:0"]
