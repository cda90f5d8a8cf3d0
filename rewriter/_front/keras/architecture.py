"""Walking a Keras config: nested dicts, in which an object is one with a `class_name` and a `config`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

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


def arguments_of(layer: Config) -> Iterator[Config]:
    """The dicts within its calls."""
    return (part for part in parts(layer.get("inbound_nodes")) if isinstance(part, dict))


def settings(item: Config) -> Config:
    """An object's config, or an empty one if that is no dict."""
    config = item.get("config")
    return config if isinstance(config, dict) else {}


def layers_of(model: Config) -> list[Config]:
    layers = settings(model).get("layers", model["config"])
    return layers if isinstance(layers, list) else []


def kind_of(item: Config) -> str:
    """Its class. An operation of Keras 3 starts with "ops.", since Add and Softmax are layers too."""
    name = str(item["class_name"])
    if "module" in item:
        is_operation = "inbound_nodes" in item and ".ops" in str(item["module"])
    else:  # as in HDF5, where only Keras 3 stores a call as a dict
        is_called = any(isinstance(call, dict) for call in item.get("inbound_nodes") or ())
        is_operation = is_called and name not in MODELS and "trainable" not in settings(item)
    return f"ops.{name}" if is_operation else name
