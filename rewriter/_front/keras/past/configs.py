"""Rewriting one object of a config from an earlier spelling into today's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from rewriter._base.errors import LoadError
from rewriter._front.keras.architecture import MODELS, Config, arguments_of, layers_of, objects, parts, settings

_REBUILD = "Build the model with the functional API in the Keras that wrote it, and save that."
# cuDNN's gates are fixed. Keras converts its weights to those of the plain layer as it loads them.
_CUDNN: dict[str, tuple[str, Config]] = {
    "CuDNNLSTM": ("LSTM", {"activation": "tanh", "recurrent_activation": "sigmoid"}),
    "CuDNNGRU": ("GRU", {"activation": "tanh", "recurrent_activation": "sigmoid", "reset_after": True}),
}


def by_default(**defaults: Any) -> Callable[[Config], None]:
    return lambda item: item["config"].update(defaults | item["config"])


def setting(**values: Any) -> Callable[[Config], None]:
    return lambda item: item["config"].update(values)


def without(*keys: str) -> Callable[[Config], None]:
    def rewrite(item: Config) -> None:
        for key in keys:
            item["config"].pop(key, None)

    return rewrite


def renaming(old: str, new: str) -> Callable[[Config], None]:
    def rewrite(item: Config) -> None:
        item["config"] = {new if key == old else key: value for key, value in item["config"].items()}

    return rewrite


def as_plain_cell(item: Config) -> None:
    item["class_name"], fixed = _CUDNN[item["class_name"]]
    item["config"].update(fixed)


def with_arrays_as_lists(item: Config) -> None:
    for key, value in settings(item).items():
        if isinstance(value, dict) and value.get("type") == "ndarray":
            item["config"][key] = value["value"]


def without_a_named_window(item: Config) -> None:
    for call in arguments_of(item):
        if call.get("window_fn") == "hann_window":
            del call["window_fn"]


def with_tuples_as_objects(item: Config) -> None:
    """HDF5 holds the config in an older form. Keras 3 reads that too, but then drops an `axis` that lists several."""
    if "items" in item:
        item["config"] = {"value": item.pop("items")}


def with_a_shape_to_build_for(sequential: Config) -> None:
    config = settings(sequential)
    if "build_config" not in sequential and config.get("layers"):
        shape = config.get("build_input_shape") or settings(config["layers"][0]).get("batch_shape")
        sequential["build_config"] = shape and {"input_shape": shape}


def with_arguments_as_settings(*names: str) -> Callable[[Config], None]:
    """An operation's last arguments, which its class now takes."""

    def rewrite(item: Config) -> None:
        for call in item["inbound_nodes"]:
            for name in reversed(names):
                if name not in item["config"]:
                    item["config"][name] = call["kwargs"].pop(name) if name in call["kwargs"] else call["args"].pop()

    return rewrite


def with_an_input_layer(sequential: Config) -> None:
    """Where the first layer's type is no float, it is that of the input alone."""
    layers = layers_of(sequential)
    if layers and str(settings(layers[0]).get("dtype")).startswith("int") and _declares_the_input(layers[0]):
        layers.insert(0, _input_of(layers[0]))


def _declares_the_input(first: Config) -> bool:
    return "batch_input_shape" in settings(first) and first["class_name"] != "InputLayer"


def _input_of(first: Config) -> Config:
    config = next(each for each in map(settings, objects(first)) if "batch_input_shape" in each)
    name = f"{settings(first).get('name')}_input"
    own = {"batch_input_shape": config["batch_input_shape"], "dtype": config.get("dtype") or "float32", "name": name}
    return {"class_name": "InputLayer", "config": own}


def with_branches_as_a_graph(sequential: Config) -> None:
    """A Sequential could start with a Merge that held the models of its operands."""
    layers = layers_of(sequential)
    if not layers or "layers" not in settings(layers[0]) or layers[0]["class_name"] != "Merge":
        return
    flat: list[Config] = []
    last = _add_branch(sequential, flat)
    inputs = [[layer["name"], 0, 0] for layer in flat if layer["class_name"] == "InputLayer"]
    sequential["class_name"] = "Model"
    sequential["config"] = {"name": "merged", "layers": flat, "input_layers": inputs, "output_layers": [[last, 0, 0]]}


def _add_branch(sequential: Config, flat: list[Config]) -> str:
    """Returns the name of its last layer."""
    if sequential["class_name"] != "Sequential":
        raise LoadError(
            "A Merge layer at the start of a Sequential joins models that are no Sequentials, which is not read.",
            _REBUILD,
        )
    layers, sources = layers_of(sequential), []
    if layers[0]["class_name"] == "Merge":
        sources = [_add_branch(branch, flat) for branch in layers[0]["config"].pop("layers")]
    elif layers[0]["class_name"] != "InputLayer":
        layers = [_input_of(layers[0]), *layers]
    for layer in layers:
        name = layer["config"]["name"]
        if any(name == other["name"] for other in flat):
            raise LoadError(f"Two branches of a Merge layer share the layer '{name}', which is not read.", _REBUILD)
        flat.append(layer | {"name": name, "inbound_nodes": [[[each, 0, 0] for each in sources]] if sources else []})
        sources = [name]
    return sources[0]


def without_masks_as_arguments(item: Config) -> None:
    """Keras 2.1 stored that Merge had been passed its operands' masks."""
    for call in arguments_of(item):
        call.pop("mask", None)


def with_a_bare_output(model: Config) -> None:
    outputs = settings(model).get("output_layers")
    if isinstance(outputs, list) and len(outputs) == 1 and isinstance(outputs[0], list):
        model["config"]["output_layers"] = outputs[0]


def with_calls_numbered_from_zero(model: Config) -> None:
    """A layer that inner models share counts its calls in all of them, though each model lists only its own."""
    config = settings(model)
    layers = [layer for layer in config.get("layers", ()) if layer["class_name"] not in MODELS]
    places = parts([config.get("output_layers"), [layer.get("inbound_nodes") for layer in config.get("layers", ())]])
    uses = [place for place in places if isinstance(place, list) and [*map(type, place)] == [str, int, int]]
    by_name = defaultdict(list)
    for use in uses:
        by_name[use[0]].append(use)
    for layer in layers:
        numbers = sorted({use[1] for use in by_name[layer.get("name")]})
        if len(numbers) == len(layer.get("inbound_nodes", ())):
            for use in by_name[layer.get("name")]:
                use[1] = numbers.index(use[1])


def with_the_activations_own_name(item: Config) -> None:
    item["config"]["activation"] = item["config"]["activation"].removesuffix("_v2")


def as_class(name: str) -> Callable[[Config], None]:
    return lambda item: item.update(class_name=name)
