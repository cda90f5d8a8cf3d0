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
