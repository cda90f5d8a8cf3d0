"""TensorFlow's reader of checkpoints. A damaged one can crash it, so it is made for a worker to host."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from rewriter._front.tensorflow.tf_import import tensorflow
from rewriter._ir.value import Array


class CheckpointReader:
    """It raises `ValueError` for whatever cannot be read."""

    def __init__(self, prefix: str, size: int) -> None:
        self._size = size
        with _failing_plainly():
            self._reader = tensorflow().compat.v1.train.NewCheckpointReader(prefix)
            self._shapes = self._reader.get_variable_to_shape_map()

    def read(self, key: str) -> Array:
        if math.prod(self._shapes.get(key, [])) > self._size:
            raise ValueError("its shape is larger than the checkpoint")
        with _failing_plainly():
            value = self._reader.get_tensor(key)
        return np.asarray(value, object if isinstance(value, bytes) else None)


@contextlib.contextmanager
def _failing_plainly() -> Iterator[None]:
    try:
        yield
    except (tensorflow().errors.OpError, RuntimeError) as error:
        raise ValueError(str(error)) from error
