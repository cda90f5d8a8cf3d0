"""The commands that work on one model. Each returns its exit status."""

from __future__ import annotations

import contextlib
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from rewriter._app import summary
from rewriter._app.cli import terminal
from rewriter._app.cli.suggestions import conversion_command
from rewriter._base.delivery import check_target, write_atomically
from rewriter._base.errors import UsageError
from rewriter._base.option_values import paths
from rewriter._base.options import parse_options
from rewriter._base.report import Verification

if TYPE_CHECKING:  # the stages take a while to import, and --help should not wait for them
    from rewriter._app.analysis import Analysis
    from rewriter._front.source import Source

_UNVERIFIED = 3


def _print(args: Namespace, data: Any, rows: Iterable[tuple[str, str]]) -> None:
    if args.json:
        terminal.show_json(data)
    elif not args.quiet:
        terminal.show(rows)


def _status(verification: Verification) -> int:
    if verification.status != "unavailable":
        return 0
    hint = "Check the model by other means before you use it."
    terminal.complain("warning", f"The result is not verified: {verification.reason}.", hint)
    return _UNVERIFIED


@contextlib.contextmanager
def _working_on(
    args: Namespace, stage: str, will_verify: bool = False
) -> Iterator[tuple[Source, Callable[[str], object]]]:
    """The model, and a function that shows the next stage."""
    from rewriter._app.opening import opened

    options = parse_options(vars(args))
    with opened(args.model, options, will_verify) as source, terminal.spinner(not args.quiet) as progress:
        progress(stage)
        yield source, progress


def _check_page(args: Namespace) -> None:
    if args.html:
        from rewriter._front.source import files_of

        if args.html.resolve() == getattr(args, "output", args.model).resolve():
            raise UsageError(f"--html would overwrite '{args.html}'.", "Choose another name.")
        check_target(args.html, files_of(args.model, parse_options(vars(args))))


def convert(args: Namespace) -> int:
    options = parse_options(vars(args))
    _check_page(args)
    with _working_on(args, "Reading and matching", options.verify) as (source, progress):
        from rewriter._app.conversion import Conversion

        report = Conversion(source, args.output, options, args.triton, args.html, progress, args.sidecar).run()
    _print(args, report.to_dict(), summary.report_rows(report, args.verbose))
    return _status(report.verification)


def verify(args: Namespace) -> int:
    with _working_on(args, "Verifying", will_verify=True) as (source, _):
        from rewriter._app.reverification import verify_file

        verification = verify_file(source, args.output, parse_options(vars(args)))
    _print(args, verification.to_dict(), summary.verification_rows(verification, args.verbose))
    return _status(verification)


@contextlib.contextmanager
def _analysed(args: Namespace) -> Iterator[Analysis]:
    """It may ask the model's worker about an op until the block ends."""
    from rewriter._app.analysis import analyse

    with _working_on(args, "Reading and matching") as (source, _):
        yield analyse(source, parse_options(vars(args)))


def inspect(args: Namespace) -> int:
    _check_page(args)
    with _working_on(args, "Reading and matching") as (source, _):
        from rewriter._app.inspection import inspect_model

        found, analysis = inspect_model(source, parse_options(vars(args)))
        if args.html and analysis:
            from rewriter._app.page.page import render

            written = None if found.blockers else analysis.emit().model
            write_atomically(args.html, render(analysis, found, written).encode())
    commands = [conversion_command(args, each) for each in (found.suggestions if found.blockers else [{}])]
    title = f"{found.source} ({found.kind}, {summary.counted(found.source_nodes, 'node')})"
    rows = [("Model", title), *summary.found_rows(found, args.verbose), *summary.guidance(found, args.verbose)]
    data = found.to_dict() | {"command": next(iter(commands), None)}
    _print(args, data, [*rows, *(("Convert", command) for command in commands)])
    return 0


def explain(args: Namespace) -> int:
    from rewriter._app.authoring.explain import explanation

    with _analysed(args) as analysis:
        found = explanation(analysis, args.pattern, args.at)
    _print(args, asdict(found), found.rows(args.verbose))
    return 0


def extract(args: Namespace) -> int:
    from rewriter._app.authoring.extract import extract_steps
    from rewriter._front.source import files_of

    if args.count < 1:
        raise UsageError(f"--steps is {args.count}.", "Give a positive count.")
    if args.output.exists():
        raise UsageError(f"'{args.output}' exists.", "Remove it, or choose another name with -o.")
    check_target(args.output, files_of(args.model, parse_options(vars(args))))
    with _analysed(args) as analysis:
        data, steps = extract_steps(analysis, args.at, args.count)
    write_atomically(args.output, data)
    text = f"{args.output} ({summary.counted(steps, 'step')}, random weights, none of the model's names)"
    _print(args, {"output": str(args.output), "steps": steps}, [("Wrote", text)])
    return 0


def patterns(args: Namespace) -> int:
    from rewriter._language.library import load_library

    listed = load_library(paths(args.patterns or ())).listing()
    rows = [(entry["kind"].capitalize(), "{name} -> {result} ({source})".format_map(entry)) for entry in listed]
    _print(args, listed, rows)
    return 0
