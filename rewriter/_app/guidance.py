"""Refusals that name every cause, and suggestions that have been tried."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from rewriter._app.analysis import Analysis, analyse
from rewriter._app.cut_points import way_round
from rewriter._base.errors import ConversionError, RewriterError, UsageError
from rewriter._base.option_values import input_specs
from rewriter._base.options import Options, parsed_values
from rewriter._base.targets import DEFAULT_OPSET
from rewriter._emit.blockers import Blocker, find_blockers
from rewriter._front.source import Source
from rewriter._ir.ops.definition import NeedsFloat32Error

_ROUNDS = 4  # a suggestion may lead to another refusal
_MOST = 8  # suggestions that are tried and shown
_NAMED = 12  # blockers in one message


def check_shapes(analysis: Analysis) -> None:
    if shapeless := analysis.prepared.shapeless:
        choices = dict.fromkeys(
            tuple(f"{name}[{','.join(['-1'] * pick(ranks))}]" for name, ranks in shapeless.items())
            for pick in (min, max)
        )
        raise UsageError(
            f"The graph does not tell the shape of {' and '.join(map(repr, shapeless))}.",
            "Give it with --inputs: a number for each fixed size, -1 for a free one, or [] for a scalar.",
            [{"inputs": list(choice)} for choice in choices],
        )


def blockers_of(analysis: Analysis) -> list[Blocker]:
    options = analysis.options
    return find_blockers(analysis.program.values(), options.opset or DEFAULT_OPSET, options.allow_float32)


def check_ops(analysis: Analysis) -> None:
    blockers = blockers_of(analysis)
    if not blockers:
        return
    causes = [str(blocker) for blocker in blockers]
    if len(causes) == 1:
        message = f"The node {causes[0]}."
    else:
        more = "; 'rewriter inspect' lists the others" if len(causes) > _NAMED else ""
        message = f"{len(causes)} nodes cannot be converted: {'; '.join(causes[:_NAMED])}{more}."
    if all(isinstance(blocker.reason, NeedsFloat32Error) for blocker in blockers):
        raise ConversionError(message, "--allow-float32 computes that with fewer digits.", [{"allow_float32": True}])
    cut = way_round(analysis, blockers)
    hint = f"Cut {'them' if len(causes) > 1 else 'it'} off with --inputs or --outputs."
    if cut and "pin" in cut:
        hint = "Add --pin. The number below is only the usual one."
    raise ConversionError(message, hint, [cut] if cut else [])


@contextlib.contextmanager
def suggestions_tried(source: Source, options: Options) -> Iterator[None]:
    """A refusal that leaves this block suggests only what converts."""
    try:
        yield
    except RewriterError as error:
        tried = (completed(source, options, changes) for changes in error.suggestions[:_MOST])
        error.suggestions = tuple(filter(None, tried))
        raise


def completed(source: Source, options: Options, suggestion: Mapping[str, Any]) -> dict[str, Any] | None:
    """The suggestion and all that it needs besides, or None if it leads nowhere."""
    changes: dict[str, Any] = {}
    for _ in range(_ROUNDS):
        changes |= _in_full(changed(options, changes), suggestion)
        try:
            analysis = analyse(source, changed(options, changes))
            check_shapes(analysis)
            analysis.fold()
            analysis.make_streamable()
            analysis.fix_batch_size()
            analysis.fix_steps()
            check_ops(analysis)
            analysis.emit()
        except RewriterError as error:
            if not error.suggestions:
                return None
            suggestion = error.suggestions[0]
        else:
            takes_data = any(value.rank for value in analysis.program.inputs.values())
            return changes if takes_data or "signature_def" not in changes else None  # as for get_train_step
    return None


def _in_full(options: Options, suggestion: Mapping[str, Any]) -> dict[str, Any]:
    """Inputs and pins are added to those that were given. New names no longer fit another list."""
    changes = dict(suggestion)
    if "inputs" in changes:
        added = {spec.name for spec in input_specs(changes["inputs"])}
        earlier = [spec for spec in options.inputs if spec.name not in added and f"{spec.name}:0" not in added]
        changes["inputs"] = [*map(str, earlier), *changes["inputs"]]
    if "pin" in changes:
        changes["pin"] = [*(f"{name}={value}" for name, value in options.pin), *changes["pin"]]
    for side in ("inputs", "outputs"):
        if side in changes and getattr(options, f"rename_{side}"):
            changes[f"rename_{side}"] = []
    return changes


def changed(options: Options, changes: Mapping[str, Any]) -> Options:
    return replace(options, **parsed_values(changes))
