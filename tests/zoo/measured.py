"""The summary of the record that a conversion consults: rewriter/_front/keras/past/measured.json."""

import json

from rewriter._front.keras.architecture import kind_of, objects, settings
from rewriter._front.keras.past import coverage
from zoo import record
from zoo.writers import WRITERS


def layers_in(config):
    """Initialisers, policies and plain data have no name, or are never called."""
    found = (item for item in objects(config) if "inbound_nodes" in item or "name" in settings(item))
    return [item for item in found if not item["class_name"].endswith("Policy")]


def _minor(version):
    return ".".join(version.split(".")[:2])


def summary():
    families = {}
    for writer in WRITERS:
        entry = families.setdefault(writer.family, {"releases": [], "had": {}, "holds": {}})
        entry["releases"].append(_minor(writer.version))
        cases = record.read(writer)
        for name in {
            *record.names(writer),
            *_activations_in(cases),
        }:  # the separate Keras added layers in patch releases
            entry["had"].setdefault(name, []).append(
                writer.version if writer.family == "keras" else _minor(writer.version)
            )
        for case in cases.values():
            for kind in set(map(kind_of, layers_in(record.config_of(case, record.models_of(case)[0])))):
                entry["holds"].setdefault(kind, []).append(_minor(writer.version))
    families["theano"]["had"] = {}  # it is the same Keras
    return {family: _as_ranges(entry) for family, entry in families.items()}


def _activations_in(cases):
    """Keras 2 takes some names that are not in its module of activations."""
    config = (
        record.config_of(cases["activations"], record.models_of(cases["activations"])[0])
        if "activations" in cases
        else {}
    )
    return [
        name.removesuffix("_v2")
        for layer in layers_in(config)
        if isinstance(name := settings(layer).get("activation"), str)
    ]


def _as_ranges(item):
    if isinstance(item, list):
        return f"{item[0]}-{item[-1]}"
    return {key: _as_ranges(value) for key, value in sorted(item.items())}


def write():
    coverage.FILE.write_text(json.dumps(summary(), indent=1) + "\n")
