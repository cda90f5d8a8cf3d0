"""The names that a pattern file may give its ops. Each source of names is imported only when it is asked."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from rewriter._language.expressions import SourceLine
from rewriter._language.library import Library, built_in_patterns, is_built_in

_A_SLIP = 0.75  # a name that is less like any real one is taken for a custom op


@dataclass(frozen=True)
class Vocabulary:
    owner: str
    sources: Sequence[Callable[[], Collection[str]]]  # the cheapest first
    has_custom_ops: bool = False

    def check(self, name: str, line: SourceLine) -> None:
        # The built-in files load on every run, so a test checks them instead.
        if is_built_in(line) or any(name in source() for source in self.sources):
            return
        known = {other.lower(): other for source in reversed(self.sources) for other in sorted(source())}
        nearest = max(known, key=lambda other: _likeness(name.lower(), other))
        is_shuffled, ratio = _likeness(name.lower(), nearest)
        if self.has_custom_ops and not is_shuffled and ratio < _A_SLIP:
            return
        raise ValueError(f"{self.owner} has no op '{name}'; the nearest name is '{known[nearest]}'")


def _likeness(written: str, name: str) -> tuple[bool, float]:
    """Swapped letters go first: difflib would take 'tahn' for 'tan' as soon as for 'tanh'."""
    return sorted(written) == sorted(name), difflib.SequenceMatcher(None, written, name).ratio()


def _defined() -> Collection[str]:
    from rewriter._ir import ops

    return ops.Op.defined


def _translated() -> Collection[str]:
    from rewriter._front.tensorflow.load import graph_def  # noqa: F401  (it loads the rules)
    from rewriter._front.tensorflow.ops.table import TENSORFLOW as TABLE

    return TABLE.rules


def _of_variables() -> Collection[str]:
    library = Library(tuple(built_in_patterns()))
    return [name for role in ("variable", "read", "write") for name in library.variable_ops(role)]


def _registered() -> Collection[str]:
    from rewriter._front.tensorflow import registry

    return registry.op_names()


def _in_onnx() -> Collection[str]:
    import onnx.defs

    return {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}


TENSORFLOW = Vocabulary("TensorFlow", (_defined, _of_variables, _translated, _registered), has_custom_ops=True)
ONNX = Vocabulary("ONNX", (_in_onnx,))
