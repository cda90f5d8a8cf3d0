"""One self-contained page: the summary, the graph before and after, and the verification errors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from rewriter._app import summary
from rewriter._app.analysis import Analysis
from rewriter._app.page.picture import Landmark, draw
from rewriter._base.report import Inspection, Report, TensorInfo
from rewriter._fold.recurrence import recurrences
from rewriter._ir import ops, walk
from rewriter._ir.value import Value

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2330; background: #fff; max-width: 1280px; margin: 2em auto;
       padding: 0 1em }
h1 { font-size: 1.4em; overflow-wrap: anywhere } h2 { font-size: 1.1em; margin-bottom: .2em }
p { color: #566; margin-top: 0 }
th, td { text-align: left; vertical-align: top; padding: .15em 1.2em .15em 0 }
th { white-space: nowrap } td { overflow-wrap: anywhere }
.pictures { display: flex; flex-wrap: wrap; gap: 0 2em } .pictures section { flex: 1 1 360px; min-width: 0 }
svg { max-width: 100%; height: auto } #marks { position: absolute; width: 0; height: 0 }
path { fill: none; stroke: #8893a3; stroke-width: 1.2 } marker path { fill: #8893a3; stroke: none }
rect { fill: #f3f5f8; stroke: #aab3c0 } text { font-size: 11px; text-anchor: middle; fill: #1c2330 }
.title { font-size: 13px; font-weight: 600 }
.layer rect { fill: #d9ecff; stroke: #2a6fbb } .left rect { fill: #fff0cf; stroke: #b9770e }
.edge rect { fill: #e2f5e6; stroke: #3b8f4f }
"""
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
        lines.append(f"<tr><{tag}>{_text(first) if first != previous else ''}</{tag}>{cells}</tr>")
        previous = first
    return f"<table>{''.join(lines)}</table>"


def render(analysis: Analysis, found: Inspection) -> str:
    heading, rows, after, errors = "Inspection", summary.findings(found, False), "What would be converted", ""
    if isinstance(found, Report):
        heading, rows = "Conversion", summary.report_rows(found, False)
        after = summary.counted(found.onnx_nodes, "ONNX node")
        if figures := [(c.output, f"{c.error:.1e}", f"{c.tolerance:.1e}") for c in found.verification.comparisons]:
            errors = "<h2>Verification</h2>" + _table(figures, ("Output", "Largest error", "Allowed"))
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{_text(found.source)}</title><style>{_STYLE}</style></head><body>{_ARROW}
<h1>{heading} of {_text(found.source)}</h1>
{_table(rows)}{errors}
<div class="pictures">
<section><h2>Before</h2><p>{summary.counted(found.source_nodes, "TensorFlow node")}; constants are not drawn.</p>
{_before(analysis, found)}</section>
<section><h2>After</h2><p>{after}.</p>{_after(analysis, found)}</section>
</div></body></html>
"""


def _edge(side: str, name: str, infos: Sequence[TensorInfo]) -> Landmark:
    info = next(info for info in infos if info.name == name)
    return Landmark((side, name), "edge", name, summary.tensor_text(info).removeprefix(name).strip())


def _picture(
    inputs: dict[str, Value], outputs: dict[str, Value], landmarks: dict[Value, Landmark], found: Inspection
) -> str:
    ends: dict[Value, list[Landmark]] = {}
    for name, value in outputs.items():
        ends.setdefault(value, []).append(_edge("out", name, found.outputs))
    starts = {value: _edge("in", name, found.inputs) for name, value in inputs.items()}
    return draw(walk.ordered(outputs.values()), landmarks | starts, ends)


def _loops(values: Iterable[Value], style: str) -> dict[Value, Landmark]:
    keys = {value: value.attrs["loop"] if value.op is ops.Loop else next(iter(value.loops), None) for value in values}
    return {value: Landmark(key, style, "Loop", "one step, repeated") for value, key in keys.items() if key}


def _before(analysis: Analysis, found: Inspection) -> str:
    landmarks = _loops(analysis.folding.finder.values, "layer")
    for chain in analysis.folding.chains:
        parts = [value for step in chain.steps for value in (*step.insides, *step.after)]
        detail = f"{summary.counted(len(chain.steps), 'step')}, {len(set(parts)):,} ops"
        landmarks |= dict.fromkeys(parts, Landmark(chain, "layer", f"{chain.steps[0].cell.kind} chain", detail))
    return _picture(analysis.before.inputs, analysis.before.outputs, landmarks, found)


def _after(analysis: Analysis, found: Inspection) -> str:
    program = analysis.program
    values = program.values()
    landmarks = _loops(values, "left")
    for whole, layer in zip(recurrences(values), found.layers):
        title = layer.kind if layer.direction == "forward" else f"{layer.kind}, {layer.direction}"
        landmarks[whole] = Landmark(whole, "layer", title, f"input {layer.input_size}, hidden {layer.hidden_size}")
    return _picture(program.inputs, program.outputs, landmarks, found)
