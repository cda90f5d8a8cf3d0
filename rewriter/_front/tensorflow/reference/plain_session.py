"""A TensorFlow session that runs a graph as it is written."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rewriter._base.errors import first_line
from rewriter._base.noise import quiet
from rewriter._front.tensorflow.tf_import import tensorflow
from rewriter._ir.value import Array
from rewriter._source.places import Port
from rewriter._source.reference import UnavailableError


class PlainSession:
    def __init__(self, graph_def: Any) -> None:
        tf = self._tf = tensorflow()
        try:
            with tf.Graph().as_default() as graph:
                tf.import_graph_def(graph_def, name="")
        except (ValueError, tf.errors.OpError) as error:
            raise UnavailableError(f"TensorFlow cannot import the graph: {first_line(error)}") from error
        # The optimisers would cost four times the run, and are not part of what the graph means.
        config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
        self._session = tf.compat.v1.Session(graph=graph, config=config)

    def run(
        self, fetches: Sequence[str], targets: Sequence[str], feed: Mapping[str, Any], seconds: float
    ) -> list[Array]:
        """`fetches` are tensors, and `targets` nodes."""
        tf = self._tf
        options = tf.compat.v1.RunOptions(timeout_in_ms=int(1000 * seconds))
        tensors, given = [str(Port.parse(name)) for name in fetches], {str(Port.parse(k)): x for k, x in feed.items()}
        try:
            with quiet:
                results, _ = self._session.run([tensors, list(targets)], given, options)
        except (ValueError, TypeError, KeyError, tf.errors.OpError) as error:
            message = str(getattr(error, "message", error)).partition("Original stack trace")[0]
            gist = [line for line in message.splitlines() if line.strip() and not line.startswith(("\t", " "))]
            reason = "".join(gist[-1:])[:300].rstrip(".")
            raise UnavailableError(f"TensorFlow cannot run the graph: {reason}") from error
        return [np.asarray(result, object if isinstance(result, bytes) else None) for result in results]

    def close(self) -> None:
        self._session.close()
