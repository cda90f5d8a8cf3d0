"""A text file of keys and values, read as InitializeTableFromTextFile reads it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rewriter._ir.value import Array, DType

_WHOLE_LINE, _LINE_NUMBER = -2, -1


def read_vocabulary(data: bytes, attrs: Mapping[str, Any], dtypes: Sequence[DType]) -> tuple[Array, Array]:
    """TensorFlow drops every carriage return, and keeps a byte order mark as part of the first word."""
    lines = data.replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
    size = attrs.get("vocab_size", -1)
    if len(lines) < size:
        raise ValueError(f"it has {len(lines)} lines, and not {size}")
    lines = lines if size < 0 else lines[:size]
    if b"" in lines:
        raise ValueError(f"line {lines.index(b'') + 1} is empty")
    keys, values = (
        _column(lines, attrs, attrs[key], dtype) for key, dtype in zip(("key_index", "value_index"), dtypes)
    )
    return keys, values


def _column(lines: Sequence[bytes], attrs: Mapping[str, Any], index: int, dtype: DType) -> Array:
    offset = attrs.get("offset", 0)
    if index == _LINE_NUMBER:
        return np.arange(offset, offset + len(lines), dtype=dtype)
    try:
        texts = lines if index == _WHOLE_LINE else [line.split(attrs.get("delimiter", b"\t"))[index] for line in lines]
    except IndexError:
        raise ValueError(f"a line has no column {index + 1}") from None
    if dtype.kind == "O":
        return np.array(texts, dtype)
    return np.array([*map(float if dtype.kind == "f" else int, texts)], dtype)
