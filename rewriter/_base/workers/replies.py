"""What comes back from a worker is data. A plain pickle could make this process call anything, outside every wall."""

from __future__ import annotations

import pickle
import sys
from typing import IO, Any

OUT_OF_MEMORY = 88  # exit statuses
OUT_OF_ROOM = 89

_ARRAYS = {
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
}


class _SafeUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _ARRAYS or (module, name) == ("ml_dtypes", "bfloat16"):
            return super().find_class(module, name)
        found = getattr(sys.modules.get(module), name, None)
        is_record = isinstance(found, type) and issubclass(found, tuple | Exception)
        if is_record and is_ours(found):
            return found
        raise pickle.UnpicklingError(f"its reply holds {module}.{name}, which is no plain data")


def is_ours(kind: Any) -> bool:
    return kind.__module__.startswith("rewriter.")


def read_reply(stream: IO[bytes]) -> Any:
    """Python's containers, arrays, and our own named tuples and errors."""
    return _SafeUnpickler(stream).load()
