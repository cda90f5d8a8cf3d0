"""A conversion's options. Each is declared here alone: its flag, its keyword, its help and its form all follow."""

from __future__ import annotations

# ruff: noqa: RUF009  (`_option` makes a field)
import shlex
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from rewriter._base.errors import UsageError
from rewriter._base.option_values import InputSpec, input_specs, names, paths, pins, state_pairs
from rewriter._base.targets import DEFAULT_OPSET, OPSETS, TARGETS, Target

_WRITING = frozenset({"convert", "batch"})
_CUTTING = _WRITING | {"inspect", "explain", "extract"}
_READING = _CUTTING | {"verify"}


class Flag(NamedTuple):
    commands: Collection[str]
    help: str
    metavar: str = ""  # a switch has none
    parse: Callable[[Any], Any] | None = None
    spelling: str = ""  # where it is not the option's name with hyphens
    is_negatable: bool = False  # both --name and --no-name exist

    @property
    def is_about_the_model(self) -> bool:
        return "extract" in self.commands


def _option(default: Any, *flag: Any, **more: Any) -> Any:
    return field(default=default, metadata={"flag": Flag(*flag, **more)})


def _list(commands: Collection[str], text: str, spelling: str = "") -> Any:
    return _option((), commands, text, "LIST", names, spelling)


SMALL_TYPES = ("float16", "int8")


@dataclass(frozen=True)
class Options:
    inputs: tuple[InputSpec, ...] = _option(
        (), _CUTTING, "tensors to feed: x, x:0, x[-1,128,9] or x[]", "LIST", input_specs
    )
    outputs: tuple[str, ...] = _list(_CUTTING, "tensors to compute")
    state: tuple[tuple[str, str], ...] = _option(
        (), _CUTTING, "pair a state input with its next value", "IN=OUT", state_pairs
    )
    pin: tuple[tuple[str, str], ...] = _option(
        (), _CUTTING, "fix a tensor, such as rate=16000 or mask=[1,0]", "TENSOR=VALUE", pins
    )
    tag: str | None = _option(None, _READING, "the SavedModel's tags, as a comma list; '' for none", "LIST")
    signature_def: str | None = _option(None, _READING, "the signature to convert", "NAME", None, "signature_def")
    concrete_function: int | None = _option(
        None, _READING, "in place of a signature: a traced function of __call__", "N", None, "concrete_function"
    )
    custom_objects: Path | None = _option(
        None, _READING, "your own Python for a Keras model's custom and Lambda layers", "FILE.py", Path
    )
    architecture: Path | None = _option(
        None, _READING, "the Keras model that a file of weights belongs to", "FILE", Path
    )
    inputs_as_nchw: tuple[str, ...] = _list(_READING, "NHWC inputs that are NCHW in the ONNX model")
    outputs_as_nchw: tuple[str, ...] = _list(_READING, "NHWC outputs that are NCHW in the ONNX model")
    use_default: tuple[str, ...] = _list(_CUTTING, "placeholders to replace by their default", "use_default")
    ignore_default: tuple[str, ...] = _list(_CUTTING, "placeholders with a default to keep as inputs", "ignore_default")
    dequantize: bool = _option(False, _CUTTING, "take the float model behind a quantised TFLite file")
    keep_cell_clip: bool = _option(
        True, _CUTTING, "keep the clip that TFLite's converter adds to an LSTM (the default)", is_negatable=True
    )
    patterns: tuple[Path, ...] = _option((), {*_READING, "patterns"}, "load more patterns", "FILE_OR_FOLDER", paths)

    stream: bool = _option(False, _WRITING, "write a model whose chunks give the results of the whole signal")
    expose_state: bool = _option(False, _WRITING, "turn constant initial states into state pairs")
    dynamic_time: bool = _option(False, _WRITING, "free the step count")
    batch_size: int | None = _option(None, _WRITING, "fix the batch size", "N")
    steps: int | None = _option(None, _WRITING, "fix the step count", "N")
    as_length: tuple[str, ...] = _list(_WRITING, "nodes whose number follows the new step count")
    as_number: tuple[str, ...] = _list(_WRITING, "nodes whose number only happens to match the old one")
    runtime: str = _option(
        "onnxruntime",
        _CUTTING - {"extract"},
        "write only what this runtime computes correctly",
        "|".join(TARGETS),
        None,
        "target",
    )
    weights: str | None = _option(
        None, _WRITING, "store the weights small, and measure the difference", "|".join(SMALL_TYPES)
    )
    opset: int | None = _option(
        None,
        {*_WRITING, "explain"},
        f"{OPSETS[0]} to {OPSETS[-1]} (default: {DEFAULT_OPSET}, or what an op needs)",
        "N",
    )
    rename_inputs: tuple[str, ...] = _list(_WRITING, "new names, in the order of the inputs")
    rename_outputs: tuple[str, ...] = _list(_WRITING, "new names, in the order of the outputs")
    fold: bool = _option(True, _WRITING, "leave every cell as ordinary ops")
    roll: bool = _option(True, _WRITING, "leave the steps of other cells unrolled, and their loops as they are")
    require_fold: bool = _option(False, _WRITING, "fail unless everything recurrent folds")
    keep_dropout: bool | None = _option(
        None, _WRITING, "keep or remove all dropout that has no switch", is_negatable=True
    )
    allow_float32: bool = _option(False, _WRITING, "compute in float32 what onnxruntime lacks for float64")
    large_model: bool = _option(False, _WRITING, "write the weights to a file beside the model", spelling="large_model")
    verify: bool = _option(True, _WRITING, "skip the check against the model's own runtime")
    samples: Path | None = _option(
        None, {*_WRITING, "verify"}, "real inputs to verify with, keyed by input name", "FILE.npz", Path
    )

    chooses_where_it_can: bool = False  # --tag and its like were given for many files, or stored with a result

    @property
    def target(self) -> Target:
        return TARGETS[self.runtime]

    @property
    def frees_time(self) -> bool:
        return self.stream or self.dynamic_time or self.steps is not None

    def refuse_idle(self, path: Path, **applies: bool) -> None:
        """For the options that choose within a file: each of these must be unset unless it applies to this one."""
        for name in (name for name in applies if getattr(self, name) is not None and not applies[name]):
            if not self.chooses_where_it_can:
                raise UsageError(f"--{name} is set, but '{path}' offers no such choice.", "Leave it out.")

    def __post_init__(self) -> None:
        if self.opset is not None and self.opset not in OPSETS:
            raise UsageError(f"Opset {self.opset!r} is not supported.", f"Choose {OPSETS[0]} to {OPSETS[-1]}.")
        if self.runtime not in TARGETS:
            raise UsageError(f"The target '{self.runtime}' is unknown.", f"Choose from {', '.join(TARGETS)}.")
        for flag, size in (("--batch-size", self.batch_size), ("--steps", self.steps)):
            if size is not None and not 1 <= size < 2**31:
                raise UsageError(f"{flag} is {size}.", "Give a positive size.")
        if self.opset is not None and self.opset not in self.target.opsets:
            raise UsageError(f"{self.target.name} ends at opset {self.target.opsets[-1]}.", "Give a lower --opset.")
        if self.weights not in (None, *SMALL_TYPES):
            raise UsageError(f"--weights is '{self.weights}'.", f"Give {' or '.join(SMALL_TYPES)}.")
        if (self.as_length or self.as_number) and not self.frees_time:
            raise UsageError("--as-length and --as-number need --stream, --dynamic-time or --steps.", "Leave them out.")
        for flags, clash in (
            ("--no-fold and --require-fold", not self.fold and self.require_fold),
            ("--no-fold and --dynamic-time", not self.fold and self.dynamic_time),
            ("--no-fold and --stream", not self.fold and self.stream),
            ("--no-fold and --steps", not self.fold and self.steps),
            ("--no-fold and --expose-state", not self.fold and self.expose_state),
            ("--dynamic-time and --steps", self.dynamic_time and self.steps),
            ("--signature_def and --concrete_function", self.signature_def and self.concrete_function is not None),
            ("--as-length and --as-number", set(self.as_length) & set(self.as_number)),
            ("--no-verify and --samples", not self.verify and self.samples),
        ):
            if clash:
                raise UsageError(f"{flags} contradict each other.", "Leave one out.")


FLAGS: dict[str, Flag] = {each.name: each.metadata["flag"] for each in fields(Options) if each.metadata}
FILE_OPTIONS = [name for name, flag in FLAGS.items() if flag.parse is Path]


def spelled(name: str) -> str:
    """An option's flag, without the dashes."""
    return FLAGS[name].spelling if name in FLAGS and FLAGS[name].spelling else name.replace("_", "-")


def as_flags(keywords: Mapping[str, Any]) -> str:
    """The library's keywords as the command's flags, quoted for a shell. One that is None is left out."""
    words: list[str] = []
    for key, value in keywords.items():
        name = spelled(key)
        if value is None or value == []:
            continue
        if isinstance(value, bool):
            if value != getattr(Options, key):
                words.append(f"--{name}" if value else f"--no-{name}")
            continue
        items = [str(item) for item in value] if isinstance(value, list | tuple) else [str(value)]
        may_hold_commas = key in FLAGS and FLAGS[key].parse in (pins, paths)
        for item in items if may_hold_commas else [",".join(items)]:
            words += [f"--{name}={item}"] if item.startswith("-") else [f"--{name}", item]
    return shlex.join(words)


def parsed_values(given: Mapping[str, Any]) -> dict[str, Any]:
    """Of the library's keywords or the command's flags. Other keys, and None, are passed over."""
    values = {}
    for name, flag in FLAGS.items():
        if given.get(name) is not None:
            values[name] = flag.parse(given[name]) if flag.parse else given[name]
    return values


def parse_options(given: Mapping[str, Any]) -> Options:
    return Options(**parsed_values(given))


def from_keywords(function: str, keywords: Mapping[str, Any]) -> Options:
    for name in keywords:
        if name not in FLAGS or function not in FLAGS[name].commands:
            raise TypeError(f"{function}() got an unexpected keyword argument '{name}'")
    return parse_options(keywords)
