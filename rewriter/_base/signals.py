"""The signals that ask a command to end."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Iterator

_FROM_THE_TERMINAL = [signal.Signals[name] for name in ("SIGINT", "SIGHUP") if hasattr(signal, name)]


@contextlib.contextmanager
def ending_as_on_ctrl_c() -> Iterator[None]:
    """So that scratch folders and partial files are removed, and a batch writes its reports.

    A signal that is ignored, as under nohup, stays so.
    """
    before = {number: signal.getsignal(number) for number in (*_FROM_THE_TERMINAL, signal.SIGTERM)}

    def interrupt(*_: object) -> None:
        for number in before:  # a closing terminal sends two, and the second would cut the cleaning short
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number, handler in before.items():
        if handler != signal.SIG_IGN:
            signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def leave_to_the_parent() -> None:
    """A terminal signals a worker too, but its parent decides what that means."""
    for number in _FROM_THE_TERMINAL:
        signal.signal(number, signal.SIG_IGN)
