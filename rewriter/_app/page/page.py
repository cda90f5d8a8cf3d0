"""One self-contained page: the summary, the graph before and after, and the verification errors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

import onnx_ir as ir
from onnx_ir.passes import common as passes

from rewriter._app import summary
from rewriter._app.analysis import Analysis
from rewriter._app.page import parts
from rewriter._app.page.picture import picture_of
from rewriter._base.report import Inspection, Report

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2330; background: #fff; max-width: 1280px; margin: 2em auto;
       padding: 0 1em }
h1 { font-size: 1.4em; overflow-wrap: anywhere } h2 { font-size: 1.1em; margin-bottom: .2em }
p { color: #566; margin-top: 0 }
th, td { text-align: left; vertical-align: top; padding: .15em 1.2em .15em 0 }
th { white-space: nowrap } td { overflow-wrap: anywhere }
table { border-collapse: collapse } .warning { background: #fff0cf; box-shadow: inset 4px 0 #c77700 }
th { padding-left: .6em }
.alarm { background: #b3261e; color: #fff; font-weight: 600; padding: .6em 1em; border-radius: 6px }
.pictures { display: flex; flex-wrap: wrap; gap: 0 2em } .pictures section { flex: 1 1 360px; min-width: 0 }
svg { max-width: 100%; height: auto } #marks { position: absolute; width: 0; height: 0 }
path { fill: none; stroke: #8893a3; stroke-width: 1.2 } marker path { fill: #8893a3; stroke: none }
rect { fill: #f3f5f8; stroke: #aab3c0 } text { font-size: 11px; text-anchor: middle; fill: #1c2330 }
.title { font-size: 13px; font-weight: 600 }
.layer rect { fill: #d9ecff; stroke: #2a6fbb } .rolled rect { fill: #fff0cf; stroke: #b9770e }
.edge rect { fill: #e2f5e6; stroke: #3b8f4f } .state rect { fill: #f0e6fb; stroke: #7a4bb5 }
.carried { stroke: #7a4bb5; stroke-dasharray: 4 3 }
"""
_WARNINGS = ("Unverified", "Blocked", "Caveat", "Not folded", "Note")
_ARROW = (
    '<svg id="marks"><marker id="arrow" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="6" markerHeight="6" '
    'orient="auto"><path d="M0,0 L8,4 L0,8z"/></marker></svg>'
)


def _text(text: object) -> str:
    return escape(summary.printable(text))


def _table(rows: Iterable[Sequence[str]], head: Sequence[str] = ()) -> str:
    lines = ["<tr>" + "".join(f"<th>{label}</th>" for label in head) + "</tr>"] if head else []
    previous = None
    for first, *rest in rows:
        tag = "td" if head else "th"
        cells = "".join(f"<td>{_text(cell)}</td>" for cell in rest)
        row = '<tr class="warning">' if first in _WARNINGS else "<tr>"
        lines.append(f"{row}<{tag}>{_text(first) if first != previous else ''}</{tag}>{cells}</tr>")
        previous = first
    return f"<table>{''.join(lines)}</table>"


def render(analysis: Analysis, found: Inspection, written: ir.Model | None) -> str:
    """`written` is None where the model cannot be converted."""
    heading, rows, errors = "Inspection", summary.found_rows(found, False), ""
    alarm = next(iter(found.blockers), "")
    pairs = [(("out", pair.output), ("in", pair.input)) for pair in found.states]
    caption = "The ONNX nodes that would be written" if written else "The model cannot be converted as it is"
    if written:
        passes.ShapeInferencePass(strict_mode=False)(written)  # the file is saved already
    after = picture_of(parts.after(written.graph, found), pairs) if written else ""
    if isinstance(found, Report):
        heading, rows = "Conversion", summary.report_rows(found, False)
        caption = f"{summary.counted(found.onnx_nodes, 'ONNX node')}, as written"
        if found.verification.status != "passed":
            alarm = f"Not verified: {found.verification.reason or '--no-verify was given'}."
        if figures := [(c.output, f"{c.error:.1e}", f"{c.tolerance:.1e}") for c in found.verification.comparisons]:
            errors = "<h2>Verification</h2>" + _table(figures, ("Output", "Largest error", "Allowed"))
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{_text(found.source)}</title><style>{_STYLE}</style></head><body>{_ARROW}
<h1>{heading} of {_text(found.source)}</h1>
{alarm and f'<p class="alarm">{_text(alarm)}</p>'}{_table(rows)}{errors}
<div class="pictures">
<section><h2>Before</h2><p>{summary.counted(found.source_nodes, "source node")}; constants are not drawn.</p>
{picture_of(parts.before(analysis, found), pairs)}</section>
<section><h2>After</h2><p>{caption}.{" A dashed line carries a state to the next call." if pairs else ""}</p>
{after}</section>
</div></body></html>
"""
