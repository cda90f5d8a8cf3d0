"""A session on TensorFlow's C interface. `import_graph_def` would spend four fifths of its time on Python objects."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from rewriter._base.errors import first_line
from rewriter._base.noise import quiet
from rewriter._front.tensorflow.library import tensorflow
from rewriter._ir.value import Array
from rewriter._source.places import Port
from rewriter._source.reference import UnavailableError


class BareSession:
    def __init__(self, graph_def: Any, used: Collection[str]) -> None:
        """`used` holds the nodes that will be fed, fetched or run."""
        tf = self._tf = tensorflow()
        from tensorflow.python.client import pywrap_tf_session
        from tensorflow.python.framework import c_api_util

        self._c, self._scoped, self._graph = pywrap_tf_session, c_api_util, tf.Graph()
        options = c_api_util.ScopedTFImportGraphDefOptions()
        names = [node.name for node in graph_def.node if node.name in used]
        for name in names:
            self._c.TF_ImportGraphDefOptionsAddReturnOperation(options.options, name)
        try:
            with c_api_util.tf_buffer(graph_def.SerializeToString()) as saved, self._graph._c_graph.get() as graph:
                results = self._c.TF_GraphImportGraphDefWithResults(graph, saved, options.options)
            self._nodes = dict(zip(names, self._c.TF_ImportGraphDefResultsReturnOperations(results)))
            self._c.TF_DeleteImportGraphDefResults(results)
        except (ValueError, tf.errors.OpError) as error:
            raise UnavailableError(f"TensorFlow cannot import the graph: {first_line(error)}") from error
        # The optimisers would cost four times the run, and are not part of what the graph means.
        config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
        self._session = tf.compat.v1.Session(graph=self._graph, config=config)

    def run(
        self, fetches: Sequence[str], targets: Sequence[str], feed: Mapping[str, Any], seconds: float
    ) -> list[Array]:
        """`fetches` are tensors, and `targets` nodes."""
        tf, handle = self._tf, self._session._session
        computed = [name for name in dict.fromkeys(fetches) if name not in feed]  # it refuses to fetch what is fed
        options = tf.compat.v1.RunOptions(timeout_in_ms=int(1000 * seconds))
        try:
            with quiet, self._scoped.tf_buffer(options.SerializeToString()) as limits:
                given = {self._tensor(name): self._as_fed(name, value) for name, value in feed.items()}
                wanted, effects = [*map(self._tensor, computed)], [*map(self._node, targets)]
                self._c.ExtendSession(handle)
                has_work = wanted or effects
                results = (
                    self._c.TF_SessionRun_wrapper(handle, limits, given, wanted, effects, None) if has_work else []
                )
        except (ValueError, TypeError, KeyError, tf.errors.OpError) as error:
            lines = str(getattr(error, "message", error)).strip().splitlines()
            gist = next((line for line in reversed(lines) if line.strip() and not line.startswith(("\t", " "))), "")
            raise UnavailableError(f"TensorFlow cannot run the graph: {gist[:300].rstrip('.')}") from error
        found = {**feed, **dict(zip(computed, results))}
        return [np.asarray(found[name], object if isinstance(found[name], bytes) else None) for name in fetches]

    def _node(self, name: str) -> Any:
        if name not in self._nodes:
            raise ValueError(f"it has no node '{name}'")
        return self._nodes[name]

    def _tensor(self, name: str) -> Any:
        node, number = self._node(Port.parse(name).node), Port.parse(name).number
        if number >= self._c.TF_OperationNumOutputs(node):
            raise ValueError(f"it has no tensor '{name}'")
        return self._scoped.tf_output(node, number)

    def _as_fed(self, name: str, value: Any) -> Array:
        dtype = self._tf.as_dtype(self._c.TF_OperationOutputType(self._tensor(name)))
        return np.asarray(value, dtype.as_numpy_dtype, order="C")

    def close(self) -> None:
        self._session.close()
