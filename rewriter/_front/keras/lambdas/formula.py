"""Following a function's instructions with a stack of terms, which gives the steps that it computes, and their text."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rewriter._front.keras.lambdas import functions
from rewriter._front.keras.lambdas.dialects import BINARY_OPS, Dialect
from rewriter._front.keras.lambdas.marshalled import Code, UnreadableError

_LONGEST_TEXT, _MOST_STEPS = 300, 500
_MORE_THAN_ARITHMETIC = 0x4 | 0x8 | 0x20 | 0x80  # in a code's flags: *args, **kwargs, a generator, a coroutine


@dataclass(eq=False)
class Piece:
    text: str
    compute: Callable[..., Any] | None = None  # None for a parameter, and for a global name
    operands: Sequence[Piece] = ()
    constant: Any = None
    is_a_name: bool = False
    is_an_operation: bool = False  # its text needs brackets within another


class Formula:
    """It is called as the function would be."""

    def __init__(
        self, code: Code, dialect: Dialect, given: Mapping[int, Any], closure: Sequence[Any], generation: int
    ) -> None:
        """`given` holds the constant parameters, by position."""
        if code.flags & _MORE_THAN_ARITHMETIC or code.keyword_only:
            raise UnreadableError("")
        self._code, self._closure, self._generation = code, closure, generation
        self._steps: list[Piece] = []
        self._stack: list[Piece] = []
        self._keywords: Sequence[str] = ()
        self._variables = {k: Piece(name) for k, name in enumerate(code.variables[: code.arguments])}
        self._parameters = [term for k, term in self._variables.items() if k not in given]
        self._variables |= {k: self._constant(value) for k, value in given.items()}
        try:
            self._result = self._follow(list(dialect.instructions(code.bytecode)))
        except (IndexError, KeyError, TypeError, ValueError) as error:  # it is another Python's
            raise UnreadableError("") from error
        self.text = f"{', '.join(term.text for term in self._parameters)} -> {self._result.text}"

    def __call__(self, *arguments: Any) -> Any:
        values = dict(zip(self._parameters, arguments, strict=True))
        for step in self._steps:
            assert step.compute
            values[step] = step.compute(*(values[operand] for operand in step.operands))
        return values[self._result]

    def _follow(self, instructions: Sequence[tuple[str, int]]) -> Piece:
        for name, argument in instructions[:-1]:
            if "," in name:  # two in one
                for part, own in zip(name.split(","), divmod(argument, 16)):
                    self._instruction(part, own)
            else:
                self._instruction(name, argument)
        name, argument = instructions[-1]
        if name == "RETURN_CONST":
            self._instruction("LOAD_CONST", argument)
        if name not in ("RETURN_VALUE", "RETURN_CONST") or len(self._stack) != 1:
            raise UnreadableError("")
        return self._pop(1)[0]

    def _instruction(self, name: str, argument: int) -> None:
        name = BINARY_OPS[argument] if name == "BINARY_OP" else name
        if name == "STORE_FAST":
            [self._variables[argument]] = self._pop(1)
        elif name == "ROT_TWO":
            self._stack += self._pop(2)[::-1]
        elif name == "KW_NAMES":
            self._keywords = self._code.constants[argument]
        elif name == "UNPACK_SEQUENCE":
            [whole] = self._pop(1)
            self._stack += [self._indexed(whole, self._constant(k)) for k in reversed(range(argument))]
        elif name != "NOP":
            self._stack.append(self._loaded(name, argument) if name.startswith("LOAD") else self._made(name, argument))

    def _loaded(self, name: str, argument: int) -> Piece:
        code = self._code
        if name == "LOAD_FAST":
            return self._variables[argument]
        if name == "LOAD_GLOBAL":
            return Piece(code.names[argument], is_a_name=True)
        if name == "LOAD_ATTR":
            return self._attribute(self._stack.pop(), code.names[argument])
        if name == "LOAD_DEREF":  # counted among the variables
            argument -= len(code.variables) - len(self._closure)
        if argument < 0:
            raise UnreadableError("")
        if name == "LOAD_SMALL_INT":
            return self._constant(argument)
        return self._constant((code.constants if name == "LOAD_CONST" else self._closure)[argument])

    def _made(self, name: str, argument: int) -> Piece:
        if name in functions.OPERATORS:
            left, right = self._pop(2)
            text = f"{_enclosed(left)} {name.replace('div', '/')} {_enclosed(right)}"
            return self._step(text, functions.OPERATORS[name], [left, right], is_an_operation=True)
        if name == "UNARY_NEGATIVE":
            [x] = self._pop(1)
            return self._step(f"-{_enclosed(x)}", operator.neg, [x], is_an_operation=True)
        if name == "[]":
            return self._indexed(*self._pop(2))
        if name.startswith("SLICE"):  # its number's two bits tell which bounds there are
            stop, start = (self._pop(1)[0] if int(name[-1]) & bit else self._constant(None) for bit in (2, 1))
            return self._indexed(self._pop(1)[0], self._slice([start, stop]))
        if name == "BUILD_SLICE":
            return self._slice(self._pop(argument))
        if name in ("BUILD_TUPLE", "BUILD_LIST"):
            return self._sequence(tuple if name == "BUILD_TUPLE" else list, self._pop(argument))
        if name == "LIST_EXTEND":  # how a list of constants is made
            first, rest = self._pop(2)
            return self._sequence(list, [*first.operands, *map(self._constant, rest.constant)])
        return self._called(name, argument)

    def _called(self, name: str, count: int) -> Piece:
        if name == "OLD_CALL":  # each keyword stands before its value
            named, count = divmod(count, 256)
            pairs = self._pop(2 * named)
            self._keywords, count = [term.constant for term in pairs[::2]], count + named
            self._stack += pairs[1::2]
        elif name == "CALL_KW":
            self._keywords = self._stack.pop().constant
        elif name != "CALL":
            raise UnreadableError("")
        operands, callee = self._pop(count), self._stack.pop()
        keywords, self._keywords = [_text(each) for each in self._keywords], ()
        if not callee.is_a_name or len(keywords) > count:
            raise UnreadableError("")
        function, plain = functions.function(callee.text, self._generation), count - len(keywords)
        texts = [term.text for term in operands[:plain]] + [f"{k}={x.text}" for k, x in zip(keywords, operands[plain:])]

        def call(*values: Any) -> Any:
            return function(*values[:plain], **dict(zip(keywords, values[plain:])))

        return self._step(f"{callee.text}({', '.join(texts)})", call, operands)

    def _attribute(self, owner: Piece, name: str) -> Piece:
        if owner.is_a_name:
            return Piece(f"{owner.text}.{name}", is_a_name=True)
        if name not in ("shape", "dtype"):
            raise UnreadableError(f"uses {owner.text}.{name}")
        return self._step(f"{_enclosed(owner)}.{name}", operator.attrgetter(name), [owner])

    def _indexed(self, x: Piece, index: Piece) -> Piece:
        is_a_tuple = index.text.startswith("(") and not index.is_an_operation
        inner = index.text[1:-1] if is_a_tuple else index.text
        return self._step(f"{_enclosed(x)}[{inner}]", operator.getitem, [x, index])

    def _slice(self, bounds: Sequence[Piece]) -> Piece:
        texts = ["" if bound.text == "None" else bound.text for bound in bounds]
        return self._step(":".join(texts if texts[2:] != [""] else texts[:2]), slice, bounds)

    def _sequence(self, kind: type, items: Sequence[Piece], constant: Any = None) -> Piece:
        inner = ", ".join(item.text for item in items)
        term = self._step(f"({inner})" if kind is tuple else f"[{inner}]", lambda *values: kind(values), items)
        term.constant = constant
        return term

    def _constant(self, value: Any) -> Piece:
        if isinstance(value, tuple | list):
            return self._sequence(type(value), [*map(self._constant, value)], value)
        if isinstance(value, slice):
            return self._slice([*map(self._constant, (value.start, value.stop, value.step))])
        value = _text(value) if isinstance(value, bytes) else value  # Python 2's text
        if not (value is None or value is Ellipsis or isinstance(value, int | float | str)):
            raise UnreadableError("")
        term = self._step("..." if value is Ellipsis else repr(value), lambda: value, ())
        term.constant = value
        return term

    def _step(
        self, text: str, compute: Callable[..., Any], operands: Sequence[Piece], is_an_operation: bool = False
    ) -> Piece:
        if len(self._steps) > _MOST_STEPS:
            raise UnreadableError("is too long")
        text = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]} ..."
        self._steps.append(Piece(text, compute, operands, is_an_operation=is_an_operation))
        return self._steps[-1]

    def _pop(self, count: int) -> list[Piece]:
        """Values, in order. A global name must be a known constant."""
        terms = [self._stack.pop() for _ in range(count)][::-1]
        for position, term in enumerate(terms):
            if term.is_a_name and functions.usual_name(term.text) not in functions.CONSTANTS:
                raise UnreadableError(f"uses {term.text}, whose value is not in the file")
            if term.is_a_name:
                terms[position] = self._constant(functions.CONSTANTS[functions.usual_name(term.text)])
        return terms


def _enclosed(term: Piece) -> str:
    return f"({term.text})" if term.is_an_operation or term.text.startswith("-") else term.text


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
