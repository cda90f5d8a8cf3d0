"""A conversion's options, checked once and in one form, whichever way they were given."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from rewriter._base.errors import UsageError

PathLike: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Iterable[str]

OPSETS = range(13, 29)  # onnxruntime loads no later one
DEFAULT_OPSET = 15
FILE_OPTIONS = ("samples", "custom_objects", "architecture")  # each names one file
RUNTIMES = ("onnxruntime", "openvino", "tensorrt", "opencv")


class InputSpec(NamedTuple):
    name: str
    shape: tuple[int | None, ...] | None

    def __str__(self) -> str:
        sizes = ",".join("-1" if size is None else str(size) for size in self.shape or ())
        return self.name if self.shape is None else f"{self.name}[{sizes}]"


@dataclass(frozen=True)
class Options:
    inputs: tuple[InputSpec, ...] = ()
    outputs: tuple[str, ...] = ()
    state: tuple[tuple[str, str], ...] = ()
    pin: tuple[tuple[str, str], ...] = ()  # each tensor, and its value as JSON
    tag: str | None = None
    signature_def: str | None = None
    concrete_function: int | None = None
    custom_objects: Path | None = None
    architecture: Path | None = None
    inputs_as_nchw: tuple[str, ...] = ()
    outputs_as_nchw: tuple[str, ...] = ()
    use_default: tuple[str, ...] = ()
    ignore_default: tuple[str, ...] = ()
    rename_inputs: tuple[str, ...] = ()
    rename_outputs: tuple[str, ...] = ()
    patterns: tuple[Path, ...] = ()
    opset: int | None = None  # the default, or as much more as an op needs
    fold: bool = True
    roll: bool = True
    require_fold: bool = False
    verify: bool = True
    samples: Path | None = None
    expose_state: bool = False
    dynamic_time: bool = False
    batch_size: int | None = None
    steps: int | None = None
    runtime: str = RUNTIMES[0]
    keep_dropout: bool | None = None  # None: unless it is left over from training
    large_model: bool = False
    dequantize: bool = False
    keep_cell_clip: bool = True
    allow_float32: bool = False
    as_length: tuple[str, ...] = ()  # nodes whose number means the step count
    as_number: tuple[str, ...] = ()  # and those whose number only happens to match it

    chooses_where_it_can: bool = False  # --tag and its like were given for many files, or stored with a result

    @property
    def frees_time(self) -> bool:
        return self.dynamic_time or self.steps is not None

    def refuse_idle(self, path: Path, **applies: bool) -> None:
        """For the options that choose within a file: each of these must be unset unless it applies to this one."""
        for name in (name for name in applies if getattr(self, name) is not None and not applies[name]):
            if not self.chooses_where_it_can:
                raise UsageError(f"--{name} is set, but '{path}' offers no such choice.", "Leave it out.")

    def __post_init__(self) -> None:
        if self.opset is not None and self.opset not in OPSETS:
            raise UsageError(f"Opset {self.opset!r} is not supported.", f"Choose {OPSETS[0]} to {OPSETS[-1]}.")
        if self.runtime not in RUNTIMES:
            raise UsageError(f"The target '{self.runtime}' is unknown.", f"Choose from {', '.join(RUNTIMES)}.")
        for flag, size in (("--batch-size", self.batch_size), ("--steps", self.steps)):
            if size is not None and not 1 <= size < 2**31:
                raise UsageError(f"{flag} is {size}.", "Give a positive size.")
        if (self.as_length or self.as_number) and not self.frees_time:
            raise UsageError("--as-length and --as-number need --dynamic-time or --steps.", "Leave them out.")
        for flags, clash in (
            ("--no-fold and --require-fold", not self.fold and self.require_fold),
            ("--no-fold and --dynamic-time", not self.fold and self.dynamic_time),
            ("--no-fold and --steps", not self.fold and self.steps),
            ("--no-fold and --expose-state", not self.fold and self.expose_state),
            ("--dynamic-time and --steps", self.dynamic_time and self.steps),
            ("--signature_def and --concrete_function", self.signature_def and self.concrete_function is not None),
            ("--as-length and --as-number", set(self.as_length) & set(self.as_number)),
            ("--no-verify and --samples", not self.verify and self.samples),
        ):
            if clash:
                raise UsageError(f"{flags} contradict each other.", "Leave one out.")


def names(given: Names) -> tuple[str, ...]:
    """Comma lists, split except inside a shape's brackets."""
    lists = [given] if isinstance(given, str) else list(given)
    items = (item.strip() for text in lists for item in re.split(r",(?![^\[]*\])", text))
    return tuple(item for item in items if item)


def input_specs(given: Names) -> tuple[InputSpec, ...]:
    return tuple(map(_input_spec, names(given)))


def _input_spec(text: str) -> InputSpec:
    found = re.fullmatch(r"([^\[\]]+?)\s*(?:\[([^\[\]]*)\])?", text)
    sizes = [size.strip() for size in found[2].split(",")] if found and (found[2] or "").strip() else []
    if not found or not all(re.fullmatch(r"-1|\?|None|[0-9]{1,9}", size) for size in sizes):
        raise UsageError(f"Cannot read the input '{text}'.", "Write it as name, name[-1,128,9] or name[].")
    shape = tuple(int(size) if size.isdigit() else None for size in sizes)
    return InputSpec(found[1], None if found[2] is None else shape)


def state_pairs(given: Mapping[str, str] | Names) -> tuple[tuple[str, str], ...]:
    if isinstance(given, Mapping):
        return tuple(given.items())
    return tuple(_sides(text, "the state pair", "--state IN=OUT") for text in names(given))


def pins(given: Mapping[str, Any] | Names) -> tuple[tuple[str, str], ...]:
    """A value may hold commas, so these are no comma lists."""
    if isinstance(given, Mapping):
        return tuple((name, json.dumps(value, default=lambda array: array.tolist())) for name, value in given.items())
    texts = [given] if isinstance(given, str) else given
    return tuple(_sides(text, "the pin", "--pin TENSOR=VALUE") for text in texts)


def _sides(text: str, what: str, form: str) -> tuple[str, str]:
    before, _, after = (part.strip() for part in text.partition("="))
    if not before or not after:
        raise UsageError(f"Cannot read {what} '{text}'.", f"Write it as {form}.")
    return before, after


def paths(given: PathLike | Iterable[PathLike]) -> tuple[Path, ...]:
    return (Path(given),) if isinstance(given, str | os.PathLike) else tuple(map(Path, given))


_PARSERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("outputs", "use_default", "ignore_default", "rename_inputs", "rename_outputs"), names),
    **dict.fromkeys(("inputs_as_nchw", "outputs_as_nchw", "as_length", "as_number"), names),
    "inputs": input_specs,
    "state": state_pairs,
    "pin": pins,
    "patterns": paths,
    **dict.fromkeys(FILE_OPTIONS, Path),
}


def parsed_values(given: Mapping[str, Any]) -> dict[str, Any]:
    """Of the library's keywords or the command's flags. Other keys, and None, are passed over."""
    known = {field.name: given[field.name] for field in fields(Options) if given.get(field.name) is not None}
    return {key: _PARSERS[key](value) if key in _PARSERS else value for key, value in known.items()}


def parse_options(given: Mapping[str, Any]) -> Options:
    return Options(**parsed_values(given))
