"""The commands and their flags."""

from __future__ import annotations

import argparse
import difflib
import functools
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from rewriter._base.errors import UsageError
from rewriter._base.options import FLAGS, Options, spelled
from rewriter._base.version import VERSION

COMMANDS = {
    "convert": "convert a model (the default)",
    "inspect": "show a model's interface and layers, without converting",
    "verify": "check an existing ONNX file against its source",
    "batch": "convert many models",
    "explain": "show why something did not fold",
    "extract": "cut a few steps out of a model, with random weights",
    "patterns": "list the loaded patterns",
}
_GROUPS = _FIRST, _MODEL, _RESULT, _OUTPUT = "most needed", "reading the model", "shaping the result", "reports"
_MOST_NEEDED = ("stream", "runtime", "batch_size", "steps", "inputs", "outputs", "weights", "samples")
_TF2ONNX_ONLY = [
    "--tfjs",
    "--use-graph-names",
    "--custom-ops",
    "--extra_opset",
    "--load_op_libraries",
    "--continue_on_error",
    "--debug",
    "--output_frozen_graph",
]


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}.", f"See '{self.prog} --help'.")


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    command = arguments[0] if arguments and arguments[0] in COMMANDS else "convert"
    rest = arguments[1:] if arguments and arguments[0] == command else arguments
    for flag in (argument.partition("=")[0] for argument in rest):
        if flag in _TF2ONNX_ONLY:
            raise UsageError(f"tf2onnx's {flag} is not supported.", "Leave it out, or use tf2onnx for this model.")
    parser = _parser(command)
    parsed, unknown = parser.parse_known_intermixed_args(rest)
    if unknown:
        flags = re.findall(r"--[\w-]+", parser.format_help())
        close = difflib.get_close_matches(unknown[0].partition("=")[0], flags, 1, 0.8)
        parser.error(f"unrecognised arguments: {' '.join(unknown)}" + (f". Try {close[0]}" if close else ""))
    parsed.command = command
    if command == "convert":
        _settle_paths(parsed, parser)
    return parsed


def _settle_paths(parsed: argparse.Namespace, parser: Parser) -> None:
    """The model comes first, and then the file to write. Each may be given by a flag of tf2onnx's instead."""
    given = parsed.sources or []
    paths = [*given, *parsed.paths, *(parsed.targets or [])]
    if len(given) > 1 or len(paths) != 2 or not (given or parsed.paths):
        parser.error("give one model and one file to write")
    parsed.model, parsed.output = paths
    close = difflib.get_close_matches(str(parsed.model), COMMANDS, 1, 0.75)
    if close and not parsed.model.exists():
        raise UsageError(f"'{parsed.model}' is neither a command nor a file.", f"Did you mean '{close[0]}'?")


def _parser(command: str) -> Parser:
    parser = Parser(
        prog=f"rewriter {command}", description=COMMANDS[command].capitalize() + ".", allow_abbrev=False, add_help=False
    )
    groups = {title: parser.add_argument_group(title) for title in _GROUPS}
    add, add_output = groups[_FIRST].add_argument, groups[_OUTPUT].add_argument
    if command == "convert":
        parser.prog = "rewriter"
        parser.usage = "rewriter MODEL OUT.onnx [flags]\n       rewriter COMMAND ... [--help]"
        parser.description = (
            "Convert a recurrent TensorFlow, Keras, TFLite or ONNX model to clean ONNX, and check the result."
        )
        parser.epilog = "commands:\n" + "".join(f"  {name:10}{text}\n" for name, text in COMMANDS.items())
        parser.formatter_class = argparse.RawDescriptionHelpFormatter
        add("paths", nargs="*", type=Path, help=argparse.SUPPRESS)
        _tf2onnx_flags(parser)
        add_output("--sidecar", type=Path, metavar="FILE.json", help="also write the state pairs and a stream's timing")
        add_output("--triton", type=Path, metavar="DIR", help="also write a Triton model folder")
    elif command == "batch":
        add("paths", nargs="+", type=Path, metavar="PATH", help="models, and folders to search")
        add("--out-dir", required=True, type=Path, metavar="DIR", help="where the models and the reports go")
        add("--include", action="append", default=[], metavar="GLOB", help="more file names that are models")
        add("--onnx", action="store_true", help="take the ONNX files in the folders too")
        add("--manifest", type=Path, metavar="FILE", help="flags for single files, as JSON")
        add("-j", "--jobs", type=int, metavar="N", help="workers (default: the cores, at most 4)")
        add("--timeout", type=float, default=1800, metavar="SECONDS", help="for each file (default: 1800)")
        add("--memory", type=int, metavar="MIB", help="the most memory that one worker may use")
    elif command != "patterns":
        add("model", type=Path, metavar="MODEL")
    if command == "verify":
        add("output", type=Path, metavar="OUT.onnx")
    if command in ("explain", "extract"):
        add("--at", required=command == "extract", metavar="NODE", help="a node in or near the step")
    if command == "explain":
        add("--pattern", metavar="NAME", help="try only this pattern")
    if command == "extract":
        add("-o", "--output", type=Path, default=Path("extract.pb"), metavar="FILE", help="default: extract.pb")
        add("--steps", dest="count", type=int, default=3, metavar="N", help="how many steps (default: 3)")
    if command in ("convert", "inspect"):
        add_output("--html", type=Path, metavar="FILE", help="write a page with pictures of the graph")
    _add_options(groups, command)
    add_output("--json", action="store_true", help="print the result as JSON")
    add_output("-v", "--verbose", action="store_true", help="print every detail")
    add_output("-q", "--quiet", action="store_true", help="print only errors and warnings")
    add_output("-h", "--help", action="help", help="print this")
    add_output("--version", action="version", version=f"rewriter {VERSION}")
    return parser


def file_parser() -> Parser:
    """The flags that a manifest may give for one file."""
    parser = Parser(prog="rewriter batch", allow_abbrev=False, add_help=False)
    _add_options(dict.fromkeys(_GROUPS, parser), "batch", left_out=["patterns"])
    return parser


def _tf2onnx_flags(parser: Parser) -> None:
    add = parser.add_argument_group("as in tf2onnx").add_argument
    spellings = ("--input", "--graphdef", "--saved-model", "--checkpoint", "--keras", "--tflite")
    add(*spellings, dest="sources", action="append", type=Path, metavar="MODEL", help="the model, of any kind")
    add("--output", dest="targets", action="append", type=Path, metavar="OUT.onnx", help="the file to write")
    add("--fold_const", action="store_true", help="accepted and ignored")


def _add_options(groups: Mapping[str, Any], command: str, left_out: Collection[str] = ()) -> None:
    """An option that is not given is None, so that a manifest's flags can go on top of the command's."""
    for name in dict.fromkeys((*_MOST_NEEDED, *FLAGS)):
        flag = FLAGS[name]
        if command not in flag.commands or name in left_out:
            continue
        title = _FIRST if name in _MOST_NEEDED else _MODEL if flag.is_about_the_model else _RESULT
        add = functools.partial(groups[title].add_argument, dest=name, help=flag.help, default=None)
        default, spelling = getattr(Options, name), spelled(name)
        if flag.is_negatable:
            add(f"--{spelling}", action=argparse.BooleanOptionalAction)
        elif isinstance(default, bool):
            add(f"--no-{spelling}" if default else f"--{spelling}", action="store_false" if default else "store_true")
        elif default == ():
            add(f"--{spelling}", action="append", metavar=flag.metavar)
        else:
            add(f"--{spelling}", metavar=flag.metavar, type=int if flag.metavar == "N" else str)
