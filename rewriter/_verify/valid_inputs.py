"""Looking for sizes and values that the source accepts."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from rewriter._source.reference import UnavailableError
from rewriter._verify.draws import Drawer, Sizes, Style
from rewriter._verify.rig import NanError

_ATTEMPTS = 200
_SECONDS = 60
_LONGEST = 1 << 16
_MOST_ELEMENTS = 1 << 24
# Runtimes say these only in words.
_WHATEVER_THE_INPUTS = re.compile(r"OpKernel|only supports|[Uu]nimplemented|not (implemented|supported)|uninitialized")
_ABOUT_VALUES = re.compile(r"NaN|[Aa]ssert|indices|[Ii]ndex|by zero|seq_len|not in |non-negative|range|valid value")


def accepted(first: Sizes, drawer: Drawer, step_counts: Sequence[int], attempt: Callable[[Sizes], object]) -> Sizes:
    """The first sizes for which `attempt` does not raise. The numbers in each refusal suggest what to try next."""
    queue, deadline = [first], time.monotonic() + _SECONDS
    errors: list[UnavailableError] = []
    most = max(_MOST_ELEMENTS, 4 * drawer.element_count(first))
    for sizes in queue:
        for style in Style:
            try:
                attempt(replace(sizes, style=style))
            except UnavailableError as error:
                errors.append(error)
            else:
                return replace(sizes, style=style)
            if not isinstance(errors[-1], NanError) and not _ABOUT_VALUES.search(str(errors[-1])):
                break
        if len(errors) > _ATTEMPTS or time.monotonic() > deadline:
            break
        for other in _alternatives(sizes, str(errors[-1]), drawer, step_counts):
            is_small = other.batch * other.length <= 4 * _LONGEST and drawer.element_count(other) <= most
            if is_small and other not in queue:
                queue.append(other)
    has_nan_weights = isinstance(errors[0], NanError) and errors[0].is_in_the_weights
    if has_nan_weights or _WHATEVER_THE_INPUTS.search(str(errors[0])):
        raise errors[0]
    raise UnavailableError(f"{errors[0]}; real inputs from --samples may help")


def _alternatives(sizes: Sizes, reason: str, drawer: Drawer, step_counts: Sequence[int]) -> Iterator[Sizes]:
    if not drawer.has_free_batch and not drawer.has_free_length:
        return
    sizes = replace(sizes, apart=False)
    yield sizes
    if drawer.has_lengths and drawer.has_free_length and re.search(r"seq_lens?\(|sequence_length\(", reason):
        yield replace(sizes, length=2 * sizes.length, pooling=2 * sizes.pooling)
        return
    named = [int(digits) for digits in re.findall(r"(?<![\w/.])\d{1,5}(?![\w/.]\w)", reason)]
    numbers = [number for number in dict.fromkeys(named) if number > 0][:6]
    if drawer.has_free_length:
        yield from (replace(sizes, length=number) for number in numbers)
        yield replace(sizes, length=min(4 << (sizes.length - 1).bit_length(), _LONGEST))
    if drawer.has_free_batch:
        yield from (replace(sizes, stretch=count) for count in step_counts)
        yield from (replace(sizes, batch=number) for number in (*numbers, 1))
    if drawer.has_free_batch and drawer.has_free_length:
        yield replace(sizes, batch=sizes.length)
