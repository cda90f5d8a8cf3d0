"""Walking a Keras config: nested dicts, in which an object is one with a `class_name` and a `config`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

from rewriter._ir.walk import reach

Config: TypeAlias = dict[str, Any]

MODELS = ("Sequential", "Functional", "Model")


def parts(item: Any) -> Iterator[Any]:
    """Everything in it, the outer first. A dict may be changed when it is yielded."""
    pending = [item]
    while pending:
        yield (item := pending.pop())
        if isinstance(item, dict | list):
            pending += reversed(item.values() if isinstance(item, dict) else item)


def objects(item: Any) -> Iterator[Config]:
    return (part for part in parts(item) if isinstance(part, dict) and "class_name" in part)


def settings(item: Config) -> Config:
    """An object's config, or an empty one if that is no dict."""
    config = item.get("config")
    return config if isinstance(config, dict) else {}


def kind_of(item: Config) -> str:
    """Its class. An operation of Keras 3 starts with "ops.", since Add and Softmax are layers too."""
    name = str(item["class_name"])
    if "module" in item:
        is_operation = "inbound_nodes" in item and ".ops" in str(item["module"])
    else:  # as in HDF5, where only Keras 3 stores a call as a dict
        is_called = any(isinstance(call, dict) for call in item.get("inbound_nodes") or ())
        is_operation = is_called and name not in MODELS and "trainable" not in settings(item)
    return f"ops.{name}" if is_operation else name


def drop_training_parts(model: Config) -> None:
    """Remove the optimiser, the losses, the metrics, and the layers that only they need."""
    for each in objects(model):
        each.pop("compile_config", None)
    config = settings(model)
    if model["class_name"] not in MODELS or "output_layers" not in config:
        return
    layers = {layer["name"]: layer for layer in config["layers"]}

    def named_in(item: Any) -> list[str]:
        return [part for part in parts(item) if isinstance(part, str) and part in layers]

    ends = named_in([config["input_layers"], config["output_layers"]])
    needed = reach(ends, lambda name: named_in(layers[name]["inbound_nodes"]))
    config["layers"] = [layer for name, layer in layers.items() if name in needed]
