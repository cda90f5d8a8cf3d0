"""The library's functions. They import the stages late, so that `import rewriter` stays light.

Those imports are `quiet`, because some of them would add warning filters for good.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rewriter._base import garbage
from rewriter._base.noise import quiet
from rewriter._base.options import Names, Options, PathLike, parse_options
from rewriter._base.report import Inspection, Report, Verification

if TYPE_CHECKING:
    from rewriter._front.source import Source


@garbage.paused()
def convert(
    source: PathLike,
    target: PathLike,
    *,
    inputs: Names = (),
    outputs: Names = (),
    state: Mapping[str, str] | Names = (),
    pin: Mapping[str, Any] | Names = (),
    tag: str | None = None,
    signature_def: str | None = None,
    concrete_function: int | None = None,
    custom_objects: PathLike | None = None,
    architecture: PathLike | None = None,
    inputs_as_nchw: Names = (),
    outputs_as_nchw: Names = (),
    use_default: Names = (),
    ignore_default: Names = (),
    rename_inputs: Names = (),
    rename_outputs: Names = (),
    patterns: PathLike | Iterable[PathLike] = (),
    opset: int | None = None,
    fold: bool = True,
    roll: bool = True,
    require_fold: bool = False,
    verify: bool = True,
    samples: PathLike | None = None,
    expose_state: bool = False,
    dynamic_time: bool = False,
    batch_size: int | None = None,
    steps: int | None = None,
    runtime: str = "onnxruntime",
    triton: PathLike | None = None,
    keep_dropout: bool | None = None,
    large_model: bool = False,
    dequantize: bool = False,
    keep_cell_clip: bool = True,
    allow_float32: bool = False,
    as_length: Names = (),
    as_number: Names = (),
) -> Report:
    """Convert a model, check the result against its own runtime, and write it to `target`.

    The keywords are the command's flags; `runtime` is --target. Raises a `RewriterError` and leaves `target`
    untouched on any failure. If the check could not run, the file is written and `report.verification` says why.
    """
    given = {key: value for key, value in locals().items() if key not in ("source", "target")}
    options = parse_options(given)
    with _opened(source, options, options.verify) as model:
        with quiet:
            from rewriter._app.conversion import Conversion

        with closing(Conversion(model, Path(target), options, Path(triton) if triton else None)) as conversion:
            return conversion.run()


def inspect(
    source: PathLike,
    *,
    inputs: Names = (),
    outputs: Names = (),
    state: Mapping[str, str] | Names = (),
    pin: Mapping[str, Any] | Names = (),
    tag: str | None = None,
    signature_def: str | None = None,
    concrete_function: int | None = None,
    custom_objects: PathLike | None = None,
    architecture: PathLike | None = None,
    inputs_as_nchw: Names = (),
    outputs_as_nchw: Names = (),
    patterns: PathLike | Iterable[PathLike] = (),
    runtime: str = "onnxruntime",
    dequantize: bool = False,
    keep_cell_clip: bool = True,
) -> Inspection:
    """What `convert` would find and fold, without converting. What would stop it is among the findings."""
    given = {key: value for key, value in locals().items() if key != "source"}
    with quiet:
        from rewriter._app.inspection import inspect_model

    options = parse_options(given)
    with _opened(source, options, will_verify=False) as model:
        return inspect_model(model, options)[0]


def verify(
    source: PathLike,
    converted: PathLike,
    *,
    samples: PathLike | None = None,
    tag: str | None = None,
    signature_def: str | None = None,
    concrete_function: int | None = None,
    custom_objects: PathLike | None = None,
    architecture: PathLike | None = None,
    inputs_as_nchw: Names = (),
    outputs_as_nchw: Names = (),
    patterns: PathLike | Iterable[PathLike] = (),
) -> Verification:
    """Check an existing ONNX file against its source. Raises `MismatchError` if they disagree."""
    options = parse_options(locals())
    with _opened(source, options, will_verify=True) as model:
        with quiet:
            from rewriter._app.reverification import verify_file

        return verify_file(model, Path(converted), options)


@contextmanager
def _opened(source: PathLike, options: Options, will_verify: bool) -> Iterator[Source]:
    from rewriter._app.opening import opened

    with opened(Path(source), options, will_verify) as model:
        yield model
