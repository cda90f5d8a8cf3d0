"""Cutting a config at its layers, so that code which the chosen outputs do not need is never asked for."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from rewriter._base.report import Decision
from rewriter._front.keras.architecture import MODELS, Config, layers_of, objects, parts, settings
from rewriter._front.keras.lambdas.stored import names_in
from rewriter._front.keras.screening import Screen
from rewriter._ir.walk import reach

_LOSS = re.compile(r"ctc(?!.*decod)|loss|cost|crossentropy|_error$", re.IGNORECASE)


class LayerCut(NamedTuple):
    """As the options name them. They need not be layers."""

    inputs: tuple[tuple[str, tuple[int | None, ...] | None], ...] = ()
    outputs: tuple[str, ...] = ()


WHOLE = LayerCut()


class LayerGraph:
    """Those of the outermost model. A Sequential's are each other's operands in turn."""

    def __init__(self, model: Config) -> None:
        self._model = model
        self._config, self._is_a_graph = settings(model), "output_layers" in settings(model)
        self._list = layers_of(model) if model["class_name"] in MODELS else []
        self.by_name = {str(each.get("name") or settings(each).get("name")): each for each in self._list}
        self.decisions: list[Decision] = []

    def _tensors_in(self, item: Any) -> list[list[Any]]:
        """Each is a layer's name, the number of its call, and the number of the result."""
        found = (part[:3] for part in parts(item) if isinstance(part, list) and len(part) >= 3)
        return [x for x in found if isinstance(x[0], str) and x[0] in self.by_name and isinstance(x[2], int)]

    def _operands(self, name: str) -> list[str]:
        if self._is_a_graph:
            return [tensor[0] for tensor in self._tensors_in(self.by_name[name]["inbound_nodes"])]
        names = list(self.by_name)
        return names[: names.index(name)][-1:]

    def _ends(self, side: str) -> list[str]:
        if self._is_a_graph:
            return [tensor[0] for tensor in self._tensors_in(self._config[f"{side}_layers"])]
        return list(self.by_name)[-1:] if side == "output" else []

    def _has_weights(self, name: str) -> bool:
        return any(key.endswith("initializer") for item in objects(self.by_name[name]) for key in settings(item))

    def _is_learned(self, name: str) -> bool:
        return any(map(self._has_weights, reach([name], self._operands)))

    def drop_training_parts(self) -> None:
        """The optimiser, the losses, the metrics, and the layers that only they need."""
        for each in objects(self._model):
            each.pop("compile_config", None)
        if self._is_a_graph:
            needed = reach([*self._ends("input"), *self._ends("output")], self._operands)
            self.by_name = {name: layer for name, layer in self.by_name.items() if name in needed}
            self._list[:] = self.by_name.values()

    def cut(self, wish: LayerCut, screen: Screen) -> None:
        """Only where that spares code. Otherwise the trace is cut, as any graph is."""
        keyed = self._config.get("output_layers")
        outputs = [keyed[name][0] if isinstance(keyed, dict) and name in keyed else name for name in wish.outputs]
        if not all(name in self.by_name for name in outputs):  # some other tensor, which may lie anywhere
            outputs = []
        outputs = outputs or self._predictions(screen)
        inputs = {name: shape for name, shape in wish.inputs if name in self.by_name and shape is not None}
        inputs = {name: shape for name, shape in inputs.items() if self.by_name[name]["class_name"] != "InputLayer"}
        needed = reach(outputs, lambda name: () if name in inputs else self._operands(name))
        spared = [layer for name, layer in self.by_name.items() if name not in needed or name in inputs]
        if outputs and (self.decisions or any(map(screen.needs_code, spared))):
            self._keep(needed, {name: inputs[name] for name in inputs if name in needed}, outputs)

    def _predictions(self, screen: Screen) -> list[str]:
        """The outputs. One that computes the loss from a label gives way to the predictions that it reads."""
        outputs = []
        for end in self._ends("output"):
            layer, operands = self.by_name[end], self._operands(end)
            learned = [name for name in operands if self._is_learned(name)]
            labels = set(self._ends("input")) & reach(operands, self._operands) - reach(learned, self._operands)
            words = [end, layer["class_name"], *names_in(settings(layer).get("function"))]
            is_a_loss = learned and labels and any(map(_LOSS.search, words)) and not screen.is_supplied(layer)
            if is_a_loss and (layer["class_name"] == "Lambda" or screen.needs_code(layer)):
                what = f"The layer '{end}' is a loss, so its prediction '{', '.join(learned)}' is the output"
                evidence = f"it alone reads {', '.join(map(repr, sorted(labels)))}"
                self.decisions.append(Decision(what, evidence, f"--outputs {end}"))
                outputs += learned
            else:
                outputs.append(end)
        return list(dict.fromkeys(outputs))

    def before_code(self, screen: Screen) -> list[str]:
        """The last layers with weights before them that need none."""
        needing = {name for name, layer in self.by_name.items() if screen.needs_code(layer)}
        later = {name for name in self.by_name if needing & reach([name], self._operands)} if needing else set()
        before = (operand for name in self.by_name if name in later for operand in self._operands(name))
        return [name for name in dict.fromkeys(before) if name not in later and self._is_learned(name)]

    def _keep(self, needed: Collection[str], inputs: Mapping[str, Any], outputs: list[str]) -> None:
        if self._is_a_graph:
            tensors = self._tensors_in([self._config["output_layers"], [each["inbound_nodes"] for each in self._list]])
            self._config["output_layers"] = [
                [*t] for name in outputs for t in sorted({tuple(t) for t in tensors if t[0] == name})
            ]
            fed = (name for name in (*self._ends("input"), *inputs) if name in needed)
            self._config["input_layers"] = [[name, 0, 0] for name in fed]
        for name, shape in inputs.items():
            key = "batch_shape" if any("batch_shape" in settings(each) for each in self._list) else "batch_input_shape"
            config = {"name": name, key: list(shape), "dtype": "float32"}
            self._config.pop("build_input_shape", None)
            self._model.pop("build_config", None)
            self.by_name[name] = {"class_name": "InputLayer", "config": config}
            self.by_name[name] |= {"name": name, "inbound_nodes": []} if self._is_a_graph else {}
        self._list[:] = [layer for name, layer in self.by_name.items() if name in needed]
