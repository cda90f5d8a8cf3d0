"""The part of the record that `make slow` replays. The whole takes too long for that, and `make zoo` replays it."""

import functools
import json
import lzma

from zoo import record
from zoo.measured import layers_in
from zoo.replay import every, rows_for
from zoo.writers import WRITERS

FILE = record.FOLDER / "sample.json.xz"


def _shown_by(replay):
    """A file is taken if it is the first to show one of these."""
    writer, recipe = replay.writer, replay.name.split()[0]
    generation = 3 if writer.family == "keras3" else 2
    shown = {(writer.name, replay.file), (generation, recipe)}
    for layer in layers_in(record.config_of(replay.case, replay.file)):
        shown.add((generation, layer["class_name"]))
    for row in rows_for(replay):
        shown |= {(row, recipe), (row, writer.family)}
    return shown


def write():
    seen, chosen = set(), {writer.name: [] for writer in WRITERS}
    for replay in every(WRITERS):
        if not (shown := _shown_by(replay)) <= seen:
            seen |= shown
            chosen[replay.writer.name].append([replay.name, replay.file])
    FILE.write_bytes(lzma.compress(json.dumps(chosen).encode()))


@functools.cache
def of(writer):
    chosen = json.loads(lzma.decompress(FILE.read_bytes()))[writer.name]
    return [replay for replay in every([writer]) if [replay.name, replay.file] in chosen]
