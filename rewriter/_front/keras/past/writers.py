"""Which release of which Keras wrote a file. Its stamp may leave several."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from rewriter._front.keras.hdf5 import Contents

Version: TypeAlias = tuple[int, ...]

KERAS, THEANO, TF_KERAS, KERAS_3 = "keras", "theano", "tf.keras", "keras3"
_SPOKEN = {KERAS: "Keras {}", THEANO: "Keras {} on Theano", TF_KERAS: "tf.keras {}", KERAS_3: "Keras {}"}
_ANY = 999


def version_of(text: str) -> Version:
    return tuple(map(int, re.findall(r"[0-9]{1,4}", text)[:3]))


class Releases(NamedTuple):
    """Of one family, with both ends. A short version stands for all its patches."""

    family: str
    first: Version
    last: Version

    @classmethod
    def parse(cls, text: str) -> Releases:
        """From "keras 2.0-2.2.4", or "tf.keras 2.4"."""
        family, versions = text.split()
        ends = versions.split("-")
        return cls(family, version_of(ends[0]), version_of(ends[-1]))

    @property
    def ends(self) -> tuple[Version, Version]:
        return (*self.first, 0, 0)[:3], (*self.last, _ANY, _ANY)[:3]

    def holds(self, other: Releases) -> bool:
        return self.family == other.family and self.ends[0] <= other.ends[0] and other.ends[1] <= self.ends[1]

    def meets(self, other: Releases) -> bool:
        return self.family == other.family and self.ends[0] <= other.ends[1] and other.ends[0] <= self.ends[1]

    def narrowed(self, other: Releases) -> Releases:
        """To those that are among the others too, if any are."""
        if not self.meets(other):
            return self
        first = other.first if other.ends[0] > self.ends[0] else self.first
        last = other.last if other.ends[1] < self.ends[1] else self.last
        return Releases(self.family, first, last)

    @property
    def oldest(self) -> Releases:
        return self._replace(last=self.first)

    @property
    def newest(self) -> Releases:
        return self._replace(first=self.last)

    def __str__(self) -> str:
        versions = dict.fromkeys(".".join(map(str, end)) for end in (self.first, self.last))
        return _SPOKEN[self.family].format(" to ".join(versions))


class Stamp(NamedTuple):
    stamp: str  # the version, as the file gives it
    backend: str
    releases: Releases  # that may have written it
    likeliest: Releases  # one of them

    @property
    def generation(self) -> int:
        return 3 if self.releases.family == KERAS_3 else 2

    def __str__(self) -> str:
        return str(self.releases) + ("" if self.backend in ("tensorflow", THEANO) else f" on {self.backend}")


# tf.keras kept one stamp over several releases of TensorFlow, and changed it between two patches of 2.1.
_SHARED_STAMPS = {"2.1.6-tf": "1.9-1.12", "2.2.4-tf": "1.13-2.1", "2.3.0-tf": "2.1-2.2", "2.4.0": "2.3-2.4"}
# A piece of a config's text, the releases that write it, and those that do not.
_CLUES = [
    ('"ragged"', "tf.keras 1.15-2.99", "tf.keras 1.0-2.0"),
    ('"BatchNormalizationV1"', "tf.keras 1.13", "tf.keras 1.0-2.99"),
    ('"MultiHeadAttention"', "tf.keras 2.4-2.99", "tf.keras 1.0-2.99"),
    ('DTypePolicy"', "keras3 3.4-3.99", "keras3 3.0-3.3"),
    ('"ragged"', "keras3 3.9-3.99", "keras3 3.0-3.8"),
    ('"optional"', "keras3 3.12-3.99", "keras3 3.0-3.12"),
]


def writer_of(config: dict[str, Any], stamp: str | None, backend: str | None, weights: Contents) -> Stamp:
    text, backend = json.dumps(config), backend or "tensorflow"
    releases = _stamped(stamp, backend) if stamp else _by_style(text, weights.by_name)
    for piece, with_it, without_it in _CLUES:
        if piece in text:
            releases = releases.narrowed(Releases.parse(with_it))
        elif '"InputLayer"' in text:  # or there is no place for it
            releases = releases.narrowed(Releases.parse(without_it))
    if releases.family == KERAS_3 and '"build_input_shape"' in text:
        releases = releases.narrowed(Releases.parse("keras3 3.0-3.15"))
    if weights.names_cells and '"RNN"' not in text:  # whose cell has always had a name
        releases = releases.narrowed(Releases.parse("tf.keras 2.2-2.99"))
    return Stamp(stamp or str(releases.first[0]), backend, releases, _likeliest(releases, text))


def _likeliest(releases: Releases, text: str) -> Releases:
    """TensorFlow 2's defaults prove nothing, but are a hint. Few files are from 1.13, whose masks differ most."""
    if '"implementation": 2' in text and '"recurrent_activation": "sigmoid"' in text:
        return releases.newest
    return releases.narrowed(Releases.parse("tf.keras 1.14-2.99")).oldest


def _stamped(stamp: str, backend: str) -> Releases:
    version = version_of(stamp) or (0,)
    if stamp in _SHARED_STAMPS:
        return Releases.parse(f"{TF_KERAS} {_SHARED_STAMPS[stamp]}")
    if stamp.endswith("-tf"):
        return Releases(TF_KERAS, (1, 4), (1, 8))
    if not (1,) <= version < (3,):  # Keras 3 began as keras-core 0.1
        return Releases(KERAS_3, version, version)
    if version >= (2, 4):
        return Releases(TF_KERAS, version[:2], version[:2])
    return Releases(THEANO if backend == THEANO else KERAS, version, version)


def _by_style(text: str, lists_weights: bool) -> Releases:
    """Keras 3 leaves its version out of a JSON file, and its InputLayer has a key of its own."""
    is_keras_3 = '"batch_shape"' in text or 'DTypePolicy"' in text
    if is_keras_3 or not (lists_weights or '"batch_input_shape"' in text):
        return Releases(KERAS_3, (3, 0), (3, 16))
    return Releases(TF_KERAS, (1, 15), (2, 22)) if '"ragged"' in text else Releases(KERAS, (2, 0), (2, 3))
