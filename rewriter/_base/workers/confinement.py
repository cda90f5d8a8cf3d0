"""What the kernel allows a worker, whatever a model gets it to do. docs/files.md says which platform has what."""

from __future__ import annotations

import os
import sys
import sysconfig
from pathlib import Path

from rewriter._base import limits

_OF_THE_SYSTEM = (
    "/usr/lib", "/usr/lib64", "/usr/local/lib", "/lib", "/lib64", "/nix/store", "/etc/ld.so.cache",
    "/usr/share/zoneinfo", "/usr/share/locale", "/dev/urandom",
    "/proc/self", "/proc/cpuinfo", "/proc/meminfo", "/sys/devices/system/cpu", "/sys/devices/system/node",
)  # fmt: skip


def confine(scratch: Path) -> None:
    """For good. On older kernels it binds only this thread and those that it starts, so there must be no other yet."""
    if sys.platform != "win32":
        import resource

        _lower(resource.RLIMIT_CORE, 0)  # a dump would hold the customer's weights
        _lower(resource.RLIMIT_FSIZE, limits.WORKER_FILE_BYTES)
    if sys.platform == "linux":
        machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        _lower(resource.RLIMIT_DATA, int(machine * limits.WORKER_MEMORY_SHARE))
        if has_landlock():
            _lock_in(scratch)


def has_landlock() -> bool:
    if sys.platform != "linux":
        return False
    import landlockpy

    try:
        return landlockpy.supported()
    except landlockpy.LandlockError:  # a container's filter of system calls may forbid even asking
        return False


def allow_memory(more: int | None) -> None:
    """So many bytes beyond what this process has now. None gives back all that `confine` left it."""
    if sys.platform != "linux":
        return
    import resource

    _, most = resource.getrlimit(resource.RLIMIT_DATA)
    allowed = most
    if more is not None:
        pages = int(Path("/proc/self/statm").read_text().split()[5])
        allowed = min(most, pages * resource.getpagesize() + more)
    resource.setrlimit(resource.RLIMIT_DATA, (allowed, most))


def _lower(kind: int, limit: int) -> None:
    import resource

    present, _ = resource.getrlimit(kind)
    if present != resource.RLIM_INFINITY:
        limit = min(limit, present)
    resource.setrlimit(kind, (limit, limit))


def _lock_in(scratch: Path) -> None:
    """What no rule grants is denied: every other file, every port, running programs, and signals to others."""
    from landlockpy import AccessFS, RestrictFlag, Ruleset, Scope

    reading = AccessFS.READ_FILE | AccessFS.READ_DIR
    # No links, since the parent copies files into this folder.
    making = AccessFS.MAKE_REG | AccessFS.MAKE_DIR | AccessFS.REMOVE_FILE | AccessFS.REMOVE_DIR
    with Ruleset(scoped=Scope.ABSTRACT_UNIX_SOCKET | Scope.SIGNAL) as rules:
        for place in _installation():
            if os.path.exists(place):
                rules.allow_path(place, reading if os.path.isdir(place) else AccessFS.READ_FILE)
        rules.allow_path(os.devnull, AccessFS.READ_FILE | AccessFS.WRITE_FILE)
        rules.allow_path(scratch, reading | making | AccessFS.WRITE_FILE | AccessFS.TRUNCATE)
        rules.restrict(RestrictFlag.TSYNC)


def _installation() -> set[str | Path]:
    """Not all of `sys.path`: that holds the folder of the caller's script, and an editable install's whole checkout."""
    places: set[str | Path] = {*_OF_THE_SYSTEM, sysconfig.get_path("stdlib"), Path(sys.base_prefix, "lib")}
    places.update(filter(os.path.isabs, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)))
    places.add(Path(__file__).parents[2])
    for folder in map(Path, sys.path):
        for record in folder.glob("*.dist-info/METADATA"):
            places.update([folder, record.resolve().parents[1]])  # some installers only link to a package's files
    return places
