"""Which front end reads a file."""

from __future__ import annotations

from pathlib import Path

from rewriter._front.interface import Model
from rewriter._front.tensorflow.front import TensorFlowModel
from rewriter._front.tensorflow.load.model import load


def open_model(source: Path, tag: str | None, signature: str | None, concrete_function: int | None = None) -> Model:
    return TensorFlowModel(load(source, tag, signature, concrete_function))
