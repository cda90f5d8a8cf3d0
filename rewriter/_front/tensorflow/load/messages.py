"""What kind of file this is, decided by its content."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from google.protobuf import text_format, unknown_fields
from google.protobuf.internal.decoder import _DecodeVarint  # type: ignore[attr-defined]
from google.protobuf.message import DecodeError

from rewriter._base import limits
from rewriter._base.errors import LoadError, NoModelError, first_line
from rewriter._base.files import decode_text, read_bytes
from rewriter._front.tensorflow.load import schema

_KINDS = ("GraphDef", "MetaGraphDef", "SavedModel")

# A pattern for a file's first bytes, what the file then is, and what to do about it.
_OTHER_FILES = [
    (rb"version https://git-lfs", "a Git LFS pointer, not the model", "Run 'git lfs pull' to download it."),
    (rb"(?i)\s*<(!doctype|html|head|body|\?xml|!--)", "a saved web page", "Download the raw file."),
    (
        rb'(?s)\s*"?\{.*class_name',
        "a Keras architecture, without weights",
        "Name the file of weights, and give this one with --architecture.",
    ),
]
_FIRST_FIELD = re.compile(r"(?:\s|#[^\r\n]*)*+(\w+)\s*[:{<]")
_TEXT_KINDS = {
    **dict.fromkeys(("node", "versions", "library", "version"), "GraphDef"),
    **dict.fromkeys(("meta_info_def", "graph_def"), "MetaGraphDef"),
    **dict.fromkeys(("saved_model_schema_version", "meta_graphs"), "SavedModel"),
}
_OP_NAME = re.compile(r"[A-Za-z_][\w>.-]*")
_HEAD = 4096
# By message, the fields that lead to nodes.
_TO_NODES = {
    "SavedModel": {2: "MetaGraphDef"},
    "MetaGraphDef": {2: "GraphDef"},
    "GraphDef": {1: "NodeDef", 2: "FunctionDefLibrary"},
    "FunctionDefLibrary": {1: "FunctionDef"},
    "FunctionDef": {3: "NodeDef"},
}
_NUMBER, _BYTES = 0, 2  # the wire types that these messages have


def read_message(path: Path) -> Any:
    """The GraphDef, MetaGraphDef or SavedModel in a binary or text file."""
    data = read_bytes(path)
    head = decode_text(data[:_HEAD], "ignore")
    if len(data) < _HEAD and not head.strip():
        raise NoModelError(f"'{path}' is empty.", "Copy or download the model again.")
    for signature, what, hint in _OTHER_FILES:
        if re.match(signature, data[:_HEAD]) or re.match(signature, head.encode()):
            raise NoModelError(f"'{path}' is {what}.", hint)
    for kind in _KINDS:
        if (message := _parse_binary(kind, data)) is not None:
            return message
    first = _FIRST_FIELD.match(decode_text(data[: 256 * _HEAD], "ignore"))
    if first and first[1] in _TEXT_KINDS:
        return _parse_text(_TEXT_KINDS[first[1]], data, path)
    raise _unknown(path, data)


def _graphs(message: Any) -> list[Any]:
    if message.DESCRIPTOR.name == "SavedModel":
        return [meta.graph_def for meta in message.meta_graphs]
    return [message.graph_def if message.DESCRIPTOR.name == "MetaGraphDef" else message]


def _parse_binary(kind: str, data: bytes) -> Any:
    """Protobuf parses many wrong things happily, so the result must also look like a graph."""
    _check_node_count(kind, data)
    message = schema.message(kind)
    try:
        message.ParseFromString(data)
    except (DecodeError, UnicodeDecodeError):
        return None
    known = message.DESCRIPTOR.fields_by_number
    misread: Any = unknown_fields.UnknownFieldSet(message)
    if any(field.field_number in known for field in misread):
        return None
    nodes = [graph.node[0] for graph in _graphs(message) if graph.node]
    return message if nodes and all(node.name and _OP_NAME.fullmatch(node.op) for node in nodes) else None


def _parse_text(kind: str, data: bytes, path: Path) -> Any:
    try:
        text = decode_text(data).replace("\r\n", "\n").replace("\r", "\n").rstrip("\0\x1a")
        message = text_format.Parse(text, schema.message(kind), descriptor_pool=None)
    except (text_format.ParseError, UnicodeError, RecursionError) as error:
        raise LoadError(
            f"'{path}' is a text {kind} that is truncated or damaged: {first_line(error)}.",
            "Mend that line, or get a fresh copy.",
        ) from error
    if not any(graph.node for graph in _graphs(message)):
        raise NoModelError(f"'{path}' holds a graph without nodes.", "Export the model again.")
    return message


def _unknown(path: Path, data: bytes) -> LoadError:
    if b'"weightsManifest"' in data or b'"modelTopology"' in data:
        return NoModelError(
            f"'{path}' is a TensorFlow.js model.", "Ask for the Keras file or the SavedModel that it was made from."
        )
    if data.startswith((b"\n", b"\x08\x01\x12")):  # the first field of each of the three kinds
        return LoadError(
            f"'{path}' starts like a TensorFlow graph, but is truncated or damaged.",
            "Copy or download it again, in binary mode.",
        )
    return NoModelError(
        f"'{path}' is not a TensorFlow model.",
        "Give a GraphDef, a checkpoint, a SavedModel, a Keras, TFLite or ONNX file, or an archive of one.",
    )


def _check_node_count(kind: str, data: bytes) -> None:
    """Count a file's nodes before protobuf parses it. A node of two bytes takes over a hundred in memory.

    Whatever is no such message is left to the parser.
    """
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
                    inner = _TO_NODES[kind].get(tag >> 3)
                    if inner in _TO_NODES:
                        pending.append((inner, position, position + size))
                    position += size
                    count += bool(inner)
                if count > limits.NODES:
                    break
        except Exception:  # it ends early, or a number is too long
            return
        limits.check_nodes(count)
