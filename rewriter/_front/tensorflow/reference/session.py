"""The source graph, run by TensorFlow itself with real variables."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from rewriter._base import garbage, limits
from rewriter._base.noise import quiet
from rewriter._base.variations import jittered
from rewriter._front.tensorflow import safety
from rewriter._front.tensorflow.ops.families import RESTORE_OPS
from rewriter._front.tensorflow.reference import edits, stand_ins
from rewriter._front.tensorflow.reference.bypass import bypass
from rewriter._front.tensorflow.reference.edits import functions_of
from rewriter._front.tensorflow.reference.inlining import Inlining
from rewriter._front.tensorflow.reference.plain_session import PlainSession
from rewriter._front.tensorflow.reference.repair import node_of, repair
from rewriter._front.tensorflow.reference.saved import SavedGraph
from rewriter._front.tensorflow.reference.updates import VARIABLES, Updates
from rewriter._front.tensorflow.reference.varying import vary
from rewriter._front.tensorflow.tf_import import tensorflow
from rewriter._ir.value import Array, Arrays
from rewriter._ir.walk import reach
from rewriter._source.places import Port, Site
from rewriter._source.reference import Reference, Request, Trusted, UnavailableError

_NO_CONSTANTS = re.compile(r"Placeholder|Var|Restore|Random|Truncated")
_WRITES = re.compile(r"Assign|(Resource)?(Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update)|StridedSliceAssign|CountUpTo)")


class TensorFlowReference(Reference):
    name = "TensorFlow"

    @quiet
    @garbage.paused()
    def __init__(self, model: SavedGraph, request: Request) -> None:
        self._tf, self._model, self._variation = tensorflow(), model, request.variation
        self._random = np.random.default_rng(0) if request.variation.jitters_weights else None
        trusted = request.trusted
        self._file_readers = {model.site(name)[:2] for name, file in trusted.fillings.items() if file}
        graph_def = self._tf.compat.v1.GraphDef.FromString(model.graph_def)
        for tensor, value in trusted.inner_pins.items():
            edits.pin(graph_def, model.site(Port.parse(tensor).node), Port.parse(tensor).number, value)
        for name, file in trusted.fillings.items():
            if file:
                stand_ins.read_only_this_file(graph_def, model.site(name), file)
        weights = self._cut(graph_def, request)
        self._updates = self._add_updates(graph_def, weights.keys(), trusted)
        fillers = sorted({self._site(name).top for name in trusted.fillings})
        needed = self._survey(graph_def, weights.keys(), fillers)
        self._weights = {f"{name}:0": array for name, array in weights.items() if name in needed}
        self._kept_alive: list[object] = []
        self._values: Arrays = {}  # of the variables, as they were read since the last run
        self._is_fresh = False
        self._session = self._open(graph_def, needed)
        self._run(fillers, {})

    def _cut(self, graph_def: Any, request: Request) -> Arrays:
        """Make the graph take and give the requested tensors. Returns the weights that must be fed too."""
        model, trusted = self._model, request.trusted
        fed = {tensor: dtype for tensor, dtype in request.fed.items() if tensor not in trusted.inner_pins}
        self._index(graph_def)
        restore, tails = self._unsafe_restore(), self._unsafe_calls(request.fetched)
        sites = [model.site(Port.parse(tensor).node) for tensor in fed]
        cuts = [node_of(tensor) for call in tails for tensor in self._nodes[call].input]
        self._inlining = Inlining(graph_def, [*restore, *tails, *(site.top for site in sites if site.callers)])
        places = {tensor: self._place(tensor) for tensor in fed}
        self._feeds = edits.cut(graph_def, fed, places)
        self._fed_nodes = set(map(node_of, self._feeds.values()))

        self._saved = repair(graph_def) | dict(model.variables)
        self._saved |= {name: model.weights[name] for name in self._saved.keys() & model.weights.keys()}
        weights = edits.restore_weights(graph_def, {name: self._jittered(x) for name, x in model.weights.items()})
        edits.fill_operands(graph_def, {(self._site(name), k): n for (name, k), n in trusted.dropout_operands.items()})
        inner = {tensor: self._place(tensor) for tensor in request.fetched if tensor not in self._feeds}
        self._fetches = self._feeds | edits.expose(graph_def, inner)
        self._fetchable = [tensor for tensor in request.fetched if tensor in self._fetches]
        self._roots = [node_of(self._fetches[tensor]) for tensor in self._fetchable]

        self._index(graph_def)
        given = self._fed_nodes | weights.keys()
        if tails or any(site.callers or site.name not in given for site in sites):
            cuts += [site.name for site, _ in places.values()]
            bypass(graph_def, self._roots, cuts, given, self._writes, self._is_unsafe)
        if model.checkpoint and restore:
            given.add(node_of(model.checkpoint.path_tensor))
            bypass(graph_def, restore, restore, given, self._writes, self._is_unsafe)
        self._index(graph_def)
        return weights

    def _survey(self, graph_def: Any, weights: Set[str], fillers: Sequence[str]) -> set[str]:
        """Find the variables and what starts them. Returns all nodes that will run, once they are known to be safe."""
        self._index(graph_def)
        checkpoint, running = self._model.checkpoint, self._upstream([*self._roots, *self._updates])
        for name in running - self._fed_nodes - weights:
            if self._nodes[name].op == "Placeholder":
                edits.fill_in(self._nodes[name])
        self._variables = dict.fromkeys(sorted(name for name in running if self._nodes[name].op in VARIABLES))
        self._written, self._initialisers = self._written_among(running), self._constant_writes(running)
        self._has_writes = any(self._writes(self._nodes[name]) for name in running)
        is_restored = self._variables or any(self._nodes[name].op.startswith("MutableHashTable") for name in running)
        self._restore = [checkpoint.restore_op] if checkpoint and is_restored else []
        if checkpoint and is_restored and not checkpoint.reads_only_itself:
            raise UnavailableError("the model has no restore op that reads its own checkpoint and nothing else")
        needed = running | self._upstream([*self._initialisers.values(), *fillers, *self._fed_nodes])
        self._check_safe(needed, ())
        self._check_safe(self._upstream(self._restore), RESTORE_OPS)
        return needed | self._upstream(self._restore)

    def _index(self, graph_def: Any) -> None:
        self._nodes = {node.name: node for node in graph_def.node}
        self._functions = functions_of(graph_def)

    def _site(self, name: str) -> Site:
        return self._inlining.site(self._model.site(name))

    def _place(self, tensor: str) -> tuple[Site, int]:
        port = Port.parse(tensor)
        return self._inlining.tensor(self._model.site(port.node), port.number)

    def _unsafe_restore(self) -> list[str]:
        """The restore op, if it also fills tables or iterators. Only its writes to variables are then run."""
        checkpoint = self._model.checkpoint
        restore = [checkpoint.restore_op] if checkpoint and checkpoint.restore_op in self._nodes else []
        return restore if any(self._is_unsafe(self._nodes[name]) for name in self._upstream(restore)) else []

    def _unsafe_calls(self, fetched: Iterable[str]) -> list[str]:
        """Those that hold a fetched tensor. It may well come before what cannot run, such as a table of labels."""
        sites = (self._model.site(Port.parse(tensor).node) for tensor in fetched)
        calls = (self._nodes[name] for name in {site.top for site in sites if site.callers})
        return sorted(call.name for call in calls if self._is_unsafe(call) or self._looks_up(call))

    def _looks_up(self, call: Any) -> bool:
        """Only the tables that the outputs need get filled."""
        inside = (node for function in self._called([call]) for node in self._functions[function].node_def)
        return any(node.op.startswith("LookupTable") for node in inside)

    def _is_unsafe(self, node: Any) -> bool:
        return self._objection([node], RESTORE_OPS) is not None

    def _upstream(self, names: Iterable[str]) -> set[str]:
        return reach(names, lambda name: map(node_of, self._nodes[name].input))

    def _writes(self, node: Any) -> bool:
        called = (inner for function in self._called([node]) for inner in self._functions[function].node_def)
        return any(_WRITES.match(each.op) for each in (node, *called))

    def _add_updates(self, graph_def: Any, given: Set[str], trusted: Trusted) -> list[str]:
        """Every other write that the fed inputs suffice for, unless the summary lists it as left out."""
        if trusted.skipped_writes is None or not any(node.op in VARIABLES for node in self._nodes.values()):
            return []
        running = self._upstream(self._roots) | given
        skipped = {self._site(name).top for name in trusted.skipped_writes}
        apart = [name for name, node in self._nodes.items() if name not in running and self._writes(node)]
        updates = Updates(graph_def)
        chosen = updates.runnable(apart, running, self._fed_nodes, skipped)
        updates.run_last(chosen, self._roots)
        return chosen

    def _written_among(self, running: Iterable[str]) -> dict[str, None]:
        """The variables that a write names as its target, perhaps through the plumbing of a branch or a loop."""
        writes = [name for name in running if _WRITES.match(self._nodes[name].op)]
        targets = reach(writes, lambda name: map(node_of, self._nodes[name].input[:1]))
        return {name: None for name in self._variables if name in targets}

    def is_narrow(self, tensor: str) -> bool:
        narrow = self._model.narrow
        return Port.parse(tensor).node in narrow or bool(narrow and self._has_writes)

    def _constant_writes(self, running: Collection[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        for name, node in self._nodes.items():
            variable = node_of(node.input[0]) if node.op in ("Assign", "AssignVariableOp") else None
            if variable not in self._variables or name in running or variable in self._saved:
                continue
            behind = self._upstream([node_of(node.input[1])]) - self._model.weights.keys()
            is_constant = not any(_NO_CONSTANTS.match(self._nodes[other].op) for other in behind)
            if is_constant and (variable not in found or name.startswith(f"{variable}/Assign")):
                found[variable] = name
        return found

    def _called(self, nodes: Iterable[Any]) -> list[str]:
        def callees(node: Any) -> list[str]:
            return [name for name in (node.op, *safety.functions_named(node)) if name in self._functions]

        if not self._functions:
            return []
        first = [name for node in nodes for name in callees(node)]
        return sorted(reach(first, lambda f: [name for node in self._functions[f].node_def for name in callees(node)]))

    def _check_safe(self, names: Collection[str], allowed: Collection[str]) -> None:
        if reason := self._objection([self._nodes[name] for name in sorted(names)], allowed):
            raise UnavailableError(reason)

    def _objection(self, nodes: Sequence[Any], allowed: Collection[str]) -> str | None:
        placed = [(node, "") for node in nodes]
        placed += [(node, function) for function in self._called(nodes) for node in self._functions[function].node_def]
        examples = {node.op: node.name for node, at in placed if (node.name, at) not in self._file_readers}
        for op, name in examples.items():
            if op.startswith("CudnnRNN"):
                return f"TensorFlow cannot run '{name}' ({op}) on a CPU"
            is_exempt = op in self._functions or op in allowed or op in stand_ins.REPLACED
            if not is_exempt and (reason := safety.danger_of(op)):
                return f"the node '{name}' ({op}) {reason}"
        for node, _ in placed:
            for op in safety.functions_named(node):
                if op not in self._functions and (reason := safety.danger_of(op)):
                    return f"the node '{node.name}' ({node.op}) calls {op}, which {reason}"
        return None

    def _open(self, graph_def: Any, names: Collection[str]) -> PlainSession:
        tf = self._tf
        needed = tf.compat.v1.GraphDef(versions=graph_def.versions)
        needed.node.extend(node for node in graph_def.node if node.name in names)
        needed.library.function.extend(self._functions[name] for name in self._called(needed.node))
        for function in needed.library.function:
            for key in ("backward_function_name", "forward_function_name", "api_implements", "_XlaMustCompile"):
                function.attr.pop(key, None)
        for node in (*needed.node, *(node for function in needed.library.function for node in function.node_def)):
            _localise(node)
            stand_ins.replace_op(node, self._kept_alive)
            if self._random and node.op == "Const" and node.attr["value"].tensor.tensor_content:
                weights = self._jittered(tf.make_ndarray(node.attr["value"].tensor))
                node.attr["value"].tensor.tensor_content = weights.tobytes()
        vary(needed, self._variation, self._kept_alive)
        for name in self._variables:
            edits.add_accessors(needed, self._nodes[name])
        return PlainSession(needed)

    def _jittered(self, weights: Array) -> Array:
        return weights if self._random is None else jittered(weights, self._random)

    def _run(self, targets: Sequence[str], feed: Mapping[str, Any]) -> None:
        if targets:
            self._values = {}
            self._session.run([], targets, {**self._weights, **feed}, limits.CALL_SECONDS)

    def _write(self, values: Mapping[str, Array]) -> None:
        self._run([name + edits.WRITE for name in values], {name + edits.NEW: value for name, value in values.items()})

    def reset(self) -> None:
        """Put every variable back to what the file holds, or to zero if it holds nothing."""
        if not (self._variables or self._restore) or self._is_fresh:
            return
        self._is_fresh = True
        checkpoint = self._model.checkpoint
        starts = {}
        for name in self._variables.keys() - (checkpoint.variables if checkpoint else ()):
            attrs = self._nodes[name].attr
            shape = [max(dim.size, 0) for dim in attrs["shape"].shape.dim]
            starts[name] = self._saved.get(name, np.zeros(shape, self._tf.as_dtype(attrs["dtype"].type).as_numpy_dtype))
        self._write(dict(sorted(starts.items())))
        self._run(list(self._initialisers.values()), {})
        if checkpoint:
            self._run(self._restore, {checkpoint.path_tensor: checkpoint.prefix})
        if self._random:
            self._write({name: self._jittered(np.asarray(self.variable(name))) for name in self._variables})

    def variable(self, name: str) -> Array | None:
        """All that may change are read at once: TensorFlow walks the whole graph for each new set of fetches."""
        if name not in self._variables:
            return None
        if name not in self._values:
            names = self._written if name in self._written else [name]
            self._values |= zip(names, self._session.run([n + edits.READ for n in names], [], {}, limits.CALL_SECONDS))
        return self._values[name]

    def call(self, tensors: Sequence[str], inputs: Arrays, seconds: float, update: bool = True) -> Arrays:
        self._values = {}
        self._is_fresh = self._is_fresh and not self._has_writes
        feed = {self._feeds[tensor]: value for tensor, value in inputs.items() if tensor in self._feeds}
        fetches, updates = [self._fetches[tensor] for tensor in tensors], self._updates if update else []
        return dict(zip(tensors, self._session.run(fetches, updates, self._weights | feed, seconds)))

    def close(self) -> None:
        self._session.close()


def _localise(node: Any) -> None:
    node.device = ""
    for key in ("_class", "_output_shapes", "_XlaMustCompile", "_kernel"):
        if key in node.attr:
            del node.attr[key]
