"""Tables, the case of text, and numbers as text."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rewriter._ir.ops.definition import Axis, NoFormError, Op, Tensor, Writer, always, kept
from rewriter._ir.value import INT64, TEXT, Array, Value


class Table(Op):
    """Of constant keys and values. It is no tensor: a lookup takes those two, so it is never written."""

    operand_counts = (2,)
    infer_dtype = always(None)


class _OnEachElement(Op):
    infer_shape = Op.same_shape

    def fates(self, position: int) -> list[Axis]:
        return super().fates(position) if position else kept(range(len(self.x.dims)))

    def over_time(self, operands: Sequence[Value], varying: Sequence[bool]) -> Value | None:
        return self.remade(*operands)


class Position(_OnEachElement):
    """Where each element is among the distinct keys that the second operand holds, or their count if nowhere."""

    operand_counts = (2,)
    infer_dtype = always(INT64)

    def evaluate(self, x: Array, keys: Array) -> Array:
        places = {key: place for place, key in enumerate(keys.tolist())}
        return np.reshape([places.get(item, len(keys)) for item in x.ravel().tolist()], x.shape)

    def onnx(self, b: Writer, x: Tensor, unused: Tensor) -> Tensor:
        keys = self.inputs[1].array
        if keys.dtype.kind not in "Oiu":
            raise NoFormError("has keys that are neither text nor whole numbers")
        if keys.dtype != object:
            places = {"keys_int64s": keys.tolist(), "values_int64s": list(range(len(keys)))}
            return b.ml("LabelEncoder", INT64, b.cast(x, INT64), default_int64=len(keys), **places)
        # Text in ONNX is UTF-8, so no input can equal a key that is not.
        decoded = [key.decode(errors="replace") for key in keys]
        words = {word: place for place, word in enumerate(decoded) if word.encode() == keys[place]}
        places = {"keys_strings": list(words), "values_int64s": list(words.values())}
        return b.ml("LabelEncoder", INT64, x, default_int64=len(keys), **places)


class AsciiCase(_OnEachElement):
    """Lower or upper case, for the letters of ASCII alone."""

    is_upper: bool

    def evaluate(self, x: Array) -> Array:
        return np.vectorize(bytes.upper if self.is_upper else bytes.lower, [object])(x)

    def onnx(self, b: Writer, x: Tensor) -> Tensor:
        """The locale C is on every machine, and knows no other letters. The op takes only a non-empty vector."""
        words = b.op("Concat", b.op("Reshape", x, b.ints(-1)), b.const([b"a"], TEXT), axis=0)
        action = "UPPER" if self.is_upper else "LOWER"
        changed = b.op("StringNormalizer", words, case_change_action=action, is_case_sensitive=1, locale="C")
        return b.op("Reshape", b.op("Slice", changed, b.ints(0), b.ints(-1)), b.op("Shape", x))


class Decimal(_OnEachElement):
    """Whole numbers, written out."""

    infer_dtype = always(TEXT)

    def evaluate(self, x: Array) -> Array:
        return x.astype(bytes).astype(object)

    def onnx(self, b: Writer, x: Tensor) -> Tensor:
        return b.cast(x, self.value.dtype)
