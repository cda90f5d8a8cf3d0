"""A Triton model folder, in which the server itself keeps the state of each sequence."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from google.protobuf import text_encoding

from rewriter import _files
from rewriter._errors import ConversionError, UsageError
from rewriter._report import TensorInfo
from rewriter._verify.candidate import Candidate

MAX_BATCH_SIZE = 32
_TYPES = {"float16": "FP16", "float32": "FP32", "float64": "FP64", "object": "STRING"}


def write_model_folder(folder: Path, data: bytes, model: Candidate) -> None:
    files = {Path("1", "model.onnx"): data}
    for number, (pair, start) in enumerate(zip(model.pairs, model.start(1).values())):
        if pair.initial is not None:
            files[Path("initial_state", f"state{number}")] = start.astype(start.dtype.newbyteorder("<")).tobytes()
    files[Path("config.pbtxt")] = "".join(f"{line}\n" for line in _config(model)).encode()
    for path, contents in files.items():
        try:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot make the folder '{folder}': {error.strerror}.", "Choose another.") from error
        _files.write_atomically(folder / path, contents)


def _config(model: Candidate) -> Iterator[str]:
    # Triton batches only along the first axis of every tensor, and leaves that axis out of the dims.
    batches = all((info.shape or ())[:1] == ("batch",) for info in (*model.inputs.values(), *model.outputs.values()))

    def dims(info: TensorInfo, free: int = -1) -> list[int]:
        return [size if isinstance(size, int) else free for size in (info.shape or ())[batches:]]

    yield 'backend: "onnxruntime"'
    yield f"max_batch_size: {MAX_BATCH_SIZE if batches else 0}"
    for side, infos in (("input", model.inputs), ("output", model.outputs)):
        for info in infos.values():
            is_original_output = side == "output" and model.origin and info.name in model.origin.tensors
            if info.name not in model.state_names or is_original_output:
                shape = f"dims: {dims(info)}" if dims(info) else "dims: [1] reshape { shape: [] }"
                yield f"{side} {{ name: {_quoted(info.name)} {_type(info)} {shape} }}"
    if not model.pairs:
        return
    yield "sequence_batching {"
    yield "  direct {}"
    for number, pair in enumerate(model.pairs):
        info = model.inputs[pair.input]
        if not dims(info):
            raise ConversionError(f"Triton cannot keep the scalar state '{pair.input}'.", "Convert without --triton.")
        # Without an initial_state, a sequence's first request would get uninitialised memory.
        source = "zero_data: true" if pair.initial is None else f'data_file: "state{number}"'
        yield from _indented(
            "state {",
            f"  input_name: {_quoted(pair.input)}",
            f"  output_name: {_quoted(pair.output)}",
            f"  {_type(info)}",
            f"  dims: {dims(info)}",
            f'  initial_state {{ name: "state{number}" {_type(info)} dims: {dims(info, 1)} {source} }}',
            "}",
        )
    yield "}"


def _indented(*lines: str) -> Sequence[str]:
    return [f"  {line}" for line in lines]


def _type(info: TensorInfo) -> str:
    name = np.dtype(info.dtype).name
    return f"data_type: TYPE_{_TYPES.get(name, name.upper())}"


def _quoted(name: str) -> str:
    return f'"{text_encoding.CEscape(name.encode(), as_utf8=False)}"'
