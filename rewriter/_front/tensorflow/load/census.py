"""Counting a file's nodes before protobuf parses it. A node of two bytes takes over a hundred in memory."""

from __future__ import annotations

from google.protobuf.internal.decoder import _DecodeVarint  # type: ignore[attr-defined]

from rewriter._base import limits

# By message, the fields that lead to nodes.
_FIELDS = {
    "SavedModel": {2: "MetaGraphDef"},
    "MetaGraphDef": {2: "GraphDef"},
    "GraphDef": {1: "NodeDef", 2: "FunctionDefLibrary"},
    "FunctionDefLibrary": {1: "FunctionDef"},
    "FunctionDef": {3: "NodeDef"},
}
_NUMBER, _BYTES = 0, 2  # the wire types that these messages have


def check_node_count(kind: str, data: bytes) -> None:
    """Whatever is no such message is left to the parser."""
    count = 0
    pending = [(kind, 0, len(data))] if len(data) > 2 * limits.NODES else []
    while pending:
        kind, position, end = pending.pop()
        try:
            while position < end:
                tag, position = _DecodeVarint(data, position)
                size, position = _DecodeVarint(data, position)
                if tag & 7 not in (_NUMBER, _BYTES) or tag >> 3 == 0:
                    return
                if tag & 7 == _BYTES:
                    inner = _FIELDS[kind].get(tag >> 3)
                    if inner in _FIELDS:
                        pending.append((inner, position, position + size))
                    position += size
                    count += bool(inner)
                if count > limits.NODES:
                    break
        except Exception:  # it ends early, or a number is too long
            return
        limits.check_nodes(count)
