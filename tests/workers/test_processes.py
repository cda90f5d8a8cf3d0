"""The worker processes: they start from anywhere, survive a crash, and end with their parent."""

import contextlib
import os
import platform
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from crashing import crash
from rewriter._base.errors import ConversionError, LoadError
from rewriter._base.files import read_bytes
from rewriter._base.workers.pool import worker_for
from rewriter._base.workers.worker import WorkerError
from rewriter._front.tensorflow import by_tf2onnx, registry, tiny_graphs
from support import FIXTURES, ROOT, assert_agrees, graph, normal, output, placeholder, python, run_onnx, tf, v1

pytestmark = pytest.mark.slow

UNGUARDED = """
import concurrent.futures, multiprocessing, sys
import psutil, rewriter

def status(name):
    return rewriter.convert(sys.argv[1], f"{sys.argv[2]}/{name}.onnx").verification.status

multiprocessing.set_start_method("spawn")
print(status("first"), end=" ")
workers = {each.pid for each in psutil.Process().children()}
print(status("again"), workers == {each.pid for each in psutil.Process().children()}, end=" ")
with concurrent.futures.ThreadPoolExecutor(2) as threads:
    print(*threads.map(status, "ab"), end=" ", flush=True)
with multiprocessing.get_context("fork").Pool(1) as forked:
    print(*forked.map(status, "c"), end=" ")
print(status("last"), "tensorflow" in sys.modules)
print(*(each.pid for each in psutil.Process().children()))
"""


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_script_without_a_guard_with_threads_and_a_fork(tmp_path):
    (script := tmp_path / "script.py").write_text(UNGUARDED)
    result = python(script, FIXTURES / "stateful.pb", tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)})
    statuses, workers = result.stdout.splitlines()
    assert statuses == "passed passed True passed passed passed passed False"
    assert [is_gone(int(pid)) for pid in workers.split()] == [True] * 4


def test_they_end_when_the_command_is_killed_and_leave_no_copy_of_the_model(tmp_path):
    command = [sys.executable, "-m", "rewriter", FIXTURES / "keras/tagger_2_2_4.h5", tmp_path / "out.onnx"]
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        while not list(tmp_path.rglob("*.h5")):
            assert process.poll() is None
            time.sleep(0.01)
        workers = psutil.Process(process.pid).children()
        process.kill()
    deadline = time.monotonic() + 60  # a worker ends its imports first
    while not all(is_gone(worker.pid) for worker in workers) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert [is_gone(worker.pid) for worker in workers] == [True, True]
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_neither_keras_nor_onnxruntime_leaves_a_temporary_file(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    model, environment = FIXTURES / "keras" / "tagger_2_2_4.h5", os.environ | {"TMPDIR": str(scratch)}
    assert python("-m", "rewriter", model, tmp_path / "out.onnx", env=environment).returncode == 0
    assert list(scratch.iterdir()) == []


def test_errors_crashes_and_hangs_come_back_as_errors(tmp_path):
    with worker_for(os.getpid) as worker:
        with pytest.raises(LoadError, match="Cannot read"):
            worker.run(read_bytes, tmp_path / "missing")
        with pytest.raises(WorkerError, match="invalid literal"):
            worker.run(int, "x")
        first, hosted = worker.revive(), worker.host(list, "ab")
        with pytest.raises(WorkerError, match="ended its process"):
            worker.run(os.abort)
        assert worker.revive() != first
        with pytest.raises(WorkerError, match="its process has ended"):
            hosted.pop()
        with pytest.raises(WorkerError, match="did not end within"), worker.within(0.2):
            worker.run(time.sleep, 60)
    with worker_for(os.getpid) as worker:
        assert worker.host(list, "ab").pop() == "b"


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators cannot be asked")
def test_an_idle_worker_gives_back_the_memory_of_its_last_model():
    with worker_for(os.getppid) as worker:
        worker.host(eval, "[bytearray(1000) for _ in range(200_000)]")
        worker.run(exec, "import sys; sys.kept = [bytearray(1000) for _ in range(2000)]")  # the heap cannot just shrink
        busy = psutil.Process(worker.pid).memory_info().rss
    with worker_for(os.getppid) as same:
        assert same.run(os.getpid) == worker.pid
        assert psutil.Process(worker.pid).memory_info().rss < busy - 150e6


def test_a_crash_on_a_foreign_op_is_refused_by_name_and_the_next_model_converts(convert, monkeypatch):
    with graph() as made:
        output(tf.linalg.band_part(placeholder("x", 11, 13), 1, 0, name="band"))
    with monkeypatch.context() as patch:
        patch.setattr(by_tf2onnx, "convert", crash)
        with pytest.raises(ConversionError, match=r"'band' \(MatrixBandPart\): it ended its"):
            convert(made)
    assert_agrees(convert(made), made, {"x:0": normal(11, 13)})


def test_a_crash_on_an_initial_value_is_not_taken_for_a_missing_one(convert, monkeypatch):
    with graph() as made:
        state = v1.Variable(tf.linalg.band_part(tf.ones([3, 3]), 1, 0, name="band"))
        output(v1.assign_add(state, placeholder("x", 3, 3)))
    monkeypatch.setattr(tiny_graphs, "evaluate", crash)
    with pytest.raises(ConversionError, match=r"'band' \(MatrixBandPart\): it ended its"):
        convert(made, "skipped", verify=False)


def test_a_crash_on_a_definition_names_the_op(convert, monkeypatch):
    with graph() as made:
        output(tf.linalg.band_part(placeholder("x", 3, 3), 1, 0))
    monkeypatch.setattr(registry, "_known", {})
    monkeypatch.setattr(registry, "serialised_definition", crash)
    with pytest.raises(ConversionError, match="the definition of MatrixBandPart: it ended its"):
        convert(made)


def test_a_damaged_attribute_of_a_foreign_op_is_named(convert):
    with graph() as made:
        output(tf.linalg.band_part(placeholder("x", 3, 3), 1, 0, name="band"))
    damaged = made.as_graph_def()
    [band] = [node for node in damaged.node if node.name == "band"]
    band.attr["Tindex"].tensor.CopyFrom(tf.make_tensor_proto(1))
    with pytest.raises(ConversionError, match="an attribute 'Tindex' that is no type"):
        convert(damaged)


def test_a_checkpoint_is_read_anew_each_time_and_a_damaged_one_is_named(convert, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # which the warm worker does not follow
    for value in (2.0, 3.0):
        with graph(), v1.Session() as session:
            output(placeholder("x", 1) * v1.Variable([value], name="gain"))
            session.run(v1.global_variables_initializer())
            v1.train.Saver().save(session, "./model")
        assert run_onnx(convert(Path("model.meta")).target, {"x:0": np.ones(1, "float32")})["y:0"] == value
    Path("model.data-00000-of-00001").write_bytes(b"junk")
    with pytest.raises(LoadError, match=r"Cannot read the variable 'gain' from 'model': .*[Cc]hecksum"):
        convert(Path("model.meta"))


def test_a_batch_keeps_one_reference_warm_for_all_its_files(tmp_path):
    command = [sys.executable, "-m", "rewriter", "batch", FIXTURES / "tf1", "--out-dir", tmp_path, "-j", "1"]
    with_tensorflow = set()
    with subprocess.Popen(command, cwd=ROOT) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                for each in psutil.Process(process.pid).children(recursive=True):
                    if any("libtensorflow" in mapped.path for mapped in each.memory_maps()):
                        with_tensorflow.add((each.pid, each.ppid() == process.pid))
            time.sleep(0.2)
    assert process.returncode == 0
    [(reference, is_the_converting_process)] = with_tensorflow
    assert not is_the_converting_process
    psutil.wait_procs([psutil.Process(reference)] if psutil.pid_exists(reference) else [], timeout=3)
    assert is_gone(reference)
