"""What the ops that pass through do to each axis. Along one that they keep, a sequence may have any length."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from rewriter._ir.ops.definition import Axis, Fate
from rewriter._ir.value import Array

_ON_EACH_ELEMENT = """BitwiseNot Celu Gelu HardSwish IsInf Mish Selu Shrink Swish com.microsoft.Gelu
    com.microsoft.FastGelu com.microsoft.QuickGelu"""
_REDUCTIONS = ("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare")
_RESIZING = (*_REDUCTIONS, "ArgMax", "ArgMin", "Pad", "TopK")


class _Use(NamedTuple):
    attrs: Mapping[str, Any]
    rank: int  # of the first operand
    constants: Sequence[Array]  # the other operands

    def axis(self, usual: int) -> int:
        return self.attrs.get("axis", usual) % self.rank


def _reduced(use: _Use) -> Collection[int]:
    listed = use.constants[0].tolist() if use.constants else use.attrs.get("axes")
    if listed or use.attrs.get("noop_with_empty_axes"):
        return [axis % use.rank for axis in listed or ()]
    return range(use.rank)


def _padded(use: _Use) -> Collection[int]:
    return [axis for axis, margins in enumerate(use.constants[0].reshape(2, -1).T) if margins.any()]


def _with_slopes(use: _Use) -> Collection[int]:
    sizes = use.constants[0].shape
    return [axis for axis, size in enumerate(sizes, use.rank - len(sizes)) if size > 1]


def _with_scales(use: _Use) -> Collection[int]:
    if use.attrs.get("block_size"):
        return range(use.rank)
    return [use.axis(1)] if use.constants[0].size > 1 else []


# The axes that an op does not treat place by place.
_MIXED: dict[str, Callable[[_Use], Collection[int]]] = {
    **dict.fromkeys(_ON_EACH_ELEMENT.split(), lambda use: ()),
    **dict.fromkeys(_REDUCTIONS, _reduced),
    **dict.fromkeys(("com.microsoft.BiasGelu", "ai.onnx.ml.Scaler"), lambda use: [use.rank - 1]),
    **dict.fromkeys(("Hardmax", "LpNormalization", "TopK"), lambda use: [use.axis(-1)]),
    **dict.fromkeys(("ArgMax", "ArgMin"), lambda use: [use.axis(0)]),
    **dict.fromkeys(("BatchNormalization", "LRN"), lambda use: [1]),
    **dict.fromkeys(("GroupNormalization", "InstanceNormalization"), lambda use: range(1, use.rank)),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), lambda use: range(use.axis(-1), use.rank)),
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), _with_scales),
    "PRelu": _with_slopes,
    "Pad": _padded,
}


def fates_of(op: str, attrs: Mapping[str, Any], rank: int, constants: Sequence[Array]) -> list[Axis] | None:
    may_add_axes = any(each.ndim > rank for each in constants)
    if op not in _MIXED or attrs.get("training_mode") or may_add_axes:
        return None
    mixed, fates, dropped = _MIXED[op](_Use(attrs, rank, constants)), [], 0
    for axis in range(rank):
        if axis not in mixed:
            fates.append(Axis(Fate.KEPT, axis - dropped))
        elif op in _RESIZING:
            fates.append(Axis(Fate.MIXED))
            dropped += not attrs.get("keepdims", 1)
        else:
            fates.append(Axis(Fate.MIXED, axis))
    return fates
