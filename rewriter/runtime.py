"""Running a converted model call after call. Of third-party packages this needs only numpy and onnxruntime."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import onnxruntime
from numpy.typing import ArrayLike, NDArray

from rewriter._base import metadata
from rewriter._base.chunking import PREFIX, Arrays, Chunker
from rewriter._base.errors import LoadError, UsageError, first_line
from rewriter._base.timing import read_timing

__all__ = ["Stream"]

_DTYPES = {"float": "float32", "double": "float64", "string": "object"}


class Stream:
    """A model and its state. Each row of the batch is a stream of its own.

    Further keywords go to `onnxruntime.InferenceSession`.
    """

    def __init__(self, path: str | os.PathLike[str], **session_arguments: Any) -> None:
        try:
            arguments = {"providers": ["CPUExecutionProvider"], **session_arguments}
            self._session = onnxruntime.InferenceSession(os.fspath(path), **arguments)
        except Exception as error:  # onnxruntime's errors share no base
            raise LoadError(f"Cannot load '{path}': {first_line(error)}.", "Give a converted model.") from error
        stored = self._session.get_modelmeta().custom_metadata_map
        origin = metadata.read_origin(stored) or metadata.Origin()
        self._pairs = metadata.read_pairs(stored)
        required = self._session.get_inputs()
        self._inputs = {info.name: info for info in (*required, *self._session.get_overridable_initializers())}
        self._outputs = [info.name for info in self._session.get_outputs()]
        self._hidden = {pair.output for pair in self._pairs} - set(origin.tensors)
        self._data = [info.name for info in required if all(info.name != pair.input for pair in self._pairs)]
        self._row_axes, self._axis_words = origin.rows, origin.axes
        self._state: dict[str, NDArray[Any]] = {}
        self._accepted: list[tuple[str, tuple[int, ...], np.dtype[Any]]] | None = None  # the last call's inputs
        self._carried = [(pair.input, self._outputs.index(pair.output)) for pair in self._pairs]
        self._shown = [(name, place) for place, name in enumerate(self._outputs) if name not in self._hidden]
        self._timing = read_timing(stored)
        self._chunker = self._timing and Chunker(self._timing, self._call)
        self._shown_states = [pair.input for pair in self._pairs if pair.output not in self._hidden]

    def __call__(self, inputs: ArrayLike | Mapping[str, ArrayLike] | None = None) -> dict[str, NDArray[Any]]:
        """Run one chunk, given as an array or by input name. Returns the outputs by name, without the state.

        A state input that is given takes the place of the carried one.
        A model from --stream takes chunks of any size, and gives the frames that are ready, which may be none.
        """
        given = self._by_name(inputs)
        if not self._chunker:
            return self._call(given)
        state, chunks = self._state, cast(Arrays, given)
        if not self._is_as_before(given):
            self._check_names(given)
            chunks = {name: self._checked(name, x, is_cut_up=True) for name, x in given.items()}
            rows = self._rows(chunks)
            if states := {name: chunks.pop(name).copy() for name, _ in self._carried if name in chunks}:
                self._state = (state or self._start(rows)) | states  # the chunk may take no call, or several
        try:
            return self._chunker.feed(chunks)
        except UsageError:  # a static model may have taken some pieces of the chunk
            self._state = state
            raise

    def finish(self) -> dict[str, NDArray[Any]]:
        """End the signal of a model from --stream, and return what is left. The next call begins a new signal."""
        if not self._chunker:
            raise UsageError("Only a model from --stream has a signal to finish.", "Call reset() instead.")
        results = self._chunker.finish()
        self.reset()
        return results

    def _call(self, given: Mapping[str, ArrayLike], carries: bool = True) -> dict[str, NDArray[Any]]:
        is_as_before = self._is_as_before(given)
        feed: dict[str, Any] = {**self._state, **given} if is_as_before else self._feed(given)
        try:
            results = self._session.run(self._outputs, feed)
        except Exception as error:
            raise UsageError(
                f"The model rejects this input: {first_line(error)}.", "The state is as before."
            ) from error
        if carries:
            if not is_as_before:
                self._accepted = [(name, feed[name].shape, feed[name].dtype) for name in given]
            self._state = {name: results[place] for name, place in self._carried}
            for name in self._shown_states:  # the caller may change what it gets
                self._state[name] = self._state[name].copy()
        return {name: results[place] for name, place in self._shown}

    def _is_as_before(self, given: Mapping[str, ArrayLike]) -> bool:
        """The checks cost as much as a small step, so inputs that are like the last ones skip them."""
        layout = [(name, x.shape, x.dtype) for name, x in given.items() if isinstance(x, np.ndarray)]
        return layout == self._accepted and len(layout) == len(given)

    def _check_names(self, given: Mapping[str, ArrayLike]) -> None:
        if not set(self._data) <= set(given) <= set(self._inputs):
            raise UsageError(f"The model takes {self._data}, but got {list(given)}.", "Pass a dict by those names.")

    def _feed(self, given: Mapping[str, ArrayLike]) -> dict[str, Any]:
        self._check_names(given)
        feed = {name: self._checked(name, value) for name, value in given.items()}
        state = self._state or self._start(self._rows(feed))
        state = {name: value for name, value in state.items() if name not in feed}
        now = self._rows(feed)
        for axis, size in self._rows(state).items():
            if now.get(axis, size) != size:
                raise UsageError(f"The batch size changed from {size} to {now[axis]}.", "Call reset() first.")
        return feed | state

    def _by_name(self, inputs: ArrayLike | Mapping[str, ArrayLike] | None) -> Mapping[str, ArrayLike]:
        if inputs is None:
            return {}
        if not isinstance(inputs, np.ndarray) and isinstance(inputs, Mapping):  # the second test is slow
            return inputs
        names = self._data or list(self._inputs)
        if len(names) != 1:
            raise UsageError(f"The model takes {names}, but got one array.", "Pass a dict by those names.")
        return {names[0]: inputs}

    def reset(self, rows: Sequence[int] | NDArray[Any] | None = None) -> None:
        """Go back to the initial state: everywhere, or in the rows given by number or by a mask.

        State that all rows share, such as a counter, is reset only with all rows.
        """
        if rows is None:
            self.restore({})
            return
        if self._timing and not self._timing.by_row:
            raise UsageError("All rows of this model share one count of steps.", "Call reset() for all rows.")
        if self._state and not self._row_axes:
            raise UsageError("No state of this model has a known batch axis.", "Call reset() for all rows.")
        chosen, start = np.asarray(rows), self._start(self._rows(self._state))
        if not chosen.size:
            return
        self._state = {name: x.copy() for name, x in self._state.items()}  # one may be the caller's own array
        try:
            for name, axis in self._row_axes.items() if self._state else ():
                np.moveaxis(self._state[name], axis, 0)[chosen] = np.moveaxis(start[name], axis, 0)[chosen]
            if self._chunker:
                self._chunker.reset_rows(chosen)
        except IndexError as error:
            raise UsageError(f"Cannot reset these rows: {first_line(error)}.", "Check the batch size.") from error

    def save(self) -> dict[str, NDArray[Any]]:
        """A copy of the state, fit for `numpy.savez`. It is empty before the first call."""
        return {name: x.copy() for name, x in self._state.items()} | (self._chunker.save() if self._chunker else {})

    def restore(self, state: Mapping[str, ArrayLike]) -> None:
        """Go on from what `save` returned."""
        names = [pair.input for pair in self._pairs]
        own = [name for name in state if not (self._chunker and name.startswith(PREFIX))]
        if own and set(own) != set(names):
            raise UsageError(f"The model's state is {names}, but got {list(state)}.", "Restore what save() gave.")
        self._accepted = None
        self._state = {name: self._checked(name, state[name]).copy() for name in own}
        if self._chunker:
            self._chunker.restore(state)

    def _dtype(self, name: str) -> str:
        element = self._inputs[name].type.removeprefix("tensor(").removesuffix(")")
        return _DTYPES.get(element, element)

    def _checked(self, name: str, value: ArrayLike, is_cut_up: bool = False) -> NDArray[Any]:
        """An array that `is_cut_up` into chunks may have any number of steps."""
        shape = list(self._inputs[name].shape)
        time = self._timing.inputs[name].axis if is_cut_up and self._timing and name in self._timing.inputs else None
        if time is not None:
            shape[time] = "time"
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise UsageError(f"'{name}' has rows of different lengths.", "Pad them to one length.") from error
        is_empty = any(not size and axis != time for axis, size in enumerate(array.shape))
        if is_empty:  # onnxruntime would abort the whole process
            raise UsageError(f"'{name}' has the shape {list(array.shape)}.", "Give at least one row and one step.")
        fits = array.ndim == len(shape) and all(n == m or not isinstance(n, int) for n, m in zip(shape, array.shape))
        if not fits or not np.can_cast(array.dtype, self._dtype(name), "same_kind"):
            raise UsageError(
                f"'{name}' is {array.dtype} {list(array.shape)}.", f"The model takes {self._dtype(name)} {shape}."
            )
        return array.astype(self._dtype(name), copy=False)

    def _rows(self, arrays: Mapping[str, NDArray[Any]]) -> dict[str, int]:
        """The size of each batch axis, by its name."""
        sizes = (pair for name, array in arrays.items() for pair in zip(self._inputs[name].shape, array.shape))
        return {label: size for label, size in sizes if str(self._axis_words.get(label, label)).startswith("batch")}

    def _start(self, rows: Mapping[str, int]) -> dict[str, NDArray[Any]]:
        start = {}
        first = next((size for label, size in rows.items() if self._axis_words.get(label, label) == "batch"), 1)
        for pair in self._pairs:
            shape = self._inputs[pair.input].shape
            batch = next((rows[label] for label in shape if label in rows), first)
            start[pair.input] = pair.start(self._dtype(pair.input), shape, batch)
        return start
