"""A code object in Python's marshal format. The `marshal` module reads only its own version's, and trusts the bytes."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

_PLAIN = {"N": None, "F": False, "T": True, ".": Ellipsis}
_NUMBERS = {"i": "<i", "I": "<q", "g": "<d"}
_TEXTS = {"t": "<I", "u": "<I", "a": "<I", "A": "<I", "z": "<B", "Z": "<B"}  # by the format of their length
_TUPLES = {"(": "<I", ")": "<B"}
_REMEMBERED = 0x80
_DEEPEST = 8


class UnreadableError(Exception):
    """The argument says what the function does that is not read."""


class Code(NamedTuple):
    arguments: int
    flags: int
    bytecode: bytes
    constants: tuple[Any, ...]
    names: tuple[str, ...]
    variables: tuple[str, ...]  # from Python 3.11, with those of its closure at the end
    keyword_only: int


def read_code(data: bytes, layout: str) -> Code:
    """`layout` names a code object's fields in order. Those in capitals are numbers."""
    reader = _Unmarshaller(data, layout)
    try:
        code = reader.item(0)
    except (struct.error, IndexError, UnicodeError, TypeError) as error:
        raise UnreadableError("") from error
    if not isinstance(code, Code) or reader.place != len(data):
        raise UnreadableError("")
    return code


class _Unmarshaller:
    def __init__(self, data: bytes, layout: str) -> None:
        self._data, self._layout, self.place = data, layout, 0
        self._remembered: list[Any] = []
        self._interned: list[Any] = []  # Python 2's own list

    def _number(self, form: str) -> Any:
        [number] = struct.unpack_from(form, self._data, self.place)
        self.place += struct.calcsize(form)
        return number

    def item(self, depth: int) -> Any:
        mark, place = self._number("<B"), len(self._remembered)
        if mark & _REMEMBERED:
            self._remembered.append(None)
        item = self._of_kind(chr(mark & ~_REMEMBERED), depth + 1)
        if mark & _REMEMBERED:
            self._remembered[place] = item
        return item

    def _of_kind(self, kind: str, depth: int) -> Any:
        if depth > _DEEPEST:
            raise UnreadableError("")
        if kind in _PLAIN:
            return _PLAIN[kind]
        if kind in _NUMBERS:
            return self._number(_NUMBERS[kind])
        if kind == "s":
            return self._number(f"{self._number('<I')}s")
        if kind in _TEXTS:
            text = self._number(f"{self._number(_TEXTS[kind])}s").decode()
            if kind == "t":
                self._interned.append(text)
            return text
        if kind in _TUPLES:
            return tuple(self.item(depth) for _ in range(self._number(_TUPLES[kind])))
        if kind in "rR":
            return (self._remembered if kind == "r" else self._interned)[self._number("<I")]
        if kind == ":":
            return slice(self.item(depth), self.item(depth), self.item(depth))
        if kind == "c":
            return self._code(depth)
        raise UnreadableError("")

    def _code(self, depth: int) -> Code:
        fields: dict[str, Any] = {"KEYWORD_ONLY": 0}
        for name in self._layout.split():
            fields[name] = self._number("<i") if name.isupper() else self.item(depth)
        names = [fields[key] for key in ("names", "variables")]
        if not isinstance(fields["bytecode"], bytes) or not isinstance(fields["constants"], tuple):
            raise UnreadableError("")
        if not all(isinstance(part, tuple) and all(isinstance(name, str) for name in part) for part in names):
            raise UnreadableError("")
        return Code(*(fields[key if key in fields else key.upper()] for key in Code._fields))
