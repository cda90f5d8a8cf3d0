"""What the writers wrote, compactly: each file as a tree of JSON, from which it is made again."""

import functools
import io
import json
import lzma
import re
import zipfile
from pathlib import Path

import h5py
import numpy as np

from rewriter._base import garbage

FOLDER = Path(__file__).parents[2] / "fixtures" / "zoo"
DIGITS = 5


def path_of(writer):
    return FOLDER / f"{writer.name}.json.xz"


@functools.lru_cache(1)
@garbage.paused()
def _stored(writer):
    return json.loads(lzma.decompress(path_of(writer).read_bytes()))


def read(writer):
    """Its cases by name. Each has `files`, `inputs`, and the outputs of one or two `calls`."""
    return _stored(writer)["cases"]


def names(writer):
    """Of the layers and the activations that it had."""
    return _stored(writer)["names"]


def write(writer, its_names, cases):
    text = json.dumps({"names": its_names, "cases": cases}, separators=(",", ":"))
    FOLDER.mkdir(exist_ok=True)
    _stored.cache_clear()
    path_of(writer).write_bytes(lzma.compress(text.encode(), preset=6))


def recorded(folder):
    """The case that `zoo.write` left there."""
    case = json.loads((folder / "results.json").read_text())
    case["calls"] = [[_rounded(result) for result in call] for call in case["calls"]]
    case["files"] = {path.name: _described(path.read_bytes()) for path in sorted(folder.glob("model.*"))}
    if "model.json" not in case["files"]:
        case["files"].pop("model.weights.h5", None)  # Keras 3.4.0 leaves this behind
    return case


def models_of(case):
    return [name for name in case["files"] if not name.endswith(".json")]


def is_whole(case):
    """Some writers fail to save a model, or leave one of its inputs out of the file."""
    if not models_of(case):
        return False
    config = config_of(case, models_of(case)[0])["config"]
    inputs = config.get("input_layers", []) if isinstance(config, dict) else []
    return not inputs or isinstance(inputs[0], str) or len(inputs) == len(case["inputs"])


def restore(case, folder):
    """Returns the paths of its models."""
    for name, description in case["files"].items():
        (folder / name).write_bytes(_made(description))
    return [folder / name for name in models_of(case)]


def agree(got, expected):
    """To the record's digits, and float32's rounding on another machine."""
    return np.shape(got) == np.shape(expected) and np.allclose(got, expected, rtol=1e-4, atol=3 * 10**-DIGITS)


def differ(first, second):
    """Two writers' versions of a case, of which one may be missing."""
    if first is None or second is None:
        return first is not second
    ours, theirs = (case["calls"][-1] for case in (first, second))
    return len(ours) != len(theirs) or not all(map(agree, ours, theirs))


def config_of(case, file):
    described = case["files"]["model.json" if "weights" in file else file]
    if isinstance(described, dict):
        described = (
            described["zip"]["config.json"] if "zip" in described else _value(described["hdf5"]["@model_config"])
        )
    return json.loads(described)


def _rounded(result):
    return np.round(np.array(result, float), DIGITS).tolist()


def _described(data):
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return {"zip": {name: _described(archive.read(name)) for name in archive.namelist()}}
    if data.startswith(b"\x89HDF"):
        with h5py.File(io.BytesIO(data)) as file:
            return {"hdf5": _tree(file)}
    return _without_noise(data.decode())


def _without_noise(text):
    """The time of writing and the addresses of objects differ in every run."""
    numbers = {}
    text = re.sub(
        r'(?<="shared_object_id": )\d+', lambda found: str(numbers.setdefault(found[0], len(numbers) + 1)), text
    )
    return re.sub(r', "date_saved": "[^"]*"', "", text)


def _tree(item):
    """An attribute's name starts with @, and a dataset's array is under =."""
    tree = {f"@{key}": _plain(value) for key, value in item.attrs.items()}
    if isinstance(item, h5py.Dataset):
        return tree | {"=": _plain(item[()])}
    return tree | {name: _tree(child) for name, child in item.items()}


def _plain(value):
    if isinstance(value, str):
        return _without_noise(value)
    array = np.asarray(value)
    items = [_without_noise(each.decode()) if isinstance(each, bytes) else each for each in array.ravel().tolist()]
    return ["S" if array.dtype.kind == "S" else array.dtype.name, array.shape, items]


def _made(description):
    if isinstance(description, str):
        return description.encode()
    data = io.BytesIO()
    if "zip" in description:
        with zipfile.ZipFile(data, "w") as archive:
            for name, member in description["zip"].items():
                archive.writestr(name, _made(member))
    else:
        with h5py.File(data, "w") as file:
            _fill(file, description["hdf5"])
    return data.getvalue()


def _fill(item, tree):
    for name, value in tree.items():
        if name.startswith("@"):
            item.attrs[name[1:]] = _value(value)
        elif name != "=":
            _fill(
                item.create_dataset(name, data=_value(value["="])) if "=" in value else item.create_group(name), value
            )


def _value(plain):
    if isinstance(plain, str):
        return plain
    dtype, shape, items = plain
    if dtype == "S" and not shape:
        return items[0].encode()
    return np.array(items, h5py.string_dtype() if dtype == "object" else dtype).reshape(shape)
