"""The rows of the table that bear on one file, and what they leave in doubt."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

from rewriter._base.errors import LoadError
from rewriter._base.report import Decision
from rewriter._front.keras.architecture import MODELS, Config, arguments_of, kind_of, objects, parts, settings
from rewriter._front.keras.past.keras_3 import predict_without_training
from rewriter._front.keras.past.meanings import MEANINGS, RECURRENT, Meaning, Traits
from rewriter._front.keras.past.patches import Patches
from rewriter._front.keras.past.writers import Releases, Stamp


class Reading:
    """Where the stamp leaves several releases, the file is read as the likeliest of them would."""

    def __init__(self, config: Config, writer: Stamp, has_own_code: bool = False) -> None:
        self._config, self._writer, self._has_own_code = config, writer, has_own_code
        self._objects = list(objects(config))
        self._traits = _traits_of(self._objects, has_own_code)
        self._meanings = [each for each in MEANINGS if _among(each, writer.likeliest)]
        # With the first layer that each bears on.
        self.found = {each: layers[0] for each in self._meanings if (layers := self._layers_for(each))}

    def _layers_for(self, meaning: Meaning) -> list[Config]:
        kinds = meaning.layers.split()
        named = [item for item in self._objects if kinds == ["*"] or kind_of(item) in kinds]
        return [item for item in named if meaning.when(settings(item), self._traits)]

    def doubts(self) -> list[str]:
        """On the rows that hold for only some of the releases that may have written the file."""
        found, releases = [], self._writer.releases
        for meaning in MEANINGS:
            some = _among(meaning, releases)
            is_in_doubt = some and not some.holds(releases) and not meaning.is_a_spelling
            if is_in_doubt and (layers := self._layers_for(meaning)):
                found.append(f"the file may be from {self._writer}, and in {some} {_named(layers[0])} {meaning.meant}")
        return found

    def rewrite_config(self, path: Path) -> None:
        for meaning, layer in self.found.items():
            if not (meaning.is_a_spelling or meaning.patch or meaning.mend):
                raise LoadError(
                    f"'{path}' is from {self._writer}, where {_named(layer)} {meaning.meant}. That cannot be restored.",
                    "Export a SavedModel or a frozen graph with that version, or save the model without the layer.",
                )
        for meaning in self._meanings:
            if meaning.rewrite and (layers := self._layers_for(meaning)):
                for layer in layers:
                    meaning.rewrite(layer)
                self._objects = list(objects(self._config))

    def patch(self, patches: Patches) -> None:
        for meaning in self._meanings:
            is_inherited = self._has_own_code and meaning.when({}, self._traits)  # by a class of the user's
            if meaning.patch and (meaning in self.found or is_inherited):
                meaning.patch(patches)
            if meaning.helper and meaning in self.found:
                meaning.helper(patches)

    def mend(self, model: Any) -> None:
        """A layer is found by its class, which a user's own may extend, and its settings by its name."""
        by_name = {settings(item).get("name"): settings(item) for item in self._objects}
        for meaning in self._meanings:
            for layer in model._flatten_layers() if meaning.mend else ():
                stored = by_name.get(layer.name) or by_name.get(layer.name.partition("ward_")[2], {})  # forward_gru
                is_named = any(kind.__name__ in meaning.layers.split() for kind in type(layer).__mro__)
                if meaning.mend and is_named and layer.weights and meaning.when(stored, self._traits):
                    meaning.mend(layer)

    def decisions(self) -> list[Decision]:
        """On what today's Keras would compute otherwise."""
        changed = [meaning for meaning in self.found if not meaning.is_a_spelling]
        decisions = [Decision(f"As in {self._writer}, {_named(self.found[each])} {each.meant}") for each in changed]
        if self._traits.forces_training and all(each.patch is not predict_without_training for each in changed):
            what = "Its author calls a layer with training=True, which Keras obeys even when it predicts"
            decisions.append(Decision(what, kind="note"))
        return decisions


@functools.cache
def _among(meaning: Meaning, releases: Releases) -> Releases | None:
    """Those of its writers that overlap these."""
    return next((each for each in map(Releases.parse, meaning.writers.split(",")) if each.meets(releases)), None)


def _named(layer: Config) -> str:
    what = "model" if kind_of(layer) in MODELS else "layer"
    return f"the {kind_of(layer)} {what} '{settings(layer).get('name')}'"


def _traits_of(layers: list[Config], has_own_code: bool) -> Traits:
    """The user's own code may make a mask or pass a state, unseen."""
    arguments = [each for layer in layers for each in arguments_of(layer)]
    nested = [layer for model in layers[1:] if kind_of(model) in MODELS for layer in objects(model)]
    weighted = [settings(layer) for layer in layers if "trainable" in settings(layer) and kind_of(layer) not in MODELS]
    return Traits(
        has_masks=has_own_code or any(map(_makes_a_mask, layers)) or any(map(_passes_a_mask, arguments)),
        has_inner_models=bool(nested),
        has_inner_masks=any(map(_makes_a_mask, nested)),
        has_starts=has_own_code or any(map(_may_have_a_start, layers)),
        has_stacked_cells=any(kind_of(layer) == "StackedRNNCells" for layer in layers),
        fixes_rows=any((settings(layer).get("batch_input_shape") or [None])[0] for layer in layers),
        forces_training=any(each.get("training") is True for each in arguments),
        mixes_types=len({_type_of(each) for each in weighted}) > 1,
    )


def _may_have_a_start(layer: Config) -> bool:
    if kind_of(layer) not in (*RECURRENT.split(), "Bidirectional"):
        return False
    calls = layer.get("inbound_nodes") or []
    is_passed = any(isinstance(part, dict) and part.get("initial_state") for part in parts(calls))
    return bool(settings(layer).get("stateful")) or is_passed or any(len(call) > 1 for call in calls)


def _type_of(layer: Config) -> str:
    policy = layer.get("dtype")
    return str(settings(policy).get("name") if isinstance(policy, dict) else policy)


def _makes_a_mask(layer: Config) -> bool:
    return bool(settings(layer).get("mask_zero")) or kind_of(layer) == "Masking"


def _passes_a_mask(arguments: Config) -> bool:
    masks = [value for key, value in arguments.items() if key.endswith("mask")]
    return any(isinstance(part, str) for part in parts(masks))  # it names a tensor
