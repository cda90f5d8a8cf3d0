"""A model that Keras has loaded, in a worker. It is traced there, and run there for reference."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from rewriter._base.errors import LoadError
from rewriter._base.variations import jittered
from rewriter._front.keras.ends import Ends, KerasInput
from rewriter._front.keras.keras_import import custom_objects, keras_for
from rewriter._front.keras.past import coverage
from rewriter._front.keras.past.patches import Patches
from rewriter._front.keras.past.reading import Reading
from rewriter._front.keras.past.writers import KERAS, THEANO
from rewriter._front.keras.pruning import WHOLE, LayerCut, LayerGraph
from rewriter._front.keras.saved import Saved
from rewriter._front.keras.screening import Screen
from rewriter._front.keras.tracing import (
    Trace,
    loop_unrolled_layers,
    results_of_layers,
    steps_as_rows,
    trace,
    wrappers_in,
)
from rewriter._front.tensorflow.tf_import import tensorflow
from rewriter._ir.value import Array


class LiveModel:
    def __init__(self, saved: Saved, own_code: Path | None, path: Path, scratch: Path, cut: LayerCut = WHOLE) -> None:
        from rewriter._front.keras.loading import load_model

        saved = copy.deepcopy(saved)  # it may be loaded again, with another cut
        self._keras, self._saved = keras_for(saved.writer.generation), saved
        supplied = custom_objects(own_code, self._keras) if own_code else {}
        self._has_own_code = bool(supplied)
        screen, layers = Screen(self._keras, saved.writer, supplied), LayerGraph(saved.config)
        in_the_file = dict(layers.by_name)
        layers.drop_training_parts()
        layers.cut(cut, screen)
        saved.decisions += layers.decisions
        kept = LayerGraph(saved.config).by_name
        dropped = {name for name, layer in in_the_file.items() if kept.get(name) is not layer}
        self._reading = Reading(saved.config, saved.writer, self._has_own_code)
        self._reading.rewrite_config(path)
        with self._as_written():
            self._model = load_model(self._keras, saved, screen, in_the_file, dropped, path, scratch)
        self._reading.mend(self._model)
        self._doubts = self._reading.doubts()
        self._doubts += coverage.doubts(saved.writer, screen.stock_layers, screen.stock_activations)
        self._ends = Ends(self._model, (saved.config.get("build_config") or {}).get("input_shape"))
        self._wrappers = wrappers_in(self._model, self._keras) if saved.writer.generation == 3 else []
        if self._wrappers:  # predict() would trace that wrapper itself, and after a few calls at a free length
            self._model.run_eagerly = True
        self._variables: dict[str, Any] = {}
        self._stored: Mapping[str, Array] = {}

    @contextlib.contextmanager
    def _as_written(self) -> Iterator[Patches]:
        with Patches(self._keras) as patches:
            if not self._has_own_code:  # the user's own cell may count on being called for each step
                loop_unrolled_layers(patches, self._saved.writer.generation)
            if self._saved.writer.generation == 2:  # an LSTM would be traced again for GPUs, with its gradient
                patches.set(patches.inner("layers.rnn.gru_lstm_utils"), "function_register", lambda *_, **__: None)
            self._reading.patch(patches)
            yield patches

    def decisions(self) -> list[dict[str, Any]]:
        """As plain data, which is all that may leave a worker."""
        return [asdict(each) for each in (*self._saved.decisions, *self._reading.decisions())]

    def doubts(self) -> list[str]:
        """Why the loaded model may not be what its writer meant."""
        return self._doubts

    def takes_any_rows(self) -> bool:
        """A Sequential without an Input stores the batch size of `fit`, but is not bound to it."""
        model = self._model
        if not isinstance(model, self._keras.Sequential) or self._saved.writer.releases.family in (KERAS, THEANO):
            return False
        return not any(getattr(layer, "stateful", False) for layer in model._flatten_layers())

    def library(self) -> str:
        package = "Keras" if self._saved.writer.generation == 3 else "tf-keras"
        return f"{package} {self._keras.__version__}"

    def inputs(self) -> list[KerasInput]:
        return self._ends.inputs

    def trace(self, inputs: Sequence[KerasInput], layers: Collection[str]) -> Trace:
        """It also tells the results of those `layers`."""
        self.reset(False)
        loaded = {id(weight) for weight in self._model.weights}
        if [each.shape[1:] for each in inputs] != [each.shape[1:] for each in self._ends.inputs]:
            self._take_any_shape()
        with self._as_written() as patches:
            steps_as_rows(patches, self._wrappers)
            named = results_of_layers(patches, self._model, layers)
            traced, self._variables = trace(self._model, self._ends, inputs, self._has_own_code)
            traced.layers.update(named)
        if late := [weight for weight in self._model.weights if id(weight) not in loaded]:
            raise LoadError(
                f"The weight '{late[0].name}' is made only when the model is called, so the file did not fill it.",
                "Make it in the build() method of its layer.",
            )
        self._stored = traced.variables
        return traced

    def _take_any_shape(self) -> None:
        """A model checks its inputs against those that it was built for, though its layers may take others."""
        for layer in self._model._flatten_layers():
            if isinstance(layer, self._keras.Model):
                getattr(layer, "_functional", layer).input_spec = None

    def reset(self, jitter: bool) -> None:
        random = np.random.default_rng(0)
        for name, variable in self._variables.items():
            variable.assign(jittered(self._stored[name], random) if jitter else self._stored[name])

    def predict(self, inputs: Sequence[Array]) -> list[Array]:
        with self._as_written():
            results = self._model.predict_on_batch(self._ends.packed(inputs))
        return [np.asarray(result) for result in tensorflow().nest.flatten(results)]

    def variable(self, name: str) -> Array | None:
        return np.asarray(self._variables[name].numpy()) if name in self._variables else None
