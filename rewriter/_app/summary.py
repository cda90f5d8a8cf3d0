"""A report in words, as labelled rows for the terminal and the page."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from rewriter._base.report import Decision, Inspection, Layer, Report, Streaming, TensorInfo, Unfolded, Verification

Rows: TypeAlias = Iterator[tuple[str, str]]

_KINDS = ("optional", "pinned", "left out", "decided", "note")
_BRIEF = 8  # rows of one kind that are shown without -v


def printable(text: object) -> str:
    """Names come from customers' files, so control characters are shown and never obeyed."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tensor_text(info: TensorInfo) -> str:
    sizes = ", ".join("?" if size is None else str(size) for size in info.shape or ())
    return " ".join(filter(None, (info.name, info.dtype, "of unknown shape" if info.shape is None else f"[{sizes}]")))


def layer_text(layer: Layer) -> str:
    steps = "any number of steps" if layer.steps is None else counted(layer.steps, "step")
    traits = f"{layer.direction}, masked" if layer.masked else layer.direction
    return f"{layer.kind}, {steps}, input {layer.input_size}, hidden {layer.hidden_size}, {traits}"


def unfolded_text(left: Unfolded) -> str:
    extent = "a loop " if left.steps is None else f"{counted(left.steps, 'step')} " if left.steps else ""
    return f"{extent}at '{left.node}': {left.reason}"


def rows_of(label: str, texts: Sequence[str], verbose: bool) -> Rows:
    shown = texts if verbose or len(texts) <= _BRIEF + 1 else [*texts[:_BRIEF], f"and {len(texts) - _BRIEF} more (-v)"]
    return ((label, text) for text in shown)


def found_rows(found: Inspection, verbose: bool) -> Rows:
    states = {name for pair in found.states for name in (pair.input, pair.output)}
    infos = {info.name: info for info in found.inputs}
    inputs = [tensor_text(info) for info in found.inputs if info.name not in states]
    outputs = [tensor_text(x) for x in found.outputs if x.name not in states or not x.name.startswith("next_")]
    pairs, layers = [], []
    for pair in found.states:
        holds = f" ({pair.holds}{'' if pair.starts_at_zero else ', stored value'})" if pair.holds else ""
        pairs.append(f"{tensor_text(infos[pair.input])} <- {pair.output}{holds}")
    for layer in found.layers:
        layers.append(layer_text(layer) + (f" (pattern {layer.pattern} at '{layer.node}')" if verbose else ""))
    layers += [f"{name}, {counted(count, 'time')}" for name, count in found.rules_applied.items()]
    yield from rows_of("Inputs", inputs, verbose)
    yield from rows_of("Outputs", outputs, verbose)
    yield from rows_of("State", pairs, True)
    if found.stream:
        yield from (("Stream", text) for text in _stream_texts(found.stream, found.inputs))
    yield from rows_of("Folded" if isinstance(found, Report) else "Layers", layers or ["none"], verbose)
    rolled = {each.node for each in found.rolled}
    unfolded = [left for left in found.unfolded if left.node not in rolled]
    yield from rows_of("Rolled", [unfolded_text(each) for each in found.rolled], verbose)
    yield from rows_of("Not folded", [unfolded_text(left) for left in unfolded], verbose)
    if found.unfolded:
        yield "Not folded" if unfolded else "Rolled", "'rewriter explain' tells more"
    yield from decision_rows(found.decisions, verbose)


def _stream_texts(stream: Streaming, inputs: Sequence[TensorInfo]) -> Iterator[str]:
    for name, multiple in stream.multiples.items():
        yield f"a chunk of {name} has a multiple of {counted(multiple, 'step')}"
    for name, delay in stream.delays.items():
        late = "the result of all steps so far" if delay is None else f"late by {counted(delay, 'frame')}"
        yield f"{name} is {late if delay != 0 else 'not delayed'}"
    states = [info for info in inputs if info.name not in stream.multiples]
    has_rows = any(isinstance(size, str) for info in states for size in info.shape or ())
    yield f"the state takes {counted(stream.state_bytes, 'byte')}{' a row' if has_rows else ''}"


def decision_rows(decisions: Sequence[Decision], verbose: bool) -> Rows:
    for decision in sorted(decisions, key=lambda each: _KINDS.index(each.kind)):
        label = decision.kind.capitalize()
        yield label, str(decision)
        yield from ((label, f"  {node}") for node in decision.nodes if verbose)


def guidance(found: Inspection, verbose: bool) -> Rows:
    yield from rows_of("Not needed", [tensor_text(info) for info in found.other_inputs], verbose)
    yield from (("Signature", f"--signature_def {name}") for name in found.other_signatures)
    yield from (("Tensors", tensor_text(info)) for info in found.tensors if verbose)
    yield from rows_of("Blocked", found.blockers, True)


def verification_rows(verification: Verification, verbose: bool) -> Rows:
    if verification.status == "passed":
        calls = counted(verification.calls, "call")
        yield "Verified", f"against {verification.reference} in {calls}, largest error {verification.max_error:.1e}"
        for each in verification.comparisons if verbose else ():
            yield "Verified", f"{each.output}: error {each.error:.1e}, allowed {each.tolerance:.1e}"
    else:
        yield "Unverified", verification.reason or "--no-verify was given"
    yield from (("Run in", runtime) for runtime in verification.runtimes)
    yield from (("Caveat", caveat) for caveat in verification.caveats)


def report_rows(report: Report, verbose: bool) -> Rows:
    nodes = f"{counted(report.source_nodes, 'source node')} -> {counted(report.onnx_nodes, 'ONNX node')}"
    yield "Wrote", f"{report.target} ({nodes}, opset {report.opset})"
    yield from found_rows(report, verbose)
    if verbose:
        yield "ONNX ops", ", ".join(f"{op} {count}" for op, count in report.onnx_ops.items())
    yield from verification_rows(report.verification, verbose)
