"""Assertions for pattern authors. A graph is a path, a `tf.Graph` or a `GraphDef`."""

from __future__ import annotations

import os
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rewriter import Report, RewriterError, convert
from rewriter._app import summary

__all__ = ["assert_does_not_fold", "assert_folds"]


def assert_folds(graph: Any, into: str | Mapping[str, int], **options: Any) -> Report:
    """The graph folds whole and agrees with its source.

    `into` is an ONNX op, such as "GRU", or counts, such as {"LSTM": 2}. The keywords are those of `convert`.
    """
    __tracebackhide__ = True
    report = _verified(graph, options)
    wanted = {into: 1} if isinstance(into, str) else dict(into)
    kinds = {*wanted, *(layer.kind for layer in report.layers)}
    found = Counter({op: count for op, count in report.onnx_ops.items() if op in kinds})
    if found != Counter(wanted) or report.unfolded:
        raise AssertionError(f"Expected {wanted} and nothing left unfolded, but got {dict(found)}.\n{_text(report)}")
    return report


def assert_does_not_fold(graph: Any, **options: Any) -> Report:
    """No cell or rule matches, and the graph still converts and agrees with its source."""
    __tracebackhide__ = True
    report = _verified(graph, options)
    if report.layers or report.rules_applied:
        raise AssertionError(f"Expected nothing to fold.\n{_text(report)}")
    return report


def _verified(graph: Any, options: Mapping[str, Any]) -> Report:
    with tempfile.TemporaryDirectory() as folder:
        source = graph
        if not isinstance(graph, str | os.PathLike):
            source = Path(folder, "graph.pb")
            source.write_bytes((graph.as_graph_def() if hasattr(graph, "as_graph_def") else graph).SerializeToString())
        try:
            report = convert(source, Path(folder, "graph.onnx"), **options)
        except RewriterError as error:
            raise AssertionError(str(error)) from error
    if report.verification.status != "passed":
        raise AssertionError(f"The result was not verified.\n{_text(report)}")
    return report


def _text(report: Report) -> str:
    return "\n".join(f"{label}: {text}" for label, text in summary.report_rows(report, verbose=True))
