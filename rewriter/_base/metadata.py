"""The entries that a converted model carries. Users store these, so a format only ever gains optional keys.

This module imports numpy alone, because `rewriter.runtime` uses it.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rewriter._base.errors import LoadError
from rewriter._base.report import TensorInfo

STATE_KEY = "rewriter.state"
ORIGIN_KEY = "rewriter.origin"
TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


@dataclass(frozen=True)
class Pair:
    input: str
    output: str
    initial: bytes | None = None

    def start(self, dtype: Any, shape: Sequence[object], batch: int) -> NDArray[Any]:
        """The value for a first call. A size that is not a number is the batch size."""
        stored, full = ([size if isinstance(size, int) else free for size in shape] for free in (1, batch))
        if self.initial is None:
            return np.zeros(full, dtype)
        try:
            rows = np.frombuffer(self.initial, np.dtype(dtype).newbyteorder("<")).reshape(stored)
        except ValueError as error:
            raise _damaged(STATE_KEY) from error
        return np.broadcast_to(rows, full).astype(dtype)


class Probe(NamedTuple):
    """A tensor inside the ONNX model, and the source's tensor that it must equal."""

    onnx: str
    tensor: str
    side: int | None = None  # the direction, for a recurrent node's final state
    initial: str | None = None  # for a layer that skips steps: the tensor that it starts from, or "" for zero

    @property
    def label(self) -> str:
        return self.tensor.removesuffix(":0")


@dataclass(frozen=True)
class Origin:
    """How the model relates to its source, so that it can be verified later with no flags."""

    version: int = 1
    tag: str | None = None
    signature_def: str | None = None
    concrete_function: int | None = None
    tensors: dict[str, str] = field(default_factory=dict)  # ONNX input or output -> source tensor
    pinned: dict[str, Any] = field(default_factory=dict)
    pin_flags: dict[str, str] = field(default_factory=dict)  # those that --pin gave, as it gave them
    variables: dict[str, str] = field(default_factory=dict)  # state input -> source variable
    finals: dict[str, list[list[str]]] = field(default_factory=dict)  # state input -> [initial, final] tensors
    exposed: list[str] = field(default_factory=list)  # state inputs that are constants in the source
    lengths: dict[str, list[int]] = field(default_factory=dict)  # input -> [time axis, its size in the source]
    rows: dict[str, int] = field(default_factory=dict)  # state input -> its batch axis, if it has one
    time_axes: dict[str, int] = field(default_factory=dict)  # of the inputs and outputs that have one
    streams: bool = False  # chunks of a sequence give the results of the whole
    keeps_dropout: bool | None = None  # as the flag was
    keeps_cell_clip: bool = True
    streamed_already: bool = False  # the source took the same chunks
    weights: str | None = None  # the type to which --weights rounded them
    probes: list[Probe] = field(default_factory=list)
    channels_first: list[str] = field(default_factory=list)  # inputs and outputs: NCHW here, and NHWC in the source
    axes: dict[str, str] = field(default_factory=dict)  # an ONNX source's own name for a free axis -> ours

    def in_source(self, info: TensorInfo) -> TensorInfo:
        """An input, at the length that it has in the source."""
        if info.name not in self.lengths:
            return info
        axis, length = self.lengths[info.name]
        return with_size(info, axis, length)


def with_size(info: TensorInfo, axis: int, size: int | str) -> TensorInfo:
    return replace(info, shape=tuple(size if k == axis else old for k, old in enumerate(info.shape or ())))


def with_names(info: TensorInfo, names: Mapping[str, str]) -> TensorInfo:
    """With other names for some of its free axes."""
    shape = info.shape and tuple(names.get(size, size) if isinstance(size, str) else size for size in info.shape)
    return replace(info, shape=shape)


def pins(values: Mapping[str, NDArray[Any]]) -> dict[str, Any]:
    return {name: {"dtype": value.dtype.name, "value": _plain(value)} for name, value in values.items()}


def _plain(value: NDArray[Any]) -> Any:
    """JSON has no bytes."""
    return (np.char.decode(value.astype(bytes), "utf-8") if value.dtype == object else value).tolist()


def raw_bytes(initial: NDArray[Any] | None) -> bytes | None:
    if initial is None or not initial.any():
        return None
    return initial.astype(initial.dtype.newbyteorder("<")).tobytes()


def encode_pairs(pairs: Sequence[Pair]) -> str:
    entries = [
        {"input": pair.input, "output": pair.output}
        | ({} if pair.initial is None else {"initial": base64.b64encode(pair.initial).decode()})
        for pair in pairs
    ]
    return json.dumps(entries)


def encode(pairs: Sequence[Pair], origin: Origin) -> dict[str, str]:
    return {STATE_KEY: encode_pairs(pairs), ORIGIN_KEY: json.dumps(asdict(origin), sort_keys=True)}


def read_pairs(metadata: Mapping[str, str]) -> list[Pair]:
    try:
        return [
            Pair(entry["input"], entry["output"], base64.b64decode(entry["initial"]) if "initial" in entry else None)
            for entry in json.loads(metadata.get(STATE_KEY, "[]"))
        ]
    except (ValueError, TypeError, KeyError) as error:
        raise _damaged(STATE_KEY) from error


def read_origin(metadata: Mapping[str, str]) -> Origin | None:
    if ORIGIN_KEY not in metadata:
        return None
    try:
        stored = json.loads(metadata[ORIGIN_KEY])
        origin = Origin(**{key.name: stored[key.name] for key in fields(Origin) if key.name in stored})
        return replace(origin, probes=[Probe(*probe) for probe in origin.probes])
    except (ValueError, TypeError) as error:
        raise _damaged(ORIGIN_KEY) from error


def _damaged(key: str) -> LoadError:
    return LoadError(f"The model's '{key}' metadata is damaged.", "Convert the model again.")
