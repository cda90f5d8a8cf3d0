"""What release 0.1.0 wrote, and what was written for it, keeps working."""

import json
import shutil

import numpy as np
import pytest

import rewriter
from rewriter._app.batch.records import Journal
from rewriter.runtime import Stream
from support import (
    FIXTURES,
    assert_close,
    graph,
    imported,
    normal,
    output,
    placeholder,
    run_onnx,
    run_tensorflow,
    tf,
    v1,
)

RELEASED = FIXTURES / "released"


def test_a_stateful_model():
    source, target = FIXTURES / "stateful.pb", RELEASED / "converted/stateful.onnx"
    stream = Stream(target)
    with v1.Session(graph=imported(source)) as session:
        session.run(["Variable/Assign", "Variable_1/Assign"])
        for x in normal(3, 1, 8, 3):
            assert_close(stream({"audio": x})["y:0"], session.run("y:0", {"x:0": x}))
    assert rewriter.verify(source, target).status == "passed"


def test_a_streaming_model():
    source, target = FIXTURES / "classifier.pb", RELEASED / "streaming.onnx"
    stream, x = Stream(target), normal(2, 32, 6)
    stream(x)
    stream.reset([0, 1])
    scores = [stream(chunk)["scores:0"] for chunk in np.split(x, [5, 6], 1)]
    assert_close(scores[-1], run_tensorflow(imported(source), "scores:0", {"x:0": x, "keep_prob:0": 1}))
    assert rewriter.verify(source, target).status == "passed"


def test_a_journal_opens_whole():
    folder = RELEASED / "converted"
    lines = [json.loads(line) for line in (folder / ".journal").read_text().split("\n") if line]
    outcomes = [Journal(folder).up_to_date(folder, folder / name, given) for name, given, *_ in lines]
    assert [(outcome.status, outcome.layers_folded) for outcome in outcomes] == [("skipped", 1)] * 2


@pytest.mark.slow
def test_a_batch_folder_with_its_manifest_and_its_patterns(cli, tmp_path, monkeypatch):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    for name in ("stateful.pb", "update_gate_rnn.pb"):
        shutil.copy(FIXTURES / name, tmp_path / "models")
    command = "batch models --out-dir converted --manifest manifest.json --patterns patterns.py -j 1"
    assert cli(*command.split()).status == 0
    old, new = (json.loads((root / "converted/report.json").read_text()) for root in (RELEASED, tmp_path))
    assert new["version"] == old["version"] and set(new) >= set(old)
    for before, after in zip(old["files"], new["files"], strict=True):
        kept = ("source", "status", "output", "layers_folded")
        assert set(after) >= set(before) and [after[key] for key in kept] == [before[key] for key in kept]
    x = normal(2, 12, 4)
    results = [Stream(root / "converted/update_gate_rnn.onnx")(x)["last step"] for root in (RELEASED, tmp_path)]
    assert_close(results, [run_tensorflow(imported(FIXTURES / "update_gate_rnn.pb"), "y:0", {"x:0": x})] * 2)


@pytest.mark.parametrize(
    ("build", "onnx_op"),
    [
        (lambda x: tf.math.log(tf.exp(x) + 1), "Softplus"),
        (lambda x: tf.sqrt(tf.reduce_sum(tf.square(x), -1, keepdims=True)), "ReduceL2"),
    ],
)
def test_the_rules_of_a_pattern_file(convert, build, onnx_op):
    with graph() as made:
        output(build(placeholder("x", None, 3)))
    report, feed = convert(made, patterns=RELEASED / "patterns.py"), {"x:0": normal(2, 3)}
    assert report.onnx_ops == {onnx_op: 1}
    assert_close(run_onnx(report.target, feed)["y:0"], run_tensorflow(made, "y:0", feed))


def test_a_model_from_stream_with_a_delay():
    source, x = FIXTURES / "clip_denoiser.pb", normal(2, 640)
    stream = Stream(RELEASED / "live.onnx")
    pieces = [*(stream(chunk)["clean:0"] for chunk in np.split(x, [5, 300], 1)), stream.finish()["clean:0"]]
    np.testing.assert_allclose(
        np.concatenate(pieces, 1), run_tensorflow(imported(source), "clean:0", {"noisy:0": x}), atol=1e-4
    )
    assert rewriter.verify(source, RELEASED / "live.onnx").status == "passed"
