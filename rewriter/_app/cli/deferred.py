"""Imports that wait for their first use. Only the command's own process does this, never the library."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any

# onnx-ir imports these for arithmetic on sizes, which we never ask of it. They are a third of a quick run.
_RARELY_USED = ("sympy", "onnx_ir._symbolic_shapes")


class _DeferredModule(ModuleType):
    """importlib's LazyLoader will not do: before Python 3.12, an `import` statement counts as a use."""

    def __getattr__(self, attribute: str) -> Any:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), attribute)


def defer_imports() -> None:
    for name in _RARELY_USED:
        sys.modules.setdefault(name, _DeferredModule(name))
