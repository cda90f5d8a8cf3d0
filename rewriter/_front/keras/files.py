"""The files of a Keras model besides its own: the architecture that goes with a file of weights."""

from __future__ import annotations

import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, cast

from rewriter._base.errors import LoadError, first_line
from rewriter._base.files import decode_text, read_bytes
from rewriter._front.keras.architecture import objects, parts, settings
from rewriter._front.marks import KERAS_CONFIG, KERAS_METADATA, KERAS_WEIGHTS, head

_START = re.compile(r'\s*"?(\{.*class_name|(---\s*)?(backend|class_name|config): )', re.DOTALL)
_SUFFIXES = (".json", ".yaml", ".yml")
_MOST_PARTS = 1 << 22  # of a YAML document, whose aliases can stand for any number
_WEIGHTS = re.compile(r"[._-]?weights?[._-]?", re.IGNORECASE)
_HEAD = 4096


def files_of(path: Path) -> list[Path]:
    if path.is_dir():
        return list(files_in(path).values())
    return [path, *architectures_beside(path)]


def files_in(folder: Path) -> dict[str, Path]:
    """Those of an unzipped .keras file, by their names in it. An asset that links out of the folder does not count."""
    found = [folder / name for name in (KERAS_CONFIG, KERAS_WEIGHTS, KERAS_METADATA)]
    found += sorted(path for path in folder.glob("assets/**/*") if path.resolve().is_relative_to(folder.resolve()))
    return {path.relative_to(folder).as_posix(): path for path in found if path.is_file()}


def is_architecture(path: Path) -> bool:
    return bool(_START.match(decode_text(head(path, _HEAD), "ignore")))


def architectures_beside(weights: Path) -> list[Path]:
    try:
        found = sorted(path for path in weights.parent.iterdir() if path.suffix.lower() in _SUFFIXES)
    except OSError:
        return []
    return list(filter(is_architecture, found))


def find_architecture(weights: Path, beside: Sequence[Path], layer_names: Collection[str]) -> Path:
    """The one that is named like the weights, or else the one that has their layers, perhaps under other numbers."""
    for stem in (weights.stem, _WEIGHTS.sub("", weights.stem)):
        if namesake := next((path for path in beside if path.stem.casefold() == stem.casefold()), None):
            return namesake
    fitting = [path for path in beside if _has_layers(path, layer_names, str)]
    fitting = fitting or [path for path in beside if _has_layers(path, layer_names, _unnumbered)]
    if len(fitting) == 1:
        return fitting[0]
    hint = "Give the JSON that model.to_json() writes with --architecture, or save the whole model with model.save()."
    if beside:
        names = ", ".join(f"'{path.name}'" for path in (fitting or beside)[:8])
        which = "More than one beside it fits" if fitting else "None beside it has the same layer names"
        hint = f"{which}: {names}. Choose with --architecture."
    raise LoadError(f"'{weights}' holds Keras weights alone, without the architecture of their model.", hint)


def _has_layers(architecture: Path, layer_names: Collection[str], form: Callable[[str], str]) -> bool:
    try:
        config = read_config(architecture)
    except LoadError:  # it is some other tool's
        return False
    own = Counter(form(str(settings(item).get("name"))) for item in objects(config))
    return Counter(map(form, layer_names)) <= own


def _unnumbered(name: str) -> str:
    """Keras numbers its layers on from one model to the next, as in the folds of a cross-validation."""
    return re.sub(r"_\d+$", "", name)


def read_config(path: Path) -> dict[str, Any]:
    text = decode_text(read_bytes(path), "replace")
    is_json = text.lstrip().removeprefix('"').startswith("{") or not _START.match(text)
    return parse_config(text if is_json else _yaml_as_json(text, path), f"'{path}'")


def _yaml_as_json(text: str, path: Path) -> str:
    """Nothing in it is run: beyond plain data, it may only hold Python's tuples and texts."""
    import yaml  # late, since few files need it

    class Loader(yaml.SafeLoader):
        pass

    Loader.add_constructor("tag:yaml.org,2002:python/tuple", cast(Any, Loader.construct_sequence))
    Loader.add_constructor("tag:yaml.org,2002:python/unicode", cast(Any, Loader.construct_scalar))
    try:
        config = yaml.load(text, Loader)
        if isinstance(config, str):  # yaml.dump(model.to_yaml()) is common
            config = yaml.load(config, Loader)
        if next(itertools.islice(enumerate(parts(config)), _MOST_PARTS, None), None):
            raise ValueError(f"it has more than {_MOST_PARTS:,} parts, which is the limit")
        return json.dumps(config)
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        hint = "Write it again with model.to_json()."
        raise LoadError(f"The Keras architecture in '{path}' cannot be read: {first_line(error)}.", hint) from error


def parse_config(text: str, where: str) -> dict[str, Any]:
    hint = "Get a fresh copy, or write it again with model.to_json()."
    try:
        config = json.loads(text.rstrip("\0\x1a"))
        if isinstance(config, str):  # json.dump(model.to_json()) is common
            config = json.loads(config)
    except (ValueError, RecursionError) as error:
        raise LoadError(f"The Keras architecture in {where} is damaged: {first_line(error)}.", hint) from error
    if not isinstance(config, dict) or not isinstance(config.get("class_name"), str) or "config" not in config:
        raise LoadError(f"What {where} holds is not a Keras architecture.", hint)
    return config
