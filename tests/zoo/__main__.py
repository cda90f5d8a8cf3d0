"""Has the real versions of Keras write the zoo, and records their files and results."""

import argparse
import json
import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from zoo import measured, record, sample, writers
from zoo.recipes import RECIPES
from zoo.writers import WRITERS


def wanted_of(writer):
    if writer.is_full:
        return list(RECIPES)
    family = [each for each in WRITERS if each.family == writer.family]
    before, after = family[: family.index(writer)], family[family.index(writer) :]
    older, newer = (record.read(next(each for each in side if each.is_full)) for side in (before[::-1], after))
    return [name for name in RECIPES if record.differ(older.get(name), newer.get(name))]


def measure(pattern, writer):
    started, folder = time.monotonic(), writers.HOME / "written" / writer.name
    names = [name for name in wanted_of(writer) if re.search(pattern, name)]
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / "wanted.json").write_text(json.dumps(names))
    python, module, environment = writers.command(writer)
    while True:  # a case may crash its writer
        begun = len(list(folder.glob("*/")))
        run = subprocess.run(
            [python, "-m", "zoo.write", module, folder], env=environment, capture_output=True, text=True
        )
        if not run.returncode:
            break
        if len(list(folder.glob("*/"))) == begun:
            raise SystemExit(f"{writer.name} does not start:\n{run.stderr[-2000:]}")
    done = {name: folder / str(number) for number, name in enumerate(names)}
    cases = {name: record.recorded(place) for name, place in done.items() if (place / "results.json").exists()}
    cases = {name: case for name, case in cases.items() if record.is_whole(case)}
    kept = {name: case for name, case in record.read(writer).items() if not re.search(pattern, name)} if pattern else {}
    cases = {name: case for name in RECIPES if (case := cases.get(name) or kept.get(name))}
    record.write(writer, json.loads((folder / "names.json").read_text()), cases)
    print(f"{writer.name}: {len(cases)} cases, after {time.monotonic() - started:.0f} s", flush=True)


def main():
    by_name = {writer.name: writer for writer in WRITERS}
    parser = argparse.ArgumentParser("python -m zoo", description=__doc__)
    parser.add_argument("writers", nargs="*", metavar="WRITER", help=f"of: {' '.join(by_name)}")
    parser.add_argument("--cases", default="", metavar="REGEX", help="write only these anew, and keep the others")
    given = parser.parse_args()
    if unknown := set(given.writers) - by_name.keys():
        parser.error(f"no writer {', '.join(sorted(unknown))}")
    chosen = [by_name[name] for name in given.writers or by_name]
    for is_full in (True, False):  # the others need the records of the full ones
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(partial(measure, given.cases), [writer for writer in chosen if writer.is_full == is_full]))
    measured.write()
    sample.write()


main()
