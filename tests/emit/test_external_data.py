"""Weights in a file beside the model."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import rewriter
from rewriter._base import limits
from rewriter._ir import ops
from support import (
    Lstm,
    assert_agrees,
    assert_close,
    graph,
    normal,
    output,
    placeholder,
    run_onnx,
    run_tensorflow,
    save,
    tf,
    unroll,
    weights,
)


def wide_model(scale=0.1):
    with graph() as made:
        cell = Lstm(units=8)
        last = unroll(cell, placeholder("x", None, 4, 3))[1][0]
        output(tf.tanh(last @ (normal(8, 4096) * scale)))
    return made


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix != ".pb"}


def data_of(model):
    """The files that a model refers to."""
    tensors = onnx.load(model, load_external_data=False).graph.initializer
    return {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}


def test_the_flag_moves_the_weights_out_and_names_their_file(cli, tmp_path):
    made, target = wide_model(), tmp_path / "out.onnx"
    result = cli(save(made, tmp_path / "model.pb"), target, "--large_model")
    [name] = data_of(target)
    assert (result.status, set(contents(tmp_path))) == (0, {"out.onnx", name})
    assert name in result.out
    assert target.stat().st_size < 8 * 4096 * 4 <= (tmp_path / name).stat().st_size
    feed = {"x:0": normal(2, 4, 3)}
    assert_close(run_onnx(target, feed)["y:0"], run_tensorflow(made, "y:0", feed))


@pytest.mark.parametrize(("room", "files"), [(100_000, 1), (200_000, 0)])
def test_weights_move_out_by_themselves_only_past_the_limit(convert, monkeypatch, room, files):
    monkeypatch.setattr(limits, "FILE_BYTES", (1 << 26) + room)  # 64 MiB are kept for the graph
    report = convert(made := wide_model())
    assert len(data_of(report.target)) == files
    assert_agrees(report, made, {"x:0": normal(2, 4, 3)})


def test_weights_inside_a_loop(convert):
    with graph() as made:
        kernel = weights(200, 200) * 0.05
        start = placeholder("x", None, 200)
        output(tf.while_loop(lambda k, _: k < 3, lambda k, x: (k + 1, tf.sin(x @ kernel)), (0, start))[1])
    report = convert(made, large_model=True)
    assert data_of(report.target)
    assert_agrees(report, made, {"x:0": normal(2, 200)})
    assert rewriter.verify(report.source, report.target).status == "passed"


def test_a_fixed_step_count_leaves_one_file_of_weights(convert, tmp_path):
    report = convert(wide_model(), large_model=True, steps=2)
    [name] = data_of(report.target)
    assert set(contents(tmp_path)) == {"model.onnx", name}


def test_a_failed_conversion_leaves_the_older_model_and_its_weights(convert, monkeypatch, tmp_path):
    report = convert(made := wide_model(), large_model=True)
    before = contents(tmp_path)
    monkeypatch.setattr(ops.Tanh, "onnx", lambda self, b, x: b.op("Sigmoid", x))
    with pytest.raises(rewriter.MismatchError):
        convert(wide_model(0.2), large_model=True)
    assert contents(tmp_path) == before
    assert_agrees(report, made, {"x:0": normal(2, 4, 3)})


@pytest.mark.parametrize("large_model", [True, False])
def test_stale_weights_are_removed_but_no_other_file(convert, tmp_path, large_model):
    [stale] = data_of(convert(wide_model(), large_model=True).target)
    others = {"model.onnx.data", stale.replace("model", "other")}
    for name in others:
        (tmp_path / name).write_text("not ours")
    report = convert(made := wide_model(0.2), large_model=large_model)
    assert not (tmp_path / stale).exists()
    assert set(contents(tmp_path)) == {"model.onnx", *others, *data_of(report.target)}
    assert_agrees(report, made, {"x:0": normal(2, 4, 3)})


def test_converting_again_gives_the_same_files(convert, tmp_path):
    convert(wide_model(), large_model=True)
    before = contents(tmp_path)
    convert(wide_model(), large_model=True)
    assert contents(tmp_path) == before


def test_the_triton_folder_holds_the_weights_and_no_stale_ones(convert, tmp_path):
    convert(wide_model(), large_model=True, triton=tmp_path / "served")
    [name] = data_of(convert(made := wide_model(0.2), large_model=True, triton=tmp_path / "served").target)
    (tmp_path / name).unlink()
    version, feed = tmp_path / "served" / "1", {"x:0": normal(2, 4, 3)}
    assert_close(run_onnx(version / "model.onnx", feed)["y:0"], run_tensorflow(made, "y:0", feed))
    assert set(contents(version)) == {"model.onnx", name}


def test_verify_reads_the_weights_wherever_the_pair_was_moved(convert, tmp_path):
    report = convert(wide_model(), large_model=True)
    [name] = data_of(report.target)
    (moved := tmp_path / "é moved").mkdir()
    model, data = Path(shutil.move(report.target, moved / "renamed.onnx")), Path(shutil.move(tmp_path / name, moved))
    verification = rewriter.verify(report.source, model)
    assert (verification.status, bool(verification.inner)) == ("passed", True)
    (np.fromfile(data, "f") * np.float32(1.02)).tofile(data)
    with pytest.raises(rewriter.MismatchError):
        rewriter.verify(report.source, model)
    data.unlink()
    with pytest.raises(rewriter.LoadError, match=name):
        rewriter.verify(report.source, model)
