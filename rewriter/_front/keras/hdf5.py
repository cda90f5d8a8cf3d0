"""Keras's HDF5 files. Keras itself only ever reads a copy of their weights, which cannot lead to any other file."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from rewriter._base import limits
from rewriter._base.errors import LoadError

_OF_THE_MODEL = "top_level_model_weights"
_SAVE_AGAIN = "Keras writes no such file. Ask for it as model.save() wrote it."
_SPARE_BYTES = 2**24


class Contents(NamedTuple):
    config: str | None
    version: str | None
    backend: str | None
    by_name: bool  # its weights are listed by layer, as before `.keras`. If not, they follow the tree of objects.
    weighted_layers: list[str]
    matrices: int
    numbers: int  # in all weights, at two bytes or more for each
    names_cells: bool  # as in lstm/lstm_cell/kernel


def has_config(path: Path) -> bool:
    with h5py.File(path, "r") as file:
        return bool(_text(file.attrs.get("model_config")))


def read_contents(path: Path, shown: Path) -> Contents:
    with h5py.File(path, "r") as file:
        _check_links(file, shown)
        weights = _weights_group(file)
        config, version, backend = (_text(file.attrs.get(key)) for key in ("model_config", "keras_version", "backend"))
        by_name = any(key.startswith("layer_names") for key in weights.attrs)
        if not by_name and not any(key in file for key in ("vars", "layers", "_layer_checkpoint_dependencies")):
            what = "has lost its weights" if config else "holds no Keras model"
            raise LoadError(f"'{shown}' is an HDF5 file that {what}.", "Give a file that model.save() wrote.")
        layers = [name for name in _names(weights, "layer_names") if _names(weights[name], "weight_names")]
        layers = layers if by_name else _named_in_the_tree(file)
        datasets = list(_listed_weights(weights) if by_name else _weights_in_the_tree(file))
        _check_sizes(datasets, path.stat().st_size, shown)
        matrices = sum(dataset.ndim > 1 for dataset in datasets)
        numbers = sum(min(dataset.size or 0, dataset.nbytes // 2) for dataset in datasets)
        version = version or _text(weights.attrs.get("keras_version"))
        names_cells = any("_cell" in dataset.name for dataset in datasets)
        return Contents(config, version, backend, by_name, layers, matrices, numbers, names_cells)


def _listed_weights(weights: Any) -> Iterator[Any]:
    """Each as often as it is listed."""
    count = 0
    for layer in (*_names(weights, "layer_names"), *{_OF_THE_MODEL} & set(weights)):
        names = _names(weights[layer], "weight_names")
        count += len(names)
        if count > limits.WEIGHTS:
            raise LoadError(f"The file lists more than {limits.WEIGHTS:,} weights, which is the limit.", _SAVE_AGAIN)
        yield from (weights[layer][name] for name in names)


def _weights_in_the_tree(file: Any) -> Iterator[Any]:
    for name, item in _walk(file):
        if isinstance(item, h5py.Dataset) and not _is_for_training(name):
            yield item


def _is_for_training(name: str) -> bool:
    return name.startswith(("optimizer/", "optimizer\\"))


def copy_by_name(path: Path, target: Path, without: Collection[str], wanted: Sequence[str]) -> None:
    """Keras loads by position, so the layers are put in the `wanted` order if they have those names."""
    with h5py.File(path, "r") as file, h5py.File(target, "w", libver="latest") as copy:  # which takes long lists
        weights = _weights_group(file)
        layers = [name for name in _names(weights, "layer_names") if name not in without]
        if sorted(wanted) == sorted(name for name in layers if _names(weights[name], "weight_names")):
            layers = list(wanted)
        copy.attrs.update({"layer_names": _listed(layers), "keras_version": "2", "backend": "tensorflow"})
        for layer in (*layers, *{_OF_THE_MODEL} & set(weights)):
            group, names = copy.require_group(layer), _names(weights[layer], "weight_names")
            group.attrs["weight_names"] = _listed([str(number) for number in range(len(names))])
            for number, name in enumerate(names):
                group[str(number)] = weights[layer][name][()]


def moves_in_the_tree(path: Path, kinds: Mapping[str, str], order: Sequence[str]) -> dict[str, str]:
    """A layer's group is named by its class and numbered, so it moves when other layers go. "" is for one that goes.

    `kinds` has the class of each layer in the file, and `order` the layers that stay.
    """
    with h5py.File(path, "r") as file:
        places = [name.replace("\\", "/") for name, _ in _walk(file)]
    groups = {place.split("/")[1] for place in places if re.match(r"_?layer\w*/", place)}
    moves = dict.fromkeys(groups, "")
    classes = {name: kind.rpartition(">")[2].replace("_", "").lower() for name, kind in kinds.items()}
    for base in {re.sub(r"_\d+$", "", group) for group in groups}:
        before = [name for name in classes if classes[name] == base.replace("_", "")]
        for number, name in enumerate(name for name in order if name in before):
            old = before.index(name)
            moves[f"{base}_{old}" if old else base] = f"{base}_{number}" if number else base
    return moves


def moved(place: str, moves: Mapping[str, str]) -> str:
    first, group, *rest = (*place.split("/"), "")
    if first != "layers" or group not in moves:
        return place
    return moves[group] and "/".join([first, moves[group], *rest]).rstrip("/")


def copy_tree(path: Path, target: Path, moves: Mapping[str, str]) -> None:
    with h5py.File(path, "r") as file, h5py.File(target, "w") as copy:
        for name, item in _walk(file):
            place = name.replace("\\", "/")  # as some versions wrote it on Windows
            place = place.replace("_layer_checkpoint_dependencies", "layers")  # and as tf.keras 2.12 did
            place = moved(place, moves)
            if _is_for_training(name) or not place:
                continue
            if isinstance(item, h5py.Dataset):
                copy[place] = item[()]
                copy[place].attrs.update(item.attrs)
            elif isinstance(item, h5py.Group):
                copy.require_group(place)


def _named_in_the_tree(file: Any) -> list[str]:
    """The earlier versions of Keras 3 store no names."""
    groups = (group for group in file.get("layers", {}).values() if "vars" in group)
    weighted = (group for group in groups if any(isinstance(item, h5py.Dataset) for _, item in _walk(group)))
    return [name for group in weighted if (name := _text(group["vars"].attrs.get("name")))]


def _weights_group(file: Any) -> Any:
    return file.get("model_weights", file)


def _check_links(file: Any, shown: Path) -> None:
    for name, item in _walk(file):
        is_dataset = isinstance(item, h5py.Dataset)
        if isinstance(item, h5py.ExternalLink | h5py.SoftLink) or (is_dataset and (item.external or item.is_virtual)):
            raise LoadError(
                f"In '{shown}', '{name}' is a link to data that lies elsewhere, which is never followed.", _SAVE_AGAIN
            )


def _check_sizes(datasets: Sequence[Any], file_bytes: int, shown: Path) -> None:
    """A dataset may declare any size and store nothing, and one dataset may stand for many weights."""
    held: dict[Any, int] = {}
    for dataset in datasets:
        limits.check_constant(dataset.shape or (), dataset.dtype.itemsize, dataset.name)
        held[dataset.id] = min(dataset.nbytes, limits.COMPRESSION * dataset.id.get_storage_size())
    declared = sum(dataset.nbytes for dataset in datasets)
    if declared > min(sum(held.values()), limits.COMPRESSION * file_bytes) + _SPARE_BYTES:
        raise LoadError(
            f"'{shown}' declares {declared >> 20:,} MiB of weights that it does not store, "
            "and what it stores is the limit.",
            _SAVE_AGAIN,
        )
    if declared > limits.COMPUTED_BYTES:
        raise LoadError(f"'{shown}' holds more than 8 GiB of weights, which is the limit.", "Save a smaller model.")


def _walk(file: Any) -> Iterator[tuple[str, Any]]:
    """Each group, dataset or link, with its path. No link is followed."""
    pending, seen = [("", file)], set()
    while pending:
        prefix, group = pending.pop()
        for name in group:
            link = group.get(name, getlink=True)
            item = group[name] if isinstance(link, h5py.HardLink) else link
            yield prefix + name, item
            if isinstance(item, h5py.Group) and item.id not in seen:
                seen.add(item.id)
                pending.append((f"{prefix}{name}/", item))


def _names(group: Any, key: str) -> list[str]:
    """A long list is stored in numbered parts."""
    keys = [key] if key in group.attrs else [f"{key}{n}" for n in range(len(group.attrs)) if f"{key}{n}" in group.attrs]
    return [_text(name) or "" for part in keys for name in np.atleast_1d(group.attrs[part])]


def _listed(names: list[str]) -> Any:
    return np.array([name.encode() for name in names], "S")


def _text(value: Any) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else None
