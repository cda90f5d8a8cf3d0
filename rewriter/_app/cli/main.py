"""Dispatch, and the one place where errors become messages and exit statuses."""

from __future__ import annotations

import gc
import importlib
import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from rewriter._app.cli import arguments
from rewriter._app.cli.deferred import defer_imports
from rewriter._app.cli.suggestions import conversion_command
from rewriter._base.errors import RewriterError, StoppedError, UsageError, first_line
from rewriter._base.options import as_flags
from rewriter._base.signals import ending_as_on_ctrl_c

_INTERRUPTED = 130


def main() -> int:
    gc.disable()  # one short run frees too little to pay for walking TensorFlow's objects, here or at exit
    defer_imports()
    status = run(sys.argv[1:])
    gc.freeze()
    return status


def run(given: Sequence[str]) -> int:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    parsed = None
    try:
        parsed = arguments.parse(given)
        module = "batch" if parsed.command == "batch" else "commands"
        with ending_as_on_ctrl_c():
            return getattr(importlib.import_module(f"rewriter._app.cli.{module}"), parsed.command)(parsed)
    except RewriterError as error:
        return _fail(error, "--json" in given, parsed)
    except StoppedError as error:
        return _fail(error.reason, "--json" in given)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        return 1
    except ModuleNotFoundError as error:  # as on a serving machine
        message = f"The converter needs '{error.name}', which is not installed."
        return _fail(UsageError(message, "Install rewriter with its dependencies."), "--json" in given)
    except Exception as error:
        if os.environ.get("REWRITER_DEBUG"):
            raise
        message = f"An internal fault stopped the run: {type(error).__name__}: {first_line(error)}."
        hint = "Set REWRITER_DEBUG=1 for the details, and report them."
        return _fail(RewriterError(message, hint), "--json" in given)


def _fail(error: RewriterError, as_json: bool, parsed: Namespace | None = None) -> int:
    from rewriter._app.cli import terminal

    if parsed and parsed.command == "convert":
        steps = [conversion_command(parsed, changes) for changes in error.suggestions]
    else:
        steps = [*map(as_flags, error.suggestions)]
    terminal.complain("error", error.message, error.hint, *(f"  {step}" for step in steps))
    if as_json:
        told = {"error": type(error).__name__, "message": error.message, "hint": error.hint}
        terminal.show_json(told | ({"suggestions": steps} if steps else {}))
    return error.exit_status
