"""A function as Keras stores it: marshalled code in text, with its defaults and its closure."""

from __future__ import annotations

import base64
import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from rewriter._front.keras.architecture import settings
from rewriter._front.keras.lambdas.dialects import DIALECTS, Dialect
from rewriter._front.keras.lambdas.formula import Formula
from rewriter._front.keras.lambdas.marshalled import Code, UnreadableError, read_code

_MOST_CHARACTERS = 1 << 15


def read_function(stored: Any, arguments: Any, generation: int, parameters: int = 1) -> Formula:
    """Every Python that may have written it must give the same. `arguments` holds further ones, by name."""
    _, defaults, closure = _parts(stored)
    found, reasons = [], []
    for dialect, code in _codes(stored):
        try:
            given = _given(code, _plain(defaults) or (), _plain(arguments) or {}, parameters)
            found.append(Formula(code, dialect, given, _plain(closure) or (), generation))
        except UnreadableError as error:
            reasons.append(str(error))
    if len({formula.text for formula in found}) != 1:
        raise UnreadableError("" if found else max(reasons, default=""))
    return found[0]


def names_in(stored: Any) -> set[str]:
    """The global names and the attributes that it uses."""
    return {name for _, code in _codes(stored) for name in code.names}


def _codes(stored: Any) -> Iterator[tuple[Dialect, Code]]:
    text = _parts(stored)[0]
    if not isinstance(text, str) or len(text) > _MOST_CHARACTERS:
        return
    data = b""
    with contextlib.suppress(ValueError):  # Keras used base64 from 2.1.2 on, which has no zero byte
        data = text.encode("raw_unicode_escape") if "\0" in text else base64.b64decode(text)
    for dialect in DIALECTS:
        with contextlib.suppress(UnreadableError):
            yield dialect, read_code(data, dialect.layout)


def _parts(stored: Any) -> list[Any]:
    if isinstance(stored, dict) and stored.get("class_name") == "__lambda__":
        config = settings(stored)
        stored = config.get("value") or [config.get(key) for key in ("code", "defaults", "closure")]
    parts = _plain(stored)
    return list(parts) if isinstance(parts, list | tuple) and len(parts) == 3 else [None] * 3


def _plain(item: Any) -> Any:
    """With its tuples, which JSON lacks."""
    if isinstance(item, dict) and item.get("class_name") == "__tuple__":
        return tuple(_plain(item.get("items", item.get("config")) or []))
    if isinstance(item, dict):
        return {key: _plain(value) for key, value in item.items()}
    return [*map(_plain, item)] if isinstance(item, list) else item


def _given(code: Code, defaults: Any, arguments: Any, parameters: int) -> Mapping[int, Any]:
    """All its parameters but the first ones must have a value."""
    names = code.variables[: code.arguments]
    if not isinstance(defaults, list | tuple) or not isinstance(arguments, dict) or not set(arguments) <= set(names):
        raise UnreadableError("")
    values = dict(zip(reversed(names), reversed(defaults))) | arguments
    further = set(names[parameters:])
    if len(names) < parameters or further & {"mask", "training"} or further - set(values):
        raise UnreadableError("takes further arguments")
    return {position: values[name] for position, name in enumerate(names) if position >= parameters}
