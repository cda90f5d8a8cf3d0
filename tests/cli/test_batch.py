import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from onnx_support import write

import rewriter
from rewriter._app.batch.discovery import discover
from rewriter._app.batch.manifest import read_manifest
from rewriter._app.batch.records import Outcome, exclusive, write_reports
from support import FIXTURES, ROOT, graph, normal, output, placeholder, python, save, unverifiable

pytestmark = pytest.mark.slow


def report(folder):
    return json.loads((folder / "report.json").read_text())


def statuses(folder):
    return {Path(entry["source"]).name: entry["status"] for entry in report(folder)["files"]}


def test_a_folder_from_start_to_end_and_again(cli, tmp_path):
    models, out = tmp_path / "in", tmp_path / "in" / "out"
    for name, fixture in {
        "a/model.pb": "classifier",
        "b é/model.pb": "stateful",
        "ugrnn.bytes": "update_gate_rnn",
    }.items():
        (models / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(FIXTURES / f"{fixture}.pb", models / name)
    save(unverifiable(), models / "noisy.pb")
    (models / "=broken.pb").write_text("")
    (models / "notes.txt").write_text("passed over")
    (manifest := tmp_path / "flags.json").write_text('{"files": {"a/model.pb": "--expose-state"}}', "utf-16")
    command = ["batch", models, "--out-dir", out, "-j", 2, "--manifest", manifest]
    command += ["--patterns", ROOT / "docs/examples/update_gate_rnn.py"]

    assert cli(*command).status == 1
    files = report(out)["files"]
    assert [(e["status"], e["layers_folded"]) for e in files] == [
        ("failed", None), ("unverified", 0), ("converted", 1), ("converted", 2), ("converted", 1),
    ]  # fmt: skip
    assert ("is empty" in files[0]["reason"], report(out)["passed_over"]) == (True, 1)
    rewriter.convert(models / "a/model.pb", tmp_path / "alone.onnx", expose_state=True)
    assert (out / "a/model.onnx").read_bytes() == (tmp_path / "alone.onnx").read_bytes()
    with (out / "report.csv").open(encoding="utf-8-sig", newline="") as table:
        assert [row["source"] for row in csv.DictReader(table)] == [entry["source"] for entry in files]

    (models / "=broken.pb").unlink()
    shutil.copy(FIXTURES / "classifier.pb", models / "ugrnn.bytes")
    (out / "b é/model.onnx").write_text("damaged")
    manifest.write_text('{"files": {"in/a/model.pb": ["--expose-state"]}}')
    assert cli(*command).status == 0
    assert [entry["status"] for entry in report(out)["files"]] == ["skipped", "converted", "skipped", "converted"]
    assert "unverified" in report(out)["files"][0]["reason"]


def test_a_cell_that_starts_like_a_formula_stays_text(tmp_path):
    write_reports(tmp_path, [Outcome("=1+1.pb", "failed", "@x\r=2")], {}, True)
    assert (tmp_path / "report.csv").read_text("utf-8-sig").splitlines()[1].startswith("'=1+1.pb,failed,'@x\\r=2,")


SABOTAGE = """
import os, time
from rewriter.patterns import onnx_op, op, rule

def misbehave(x):
    if x.shape == (1,):
        os.abort()
    if x.shape == (2,):
        time.sleep(60)
    if x.shape == (3,):
        hog = bytearray(b"x") * (1200 << 20)
        time.sleep(60)

@rule(where=misbehave)
def sabotage(x):
    return op.Neg(x), onnx_op.Neg(x)
"""


def test_an_abort_a_timeout_and_the_memory_cap_fail_one_file_each(cli, tmp_path):
    for size, name in enumerate(["abort", "slow", "hungry", "fine"], start=1):
        with graph() as made:
            output(-placeholder("x", size))
        save(made, tmp_path / f"{name}.pb")
    (tmp_path / "sabotage.py").write_text(SABOTAGE)
    flags = ["-j", 2, "--timeout", 15, "--memory", 1300, "--patterns", tmp_path / "sabotage.py"]
    assert cli("batch", tmp_path, "--out-dir", tmp_path / "out", *flags).status == 1
    reasons = [entry["reason"].split(".")[0] for entry in report(tmp_path / "out")["files"]]
    assert reasons == [
        "The worker crashed: it ended its process (Aborted)",
        "",
        "It needed more than the memory cap of 1300 MiB",
        "It took longer than the timeout of 15 s",
    ]


PLAIN_RULE = """
from rewriter.patterns import onnx_op, op, rule

@rule()
def negation(x):
    return op.Neg(x), onnx_op.Neg(x)
"""


def test_a_worker_keeps_no_weights_of_earlier_files(cli, tmp_path):
    text = "(float[n, 2000] x) => (float[n, 2000] y) { y = MatMul(x, w) }"
    for number in range(16):
        write(tmp_path / f"{number}.onnx", text, w=normal(2000, 2000) + number)
    log = tmp_path / "sizes"
    spy = f"import psutil\nwith open({str(log)!r}, 'a') as log: print(psutil.Process().memory_info().rss, file=log)"
    (tmp_path / "spy.py").write_text(spy + PLAIN_RULE)
    flags = ["--onnx", "-j", 1, "--no-verify", "--patterns", tmp_path / "spy.py"]
    assert cli("batch", tmp_path, "--out-dir", tmp_path / "out", *flags).status == 0
    sizes = [int(line) for line in log.read_text().split()[-16:]]
    assert max(sizes) - sizes[0] < 200 << 20


def test_a_pattern_file_imports_from_the_working_folder_as_for_one_file(tmp_path):
    shutil.copy(FIXTURES / "stateful.pb", tmp_path)
    (tmp_path / "neighbour.py").write_text(PLAIN_RULE)
    (tmp_path / "mine.py").write_text("from neighbour import negation")
    command = [sys.executable, "-m", "rewriter", "batch", ".", "--out-dir", "out", "--patterns", "mine.py"]
    subprocess.run([*command, "--no-verify"], cwd=tmp_path, capture_output=True, check=True)
    assert statuses(tmp_path / "out") == {"stateful.pb": "converted"}


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_an_interrupted_run_keeps_what_it_finished(cli, tmp_path, how):
    shutil.copy(FIXTURES / "stateful.pb", tmp_path / "first.pb")
    with graph() as made:
        output(-placeholder("x", 2))
    save(made, tmp_path / "slow.pb")
    (tmp_path / "sabotage.py").write_text(SABOTAGE)
    out = tmp_path / "out"
    command = ["batch", tmp_path, "--out-dir", out, "-j", "1", "--patterns", tmp_path / "sabotage.py"]
    (scratch := tmp_path / ".scratch").mkdir()
    with subprocess.Popen(
        [sys.executable, "-m", "rewriter", *command],
        cwd=ROOT,
        env=os.environ | {"TMPDIR": str(scratch)},
        preexec_fn=default_signals,
    ) as process:
        while process.poll() is None and not ((out / ".journal").exists() and (out / ".journal").stat().st_size):
            time.sleep(0.05)
        workers = psutil.Process(process.pid).children()
        os.kill(process.pid, how)
    alive = psutil.wait_procs(workers, timeout=5)[1]
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)
    assert [path.name for path in out.glob("*.onnx")] == ["first.onnx"]
    if how != signal.SIGKILL:
        assert (process.returncode, list(scratch.iterdir())) == (130, [])
    (tmp_path / "slow.pb").unlink()
    assert (cli(*command).status, statuses(out)) == (0, {"first.pb": "skipped"})


def default_signals():
    for each in (signal.SIGINT, signal.SIGHUP):
        signal.signal(each, signal.SIG_DFL)  # a background job inherits that it is ignored


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_what_is_a_model_and_where_it_goes(tmp_path):
    touch(tmp_path, "a.pb", "a.pbtxt", "B.PB", "odd.dat", "other.txt", "._a.pb", "m.ckpt.meta", "m.ckpt.index")
    touch(tmp_path, "v1.0/saved_model.pb", "v1.0/fingerprint.pb", "v1.0/variables/variables.index", "v1.0/frozen.pb")
    (tmp_path / "cycle").symlink_to(tmp_path)
    found = discover([tmp_path, tmp_path / "a.pb"], ["*.dat"], tmp_path / "out")
    expected = ["B.onnx", "a.pb.onnx", "a.pbtxt.onnx", "m.ckpt.onnx", "odd.onnx", "v1.0.onnx", "v1.0/frozen.onnx"]
    assert ([str(target) for target in found.targets.values()], len(found.passed_over)) == (expected, 2)


def test_two_folders_with_one_file_name_do_not_collide(tmp_path):
    touch(tmp_path, "a/model.pb", "b/model.pb")
    found = discover([tmp_path / "a", tmp_path / "b" / "model.pb"], [], tmp_path / "out")
    assert list(found.targets.values()) == [Path("a/model.onnx"), Path("b/model.onnx")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not valid JSON"),
        ('{"files": {"a.pb": [], "a.pb": []}}', "given twice"),
        ('{"a.pb": []}', "must hold 'files'"),
        ('{"version": 2, "files": {}}', "version 2"),
        ('{"files": {"typo.pb": []}}', "not a model of this batch"),
        ('{"files": {"a.pb": 3}}', "not a list of flags"),
    ],
)
def test_a_bad_manifest(tmp_path, text, message):
    (tmp_path / "flags.json").write_text(text)
    with pytest.raises(rewriter.RewriterError, match=message):
        read_manifest(tmp_path / "flags.json", {tmp_path / "a.pb": Path("a.pb")})


def test_backslashes_in_a_manifests_flags_survive(tmp_path):
    flags = r"""--samples data\new\x.npz --outputs "\\host\my y" --inputs x\[1\],a\ b"""
    (tmp_path / "flags.json").write_text(json.dumps({"files": {"a.pb": flags}}))
    [words] = read_manifest(tmp_path / "flags.json", {tmp_path / "a.pb": Path("a.pb")}).values()
    assert words[1::2] == [r"data\new\x.npz", r"\\host\my y", "x[1],a b"]


def test_a_second_batch_on_one_folder_is_refused_and_touches_nothing(cli, tmp_path):
    touch(tmp_path, "out/.12.rewriter-partial")
    with exclusive(tmp_path / "out"):
        result = python("-m", "rewriter", "batch", FIXTURES / "stateful.pb", "--out-dir", tmp_path / "out")
    assert (result.returncode, "Another batch is writing" in result.stderr) == (2, True)
    assert {path.name for path in (tmp_path / "out").iterdir()} <= {".12.rewriter-partial", ".lock"}


def test_an_unwritable_journal(cli, tmp_path):
    (tmp_path / ".journal").mkdir()
    result = cli("batch", FIXTURES / "stateful.pb", "--out-dir", tmp_path)
    assert (result.status, f"Cannot write '{tmp_path / '.journal'}'" in result.err) == (2, True)


def test_the_reports_keep_every_decision_also_of_a_file_that_is_up_to_date(cli, tmp_path):
    source, out = FIXTURES / "classifier.pb", tmp_path / "out"
    alone = json.loads(cli(source, tmp_path / "alone.onnx", "--json").out)["decisions"]
    assert [each["kind"] for each in alone] == ["pinned", "decided"]
    for status in ("converted", "skipped"):
        shown = cli("batch", source, "--out-dir", out, "-j", 1, "-v").out
        [entry] = report(out)["files"]
        assert (entry["status"], entry["decisions"]) == (status, alone)
        for text in (" ".join(shown.split()), (out / "report.csv").read_text("utf-8-sig")):
            assert "keep_prob:0 = 1.0: that turns training off. To overrule: --inputs keep_prob:0" in text
