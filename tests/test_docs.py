"""The docs' examples run as written, and print what the docs say."""

import re
import shlex

import pytest

from rewriter._app.cli import arguments
from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(console|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def comparable(text):
    """The rounding error depends on the processor."""
    return {re.sub(r"error \S+$", "error", line) for line in text.splitlines()}


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("fixtures", "docs"):
        (tmp_path / name).symlink_to(ROOT / name)
    for language, block in examples(page):
        if language == "python":
            exec(block, namespace := {})
            for name in (name for name in list(namespace) if name.startswith("test_")):
                namespace[name]()
            continue
        for command, shown in re.findall(r"^\$ (?:python -m )?rewriter (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
            result = cli(*shlex.split(command))
            assert result.status == 0, result.err
            assert comparable(shown) <= comparable(result.out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_tutorial_shows_its_example_which_is_short():
    example = (ROOT / "docs/examples/original_lstm.py").read_text()
    assert example in (ROOT / "docs/tutorial.md").read_text()
    assert len([line for line in example.splitlines() if line.strip()]) <= 25


def test_the_architecture_quotes_real_code():
    source = "".join(path.read_text() for path in (ROOT / "rewriter").rglob("*.py"))
    quoted = re.findall(r"^```py\n(.*?)^```", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE | re.DOTALL)
    assert quoted
    assert [block for block in quoted if block not in source] == []


def test_every_flag_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    actions = [action for command in arguments.COMMANDS for action in arguments._parser(command)._actions]
    assert [
        a.option_strings for a in actions if a.option_strings and a.dest != "help" and a.option_strings[0] not in text
    ] == []
