"""The value that a variable had when the model was saved."""

from __future__ import annotations

from collections.abc import Collection

from rewriter._base import limits
from rewriter._base.errors import LoadError
from rewriter._base.report import Decision
from rewriter._ir.value import Array
from rewriter._lower.translator import Translator
from rewriter._prepare import roles
from rewriter._prepare.variables import SourceVariable
from rewriter._source import variable_ops
from rewriter._source.graph import Node
from rewriter._source.model import SourceModel


class StoredValues:
    def __init__(self, model: SourceModel, left_out: Collection[str], decisions: list[Decision]) -> None:
        self._model, self._left_out, self._decisions = model, left_out, decisions
        self._translator = Translator(model.graph)
        self._learned = model.graph.downstream(node.name for node in model.graph.where(roles.is_training_or_saving))

    def of(self, variable: SourceVariable, is_state: bool) -> Array | None:
        """None only for a state whose start the file does not tell."""
        first, storage = variable.nodes[0], self._model.storage
        if first.kind == "Constant":
            return first.array
        for node in variable.nodes:
            if (value := storage.value(node.name)) is not None:
                return value
        limits.check_constant(first.attrs.get("shape") or (), 4, variable.name)
        # An initialiser is not the value of a variable that was trained or saved since.
        is_stale = any(write.name in self._learned for write in variable.writes)
        if is_stale and (not is_state or storage.expects_values):
            raise self._missing(variable)
        assigns = [w for w in variable.writes if variable_ops.overwrites(w.op) and w.name in self._left_out]
        values = {w.name: value for w in assigns if (value := self._constant(w)) is not None}
        if not values and not is_state:
            raise self._missing(variable)
        if not values:
            self._decisions.append(
                Decision(f"The state '{variable.name}' starts at zero", "the file holds no value for it")
            )
            return None
        if len({value.tobytes() for value in values.values()}) == 1:
            return next(iter(values.values()))
        chosen = next((name for name in values if variable.is_initialised_by(name)), None)
        if chosen is None:
            raise LoadError(
                f"The variable '{variable.name}' has several initial values: {', '.join(sorted(values))}.",
                "Convert the checkpoint or the SavedModel instead.",
            )
        self._decisions.append(
            Decision(
                f"'{chosen}' initialises '{variable.name}'",
                "of its constant writes, that one has an initialiser's name",
            )
        )
        return values[chosen]

    def _constant(self, assign: Node) -> Array | None:
        return None if assign.name in self._learned else self._translator.constant(assign.inputs[-1])

    def _missing(self, variable: SourceVariable) -> LoadError:
        cause, hint = self._model.storage.why_missing()
        return LoadError(f"The variable '{variable.name}' has no value: {cause}.", hint)
