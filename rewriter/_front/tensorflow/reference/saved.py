"""What the reference needs of a model, in a form that can be sent to another process."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from rewriter._ir.value import Array
from rewriter._source.places import Site


class Restoring(NamedTuple):
    prefix: str
    restore_op: str
    path_tensor: str
    reads_only_itself: bool
    variables: Collection[str]  # that the checkpoint holds


class SavedGraph(NamedTuple):
    graph_def: bytes  # less the contents of `weights`
    weights: Mapping[str, Array]
    variables: Mapping[str, Array]
    inlined: Mapping[str, Site]
    checkpoint: Restoring | None
    narrow: Collection[str]  # the nodes that are computed by way of 16-bit floats

    def site(self, name: str) -> Site:
        return self.inlined.get(name) or Site(name)
