"""The library's functions. They import the stages late, so that `import rewriter` stays light.

Those imports are `quiet`, because some of them would add warning filters for good.
"""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import Any

from rewriter._base import garbage
from rewriter._base.noise import quiet
from rewriter._base.option_values import PathLike
from rewriter._base.options import from_keywords
from rewriter._base.report import Inspection, Report, Verification


@garbage.paused()
def convert(
    source: PathLike,
    target: PathLike,
    *,
    triton: PathLike | None = None,
    sidecar: PathLike | None = None,
    **keywords: Any,
) -> Report:
    """Convert a model, check the result against its own runtime, and write it to `target`.

    The keywords are the command's flags; `runtime` is --target. Raises a `RewriterError` and leaves `target`
    untouched on any failure. If the check could not run, the file is written and `report.verification` says why.
    """
    from rewriter._app.opening import opened

    options = from_keywords("convert", keywords)
    with opened(Path(source), options, options.verify) as model:
        with quiet:
            from rewriter._app.conversion import Conversion

        folder, file = (Path(path) if path else None for path in (triton, sidecar))
        with closing(Conversion(model, Path(target), options, folder, sidecar=file)) as conversion:
            return conversion.run()


def inspect(source: PathLike, **keywords: Any) -> Inspection:
    """What `convert` would find and fold, without converting. What would stop it is among the findings."""
    with quiet:
        from rewriter._app.inspection import inspect_model
        from rewriter._app.opening import opened

    options = from_keywords("inspect", keywords)
    with opened(Path(source), options, will_verify=False) as model:
        return inspect_model(model, options)[0]


def verify(source: PathLike, converted: PathLike, **keywords: Any) -> Verification:
    """Check an existing ONNX file against its source. Raises `MismatchError` if they disagree."""
    from rewriter._app.opening import opened

    options = from_keywords("verify", keywords)
    with opened(Path(source), options, will_verify=True) as model:
        with quiet:
            from rewriter._app.reverification import verify_file

        return verify_file(model, Path(converted), options)
