"""Changes to the Keras that is installed, which last as long as a block."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any
from unittest import mock


class Patches(contextlib.ExitStack):
    """Classes are changed, not layers. So a layer inside another, and a subclass of the user's, change with them."""

    def __init__(self, keras: Any) -> None:
        super().__init__()
        self.keras = keras

    def inner(self, module: str) -> Any:
        """One of Keras's own modules, such as "backend"."""
        return importlib.import_module(f"{self.keras.__name__}.src.{module}")

    def set(self, owner: Any, name: str, value: Any) -> None:
        self.enter_context(mock.patch.object(owner, name, value, create=True))

    def around(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """`wrapper` gets the present function, and then the call's arguments."""
        present = getattr(owner, name)

        @functools.wraps(present)
        def changed(*arguments: Any, **keywords: Any) -> Any:
            return wrapper(present, *arguments, **keywords)

        changed.__signature__ = inspect.signature(present)  # type: ignore[attr-defined]  # Keras passes what it lists
        self.set(owner, name, changed)

    def set_when_made(self, layer: str, **attributes: Any) -> None:
        def make(original: Any, made: Any, /, *arguments: Any, **keywords: Any) -> None:
            original(made, *arguments, **keywords)
            for name, value in attributes.items():
                setattr(made, name, value)

        self.around(getattr(self.keras.layers, layer), "__init__", make)
