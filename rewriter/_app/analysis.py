"""The stages up to emission. They wait for the source's runtime only to read a file, or for a foreign op."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from rewriter._app.summary import counted
from rewriter._base import garbage
from rewriter._base.errors import ConversionError, RewriterError, UsageError
from rewriter._base.metadata import read_pairs
from rewriter._base.options import Options
from rewriter._base.report import Decision, Inspection, Layer, StatePair, Streaming, TensorInfo
from rewriter._base.targets import OPSETS, TARGETS, Target
from rewriter._base.timing import STREAM_KEY
from rewriter._emit.emission import NeedsOpsetError
from rewriter._emit.model import Emitted, InvalidResultError, emit
from rewriter._emit.norms_in_loops import respell_norms
from rewriter._emit.rules import apply_rules
from rewriter._fold.fold import Folding
from rewriter._fold.recurrence import Recurrence, recurrences
from rewriter._front.source import Source
from rewriter._ir.build import constant_rows
from rewriter._ir.program import Program, State
from rewriter._ir.sizes import Size, fixed, fixed_part
from rewriter._ir.value import Value
from rewriter._language.library import load_library
from rewriter._prepare.prepare import prepare
from rewriter._stream import axes
from rewriter._stream.channels import put_channels_first
from rewriter._stream.fixed_sizes import fix_batch_size, fix_steps, follow_fixed_states, require_static_shapes
from rewriter._stream.live.program import fix_chunk
from rewriter._stream.requests import make_streamable
from rewriter._verify.domains import domains
from rewriter._verify.tables import source_tables


class Analysis:
    @garbage.paused()
    def __init__(self, source: Source, options: Options) -> None:
        self.source, self.options = source, options
        self.library = load_library(options.patterns)
        self.model = source.open(options)
        self.prepared = prepare(self.model, options, self.library)
        self.program = self.prepared.program
        self.program.decisions[:0] = source.decisions
        self._keep_stored_pairs()
        self._rename()
        self.domains = domains(self.prepared) if options.verify else {}
        self.tables = source_tables(self.program) if options.verify else []
        self.folding = Folding(self.program, self.library)
        self.folding.pair_states()
        self.before = Program(self.program.graph, dict(self.program.inputs), dict(self.program.outputs))
        self.before.traced = dict(self.program.traced)
        self.rules_applied: dict[str, int] = {}
        self._needs: NeedsOpsetError | None = None  # the op that asks for the highest opset

    def unchosen_next_states(self) -> tuple[str, ...]:
        """The graph's own outputs that hand on a state in some special way, but that --outputs leaves out."""
        options, tensors = self.options, self.prepared.tensors
        if not options.outputs or all(s.variable or s.output in tensors for s in self.program.states):
            return ()
        try:
            whole = Analysis(self.source, replace(options, outputs=(), rename_inputs=(), rename_outputs=()))
        except RewriterError:  # the other outputs need not be convertible
            return ()
        ours, theirs = {tensors.get(state.input) for state in self.program.states}, whole.prepared.tensors
        special = (state for state in whole.program.states if not state.is_final and theirs[state.input] in ours)
        return tuple(s.output for s in special if s.output in theirs and theirs[s.output] not in tensors.values())

    def _keep_stored_pairs(self) -> None:
        """The source may be a result of ours."""
        program, options = self.program, self.options
        renames = options.rename_inputs or options.rename_outputs
        if STREAM_KEY in self.model.metadata and (options.frees_time or options.inputs or options.outputs or renames):
            message = "The model is from --stream already, so its interface must stay."
            raise UsageError(message, "Convert its source with these flags.")
        for pair in read_pairs(self.model.metadata):
            is_free = all(pair.input != state.input for state in program.states)
            if is_free and pair.input in program.inputs and pair.output in program.outputs:
                x = program.inputs[pair.input]
                initial = pair.start(x.dtype, fixed_part(x.dims), 1)
                program.states.append(State(pair.input, pair.output, initial=initial))

    def _rename(self) -> None:
        """As in tf2onnx, the new names follow the order of --inputs and --outputs."""
        program, options = self.program, self.options
        lifted = {name for state in program.states if state.variable for name in (state.input, state.output)}
        renamed: dict[str, str] = {}
        for flag, side, new in (
            ("--rename-inputs", program.inputs, options.rename_inputs),
            ("--rename-outputs", program.outputs, options.rename_outputs),
        ):
            old = [name for name in side if name not in lifted]
            if len(new) != len(old):
                old = [name for name in old if name not in program.optional_inputs()]
            if new and len(new) not in (len(old), len(options.inputs if side is program.inputs else options.outputs)):
                raise UsageError(
                    f"{flag} gives {counted(len(new), 'name')} for {counted(len(old), 'tensor')}.",
                    f"They are: {', '.join(old)}.",
                )
            renamed |= dict(zip(old, new))
        names = {*program.inputs, *program.outputs}
        if len({renamed.get(name, name) for name in names}) < len(names):
            raise UsageError("Renaming would give two tensors one name.", "Choose distinct names.")
        program.inputs = {renamed.get(name, name): value for name, value in program.inputs.items()}
        program.outputs = {renamed.get(name, name): value for name, value in program.outputs.items()}
        self.prepared.tensors = {renamed.get(name, name): tensor for name, tensor in self.prepared.tensors.items()}
        for state in program.states:
            state.input, state.output = (renamed.get(name, name) for name in (state.input, state.output))

    def fold(self) -> None:
        if self.options.fold:
            self.folding.fold(self.options)
        follow_fixed_states(self.program)
        put_channels_first(self.program, self.options, self.prepared.tensors, self.model.tensor)

    def make_streamable(self) -> dict[str, list[int]]:
        left = [each for each in self.folding.unfolded if each not in self.folding.leftovers.whole_layers]
        return make_streamable(self.program, self.options, left)

    def fix_batch_size(self) -> None:
        if self.options.batch_size and not self.options.stream:  # a stream has done so, before it added its states
            fix_batch_size(self.program, self.options.batch_size)

    def fix_steps(self) -> None:
        if self.options.steps and self.options.stream:
            fix_chunk(self.program)
        elif self.options.steps:
            fix_steps(self.program, self.options.steps)

    def emit(self, is_final: bool = True) -> Emitted:
        """Only the final model is written out, for a target that has no loops."""
        target = self.options.target
        if target.is_written_out and not is_final:
            target = TARGETS["onnxruntime"]
        if target.is_plain:
            require_static_shapes(self.program, self.options)
        usual = target.first_opset if target.is_plain else min(self.model.opset or target.first_opset, OPSETS[-1])
        self._needs = None
        emitted = self._at_the_lowest_opset(self.options.opset or usual, target)
        opset = emitted.model.opset_imports[""]
        if self._needs and self.options.opset:  # only now is it known that this one will do
            raise ConversionError(self._needs.message, f"Give --opset {opset}.", [{"opset": opset}])
        if self._needs:
            emitted.decisions.insert(0, Decision(f"Raised the opset from {usual}", self._needs.cause))
        return emitted

    def _at_the_lowest_opset(self, opset: int, target: Target) -> Emitted:
        program = replace(self.program)
        interface = describe_interface(program)
        if self.options.fold:
            self.rules_applied = apply_rules(program, self.library.rules, opset)
            respell_norms(program, self.library.rules, opset)
        try:
            return emit(program, interface, opset, target, self.options.allow_float32)
        except NeedsOpsetError as error:
            self._needs = error
            return self._at_the_lowest_opset(error.opset, target)
        except InvalidResultError as error:
            has_flags = self.options.steps or self.options.pin or any(spec.shape for spec in self.options.inputs)
            hint = "Check the sizes and the values that the flags give." if has_flags else "Report the model."
            raise ConversionError(f"The result is not valid ONNX: {error}.", hint) from error

    def inspection(self) -> Inspection:
        program = self.program
        layers = recurrences(program.values())
        interface, optional = describe_interface(program), program.optional_inputs()
        return Inspection(
            source=str(self.source.path),
            kind=self.model.kind,
            source_nodes=self.model.node_count,
            inputs=tuple(interface[name] for name in program.inputs if name not in optional),
            outputs=tuple(interface[name] for name in program.outputs),
            pinned={name: value.tolist() for name, value in (self.prepared.pinned | optional).items()},
            states=tuple(
                StatePair(state.input, state.output, state.holds, state.initial is None or not state.initial.any())
                for state in program.states
            ),
            layers=tuple(_layer(whole.name, each) for whole, each in layers.items()),
            unfolded=tuple(self.folding.unfolded),
            writes_left_out=tuple(self.prepared.writes_left_out),
            rules_applied=self.rules_applied,
            decisions=(*program.decisions, *_constant_starts(layers.values())),
            optional=tuple(optional),
            rolled=tuple(self.folding.leftovers.rolled),
            stream=_streaming(program),
            why_left_out=self.prepared.writes_left_out,
        )


def analyse(source: Source, options: Options) -> Analysis:
    analysis = Analysis(source, options)
    if added := analysis.unchosen_next_states():
        renamed = (*options.rename_outputs, *added) if options.rename_outputs else ()
        return Analysis(source, replace(options, outputs=(*options.outputs, *added), rename_outputs=renamed))
    return analysis


def _tensor_info(name: str, value: Value, names: dict[Size, str]) -> TensorInfo:
    shape = None if value.shape is None else tuple(axes.name_of(size, names) for size in value.shape)
    return TensorInfo(name, None if value.dtype is None else value.dtype.name, shape)


def describe_interface(program: Program) -> dict[str, TensorInfo]:
    names = axes.axis_names(program)
    infos = {name: _tensor_info(name, value, names) for name, value in (program.inputs | program.outputs).items()}
    for state in program.states:  # its next value has the sizes of its input, where nothing else tells them
        if (declared := _tensor_info(state.input, program.inputs[state.input], names).shape) is not None:
            sizes = zip(infos[state.output].shape or declared, declared)
            infos[state.output] = replace(infos[state.output], shape=tuple(own or other for own, other in sizes))
    return infos


def describe_tensors(program: Program) -> tuple[TensorInfo, ...]:
    """The source's tensors that are still there after folding, in order."""
    names, traced = axes.axis_names(program), program.traced
    return tuple(_tensor_info(traced[x], x, names) for x in program.values() if x in traced and x.sizes is None)


def _layer(node: str, recurrence: Recurrence) -> Layer:
    cell, directions = recurrence.cell, recurrence.directions
    return Layer(
        kind=cell.kind,
        steps=fixed(recurrence.sequence.dims[0]),
        input_size=cell.input_size,
        hidden_size=cell.units,
        direction="bidirectional" if len(directions) == 2 else "reverse" if directions[0].backwards else "forward",
        masked=recurrence.live is not None,
        pattern=cell.pattern,
        node=node,
    )


def _streaming(program: Program) -> Streaming | None:
    if not program.timing:
        return None
    states = [program.inputs[state.input] for state in program.states]
    return Streaming(
        multiples={name: each.multiple for name, each in program.timing.inputs.items()},
        delays={name: None if each.axis is None else each.delay for name, each in program.timing.outputs.items()},
        state_bytes=sum(math.prod(fixed(size) or 1 for size in x.dims) * np.dtype(x.dtype).itemsize for x in states),
    )


def _constant_starts(layers: Collection[Recurrence]) -> list[Decision]:
    """Freezing can erase a stateful model's writes without a trace, so a constant start is worth a word."""
    starts = [[constant_rows(state) for state in layer.directions[0].initial] for layer in layers]
    constant = [[rows for rows in start if rows is not None] for start in starts]
    count = sum(map(bool, constant))
    if not count:
        return []
    what = "a stored, non-zero" if any(rows.any() for start in constant for rows in start) else "a zero"
    who = "The layer starts" if len(layers) == 1 else "Each layer starts" if count == len(layers) else "A layer starts"
    return [Decision(f"{who} from {what} constant on every call", "nothing marks a state", "--expose-state")]
