"""Python's cycle collector, paused while many long-lived objects are made."""

import contextlib
import ctypes
import gc
import platform
from collections.abc import Iterator

_SPARE_BYTES = 1 << 26  # that a worker may keep of its earlier models
_least_bytes = 0


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """It would walk the growing graph again and again, for a third of the time, and find nothing to free."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def settle() -> None:
    """For a process of our own that has loaded its libraries. Their objects are not walked again, others seldom."""
    gc.freeze()
    gc.set_threshold(50_000)


def give_back() -> None:
    """Or an idle worker stays as large as its largest model made it. It takes longer than a small model does."""
    global _least_bytes
    import psutil

    if psutil.Process().memory_info().rss > _least_bytes + _SPARE_BYTES:
        gc.collect()
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)
        _least_bytes = psutil.Process().memory_info().rss
