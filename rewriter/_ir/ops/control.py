"""Branches and loops. The emitter writes their regions."""

from __future__ import annotations

from rewriter._ir.ops.definition import ONE_OR_MORE, Axis, Fate, Op, always
from rewriter._ir.shapes import Sketch, agreed, size_in
from rewriter._ir.sizes import Free, Size
from rewriter._ir.value import INT32, DType, Value


class Output(Op):
    """One result of an op that has several. That op's definition speaks for it."""

    index: int


class Choose(Op):
    """Of a condition and two branches. Those with one `conditional` are the results of one If."""

    operand_counts = (3,)
    conditional: object
    needs_length = Op.fits_any_length

    def infer_dtype(self) -> DType | None:
        return self.inputs[1].dtype

    def infer_shape(self) -> Sketch:
        first, second = (branch.shape for branch in self.inputs[1:])
        if first is None or second is None or len(first) != len(second):
            return None
        return [a if a == b else None for a, b in zip(first, second)]

    def fates(self, position: int) -> list[Axis]:
        sizes = enumerate(zip(self.inputs[position].dims, self.value.dims))
        return [Axis(Fate.KEPT if position and own == size else Fate.MIXED, k) for k, (own, size) in sizes]


class Iteration(Op):
    """0, 1, 2, ... in its `loop`."""

    loop: object
    dtype: DType
    operand_counts = (0,)
    infer_shape = always(())


class Steps(Op):
    """The common length of some sequences. A loop with this count takes one item of each in every iteration."""

    operand_counts = ONE_OR_MORE
    infer_dtype = always(INT32)
    infer_shape = always(())

    def elements(self) -> list[Size | None] | None:
        return [agreed([sequence.dims[0] for sequence in self.inputs])]

    def fates(self, position: int) -> list[Axis]:
        return [Axis(Fate.CONTRACTED, 0), *[Axis(Fate.MEASURED)] * (len(self.inputs[position].dims) - 1)]


class Item(Op):
    """What one of the sequences of a Steps holds in this iteration of its `loop`."""

    loop: object
    position: int

    def infer_dtype(self) -> DType | None:
        return self.x.inputs[self.position].dtype

    def infer_shape(self) -> Sketch:
        return self.x.inputs[self.position].dims[1:]


class Carried(Op):
    """A variable of its `loop`. Its operand is its first value."""

    loop: object
    slot: int
    item_rank: int | None  # of a list
    changing: frozenset[int] | None  # the axes whose size may change; None if even the rank may

    def infer_shape(self) -> Sketch:
        if self.x.shape is None or self.changing is None:
            return None
        return [None if axis in self.changing else size for axis, size in enumerate(self.x.shape)]

    def fates(self, position: int) -> list[Axis]:
        return [Axis(Fate.MIXED if k in (self.changing or ()) else Fate.KEPT, k) for k in range(len(self.x.dims))]


class Loop(Op):
    """Of a count, a condition, the `variables` Carried values, what follows each, and the collected values."""

    operand_counts = ONE_OR_MORE
    loop: object
    variables: int
    has_results = True
    needs_length = always("is a Loop that is sized for this length")

    @property
    def _yielded(self) -> Value:
        """The value of the body that this result is the last of, or the stack of."""
        return self.inputs[2 + self.result + (0 if self.result < self.variables else self.variables)]

    def infer_dtype(self) -> DType | None:
        return self.inputs[2 + self.variables + self.result].dtype

    def infer_shape(self) -> Sketch:
        if self._yielded.shape is None:
            return None
        shape = [self._outside(size) for size in self._yielded.shape]
        count, condition = self.inputs[:2]
        return shape if self.result < self.variables else [size_in(count) if condition.fill else None, *shape]

    def _outside(self, size: Size) -> Size | None:
        changes = isinstance(size, Free) and any(self.loop in symbol.origin.loops for symbol in size.symbols)
        return None if changes else size
