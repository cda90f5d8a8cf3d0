"""A config is made safe to load: each object in it is Keras's own or the user's, and the file's code is dropped."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from rewriter._base.errors import LoadError
from rewriter._front.keras.architecture import MODELS, Config, kind_of, objects, settings
from rewriter._front.keras.lambdas.marshalled import UnreadableError
from rewriter._front.keras.lambdas.stored import read_function
from rewriter._front.keras.past import coverage
from rewriter._front.keras.past.writers import Stamp
from rewriter._front.keras.stock import Stock, reason_against

_DATA = (
    "__tuple__", "__keras_tensor__", "__numpy__", "__tensor__", "__slice__", "__ellipsis__", "__bytes__", "TensorShape",
)  # fmt: skip
_KEYS_OF_DATA = {"class_name", "config", "items"}
_OF_KERAS = re.compile(r"builtins|(keras|tf_keras|keras_core|tensorflow\.python\.(keras|ops\.init_ops\w*))(\..*)?")
_FOR_TRAINING = re.compile(r"(?:^|_)(initializer|regularizer|constraint)$")
_OF_A_LAMBDA = ("name", "trainable", "dtype", "batch_input_shape", "arguments")
_NAMED = 8  # causes in one message


class Screen:
    """The screened config names no module. Keras finds all that it needs in `objects`, and so imports nothing."""

    def __init__(self, keras: Any, writer: Stamp, supplied: Mapping[str, Any]) -> None:
        self.objects: dict[str, Any] = {}
        self._keras, self._stock, self._supplied = keras, Stock(keras, writer.generation), supplied
        self._writer, self._is_keras_3 = writer, writer.generation == 3
        self.stock_layers: set[str] = set()
        self.stock_activations: set[str] = set()
        self.replaced: set[str] = set()  # what Keras has too, but the user has supplied
        self.formulas: dict[str, str] = {}  # by Lambda: what it was read as
        self._missing: list[str] = []
        self._ambiguous: set[str] = set()  # the names of several Lambdas that differ

    def needs_code(self, layer: Config) -> bool:
        trial = Screen(self._keras, self._writer, self._supplied)
        with contextlib.suppress(LoadError):
            trial._item(layer, "")
            return bool(trial._missing)
        return True

    def is_supplied(self, layer: Config) -> bool:
        name = settings(layer).get("name") if layer["class_name"] == "Lambda" else _plain(layer["class_name"])
        return name in self._supplied or f"{name}_" in self._supplied

    def screened(self, model: Config, path: object) -> Config:
        stored = {(str(c.get("name")), str(c.get("function"))) for c in map(settings, _lambdas_in(model))}
        self._ambiguous = {name for name, count in Counter(name for name, _ in stored).items() if count > 1}
        config = self._item(model, "")
        if causes := list(dict.fromkeys(self._missing)):
            more = f"; and {len(causes) - _NAMED} more" if len(causes) > _NAMED else ""
            raise LoadError(
                f"'{path}' needs code, which is never taken from a model file: {'; '.join(causes[:_NAMED])}{more}.",
                "Define it in Python of your own, a Lambda's function under the layer's name, "
                "and give that with --custom-objects FILE.py.",
            )
        return config

    def _item(self, item: Any, layer: str) -> Any:
        """`layer` names the one that it lies in."""
        if isinstance(item, list):
            return [self._item(each, layer) for each in item]
        if not isinstance(item, dict):
            return item
        if "class_name" not in item or (item["class_name"] in _DATA and item.keys() <= _KEYS_OF_DATA):
            return {key: self._item(value, layer) for key, value in item.items()}
        name, config = str(item["class_name"]), settings(item)
        owner, layer = layer, str(config.get("name", layer))
        if name == "function":
            return _as_object(self._function(item, layer))
        if name == "Lambda":
            return self._lambda(item, layer, f"{owner}/{layer}" if layer in self._ambiguous else layer)
        return self._object(item, self._stock.find(name, config), layer)

    def _object(self, item: Config, stock: type | None, layer: str) -> Config:
        """`stock` is Keras's class of that name."""
        name = _plain(item["class_name"])
        is_unlisted = self._is_keras_3 and item.get("module", "") is None  # so Keras 3 marks a class of the author's
        is_layer = stock is not None and issubclass(stock, self._keras.layers.Layer) and name not in MODELS
        is_later = is_layer and coverage.lacked(self._writer, name)
        if _foreign_module(item) or _is_registered(item) or is_unlisted or is_later:
            stock = None
        own = self._supplied.get(name)
        if isinstance(own, type) and not _OF_KERAS.fullmatch(own.__module__):
            if stock:
                self.replaced.add(name)
            return self._made_by(own, item, self._settings(item, layer, is_stock=False), layer)
        if stock is None:
            what = "a function" if name == "__lambda__" else f"the class '{name}'{_foreign_module(item)}"
            self._missing.append(f"{what}, for '{layer}'")
        elif reason := reason_against(name, settings(item)):
            raise LoadError(
                f"The layer '{layer}' {reason}. A model file is never allowed that.",
                "Save the model without that layer, or with its data inside.",
            )
        if stock and name not in MODELS and (is_layer or "inbound_nodes" in item):
            self.stock_layers.add(kind_of(item))
        return self._made_by(stock, item, self._settings(item, layer, is_stock=bool(stock)), layer)

    def _made_by(self, maker: Any, item: Config, config: Any, layer: str) -> Config:
        name = _plain(item["class_name"])
        while self.objects.setdefault(name, maker) is not maker:
            name += "_"
        replaced = ("class_name", "config", "module", "registered_name")
        made = {key: self._item(value, layer) for key, value in item.items() if key not in replaced}
        if self._is_keras_3 or "module" in item:  # Keras 2 tells its older format by the lack of this key
            made |= {"module": None, "registered_name": name}
        return made | {"class_name": name, "config": config}

    def _settings(self, item: Config, layer: str, is_stock: bool) -> Any:
        if not isinstance(item.get("config"), dict):
            return self._item(item.get("config"), layer)
        return {key: self._setting(key, value, layer, is_stock) for key, value in item["config"].items()}

    def _setting(self, key: str, value: Any, layer: str, is_stock: bool) -> Any:
        if role := _FOR_TRAINING.search(key):
            return self._for_training(role[1], value, layer, is_stock)
        if is_stock and key.endswith("activation"):
            return self._activation(value, layer)
        return self._item(value, layer)

    def _activation(self, value: Any, layer: str) -> Any:
        if not isinstance(value, str) and not (isinstance(value, dict) and value.get("class_name") == "function"):
            return self._item(value, layer)
        name = self._function({"config": value} if isinstance(value, str) else value, layer)
        return _as_object(name) if self._is_keras_3 and name in self.objects else name

    def _for_training(self, role: str, value: Any, layer: str, is_stock: bool) -> Any:
        """None of it matters once the weights are loaded. Only the user's own layer may compute with an initialiser."""
        is_object = isinstance(value, dict) and "class_name" in value
        if role == "initializer" and not is_stock:
            stock = self._stock.initializer(str(value["class_name"])) if is_object else None
            return self._object(value, stock, layer) if stock else self._item(value, layer)
        if is_object and _foreign_module(value):
            self._item(value, layer)
        return "zeros" if role == "initializer" and value is not None else None

    def _function(self, item: Config, layer: str) -> str:
        name = _plain(item.get("config"))
        is_stock = self._stock.is_activation(name) and not coverage.lacked(self._writer, name)
        if name in self._supplied:
            self.objects[name] = self._supplied[name]
            if is_stock:
                self.replaced.add(name)
        elif function := self._stock.activation_of_tensorflow(name, item.get("module", "")):
            name = f"tf_{name}"  # Keras's function of that name may have other defaults
            self.objects[name] = function
        elif _foreign_module(item) or _is_registered(item) or not is_stock:
            self._missing.append(f"the function '{name}'{_foreign_module(item)}, for '{layer}'")
        else:
            self.stock_activations.add(name)
        return name

    def _lambda(self, item: Config, layer: str, key: str) -> Config:
        config = settings(item)
        function = self._supplied.get(key) or self._supplied.get(f"{key}_")  # `lambda` is no name in Python
        mask = self._supplied.get(f"{key}_mask") if config.get("mask") else None
        kept = {name: value for name, value in config.items() if name in _OF_A_LAMBDA}
        if function is None:
            function = self._read(config.get("function"), kept.pop("arguments", None), 1, f"the Lambda layer '{key}'")
        if mask is None and config.get("mask"):
            mask = self._read(config["mask"], None, 2, f"the mask function of '{layer}', as '{key}_mask'")
        shape = config.get("output_shape")
        if config.get("output_shape_type", "raw") == "raw" and all(o["class_name"] in _DATA for o in objects(shape)):
            kept["output_shape"] = shape
        return self._made_by(_lambda_maker(self._keras, function, mask), item, self._item(kept, layer), layer)

    def _read(self, stored: Any, arguments: Any, parameters: int, what: str) -> Any:
        try:
            formula = read_function(stored, arguments, self._writer.generation, parameters)
        except UnreadableError as reason:
            self._missing.append(f"{what}, which {reason}" if str(reason) else f"{what}{_named_function(stored)}")
            return None
        self.formulas[what] = formula.text
        return (lambda x: formula(x)) if parameters == 1 else (lambda x, mask: formula(x, mask))  # Keras inspects it


def _lambda_maker(keras: Any, function: Any, mask: Any) -> type:
    class Lambda:
        @staticmethod
        def from_config(config: Config) -> Any:
            read = keras.saving.deserialize_keras_object
            given = {key: x if isinstance(x, str) else read(x) for key, x in config.items() if x is not None}
            return keras.layers.Lambda(function, mask=mask, **given)

    return Lambda


def _lambdas_in(model: Config) -> list[Config]:
    return [item for item in objects(model) if item["class_name"] == "Lambda"]


def _as_object(function: str) -> Config:
    return {"module": "builtins", "class_name": "function", "config": function, "registered_name": function}


def _named_function(stored: Any) -> str:
    if isinstance(stored, dict) and stored.get("class_name") == "function":
        return f", which calls '{stored.get('config')}'{_foreign_module(stored)}"
    return ""


def _foreign_module(item: Config) -> str:
    """As a phrase, or empty if it names none."""
    module = item.get("module")
    return f" of the module '{module}'" if module and not _OF_KERAS.fullmatch(str(module)) else ""


def _is_registered(item: Config) -> bool:
    names = (item.get("class_name"), item.get("registered_name"), item.get("config"))
    return any(isinstance(name, str) and ">" in name for name in names)


def _plain(name: object) -> str:
    """Without the package under which it was registered."""
    return str(name).rpartition(">")[2]
