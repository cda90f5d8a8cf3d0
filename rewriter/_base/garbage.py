"""Python's cycle collector, paused while many long-lived objects are made."""

import contextlib
import gc
from collections.abc import Iterator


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
