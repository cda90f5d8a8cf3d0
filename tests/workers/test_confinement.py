"""The second wall: whatever a model gets a worker to do, the kernel holds it to its scratch folder."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import rewriter
from rewriter._base.errors import StoppedError
from rewriter._base.workers.confinement import has_landlock
from rewriter._base.workers.onnxruntime_calls import import_onnxruntime
from rewriter._base.workers.pool import worker_for
from rewriter._base.workers.worker import Worker, WorkerEndedError, WorkerError
from rewriter._front import source
from rewriter._front.keras.keras_import import import_with_keras
from rewriter._front.tensorflow.tf_import import import_without_keras
from support import FIXTURES, graph, output, placeholder, tf

pytestmark = pytest.mark.slow

with_landlock = pytest.mark.skipif(not has_landlock(), reason="this kernel has no Landlock")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's memory")

STRINGS = {"list": {"type": ["DT_STRING"] * 2}}
WRITE = {"name": "WriteFile"}
BRANCHING = {
    "If": (True, {"Tcond": {"type": "DT_BOOL"}, "then_branch": {"func": WRITE}, "else_branch": {"func": WRITE}}),
    "Case": (0, {"branches": {"list": {"func": [WRITE]}}}),
}


def op_layer_file(path, op, first, attr, marker):
    attr = {**attr, "Tin": STRINGS, "Tout": {"list": {}}, "_lower_using_switch_merge": {"b": True}}
    node = {"name": "n", "op": op, "input": ["a", "b", "c"], "attr": attr}
    x = {"name": "x", "batch_input_shape": [None, 2], "dtype": "float32"}
    layers = [
        {"class_name": "InputLayer", "name": "x", "inbound_nodes": [], "config": x},
        {
            "class_name": "TensorFlowOpLayer",
            "name": "op",
            "inbound_nodes": [[["_CONSTANT_VALUE", -1, first, {}]]],
            "config": {"name": "op", "node_def": node, "constants": {"1": str(marker), "2": "made"}},
        },
    ]
    config = {"name": "m", "layers": layers, "input_layers": [["x", 0, 0]], "output_layers": [["op", 0, 0]]}
    with h5py.File(path, "w") as file:
        file.attrs["model_config"] = json.dumps({"class_name": "Functional", "config": config})
        file.attrs["keras_version"] = "2.4.0"
        file.create_group("model_weights").attrs["layer_names"] = np.array([], "S1")
    return path


NESTED = {"name": "PartitionedCall", "attr": {"f": {"func": WRITE}}}
HARMLESS = {"func": {"name": "Identity"}}


@pytest.mark.parametrize(
    ("op", "first", "attr", "message"),
    [
        ("If", *BRANCHING["If"], "runs the op WriteFile"),
        ("Case", *BRANCHING["Case"], "runs the op WriteFile"),
        ("Case", 0, {"branches": {"list": {"func": [NESTED]}}}, "runs the op WriteFile"),
        ("If", True, {"then_branch": HARMLESS, "else_branch": HARMLESS}, "calls a function"),
    ],
)
def test_the_screening_reads_what_an_op_layer_names(tmp_path, op, first, attr, message):
    with pytest.raises(rewriter.LoadError, match=message):
        rewriter.inspect(op_layer_file(tmp_path / "model.h5", op, first, attr, tmp_path / "marker"))
    assert not (tmp_path / "marker").exists()


def test_a_graph_cannot_name_an_op_in_place_of_a_function(convert, tmp_path):
    with graph() as made:
        with tf.control_dependencies([tf.no_op("call")]):
            output(placeholder("x", 2) * 2)
        tf.constant(str(tmp_path / "marker"), name="path")
    graph_def = made.as_graph_def()
    [call] = [node for node in graph_def.node if node.name == "call"]
    call.attr["_f"].func.name = "Identity"
    call.attr["_f"].func.attr["f"].func.name = "WriteFile"
    assert "calls WriteFile" in convert(graph_def, "unavailable").verification.reason


@with_landlock
@pytest.mark.parametrize("is_confined", [True, False], ids=["confined", "to show that it would write"])
def test_without_the_screening_the_kernel_still_stops_a_file(tmp_path, monkeypatch, is_confined):
    marker, worker = tmp_path / "marker", Worker(import_with_keras, is_trusted=not is_confined)
    monkeypatch.setattr(source.Source, "_worker", worker)
    try:
        worker.run(exec, "from rewriter._front.keras import screening; screening.reason_against = lambda *_: None")
        with pytest.raises(rewriter.LoadError) as refusal:
            rewriter.inspect(op_layer_file(tmp_path / "model.h5", "If", *BRANCHING["If"], marker))
    finally:
        worker.close()
    assert marker.exists() != is_confined
    assert ("Permission denied" in refusal.value.message) == is_confined


@with_landlock
@pytest.mark.parametrize("set_up", [import_with_keras, import_without_keras, import_onnxruntime])
def test_each_kind_of_worker_reaches_only_its_scratch_folder(tmp_path, set_up):
    (secret := tmp_path / "secret").write_text("kept")
    with worker_for(set_up) as worker, socket.create_server(("127.0.0.1", 0)) as server:
        copy = worker.copies_of({"copy": secret}) / "copy"
        assert worker.run(Path.read_text, copy) == "kept"
        assert worker.run(Path.write_text, copy, "changed") == len("changed")
        for attempt in (
            (Path.read_text, secret),
            (Path.write_text, secret, "changed"),
            (os.listdir, tmp_path),
            (os.remove, secret),
            (os.symlink, secret, "link"),
            (Path.read_text, FIXTURES.parent / "setup.cfg"),
            (Path.touch, Path(rewriter.__file__).with_name("marker")),
            (subprocess.call, [sys.executable, "-V"]),
        ):
            with pytest.raises(WorkerError, match="Permission denied"):
                worker.run(*attempt)
        if pytest.importorskip("landlockpy").abi_version() >= 4:
            with pytest.raises(WorkerError, match="Permission denied"):
                worker.run(socket.create_connection, server.getsockname())
    assert secret.read_text() == "kept"


@on_linux
@pytest.mark.parametrize("set_up", [import_with_keras, import_onnxruntime])
def test_no_thread_starts_before_the_confinement(set_up):
    worker = Worker(set_up)
    threads = worker.run(os.listdir, "/proc/self/task")
    worker.close()
    assert len(threads) == 2  # the second watches the parent


def test_the_users_own_code_keeps_the_users_rights(convert, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text("open('marker', 'w').write(open('own.py').read()[:4])")
    convert(FIXTURES / "keras/tagger_2_2_4.h5", "skipped", verify=False, custom_objects="own.py")
    assert Path("marker").read_text() == "open"


def test_a_reply_cannot_make_the_parent_call_anything(tmp_path):
    trap = f"type('Trap', (), {{'__reduce__': lambda _: (open, ({str(tmp_path / 'marker')!r}, 'w'))}})()"
    with worker_for(os.getpid) as worker, pytest.raises(WorkerEndedError, match="no plain data"):
        worker.run(eval, trap)
    assert not (tmp_path / "marker").exists()


@on_linux
def test_the_system_limits_a_workers_memory():
    with worker_for(os.getpid) as worker:
        with worker.within_memory(1 << 20, "this"):
            pass
        assert worker.run(eval, "len(bytes(200 << 20))") == 200 << 20
        with pytest.raises(StoppedError, match="which is 100 MiB for this"), worker.within_memory(100 << 20, "this"):
            worker.run(eval, "len(bytes(200 << 20))")
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with worker_for(os.getpid) as worker, pytest.raises(StoppedError, match="75% of this machine's"):
        worker.run(eval, f"len(bytes({int(0.8 * machine)}))")


def test_a_model_leaves_no_file_for_the_next_one(tmp_path):
    (tmp_path / "model").touch()
    with worker_for(os.getpid) as worker:
        worker.copies_of({"model": tmp_path / "model"})
        worker.run(Path.touch, Path("own"))
    with worker_for(os.getpid) as same:
        assert (same.pid, same.run(os.listdir)) == (worker.pid, [])
