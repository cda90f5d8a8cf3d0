"""The library's keywords, spelled as the command's flags."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import Any

_AS_IN_TF2ONNX = ("signature_def", "use_default", "ignore_default", "large_model", "concrete_function")
_RENAMED = {"runtime": "target"}
_DEFAULTS = {"fold": True, "verify": True, "roll": True, "keep_cell_clip": True, "keep_dropout": None}  # others: False
_REPEATED = ("pin", "patterns")  # their items may hold commas


def as_flags(keywords: Mapping[str, Any]) -> str:
    """Quoted for a shell. A keyword that is None is left out."""
    words: list[str] = []
    for key, value in keywords.items():
        name = key if key in _AS_IN_TF2ONNX else _RENAMED.get(key, key).replace("_", "-")
        if value is None or value == []:
            continue
        if isinstance(value, bool):
            if value != _DEFAULTS.get(key, False):
                words.append(f"--{name}" if value else f"--no-{name}")
            continue
        items = [str(item) for item in value] if isinstance(value, list | tuple) else [str(value)]
        for item in items if key in _REPEATED else [",".join(items)]:
            words += [f"--{name}={item}"] if item.startswith("-") else [f"--{name}", item]
    return shlex.join(words)
