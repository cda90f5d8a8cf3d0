"""Each case of some corpus groups in each target, against the stored results of the runtime that wrote it.

python .ci/targets.py CORPUS GROUP...

The check is off, so that the targets' rules stand alone. It prints the table of docs/targets.md, and fails if a result
is wrong. TARGETS=tract,mnn takes only those.
"""

import collections
import functools
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from rewriter import RewriterError
from rewriter._app.cli import arguments
from rewriter._app.conversion import Conversion
from rewriter._base.options import parse_options
from rewriter._base.targets import TARGETS
from rewriter._base.workers.worker import WorkerError
from rewriter._front.source import Source
from rewriter._verify import other_runtimes
from rewriter._verify.candidate import Candidate, Session
from rewriter._verify.runner import running

RIGHT, REFUSED, FAILS, WRONG = OUTCOMES = "Right", "Refused by rewriter", "An error in the runtime", "Wrong"


def first_call(folder):
    with np.load(folder / "data.npz") as data:
        return [
            {key.split("|")[2]: data[key] for key in data.files if key.startswith(f"0|{role}|")}
            for role in ("in", "out")
        ]


def convert(source, path, flags, target, inputs):
    """With the sizes of the stored call where the target wants them fixed."""
    given = vars(arguments.parse(["model", "out", *flags])) | {"runtime": target, "verify": False, "samples": None}
    shape = max((x.shape for x in inputs.values()), key=len)
    attempts = [{}]
    if TARGETS[target].is_written_out and len(shape) > 1:
        both = [
            {"batch_size": rows, "steps": steps, "dynamic_time": False} for rows, steps in (shape[:2], shape[1::-1])
        ]
        attempts = [{"batch_size": shape[0]}, *both, {}]
    for sizes in attempts:
        try:
            Conversion(source, path, parse_options(given | sizes)).run()
        except RewriterError as error:
            reason = error.message
            continue
        model, reason = Candidate(path), "other sizes than those of the stored call"
        pairs = (pair for name, x in inputs.items() for pair in zip(model.inputs[name].shape or (), x.shape))
        if all(not isinstance(size, int) or size == fed for size, fed in pairs):
            return model, ""
    return None, reason


def outcome(model, package, case, inputs, outputs):
    try:
        with running(other_runtimes.import_nothing, functools.partial(other_runtimes.OtherSession, package)) as runner:
            results = Session(runner, model).call(model.defaults | model.start(model.rows(inputs)) | inputs)
    except (RewriterError, WorkerError) as error:
        return FAILS, str(error)
    tolerance = case.get("tolerance", {"rtol": 1e-4, "atol": 2e-5})
    for name, expected in outputs.items():
        if results[name].shape != expected.shape:
            return WRONG, f"{name} has the shape {results[name].shape}, not {expected.shape}"
        if not np.allclose(results[name], expected, **tolerance):
            return WRONG, f"{name} is off by {np.abs(results[name] - expected).max():.1e}"
    return RIGHT, ""


def main(corpus, groups, targets):
    counts = collections.defaultdict(collections.Counter)
    for folder in [case.parent for group in groups for case in sorted((corpus / group).glob("*/case.json"))]:
        case, (inputs, outputs) = json.loads((folder / "case.json").read_text()), first_call(folder)
        flags = [flag.replace("{case}", str(folder)) for flag in case.get("args", [])]
        with Source(folder / case["model"]) as source, tempfile.TemporaryDirectory() as scratch:
            for target in targets:
                model, refusal = convert(source, Path(scratch, f"{target}.onnx"), flags, target, inputs)
                for package in TARGETS[target].packages:
                    found, why = outcome(model, package, case, inputs, outputs) if model else (REFUSED, refusal)
                    counts[f"`{target}` in {package}"][found] += 1
                    if found != RIGHT:
                        print(
                            f"{found}: {folder.relative_to(corpus)}, {target} in {package}: {why[:150]!r}", flush=True
                        )
    print(f"| Target | {' | '.join(OUTCOMES)} |")
    for row, count in counts.items():
        print(f"| {row} | {' | '.join(str(count[each]) for each in OUTCOMES)} |")
    return any(count[WRONG] or not count[RIGHT] for count in counts.values())


if __name__ == "__main__":
    installed = ",".join(flag for flag, target in TARGETS.items() if target.packages)
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:], os.environ.get("TARGETS", installed).split(",")))
