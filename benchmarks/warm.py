"""warm.py SMALL MODEL OUT [--no-verify]: seconds and further MiB for MODEL, once SMALL has started everything."""

import json
import sys
import time
from pathlib import Path

import psutil

import rewriter


def processes() -> list[Path]:
    return [Path(f"/proc/{each.pid}") for each in (psutil.Process(), *psutil.Process().children())]


def peak() -> float:
    """The sum of each process's peak resident memory."""
    lines = (line for each in processes() for line in (each / "status").read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def reset_peaks() -> None:
    """SMALL's peak would hide as much of MODEL's memory, which matters more to a short model than to a long one."""
    time.sleep(0.5)  # the workers let go of SMALL
    for each in processes():
        (each / "clear_refs").write_text("5")


small, model, target = sys.argv[1:4]
verify = "--no-verify" not in sys.argv
rewriter.convert(small, target, verify=verify)
reset_peaks()
before, start = peak(), time.perf_counter()
rewriter.convert(model, target, verify=verify)
print(json.dumps([time.perf_counter() - start, peak() - before]))
