"""The far end of a `Worker`. It is started as a script, and serves requests until its parent is gone."""

import contextlib
import errno
import importlib.util
import os
import pickle
import sys
import threading
import time
from pathlib import Path
from typing import IO, Any, NoReturn

# Native libraries say it only in words.
_NO_MEMORY = ("bad_alloc", "Failed to allocate memory", "OOM when allocating", "Unable to allocate")
_NO_ROOM = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))


def _import_rewriter() -> None:
    """The parent's own copy, wherever that lies."""
    spec: Any = importlib.util.spec_from_file_location("rewriter", Path(__file__).parents[2] / "__init__.py")
    sys.modules["rewriter"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["rewriter"])


def _leave(scratch: Path) -> NoReturn:
    """The parent is gone, so nobody else would remove the copies of the model."""
    from rewriter._base.scratch import clear_folder

    with contextlib.suppress(OSError):
        clear_folder(scratch)
        scratch.rmdir()  # which Landlock forbids
    os._exit(0)  # TensorFlow takes a second to leave in good order


def _end_with(parent: int, scratch: Path) -> None:
    """A closed pipe shows only between requests, and not at all while a fork of the parent holds it open."""
    while os.getppid() == parent or os.name == "nt":  # where a venv's launcher lies in between
        time.sleep(0.1)
    _leave(scratch)


def _end_on_a_shortage(error: BaseException | None) -> None:
    """Keras wraps an error in others, so its causes count too."""
    from rewriter._base.workers.replies import OUT_OF_MEMORY, OUT_OF_ROOM

    while error:
        if isinstance(error, MemoryError) or any(words in str(error) for words in _NO_MEMORY):
            os._exit(OUT_OF_MEMORY)
        if any(words in str(error) for words in _NO_ROOM):
            os._exit(OUT_OF_ROOM)
        error = error.__cause__ or error.__context__


def _answer(requests: IO[bytes], replies: IO[bytes]) -> None:
    from rewriter._base.errors import StoppedError
    from rewriter._base.workers.replies import is_ours

    function, arguments, is_awaited = pickle.load(requests)
    try:
        reply: tuple[bool, Any] = True, function(*arguments)
    except Exception as error:
        if isinstance(error, StoppedError) or not is_ours(type(error)):
            _end_on_a_shortage(error)
        reply = False, error if is_ours(type(error)) else str(error) or type(error).__name__
    del arguments
    if is_awaited:
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


def _serve() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.path[:], parent, scratch, is_trusted = pickle.load(requests)
    _import_rewriter()
    from rewriter._base import garbage
    from rewriter._base.signals import leave_to_the_parent
    from rewriter._base.workers.confinement import confine

    leave_to_the_parent()
    # The library is imported first, so that Python can store its bytecode. No model has been met yet.
    with contextlib.suppress(Exception), garbage.paused():  # the request that needs the library fails, and says why
        pickle.load(requests)()
    garbage.settle()
    if not is_trusted:
        os.chdir(scratch)
        confine(scratch)
    threading.Thread(target=_end_with, args=[parent, scratch], daemon=True).start()
    try:
        while requests.peek(1):
            _answer(requests, replies)
    except MemoryError as error:
        _end_on_a_shortage(error)
    except BrokenPipeError:
        pass
    _leave(scratch)


if __name__ == "__main__":
    _serve()
