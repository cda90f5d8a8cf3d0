"""The commands that work on one model. Each returns its exit status."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from rewriter import _options, _summary
from rewriter._cli import terminal
from rewriter._report import Verification

_UNVERIFIED = 3


def _print(args: Namespace, data: Any, rows: Iterable[tuple[str, str]]) -> None:
    if args.json:
        terminal.show_json(data)
    elif not args.quiet:
        terminal.show(rows)


def _status(verification: Verification) -> int:
    if verification.status != "unavailable":
        return 0
    terminal.complain(
        "warning",
        f"Verification could not run: {verification.reason}.",
        "Check the model by other means before you use it.",
    )
    return _UNVERIFIED


def convert(args: Namespace) -> int:
    options = _options.parse(vars(args))
    with terminal.spinner(not args.quiet) as progress:
        from rewriter._conversion import Conversion

        conversion = Conversion(args.model, args.output, options, progress)
        report = conversion.run()
    _print(args, report.to_dict(), _summary.report_rows(report, args.verbose))
    return _status(report.verification)


def verify(args: Namespace) -> int:
    from rewriter._reverification import verify_file

    with terminal.spinner(not args.quiet) as progress:
        progress("Verifying")
        verification = verify_file(args.model, args.output, _options.parse(vars(args)))
    _print(args, verification.to_dict(), _summary.verification_rows(verification, args.verbose))
    return _status(verification)
