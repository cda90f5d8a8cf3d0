"""From a saved model to a live one. Keras reads only the screened config and a copy of the weights."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from rewriter._base.errors import LoadError
from rewriter._base.report import Decision
from rewriter._front.keras import hdf5
from rewriter._front.keras.architecture import Config, kind_of
from rewriter._front.keras.budget import Budget
from rewriter._front.keras.pruning import LayerGraph
from rewriter._front.keras.saved import Saved
from rewriter._front.keras.screening import Screen
from rewriter._front.marks import KERAS_CONFIG, KERAS_METADATA, KERAS_WEIGHTS


def load_model(
    keras: Any,
    saved: Saved,
    screen: Screen,
    layers: Mapping[str, Config],
    dropped: Collection[str],
    path: Path,
    scratch: Path,
) -> Any:
    """`layers` are those in the file. `dropped` names the ones that are no longer in the config."""
    try:
        config = json.dumps(screen.screened(saved.config, path))
    except LoadError as error:
        before = LayerGraph(saved.config).before_code(screen)
        error.suggestions = ({"outputs": before},) if before else ()
        raise
    moves: dict[str, str] = {}
    if dropped and not saved.by_name:
        with keras.utils.custom_object_scope(screen.objects), Budget(path, saved.numbers).enforced(keras):
            order = [layer.name for layer in keras.models.model_from_json(config, screen.objects).layers]
        moves = hdf5.moves_in_the_tree(saved.weights, {name: kind_of(layer) for name, layer in layers.items()}, order)
    weights = scratch / "weights.h5"
    with keras.utils.custom_object_scope(screen.objects), Budget(path, saved.numbers).enforced(keras):
        if saved.by_name:
            model = keras.models.model_from_json(config, screen.objects)
            if not model.built:
                raise LoadError(
                    f"'{path}' does not tell the shapes of its inputs.", "Save it as .keras, once it is built."
                )
            hdf5.copy_by_name(saved.weights, weights, dropped, [layer.name for layer in model.layers if layer.weights])
            model.load_weights(str(weights))
        else:
            hdf5.copy_tree(saved.weights, weights, moves)
            archive = _archive(scratch / "model.keras", config, weights, saved, moves)
            model = keras.saving.load_model(str(archive), screen.objects, compile=False, safe_mode=True)
    if saved.matrices > sum(len(weight.shape) > 1 for weight in model.variables) and not dropped:
        raise LoadError(
            f"'{path}' holds weights that its architecture has no place for.", "Check that the two belong together."
        )
    for what, text in screen.formulas.items():
        read = Decision(f"Read {what} as {text}", "its bytecode is plain arithmetic", "--custom-objects")
        saved.decisions.append(read)
    if screen.replaced:
        what = f"--custom-objects takes the place of Keras's own {', '.join(sorted(screen.replaced))}"
        saved.decisions.append(Decision(what, kind="note"))
    return model


def _archive(path: Path, config: str, weights: Path, saved: Saved, moves: Mapping[str, str]) -> Path:
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(KERAS_METADATA, json.dumps({"keras_version": saved.writer.stamp}))
        archive.writestr(KERAS_CONFIG, config)
        archive.write(weights, KERAS_WEIGHTS)
        for asset in sorted(saved.assets.rglob("*")) if saved.assets else ():
            place = saved.assets and hdf5.moved(asset.relative_to(saved.assets).as_posix(), moves)
            if place and asset.is_file():
                archive.write(asset, f"assets/{place}")
    return path
