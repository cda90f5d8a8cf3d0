"""Commands to copy."""

from __future__ import annotations

import shlex
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from rewriter._app.cli.arguments import COMMANDS
from rewriter._base.options import FLAGS, as_flags


def conversion_command(args: Namespace, changes: Mapping[str, Any]) -> str:
    """The conversion that the user asked for or is inspecting, with some keywords changed."""
    given = {key: vars(args).get(key) for key in (*FLAGS, "triton")}
    target = args.output if args.command == "convert" else f"{args.model.resolve().stem.lstrip('-')}.onnx"
    paths = [f"./{x}" if x.startswith("-") or x in COMMANDS else x for x in (str(args.model), str(target))]
    return f"{shlex.join(['rewriter', *paths])} {as_flags(given | dict(changes))}".strip()
