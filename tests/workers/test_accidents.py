"""When the machine fails a run, the model is not blamed, and nothing is lost."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import onnx
import psutil
import pytest

import rewriter
from crashing import kill
from rewriter._base import limits
from rewriter._base.workers.worker import Worker
from support import FIXTURES, ROOT, checkpoint, graph, output, placeholder, run_onnx, save, tf, v1

pytestmark = pytest.mark.slow

KERAS = FIXTURES / "keras/tagger_2_2_4.h5"


def at_the_request(monkeypatch, wanted, act):
    """`act` gets the worker, just before it is asked for the function, class or method of that name."""
    run = Worker.run

    def intercepted(worker, function, *arguments):
        if wanted in [
            getattr(each, "__name__", each) for each in (function, *arguments[:2]) if not hasattr(each, "_key")
        ]:
            act(worker, run)
        return run(worker, function, *arguments)

    monkeypatch.setattr(Worker, "run", intercepted)


def gain(folder, value=2.0, **saving):
    folder.mkdir(parents=True)
    with graph(), v1.Session() as session:
        output(placeholder("x", 1) * v1.Variable([value], name="gain"))
        session.run(v1.global_variables_initializer())
        return Path(v1.train.Saver(**saving).save(session, str(folder / "model")) + ".meta")


@pytest.mark.parametrize(
    ("kind", "request_name"),
    [
        ("keras", "read_saved"),
        ("keras", "predict"),
        *(("checkpoint", name) for name in ("read", "call", "load", "run")),
    ],
)
def test_a_killed_worker_is_reported_as_that(convert, tmp_path, monkeypatch, kind, request_name):
    source = KERAS if kind == "keras" else gain(tmp_path / "in")
    at_the_request(monkeypatch, request_name, lambda worker, run: os.kill(worker.pid, signal.SIGKILL))
    with pytest.raises(rewriter.RewriterError, match="killed from outside") as raised:
        convert(source)
    assert type(raised.value) is rewriter.RewriterError
    assert not (tmp_path / "model.onnx").exists()


def test_a_worker_that_is_killed_between_two_requests_is_not_replaced_in_silence(convert, tmp_path, monkeypatch):
    revive = Worker.revive

    def killed_first(worker):
        with pytest.raises(Exception, match="killed"):
            worker.run(kill)
        return revive(worker)

    monkeypatch.setattr(Worker, "revive", killed_first)
    with pytest.raises(rewriter.RewriterError, match="killed from outside"):
        convert(FIXTURES / "stateful.pb")


@pytest.mark.parametrize("place", ["copying", "unpacking", "the worker"])
def test_a_full_temporary_folder_is_named(convert, tmp_path, monkeypatch, place):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with zipfile.ZipFile(archive := tmp_path / "a.zip", "w") as packed:
        packed.write(KERAS, "m.h5")
    if place == "the worker":
        at_the_request(
            monkeypatch,
            "LiveModel",
            lambda worker, run: run(worker, exec, "raise OSError(28, 'No space left on device')"),
        )
    else:
        monkeypatch.setattr(*((shutil, "copyfile") if place == "copying" else (zipfile.ZipExtFile, "read")), fail)
    with pytest.raises(rewriter.UsageError, match="temporary folder: No space left on device"):
        convert(archive)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_nothing_behind(tmp_path, how):
    (scratch := tmp_path / "scratch").mkdir()
    with zipfile.ZipFile(archive := tmp_path / "a.zip", "w") as packed:
        packed.write(FIXTURES / "classifier.pb", "m.pb")
    with subprocess.Popen(
        [sys.executable, "-m", "rewriter", archive, tmp_path / "out" / "m.onnx"],
        cwd=ROOT,
        env=os.environ | {"TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(how, signal.SIG_DFL),  # a background job inherits that it is ignored
    ) as process:
        while not list(tmp_path.glob("out/.*/m.onnx")):
            assert process.poll() is None
            time.sleep(0.01)
        workers = psutil.Process(process.pid).children()
        process.send_signal(how)
    assert process.returncode == 130
    assert [worker.is_running() for worker in workers] == [False, False]
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.zip", "scratch"]


@pytest.mark.parametrize("step", ["writing the page", "replacing the page", "replacing the model"])
def test_all_files_of_a_run_appear_or_none(cli, tmp_path, monkeypatch, step):
    old = {tmp_path / name: name.encode() for name in ("out.onnx", "page.html", "out.onnx.0123456789abcdef.data")}
    for path, data in old.items():
        path.write_bytes(data)
    method = "write_bytes" if step.startswith("writing") else "replace"
    failing, original, failures = "out.onnx" if step.endswith("model") else "page.html", getattr(Path, method), []

    def full_disk(path, *arguments):
        if path.name == failing and not failures:
            failures.append(path)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return original(path, *arguments)

    monkeypatch.setattr(Path, method, full_disk)
    flags = ["--html", tmp_path / "page.html", "--triton", tmp_path / "served/model", "--large_model", "--no-verify"]
    result = cli(FIXTURES / "classifier.pb", tmp_path / "out.onnx", *flags)
    assert (result.status, f"{failing}': No space left on device" in result.err) == (2, True)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == old


ODD_NAMES = ["run [2]", "run[1]", "r*n?", "back\\slash", os.fsdecode(b"caf\xe9")]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("where", ["worker", pytest.param("here", marks=pytest.mark.in_this_process)])
def test_a_checkpoint_may_have_any_path(convert, tmp_path, version, where):
    gain(tmp_path / "run1", 7.0, write_version=version)
    gain(tmp_path / "plain", 2.0, write_version=version, sharded=True)
    for name in ODD_NAMES:
        (tmp_path / name).mkdir()
        for path in (tmp_path / "plain").glob("model*"):
            shutil.copy(path, tmp_path / name / path.name.replace("model", name))
        report = convert(tmp_path / name / f"{name}.meta")
        assert run_onnx(report.target, {"x:0": tf.ones(1).numpy()})["y:0"] == 2


def test_so_may_the_temporary_folder_and_the_result(tmp_path, monkeypatch):
    with graph() as made:
        output(placeholder("x", 2, 300) * v1.Variable([2.0] * 300))
    source, odd = checkpoint(made, tmp_path), tmp_path / os.fsdecode(b"[caf\xe9]")
    odd.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(odd))
    target = odd / f"{odd.name}.onnx"
    assert rewriter.convert(source, target, large_model=True).verification.status == "passed"
    assert rewriter.verify(source, target).status == "passed"


def test_a_batch_converts_again_when_the_weights_are_gone_or_changed(cli, tmp_path):
    command = ["batch", FIXTURES / "classifier.pb", "--out-dir", tmp_path, "--large_model", "--no-verify"]
    assert "1 converted" in cli(*command).out
    [weights] = tmp_path.glob("*.data")
    whole = weights.read_bytes()
    assert "1 skipped" in cli(*command).out
    for spoil in (weights.unlink, lambda: weights.write_bytes(bytes(len(whole)))):
        spoil()
        assert "1 converted" in cli(*command).out
        assert weights.read_bytes() == whole


def test_two_results_cannot_share_a_name(cli, tmp_path):
    flags = ["--triton", tmp_path, "--html", tmp_path / "1/model.onnx", "--no-verify"]
    result = cli(FIXTURES / "classifier.pb", tmp_path / "out.onnx", *flags)
    assert (result.status, "Two results" in result.err, list(tmp_path.iterdir())) == (2, True, [])


def test_a_stray_shard_of_an_earlier_save_is_not_copied(convert, tmp_path, monkeypatch):
    source = gain(tmp_path / "in")
    source.with_name("model.data-00007-of-00008").write_bytes(bytes(100_000))
    monkeypatch.setattr(limits, "WORKER_FILE_BYTES", 50_000)
    assert run_onnx(convert(source, "skipped", verify=False).target, {"x:0": tf.ones(1).numpy()})["y:0"] == 2


def test_weights_inside_a_function_reach_the_worker(tmp_path):
    with graph() as made:
        output(placeholder("x", 300) * tf.fill([300], 2.0))
    weights = onnx.numpy_helper.from_array(tf.fill([300], 2.0).numpy())
    (tmp_path / "w.data").write_bytes(weights.raw_data)
    onnx.external_data_helper.set_external_data(weights, "w.data")
    weights.ClearField("raw_data")
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 15, "own": 1]>
        g (float[300] "x:0") => (float[300] "y:0") { "y:0" = own.twice("x:0") }
        <domain: "own", opset_import: ["": 15]>
        twice (x) => (y) { w = Constant<value = float[1] {0}>() y = Mul(x, w) }
    """)
    model.functions[0].node[0].attribute[0].t.CopyFrom(weights)
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    assert rewriter.verify(save(made, tmp_path / "m.pb"), tmp_path / "m.onnx").status == "passed"


def test_a_repeated_string_counts_with_its_length(convert):
    with graph() as made:
        output(tf.gather(tf.constant(["a" * 10_000], name="words"), placeholder("x", 1, dtype="int32")))
    graph_def = made.as_graph_def()
    graph_def.node[0].attr["value"].tensor.tensor_shape.dim[0].size = 10**6
    with pytest.raises(rewriter.LoadError, match="past the limit of 2 GiB"):
        convert(graph_def)
