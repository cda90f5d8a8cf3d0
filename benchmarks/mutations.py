"""`make mutations`: the share of faulty files that `verify` catches. docs/verification.md has the results.

It takes the fixtures, and the corpus where that lies beside the project. python benchmarks/mutations.py [NAME...] takes
only the models whose path holds one of the names.
"""

from __future__ import annotations

import json
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import rewriter
from rewriter._app.cli import arguments
from rewriter._base.options import Options

ROOT = Path(__file__).resolve().parent.parent
CORPUS = ROOT.parent / "shared" / "corpus"
TARGET = 0.99
sys.path.insert(0, str(ROOT / "tests"))

import mutants  # noqa: E402


def models() -> Iterator[tuple[Path, Path, list[str]]]:
    """Each with the folder or the file that names it, and its flags."""
    for pattern in ("*.pb", "tf1/*.pb", "tflite/*.tflite", "keras/*.h5"):
        yield from ((path, path, []) for path in sorted((ROOT / "fixtures").glob(pattern)))
    for file in sorted(CORPUS.glob("*/*/case.json")):
        case = json.loads(file.read_text())
        flags = [flag.replace("{case}", str(file.parent)) for flag in case.get("args", [])]
        yield file.parent, file.parent / case["model"], flags


def stored_calls(folder: Path, report: rewriter.Report) -> list[dict[str, Any]]:
    """The corpus's inputs, which are of the model's own range. Some cases name them only by their order."""
    calls: dict[str, dict[str, Any]] = {}
    with np.load(folder / "data.npz") as data:
        for call, role, name in (key.split("|") for key in data.files):
            if role == "in":
                calls.setdefault(call, {})[name] = data[f"{call}|in|{name}"]
    names = [*(info.name for info in report.inputs), *report.optional]
    states = {pair.input for pair in report.states}
    feeds = []
    for call in calls.values():
        spare = [info.name for info in report.inputs if info.name not in call and info.name not in states]
        feed = {name if name in names or not spare else spare.pop(0): value for name, value in call.items()}
        feeds.append({name: value for name, value in feed.items() if name in names})
    return feeds


def verdicts_on(place: Path, source: Path, flags: list[str], target: Path) -> Iterator[tuple[str, str, str]]:
    """Nothing for a model that is refused, or that `verify` does not pass as it is."""
    try:
        given = vars(arguments.parse([str(source), str(target), *flags]))
        options = {key: given[key] for key in Options.__annotations__ if given.get(key) is not None}
        report = rewriter.convert(source, target, **options | {"verify": False, "samples": None})
        own = {key: options[key] for key in ("patterns", "custom_objects", "architecture") if key in options}
        if rewriter.verify(source, target, **own).status != "passed":
            return
    except rewriter.RewriterError:
        return
    calls = stored_calls(place, report) if place.is_dir() else mutants.drawn_calls(report, 1)
    try:
        mutants.results(target, calls)
    except rewriter.UsageError as error:
        print(f"left out: {place.parent.name}/{place.name}, whose stored inputs need its checker: {error.message}")
        return
    yield from mutants.verdicts(source, target, calls, zlib.crc32(place.name.encode()), **own)


if __name__ == "__main__":
    counts: Counter[tuple[str, str]] = Counter()
    tried = set()
    with tempfile.TemporaryDirectory() as scratch:
        for place, source, flags in models():
            if sys.argv[1:] and not any(name in str(place) for name in sys.argv[1:]):
                continue
            for kind, where, verdict in verdicts_on(place, source, flags, Path(scratch, "right.onnx")):
                counts.update([(kind, verdict), ("all", verdict)])
                tried.add(place)
                if verdict != "caught":
                    print(f"{verdict}: {kind} at {where} in {place.parent.name}/{place.name}", flush=True)
    print(f"\n| Mutants of {len(tried)} models | Caught | Status 3 | Passed |\n| --- | --: | --: | --: |")
    for kind in (*(each.__name__ for each in mutants.KINDS), "all"):
        figures = (counts[kind, verdict] for verdict in ("caught", "unavailable", "passed"))
        print(f"| {kind.replace('_', ' ').capitalize()} | {' | '.join(map(str, figures))} |")
    share = counts["all", "caught"] / sum(count for (kind, _), count in counts.items() if kind == "all")
    print(f"\nCaught: {share:.1%}. The target is {TARGET:.0%}.")
    sys.exit(share < TARGET)
