"""The source graph, run by TensorFlow itself with real variables."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rewriter import _limits, _safety
from rewriter._errors import first_line
from rewriter._ir.value import Array
from rewriter._load.graph import reach
from rewriter._load.model import Model
from rewriter._tensorflow import tensorflow
from rewriter._verify.repair import WRITES, node_of, repair

_VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
_LEARNING = re.compile(r"Grad(V\d)?$|Backprop|BroadcastGradientArgs|Apply|Restore")
_MOVING_AVERAGE_OPS = ("AssignSub", "Mul", "Sub", "Identity", "Squeeze", "Reshape", "Cast", "Maximum")
_JITTER = 2.0**-22  # two units in the last place of a float32


class UnavailableError(Exception):
    """TensorFlow cannot say what the right results are. The argument says why."""


class Reference:
    """`jitter` moves every weight by a rounding error, to measure how much rounding matters to this model."""

    def __init__(self, model: Model, fed: Mapping[str, Any], fetched: Collection[str], jitter: bool = False) -> None:
        tf = self._tf = tensorflow()
        self._model, self._random = model, np.random.default_rng(0) if jitter else None
        graph_def = tf.compat.v1.GraphDef.FromString(model.graph_def.SerializeToString())
        self._feeds = _cut(graph_def, fed)
        self._saved = repair(graph_def)
        self._nodes = {node.name: node for node in graph_def.node}
        self._functions = {function.signature.name: function for function in graph_def.library.function}
        self.fetchable = [tensor for tensor in fetched if node_of(tensor) in self._nodes]
        roots = [node_of(self._feeds.get(tensor, tensor)) for tensor in self.fetchable]
        self._updates = self._writes_apart(self._upstream(roots))
        for name in self._updates:  # as Keras runs them: after the outputs
            self._nodes[name].input.extend(f"^{root}" for root in roots)
        running = self._upstream([*roots, *self._updates])
        for name in running - set(map(node_of, self._feeds.values())):
            if self._nodes[name].op == "Placeholder":
                _fill_in(self._nodes[name])
        self._variables = sorted(name for name in running if self._nodes[name].op in _VARIABLES)
        self._initialisers = self._constant_writes(running)
        self._restore = [model.checkpoint.restore_op] if model.checkpoint and self._variables else []
        if self._restore and not (model.checkpoint and model.checkpoint.reads_only_itself):
            raise UnavailableError("the model has no restore op that reads its own checkpoint and nothing else")
        starting = self._upstream([*self._initialisers.values(), *map(node_of, self._feeds.values())])
        self._check_safe(running | starting, ())
        self._check_safe(self._upstream(self._restore), ["RestoreV2"])
        self._session = self._open(graph_def, running | starting | self._upstream(self._restore))
        self._accessors = {name: self._accessor(name) for name in self._variables}

    def _upstream(self, names: Iterable[str]) -> set[str]:
        return reach(names, lambda name: map(node_of, self._nodes[name].input))

    def _writes_apart(self, running: Collection[str]) -> list[str]:
        """The writes that no output waits for, and that the fed inputs alone determine, without gradients."""
        fed = set(map(node_of, self._feeds.values()))

        def values_read(name: str) -> list[str]:
            node = self._nodes[name]
            only_shape = node.op in ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
            return [] if only_shape else [node_of(tensor) for tensor in node.input if not tensor.startswith("^")]

        found = []
        for name in (name for name, node in self._nodes.items() if node.op in WRITES and name not in running):
            needs = [self._nodes[other] for other in self._upstream([name])]
            unfed = any(node.op == "Placeholder" and node.name not in fed for node in needs)
            learns = any(_LEARNING.search(node.op) or self._is_moving_average(node) for node in needs)
            if not unfed and not learns and not fed.isdisjoint(reach([name], values_read)):
                found.append(name)
        return found

    def _is_moving_average(self, node: Any) -> bool:
        paths = [[node]] * node.op.startswith("AssignSub")
        for path in paths:
            if len(path) < 10 and path[-1].op.startswith(_MOVING_AVERAGE_OPS):
                paths += [[*path, self._nodes[node_of(tensor)]] for tensor in path[-1].input[:2]]
        spelled = (" ".join(link.op for link in path if link.op not in _MOVING_AVERAGE_OPS[3:]) for path in paths)
        return any(re.fullmatch(r"AssignSub\w* Mul Sub (Mul |Sub )*(Mean|FusedBatchNorm\w*)", text) for text in spelled)

    def _constant_writes(self, running: Collection[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        for name, node in self._nodes.items():
            variable = node_of(node.input[0]) if node.op in ("Assign", "AssignVariableOp") else None
            if variable not in self._variables or name in running or variable in self._saved:
                continue
            ops = {self._nodes[other].op for other in self._upstream([node_of(node.input[1])])}
            is_constant = not any(re.match(r"Placeholder|Var|Restore|Random|Truncated", op) for op in ops)
            if is_constant and (variable not in found or name.startswith(f"{variable}/Assign")):
                found[variable] = name
        return found

    def _called(self, nodes: Iterable[Any]) -> list[str]:
        def callees(node: Any) -> list[str]:
            named = [f.name for attribute in node.attr.values() for f in (attribute.func, *attribute.list.func)]
            return [name for name in (node.op, *named) if name in self._functions]

        if not self._functions:
            return []
        first = [name for node in nodes for name in callees(node)]
        return sorted(reach(first, lambda f: [name for node in self._functions[f].node_def for name in callees(node)]))

    def _check_safe(self, names: Collection[str], allowed: Collection[str]) -> None:
        nodes = [self._nodes[name] for name in sorted(names)]
        nodes += [node for function in self._called(nodes) for node in self._functions[function].node_def]
        for op, name in {node.op: node.name for node in nodes}.items():
            if op.startswith("CudnnRNN"):
                raise UnavailableError(f"TensorFlow cannot run '{name}' ({op}) on a CPU")
            if op not in self._functions and op not in allowed and op != "Print" and (reason := _safety.objection(op)):
                raise UnavailableError(f"the node '{name}' ({op}) {reason}")

    def _open(self, graph_def: Any, names: Collection[str]) -> Any:
        tf = self._tf
        needed = tf.compat.v1.GraphDef(versions=graph_def.versions)
        needed.node.extend(node for node in graph_def.node if node.name in names)
        needed.library.function.extend(self._functions[name] for name in self._called(needed.node))
        for function in needed.library.function:
            for key in ("backward_function_name", "forward_function_name", "api_implements", "_XlaMustCompile"):
                function.attr.pop(key, None)
        for node in (*needed.node, *(node for function in needed.library.function for node in function.node_def)):
            _localise(node)
            if self._random and node.op == "Const" and node.attr["value"].tensor.tensor_content:
                weights = self._jittered(tf.make_ndarray(node.attr["value"].tensor))
                node.attr["value"].tensor.tensor_content = weights.tobytes()
        # The optimisers would cost four times the run, and are not part of what the graph means.
        config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
        config.operation_timeout_in_ms = 1000 * _limits.CALL_SECONDS
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
        try:
            with tf.Graph().as_default() as graph:
                tf.import_graph_def(needed, name="")
        except (ValueError, TypeError, tf.errors.OpError) as error:
            raise UnavailableError(f"TensorFlow cannot import the graph: {first_line(error)}") from error
        return tf.compat.v1.Session(graph=graph, config=config)

    def _jittered(self, weights: Array) -> Array:
        if self._random is None or weights.dtype != np.float32:
            return weights
        return (weights * (1 + _JITTER * self._random.choice([-1, 1], weights.shape))).astype(np.float32)

    def _accessor(self, name: str) -> tuple[Any, Any, Any]:
        """A tensor that reads the variable, a placeholder, and an op that writes that to it."""
        tf = self._tf
        with self._session.graph.as_default() as graph:
            slot = graph.get_tensor_by_name(f"{name}:0")
            value = tf.compat.v1.placeholder(slot.op.get_attr("dtype"))
            if slot.op.type == "VarHandleOp":
                read = tf.raw_ops.ReadVariableOp(resource=slot, dtype=value.dtype)
                return read, value, tf.raw_ops.AssignVariableOp(resource=slot, value=value)
            return tf.identity(slot), value, tf.raw_ops.Assign(ref=slot, value=value, validate_shape=False).op

    def _run(self, fetches: Any, feed: Mapping[Any, Any]) -> Any:
        try:
            return self._session.run(fetches, feed)
        except (ValueError, TypeError, KeyError, self._tf.errors.OpError) as error:
            lines = str(getattr(error, "message", error)).strip().splitlines()
            gist = next(
                (line for line in reversed(lines) if line.strip() and not line.startswith(("\t", " ", "Original"))), ""
            )
            raise UnavailableError(f"TensorFlow cannot run the graph: {gist[:300].rstrip('.')}") from error

    def _write(self, values: Mapping[str, Array]) -> None:
        writers = [self._accessors[name] for name in values]
        self._run([op for _, _, op in writers], {slot: value for (_, slot, _), value in zip(writers, values.values())})

    def reset(self) -> None:
        """Put every variable back to what the file holds, or to zero if it holds nothing."""
        if not self._variables:
            return
        attributes = {name: self._nodes[name].attr for name in self._variables}
        zeros = {
            name: np.zeros(
                [max(dim.size, 0) for dim in attrs["shape"].shape.dim],
                self._tf.as_dtype(attrs["dtype"].type).as_numpy_dtype,
            )
            for name, attrs in attributes.items()
        }
        self._write({name: self._saved.get(name, zero) for name, zero in zeros.items()})
        self._run(list(self._initialisers.values()), {})
        if self._model.checkpoint:
            self._run(self._restore, {self._model.checkpoint.path_tensor: str(self._model.checkpoint.prefix)})
        if self._random:
            self._write({name: self._jittered(np.asarray(self.variable(name))) for name in self._variables})

    def variable(self, name: str) -> Array | None:
        return self._run(self._accessors[name][0], {}) if name in self._accessors else None

    def call(self, tensors: Sequence[str], inputs: Mapping[str, Array], update: bool = True) -> dict[str, Array]:
        fetches = {tensor: self._feeds.get(tensor, tensor) for tensor in tensors}
        feed = {self._feeds[tensor]: value for tensor, value in inputs.items()}
        return self._run([fetches, self._updates if update else []], feed)[0]

    def close(self) -> None:
        self._session.close()


def _fill_in(node: Any) -> None:
    """Freezing leaves placeholders that a loop takes and never reads. If one does matter, the results will differ."""
    tf = tensorflow()
    dtype = tf.as_dtype(node.attr["dtype"].type)
    shape = [max(dim.size, 1) for dim in node.attr["shape"].shape.dim]
    _limits.check_constant(shape, 8, node.name)
    if dtype == tf.resource:
        node.op, node.attr["dtype"].type = "VarHandleOp", tf.float32.as_datatype_enum
        node.attr["shared_name"].s = node.name.encode()
    elif dtype.is_floating or dtype.is_integer:
        node.op = "Const"
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(3, dtype, shape))
        del node.attr["shape"]


def _localise(node: Any) -> None:
    node.device = ""
    for key in ("_class", "_output_shapes", "_XlaMustCompile", "_kernel"):
        if key in node.attr:
            del node.attr[key]
    if node.op == "Print":  # it would write a customer's text to the terminal
        node.op, node.input[:] = "Identity", node.input[:1]
        for key in set(node.attr) - {"T"}:
            del node.attr[key]


def _cut(graph_def: Any, fed: Mapping[str, Any]) -> dict[str, str]:
    """Make a placeholder of any shape for each fed tensor, and return its name."""
    tf, nodes = tensorflow(), {node.name: node for node in graph_def.node}
    feeds = {}
    for tensor, dtype in fed.items():
        if node_of(tensor) not in nodes:
            raise UnavailableError(f"TensorFlow cannot feed '{tensor}', which lies inside a function")
        node = nodes[node_of(tensor)]
        if not node.op.startswith(("Placeholder", "Const")):
            spellings = (tensor, tensor.removesuffix(":0"))
            node = graph_def.node.add(name=f"{tensor.replace(':', '_')}/fed")
            for reader in graph_def.node:
                reader.input[:] = [node.name if name in spellings else name for name in reader.input]
        name = node.name
        node.Clear()
        node.name, node.op = name, "Placeholder"
        node.attr["dtype"].type = tf.as_dtype(dtype).as_datatype_enum
        feeds[tensor] = f"{name}:0"
    return feeds
