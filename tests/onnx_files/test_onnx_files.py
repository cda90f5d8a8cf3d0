"""What stays as it is in an ONNX file, and what is refused."""

import json
import os

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_support import assert_same, cell_weights, write

import rewriter
from rewriter._base.workers.onnxruntime_calls import run_within
from rewriter.runtime import Stream
from support import FIXTURES, assert_close, normal, python, weights


@pytest.fixture
def source(tmp_path):
    text = """(float[5, n, 3] x) => (float[1, n, 4] y) {
        scaled = Selu(x) all, h = GRU <hidden_size = 4> (scaled, W, R, B) y = com.microsoft.BiasGelu(h, bias) }"""
    (tmp_path / "in").mkdir()
    return write(tmp_path / "in/old.onnx", text, opset=17, bias=weights(4), **cell_weights("GRU"))


def test_other_ops_names_metadata_and_the_opset_stay(convert, source):
    old = onnx.load(source)
    onnx.helper.set_model_props(old, {"labels": "a,b"})
    onnx.save(old, source)
    report = convert(source)
    assert {"Selu", "BiasGelu"} <= set(report.onnx_ops) and report.opset == 17
    assert {entry.key: entry.value for entry in onnx.load(report.target).metadata_props}["labels"] == "a,b"
    assert_same(report, source, x=normal(5, 2, 3))
    assert rewriter.verify(source, report.target).status == "passed"
    assert [layer.kind for layer in rewriter.inspect(source).layers] == ["GRU"]


@pytest.mark.parametrize("flags", [{}, {"expose_state": True}, {"stream": True}])
def test_the_names_of_free_axes_stay(convert, source, flags):
    report = convert(source, **flags)
    graph = onnx.load(report.target).graph
    assert {info.type.tensor_type.shape.dim[-2].dim_param for info in (*graph.input, *graph.output)} == {"n"}
    assert report.inputs[0].shape[1] == "n"
    assert_same(report, source, x=normal(5, 2, 3))
    assert rewriter.verify(source, report.target).status == "passed"


@pytest.mark.parametrize(
    ("name", "flags"), [("classifier.pb", {}), ("stateful.pb", {}), ("classifier.pb", {"stream": True})]
)
def test_our_own_result_converts_to_itself(convert, tmp_path, name, flags):
    first = rewriter.convert(FIXTURES / name, tmp_path / "first.onnx", verify=False, **flags)
    second = convert(tmp_path / "first.onnx")
    assert second.onnx_ops == first.onnx_ops
    assert [(s.input, s.output) for s in second.states] == [(s.input, s.output) for s in first.states]
    streams = Stream(first.target), Stream(second.target)
    for x in normal(2, *(size if isinstance(size, int) else 2 for size in first.inputs[0].shape)):
        assert_close(*(next(iter(stream(x).values())) for stream in streams))


def test_tensorflow_is_not_imported(source, tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('imported')")
    result = python("-m", "rewriter", source, tmp_path / "new.onnx", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert result.returncode == 0 and "Verified" in result.stdout


def test_external_data_is_read_from_the_models_folder_alone(convert, source, tmp_path):
    onnx.save(onnx.load(source), source, save_as_external_data=True, location="data", size_threshold=0)
    assert_same(convert(source), source, x=normal(5, 2, 3))
    (source.parent / "data").rename(tmp_path / "data")
    with pytest.raises(rewriter.LoadError, match="missing"):
        convert(source)
    (source.parent / "data").symlink_to(tmp_path / "data")
    with pytest.raises(rewriter.LoadError, match="outside its folder"):
        convert(source)


def test_weights_at_an_absolute_path_are_refused_for_that(convert, source):
    onnx.save(onnx.load(source), source, save_as_external_data=True, location="data", size_threshold=0)
    model = onnx.load(source, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = str(source.parent / "data")
    source.write_bytes(model.SerializeToString())
    with pytest.raises(rewriter.LoadError, match="absolute path"):
        convert(source)


def test_an_endless_loop_is_stopped_and_its_session_goes_on(tmp_path):
    text = """(int64 n) => (int64 y) {
        y = Loop(, going, n) <body = step (int64 i, bool c, int64 k) => (bool on, int64 j) {
            j = Sub(k, one) is_done = Equal(j, one) on = Not(is_done) }> }"""
    session = onnxruntime.InferenceSession(write(tmp_path / "loop.onnx", text, going=True, one=1))
    with pytest.raises(Exception, match="terminate"):
        run_within(0.1, session, ["y"], {"n": np.array(0)})
    assert run_within(60, session, ["y"], {"n": np.array(5)}) == [1]


def test_a_damaged_file_gets_its_cause(cli, source, tmp_path):
    whole = source.read_bytes()
    for size in np.linspace(40, len(whole) - 60, 5, dtype=int):
        source.write_bytes(whole[:size])
        result = cli(source, tmp_path / "new.onnx")
        assert result.status == 2 and "truncated or damaged" in result.err


def test_the_source_is_never_overwritten(cli, source):
    before = source.read_bytes()
    assert cli(source, source).status == 2 and source.read_bytes() == before


@pytest.mark.slow
def test_a_batch_takes_onnx_files_on_request_and_never_its_own(cli, source):
    folder = source.parent

    def batch(*flags):
        assert cli("batch", folder, FIXTURES / "stateful.pb", "--out-dir", folder / "out", "-j", 1, *flags).status == 0
        return json.loads((folder / "out/report.json").read_text())

    [passed_over] = batch()["other_files"]
    assert passed_over["source"] == str(source) and "--onnx" in passed_over["reason"]
    assert sorted(each["source"] for each in batch("--onnx")["files"]) == sorted(
        map(str, [source, FIXTURES / "stateful.pb"])
    )
