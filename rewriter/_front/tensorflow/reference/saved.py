"""What the reference needs of a model, in a form that can be sent to another process."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rewriter._front.tensorflow.places import Site
from rewriter._ir.value import Array

if TYPE_CHECKING:  # the worker has no use for the loader
    from rewriter._front.tensorflow.load.model import Model


@dataclass(frozen=True)
class Trusted:
    """All that the reference takes on trust, besides the pinned values. The summary shows each."""

    skipped_writes: Collection[str] | None = None  # None: run only the writes that the outputs wait for
    dropout_operands: Mapping[tuple[str, int], int] = field(default_factory=dict)
    inner_pins: Mapping[str, Array] = field(default_factory=dict)  # by tensor: those inside a loop or a branch
    fillings: Mapping[str, Path | None] = field(default_factory=dict)  # the ops that fill tables, and the file of each


class Restoring(NamedTuple):
    prefix: str
    restore_op: str
    path_tensor: str
    reads_only_itself: bool
    variables: Collection[str]  # that the checkpoint holds


class Saved(NamedTuple):
    graph_def: bytes  # less the contents of `weights`
    weights: Mapping[str, Array]
    variables: Mapping[str, Array]
    inlined: Mapping[str, Site]
    checkpoint: Restoring | None
    narrow: Collection[str]  # the nodes that are computed by way of 16-bit floats

    def site(self, name: str) -> Site:
        return self.inlined.get(name) or Site(name)


def as_saved(model: Model) -> Saved:
    restoring = None
    if stored := model.checkpoint:
        restoring = Restoring(
            stored.copy, stored.restore_op, stored.path_tensor, stored.reads_only_itself, stored.variables
        )
    halves = (node.name for node in model.graph if node.op not in ("Const", "Identity") and _is_narrow(node.attrs))
    narrow = model.graph.downstream(halves, controls=False)
    return Saved(model.graph_def.SerializeToString(), model.weights, model.variables, model.inlined, restoring, narrow)


def _is_narrow(attrs: Mapping[str, Any]) -> bool:
    """Weights that are only stored in 16 bits are widened exactly."""
    return any(isinstance(dtype, np.dtype) and dtype == np.float16 for dtype in (attrs.get("DstT"), attrs.get("T")))
