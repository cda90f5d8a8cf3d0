"""Inputs of the model's own range. Behind a scaler such as (x - 1013) / 7, ordinary draws saturate every gate."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from rewriter._base.onnx_terms import RECURRENT_OPS
from rewriter._ir.value import Array
from rewriter._verify.candidate import Candidate
from rewriter._verify.draws import Feed
from rewriter._verify.structure import attributes, computed_from, reads
from rewriter._verify.undoing import Front

_MOST_ENTRIES = 6
_OFF = 8  # times the spread that the weights suit
_MOST_FEATURES = 256  # for which a mean is worked out of the bias


class _FirstUse(NamedTuple):
    """Where an input first meets weights."""

    node: onnx.NodeProto
    front: Front
    weights: list[str]  # its matrix and its bias, as far as they are stored


class Levels:
    def __init__(self, model: Candidate, inputs: Collection[str]) -> None:
        """`inputs` holds those that may take any value."""
        self._inputs = inputs
        producers = {name: node for node in model.nodes for name in node.output}
        data = computed_from(model.nodes, inputs)
        self._entries: list[_FirstUse] = []
        for node in model.nodes:
            operands, weights = _operands(node, model.stored)
            for front in (Front(name, producers, data) for name in operands if name in data):
                is_new = all(weights != other.weights or not weights for other in self._entries)
                if is_new and len(self._entries) < _MOST_ENTRIES and any(name in inputs for name in front.path):
                    self._entries.append(_FirstUse(node, front, weights))

    @property
    def needs(self) -> list[str]:
        return [name for entry in self._entries for name in (*entry.front.needs, *entry.weights)]

    def feeds(self, drawn: Feed, fetch: Callable[[Sequence[str]], Mapping[str, Array]]) -> Iterator[Feed]:
        """For each entry that `drawn` does not suit, inputs that do. `fetch` gives tensors as they are for `drawn`."""
        random = np.random.default_rng(0)
        names = [name for entry in self._entries for name in (entry.front.tensor, *entry.weights)]
        first = fetch(names) if names else {}
        for entry in self._entries:
            axis = 1 if entry.node.op_type == "Conv" else -1
            present = first[entry.front.tensor]
            if present.dtype.kind != "f" or present.ndim < 2 or not present.size:
                continue
            features = np.moveaxis(present, axis, -1)
            for mean, spread in _levels(entry.node, [first[name] for name in entry.weights], features.shape[-1]):
                if not _is_level_with(features, mean, spread):
                    wanted = np.moveaxis(mean + spread * random.standard_normal(features.shape), -1, axis)
                    targets = entry.front.inputs_for(wanted, fetch(entry.front.needs))
                    if found := {n: _filled(targets[n], drawn[n], random) for n in targets if n in self._inputs}:
                        yield found


def _operands(node: onnx.NodeProto, stored: Collection[str]) -> tuple[list[str], list[str]]:
    """Its data and its weights."""
    if node.op_type in ("Scan", "Loop", "If"):
        return reads(node), []
    if node.op_type not in (*RECURRENT_OPS, "MatMul", "Gemm", "Conv") or node.input[1] not in stored:
        return [], []
    bias = node.input[3:4] if node.op_type in RECURRENT_OPS else node.input[2:3]
    return node.input[:1], [name for name in (node.input[1], *bias) if name in stored]


def _levels(node: onnx.NodeProto, weights: Sequence[Array], features: int) -> Iterator[tuple[Array, Array]]:
    """Means and spreads for each feature, at which the products are of the order of 1."""
    matrix = _by_feature(node, weights[0]) if weights else None
    if matrix is None or matrix.shape[1] != features:
        yield np.zeros(features), np.ones(features)
        return
    sizes = np.sqrt(np.einsum("uf,uf->f", matrix, matrix, dtype=float) / len(matrix) * features)
    spread = 1 / np.where(sizes > 0, sizes, 1)
    yield np.zeros(features), spread
    bias = weights[1].ravel() if weights[1:] else np.zeros(1)
    if node.op_type in RECURRENT_OPS and weights[1:]:
        bias = weights[1].reshape(len(weights[1]), 2, -1).sum(1).ravel()
    if np.abs(bias).mean() > _OFF and len(bias) == len(matrix) and features <= _MOST_FEATURES:
        yield np.linalg.lstsq(matrix * spread, -bias.astype(float))[0] * spread, spread  # a scaler within the weights


def _by_feature(node: onnx.NodeProto, weights: Array) -> Array | None:
    """[units, features]"""
    if weights.ndim < 2 or weights.dtype.kind != "f" or not np.isfinite(weights).all():
        return None
    is_last = node.op_type in RECURRENT_OPS or attributes(node).get("transB")
    turned = np.moveaxis(weights, -1 if is_last else 1 if node.op_type == "Conv" else -2, -1)
    return turned.reshape(-1, turned.shape[-1])


def _is_level_with(features: Array, mean: Array, spread: Array) -> bool:
    with np.errstate(all="ignore"):
        rows = (features.reshape(-1, len(mean)) - mean) / spread
        sizes = np.sqrt(np.mean(rows * rows, 0))
        varies = len(rows) < 4 or np.median(rows.std(0)) > 1 / _OFF
    return bool(varies and (sizes < _OFF).all() and (len(rows) < 4 or (sizes > 1 / _OFF**2).all()))


def _filled(target: Array, drawn: Array, random: np.random.Generator) -> Array:
    """An element that the entry does not read, such as a later step, is like the others of its feature."""
    if target.shape != drawn.shape:  # a model from --stream shows the tensors of one chunk
        target = target[np.ix_(*(np.arange(size) % own for size, own in zip(drawn.shape, target.shape)))]
    columns = np.array(target, float).reshape(-1, target.shape[-1] if target.ndim else 1)
    for column in columns.T:
        is_free = np.isnan(column)
        if is_free.any() and not is_free.all():
            column[is_free] = random.choice(column[~is_free], is_free.sum())
    values = np.where(np.isnan(columns), drawn.reshape(columns.shape), columns).reshape(drawn.shape)
    limits = np.finfo(drawn.dtype) if drawn.dtype.kind == "f" else np.iinfo(drawn.dtype)
    return np.asarray(values.clip(limits.min, limits.max), drawn.dtype)
