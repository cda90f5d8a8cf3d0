"""This format, as `formats.py` sees it. Keras traces the model, and TensorFlow's reader takes that graph."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from rewriter._base import limits
from rewriter._base.errors import ConversionError, LoadError, RewriterError
from rewriter._base.options import Options
from rewriter._base.report import Decision
from rewriter._base.workers.worker import Worker, WorkerError
from rewriter._front.keras.ends import KerasInput
from rewriter._front.keras.files import architectures_beside, files_in, files_of
from rewriter._front.keras.live import LiveModel
from rewriter._front.keras.pruning import LayerCut
from rewriter._front.keras.reference import KerasReference
from rewriter._front.keras.saved import lacks_architecture, read_saved
from rewriter._front.keras.tracing import Trace
from rewriter._front.marks import is_keras_folder
from rewriter._front.tensorflow.load import schema
from rewriter._front.tensorflow.load.loading import GraphFile
from rewriter._source.model import SourceModel
from rewriter._source.places import Port
from rewriter._source.reference import OpenReference, Reference, Request

_FRESH_COPY = "Copy or download it again, in binary mode."
_IF_CUSTOM = "If a layer of that name is the author's own, give its class with --custom-objects FILE.py."


class Reader:
    """It is loaded once for each cut, however often it is prepared."""

    def __init__(self, path: Path, options: Options, get_worker: Callable[[], Worker]) -> None:
        self._path, self._worker = path, (worker := get_worker())
        self._originals: dict[Path, Path] = {}  # by the worker's copy
        copy = self._copy_of(path)
        with (
            self._failing_as(LoadError, f"'{path}' is truncated or damaged", _FRESH_COPY),
            worker.within(limits.READ_SECONDS),
            worker.within_memory(limits.loading_bytes(self._size()), "reading this file"),
        ):
            architecture = options.architecture and self._copy_of(options.architecture)
            must_choose = not architecture and worker.run(lacks_architecture, copy)
            beside = [self._copy_of(each) for each in architectures_beside(path)] if must_choose else []
            self._saved = worker.host(read_saved, copy, architecture, beside, worker.folder)
            version, numbers, self._layers = self._saved.facts()
        self._kind, self._copy = f"Keras {version}", copy
        self._memory = limits.loading_bytes(max(4 * numbers, self._size()))
        self._own_code = options.custom_objects and options.custom_objects.absolute()
        self._loaded: dict[LayerCut, LiveModel] = {}
        self._traces: dict[tuple[LayerCut, tuple[KerasInput, ...]], Trace] = {}

    def _cut(self, options: Options) -> LayerCut:
        inputs = tuple((name, spec.shape) for spec in options.inputs if (name := _bare(spec.name)) in self._layers)
        outputs = tuple(map(_bare, options.outputs))
        return LayerCut(inputs, () if set(outputs).isdisjoint(self._layers) else outputs)

    def _live(self, cut: LayerCut) -> LiveModel:
        if cut not in self._loaded:
            with (
                self._failing_as(LoadError, f"Keras cannot load '{self._path}'", f"It may be damaged. {_IF_CUSTOM}"),
                self._worker.within_memory(self._memory, "loading a file of this size"),
            ):
                folder = self._worker.folder
                self._loaded[cut] = self._worker.host(LiveModel, self._saved, self._own_code, self._copy, folder, cut)
        return self._loaded[cut]

    def _copy_of(self, original: Path) -> Path:
        if is_keras_folder(original) and original == self._path:
            copy = self._worker.copies_of(files_in(original))
        else:
            copy = self._worker.copies_of({original.name: original}) / original.name
        self._originals[copy] = original
        return copy

    def _size(self) -> int:
        return sum(path.stat().st_size for path in files_of(self._path))

    @contextlib.contextmanager
    def _failing_as(self, kind: type[RewriterError], what: str, hint: str) -> Iterator[None]:
        try:
            yield
        except WorkerError as error:
            raise kind(f"{what}: {_gist(str(error))}.", hint) from error
        except RewriterError as error:
            for copy, original in self._originals.items():
                error.message = error.message.replace(f"'{copy}'", f"'{original}'")
            raise

    def model(self, options: Options) -> SourceModel:
        cut = self._cut(options)
        live, fed = self._live(cut), [name for name, _ in cut.inputs]
        takes_any_rows = live.takes_any_rows()
        inputs = tuple(_loosened(each, options, takes_any_rows) for each in live.inputs())
        if (cut, inputs) not in self._traces:
            with (
                self._failing_as(ConversionError, f"Keras cannot call the model in '{self._path}'", _IF_CUSTOM),
                self._worker.within_memory(self._memory, "tracing a file of this size"),
            ):
                self._traces[cut, inputs] = live.trace(inputs, [*fed, *cut.outputs])
        traced = self._traces[cut, inputs]
        graph_def = schema.message("GraphDef").FromString(traced.graph_def)
        file = GraphFile(self._path, self._kind, graph_def)
        file.storage.values = traced.variables
        model = file.model()
        model.inputs = {name: Port.parse(tensor) for name, tensor in traced.inputs.items()}
        model.outputs = {name: Port.parse(tensor) for name, tensor in traced.outputs.items()}
        for ends, names in ((model.inputs, fed), (model.outputs, cut.outputs)):
            for name in names:
                if name in traced.layers:
                    ends.setdefault(name, Port.parse(traced.layers[name]))
        model.decisions += [Decision(**each) for each in live.decisions()]
        model.reference, model.doubts = functools.partial(_reference, live, traced, model.reference), live.doubts()
        return model


def _reference(live: LiveModel, traced: Trace, of_the_trace: OpenReference, request: Request) -> Reference:
    graph, variation = of_the_trace(request), request.variation
    is_whole = request.fed.keys() == set(traced.inputs.values()) and not request.trusted.dropout_operands
    if not is_whole or variation.rounding or variation.fixes_draws:
        return graph  # Keras's own ops cannot be cut or changed
    return KerasReference(live, traced, graph, variation.jitters_weights)


def _loosened(declared: KerasInput, options: Options, takes_any_rows: bool) -> KerasInput:
    """A trace has its sizes built in, so one that --inputs changes is traced as free."""
    for spec in options.inputs:
        if _bare(spec.name) == declared.name and len(spec.shape or ()) == len(declared.shape):
            sizes = zip(declared.shape, spec.shape or ())
            return declared._replace(shape=tuple(size if size == given else None for size, given in sizes))
    return declared._replace(shape=(None, *declared.shape[1:])) if takes_any_rows else declared


def _bare(name: str) -> str:
    return name.removesuffix(":0")


def _gist(text: str) -> str:
    """Keras wraps an error in the config and the arguments of each layer around it."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", text).rpartition("Exception encountered: ")[2]
    text = re.split(r"Call arguments received|Arguments received|Full object config", text)[0]
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    told = [line for line in lines if not line.startswith(("in user code", "File "))]
    return " ".join(told)[:400].rstrip(".: ")
