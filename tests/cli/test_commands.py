import json
import re
import shlex
import shutil
import zipfile
from html.parser import HTMLParser

import onnx
import pytest

import rewriter
from support import FIXTURES, ROOT, python, save, simple_model, unverifiable

CLASSIFIER = FIXTURES / "classifier.pb"


def test_a_real_run_prints_a_summary_and_no_log_noise(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    result = python("-m", "rewriter", CLASSIFIER, tmp_path / "out.onnx")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("LSTM, 32 steps") == 2
    assert "keep_prob:0 = 1.0" in result.stdout
    assert "largest error" in result.stdout


@pytest.mark.parametrize("arguments", ["--help", "--version", "README.md out.onnx", "inspect fixtures/stateful.pb"])
def test_tensorflow_is_not_imported_where_it_is_not_needed(arguments):
    imports = python("-X", "importtime", "-m", "rewriter", *arguments.split()).stderr
    assert "rewriter._app.cli.main" in imports
    assert "tensorflow.python" not in imports


def test_json_and_quiet(cli, tmp_path):
    report = json.loads(cli(CLASSIFIER, tmp_path / "out.onnx", "--json").out)
    assert (report["verification"]["status"], report["onnx_ops"]["LSTM"]) == ("passed", 2)
    assert cli(CLASSIFIER, tmp_path / "out.onnx", "-q", "--no-verify").out == ""
    assert cli("verify", CLASSIFIER, tmp_path / "out.onnx").out.startswith("Verified")
    assert json.loads(cli(tmp_path / "none.pb", tmp_path / "out.onnx", "--json").out)["error"] == "LoadError"


def test_verbose_names_the_writes_that_were_left_out(cli):
    assert "2 writes" in cli("inspect", FIXTURES / "stateful.pb").out
    assert "Variable_1/Assign" in cli("inspect", FIXTURES / "stateful.pb", "-v").out


def test_exit_3_writes_the_file_and_says_why(cli, tmp_path):
    result = cli(save(unverifiable(), tmp_path / "model.pb"), tmp_path / "out.onnx", "-q")
    assert (result.status, (tmp_path / "out.onnx").exists()) == (3, True)
    assert "random numbers" in result.err


def test_a_failed_run_leaves_the_earlier_output(cli, tmp_path):
    (target := tmp_path / "out.onnx").write_text("earlier")
    result = cli(FIXTURES / "original_lstm.pb", target, "--require-fold")
    assert (result.status, target.read_text(), len(list(tmp_path.iterdir()))) == (1, "earlier", 1)
    assert "pattern expects f * c" in result.err


def test_no_model_is_ever_overwritten(cli, tmp_path):
    source, other = shutil.copy(CLASSIFIER, tmp_path / "model"), shutil.copy(CLASSIFIER, tmp_path / "other.pb")
    (tmp_path / "link.onnx").symlink_to(source)
    for target in (source, tmp_path / "link.onnx", other):
        assert cli(source, target).status == 2
    assert cli("inspect", source, "--html", source).status == 2
    assert source.read_bytes() == other.read_bytes() == CLASSIFIER.read_bytes()


def test_a_tf2onnx_command_line(cli, tmp_path):
    flags = "--inputs x:0 --outputs scores:0 --rename-inputs audio --rename-outputs label --fold_const --opset 13"
    assert cli("--graphdef", CLASSIFIER, "--output", tmp_path / "out.onnx", *flags.split()).status == 0
    model = onnx.load(tmp_path / "out.onnx")
    assert [info.name for info in (*model.graph.input, *model.graph.output)] == ["audio", "label"]
    assert rewriter.verify(CLASSIFIER, tmp_path / "out.onnx").status == "passed"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.pb b.onnx --custom-ops x", "tf2onnx's --custom-ops is not supported"),
        ("a.pb b.onnx --frobnicate", "--frobnicate"),
        ("a.pb b.onnx --dynamic_time", "Try --dynamic-time"),
        ("inspct a.pb", "Did you mean 'inspect'?"),
        ("verify a.onnx fixtures", "source model first"),
        ("a.pb", "one model and one file"),
        ("", "one model and one file"),
        ("a.pb README.md/b.onnx", "'README.md' is not a folder"),
    ],
)
def test_bad_usage(cli, arguments, message):
    result = cli(*arguments.split())
    assert result.status == 2
    assert message in result.err


def test_inspect_gives_a_command_that_works(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(CLASSIFIER, "it's mine.pb")
    found = json.loads(cli("inspect", "it's mine.pb", "--inputs", "x[2,32,6]", "--json").out)
    assert [(layer["input_size"], layer["hidden_size"]) for layer in found["layers"]] == [(6, 16), (16, 16)]
    assert "[2, 32, 6]" in cli(*shlex.split(found["command"])[1:]).out


HOSTILE = "\x1b[2J[bold]<script>alert(1)</script>"


@pytest.fixture
def hostile(tmp_path):
    graph_def = simple_model().as_graph_def()
    next(node for node in graph_def.node if node.name == "y").name = HOSTILE
    return save(graph_def, tmp_path / "<b>.pb")


def test_names_stay_text_in_the_terminal_and_on_the_page(cli, hostile, tmp_path):
    assert "\\x1b[2J[bold]<script>" in cli("inspect", hostile, "--html", tmp_path / "page.html").out
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.feed((tmp_path / "page.html").read_text())
    assert not {"script", "b", "link", "img"} & set(tags)


@pytest.mark.parametrize(
    "name", ["classifier.pb", "original_lstm.pb", "tf1/dynamic_cell_clip.pb", "tf1/static_lengths.pb"]
)
def test_the_page_stays_small_and_shows_the_errors(cli, tmp_path, name):
    assert cli(FIXTURES / name, tmp_path / "out.onnx", "--html", tmp_path / "page.html").status == 0
    page = (tmp_path / "page.html").read_text()
    assert 6 <= page.count("<rect") <= 96
    assert "Largest error" in page
    assert page.count('class="title">LSTM chain') == {"classifier.pb": 2, "tf1/static_lengths.pb": 1}.get(name, 0)


def test_a_wheel_runs_beside_the_users_own_patterns_package(tmp_path):
    source = tmp_path / "source"
    for name in ("rewriter", "patterns"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "setup.cfg", "README.md"):
        shutil.copy(ROOT / name, source)
    assert python("-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, source).returncode == 0
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {"rewriter"}
        wheel.extractall(tmp_path / "site")
    (tmp_path / "work" / "patterns").mkdir(parents=True)
    (tmp_path / "work" / "patterns" / "__init__.py").write_text("raise SystemExit('shadowed')")
    code = "import rewriter, sys; print(rewriter.__file__, len(rewriter.inspect(sys.argv[1]).layers))"
    result = python("-c", code, CLASSIFIER, cwd=tmp_path / "work", env={"PYTHONPATH": str(tmp_path / "site")})
    assert result.stdout.split() == [str(tmp_path / "site" / "rewriter" / "__init__.py"), "2"]


def test_the_page_draws_the_written_nodes_rolled_layers_and_pairs(cli, tmp_path):
    page, target = tmp_path / "page.html", tmp_path / "out.onnx"
    assert cli(FIXTURES / "original_lstm.pb", target, "--expose-state", "--html", page).status == 0
    before, after = page.read_text().split("<h2>After</h2>")
    titles = re.findall(r'class="title">([^<]*)', after)
    for node in onnx.load(target).graph.node:
        assert node.op_type in {title.split()[0] for title in titles} | {"Constant"}
    assert ("Repeated steps" in before, after.count('<g class="rolled"'), after.count('class="carried"')) == (
        True,
        1,
        2,
    )
    assert cli("inspect", FIXTURES / "stateful.pb", "--html", page).status == 0
    assert page.read_text().count('class="carried"') == 4
