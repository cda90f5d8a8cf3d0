"""`rewriter batch`."""

from __future__ import annotations

import contextlib
import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from rewriter._app.batch import records
from rewriter._app.batch.discovery import Found, discover
from rewriter._app.batch.dispatch import Job, run_jobs
from rewriter._app.batch.manifest import portable_path, read_manifest
from rewriter._app.batch.records import Outcome
from rewriter._app.cli import arguments, terminal
from rewriter._app.summary import counted, decision_rows, printable, rows_of
from rewriter._base.delivery import remove_partial_files
from rewriter._base.errors import UsageError
from rewriter._base.option_values import paths
from rewriter._base.options import FILE_OPTIONS, parse_options
from rewriter._language.library import load_library

_COLOURS = {"converted": "green", "unverified": "yellow", "skipped": "dim", "failed": "red"}


def batch(args: Namespace) -> int:
    for flag in ("jobs", "timeout", "memory"):
        if vars(args)[flag] is not None and not vars(args)[flag] > 0:
            raise UsageError(f"--{flag} is {vars(args)[flag]}.", "Give a positive number.")
    load_library(paths(args.patterns or ()))  # a broken pattern file is one error, not one for each model
    found = discover(args.paths, args.include, args.out_dir, args.onnx)
    if not found.targets:
        raise UsageError(
            f"No model was found; {counted(len(found.passed_over), 'other file')}.", "Add names with --include."
        )
    jobs = _jobs(args, found)
    try:
        args.out_dir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot make '{args.out_dir}': {error.strerror}.", "Choose another --out-dir.") from error
    outcomes: dict[Path, Outcome] = {}
    with records.exclusive(args.out_dir):
        journal = records.Journal(args.out_dir)
        try:
            _run(args, jobs, journal, outcomes)
        finally:
            for folder in {job.target.parent for job in jobs}:
                remove_partial_files(folder)
            ended = [outcomes[job.source] for job in jobs if job.source in outcomes]
            report = records.write_reports(args.out_dir, ended, found.passed_over, complete=len(ended) == len(jobs))
    if args.json:
        terminal.show_json(report)
    elif not args.quiet:
        _show(ended, found, args.out_dir, args.verbose)
    statuses = [outcome.status for outcome in ended]
    if failed := statuses.count("failed"):
        terminal.complain("error", f"{counted(failed, 'file')} failed.", f"See {args.out_dir / 'report.csv'}.")
        return 1
    return 3 if "unverified" in statuses else 0


def _jobs(args: Namespace, found: Found) -> list[Job]:
    flags = read_manifest(args.manifest, found.relative) if args.manifest else {}
    jobs = []
    for source, target in found.targets.items():
        try:
            own = vars(arguments.file_parser().parse_args(flags[source])) if source in flags else {}
            for key in filter(own.get, FILE_OPTIONS):
                own[key] = args.manifest.parent / portable_path(own[key])
            options = parse_options(vars(args) | {key: value for key, value in own.items() if value is not None})
        except UsageError as error:
            where = f"In the manifest, for '{source}': " if source in flags else ""
            raise UsageError(where + error.message, error.hint) from error
        jobs.append(Job(source, args.out_dir / target, options))
    return jobs


def _run(args: Namespace, jobs: Sequence[Job], journal: records.Journal, outcomes: dict[Path, Outcome]) -> None:
    prints = {job.source: records.fingerprint(job.source, job.options) for job in jobs}
    for job in jobs:
        if earlier := journal.up_to_date(job.source, job.target, prints[job.source]):
            outcomes[job.source] = earlier
    pending = [job for job in jobs if job.source not in outcomes]
    errors, workers = terminal.console(stderr=True), args.jobs or min(os.cpu_count() or 1, 4)
    columns = ("Converting", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with (
        Progress(*columns, console=errors, transient=True, disable=args.quiet or not errors.is_terminal) as progress,
        contextlib.closing(run_jobs(pending, workers, args.timeout, args.memory)) as results,
    ):
        bar = progress.add_task("", total=len(jobs), completed=len(outcomes))
        for job, outcome in results:
            outcomes[job.source] = outcome
            if outcome.output and (given := prints[job.source]):
                journal.add(job.target, given, outcome)
            progress.advance(bar)


def _show(outcomes: Sequence[Outcome], found: Found, out_dir: Path, verbose: bool) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in ("Model", "Status", "Layers", "Nodes", "Error", "Seconds"):
        table.add_column(heading, justify="left" if heading in ("Model", "Status") else "right", overflow="fold")
    for each in outcomes:
        table.add_row(
            Text(printable(found.relative[Path(each.source)])),
            Text(each.status, _COLOURS[each.status]),
            "" if each.layers_folded is None else str(each.layers_folded),
            "" if each.onnx_nodes is None else f"{each.source_nodes:,} -> {each.onnx_nodes:,}",
            "" if each.max_error is None else f"{each.max_error:.1e}",
            f"{each.seconds:.1f}",
        )
    terminal.console().print(table)
    told = [each for each in outcomes if each.reason not in ("", "up to date", "verification was turned off")]
    told.sort(key=lambda each: each.status)
    rows = [(each.status.capitalize(), f"{each.source}: {each.reason}") for each in told]
    for each in outcomes:
        own = [*decision_rows(each.decisions, False), *(("Caveat", caveat) for caveat in each.caveats)]
        rows += [(label, f"{each.source}: {text}") for label, text in own if verbose]
    if not verbose and (count := sum(len(each.decisions) + len(each.caveats) for each in outcomes)):
        rows.append(("Decided", f"{counted(count, 'point')} to read in the reports, or with -v"))
    rows += rows_of("Passed over", [f"{path}: {reason}" for path, reason in found.passed_over.items()], verbose)
    counts = [f"{n} {status}" for status in records.STATUSES if (n := sum(e.status == status for e in outcomes))]
    rows.append(("Total", f"{', '.join(counts)}; {counted(len(found.passed_over), 'other file')} passed over"))
    terminal.show([*rows, ("Reports", f"{out_dir / 'report.json'}, {out_dir / 'report.csv'}")])
