"""The errors that the library raises."""

from collections.abc import Mapping, Sequence
from typing import Any


class RewriterError(Exception):
    """Base of all errors: `message` names the cause and `hint` the next step.

    Each of the `suggestions` holds keywords with which to try again.
    """

    exit_status = 1

    def __init__(self, message: str, hint: str = "", suggestions: Sequence[Mapping[str, Any]] = ()) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint
        self.suggestions = tuple(suggestions)

    def __str__(self) -> str:
        from rewriter._base.options import as_flags  # which raises these errors itself

        return " ".join(filter(None, (self.message, self.hint, " or ".join(map(as_flags, self.suggestions)))))


class UsageError(RewriterError):
    """The options are wrong, or do not fit the model."""

    exit_status = 2


class LoadError(RewriterError):
    """A file is unreadable, malformed or past a limit."""

    exit_status = 2


class NoModelError(LoadError):
    """A file is whole, but holds something else."""


class ConversionError(RewriterError):
    """The model was read, but has no faithful ONNX form."""


class MismatchError(RewriterError):
    """The ONNX model and its source disagree."""


class StoppedError(Exception):
    """The run cannot go on, as when a worker was killed. It turns into its `reason` when the model's block ends.

    Stages catch a `RewriterError` and go on without the value, which would turn such an accident into another model.
    """

    def __init__(self, reason: RewriterError) -> None:
        super().__init__(reason)
        self.reason = reason


def first_line(error: BaseException) -> str:
    """The gist of another library's error, short enough to quote in a sentence."""
    lines = str(error).strip().splitlines()
    return (lines[0] if lines else type(error).__name__)[:300].rstrip(".: ")
