"""The bytecode of each Python version, as far as straight-line arithmetic needs it. A file does not name its own."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from rewriter._front.keras.lambdas.marshalled import UnreadableError

_FIRST_WITH_AN_ARGUMENT = 90  # before Python 3.6


class Dialect(NamedTuple):
    versions: str
    layout: str
    opcodes: str  # NAME=number. After a plus sign comes the number of empty words that follow the instruction.
    has_words: bool = True  # every instruction takes two bytes
    flagged: tuple[str, ...] = ()  # the instructions whose argument has a flag in its lowest bit

    def instructions(self, bytecode: bytes) -> Iterator[tuple[str, int]]:
        table = {}
        for entry in self.opcodes.split():
            name, _, numbers = entry.partition("=")
            opcode, _, caches = numbers.partition("+")
            table[int(opcode)] = name, 2 * int(caches or 0)
        place = 0
        while place < len(bytecode):
            if bytecode[place] not in table:
                raise UnreadableError("")
            name, gap = table[bytecode[place]]
            end = place + (2 if self.has_words else 3 if bytecode[place] >= _FIRST_WITH_AN_ARGUMENT else 1)
            if end + gap > len(bytecode) or any(bytecode[end : end + gap]):
                raise UnreadableError("")
            yield name, int.from_bytes(bytecode[place + 1 : end], "little") >> (name in self.flagged)
            place = end + gap


_OLD_FIELDS = "LOCALS STACK FLAGS bytecode constants names variables free cells file name LINE lines"
_FROM_3_0, _FROM_3_8 = f"ARGUMENTS KEYWORD_ONLY {_OLD_FIELDS}", f"ARGUMENTS POSITIONAL KEYWORD_ONLY {_OLD_FIELDS}"
_FROM_3_11 = """ARGUMENTS POSITIONAL KEYWORD_ONLY STACK FLAGS bytecode constants names variables kinds file name
    qualified LINE lines handlers"""

_UNTIL_3_12 = """NOP=9 LOAD_CONST=100 LOAD_FAST=124 STORE_FAST=125 BUILD_TUPLE=102 BUILD_LIST=103 BUILD_SLICE=133
    UNARY_NEGATIVE=11 RETURN_VALUE=83"""
_UNTIL_3_10 = f"""{_UNTIL_3_12} LOAD_FREE=136 LOAD_GLOBAL=116 LOAD_ATTR=106 UNPACK_SEQUENCE=92 []=25 +=23 -=24 *=20 /=27
    //=26 **=19 +=55 -=56 *=57 /=29 ROT_TWO=2"""
_WORDS = f"{_UNTIL_3_10} @=16 CALL=131 CALL_KW=141 LOAD_ATTR=160 CALL=161"
_3_11_AND_3_12 = f"""{_UNTIL_3_12} NOP=151 NOP=2 NOP=149 LOAD_DEREF=137 KW_NAMES=172 LIST_EXTEND=162
    UNPACK_SEQUENCE=92+1 BINARY_OP=122+1"""

DIALECTS = (
    Dialect(
        "2.7",
        f"ARGUMENTS {_OLD_FIELDS}",
        f"{_UNTIL_3_10} OLD_CALL=131 div=21 div=58 SLICE_0=30 SLICE_1=31 SLICE_2=32 SLICE_3=33",
        has_words=False,
    ),
    Dialect("3.5", _FROM_3_0, f"{_UNTIL_3_10} @=16 OLD_CALL=131", has_words=False),
    Dialect("3.6 or 3.7", _FROM_3_0, _WORDS),
    Dialect("3.8 to 3.10", _FROM_3_8, f"{_WORDS} LIST_EXTEND=162"),
    Dialect(
        "3.11",
        _FROM_3_11,
        f"{_3_11_AND_3_12} NOP=166+1 LOAD_GLOBAL=116+5 LOAD_ATTR=106+4 LOAD_ATTR=160+10 CALL=171+4 []=25+4",
        flagged=("LOAD_GLOBAL",),
    ),
    Dialect(
        "3.12",
        _FROM_3_11,
        f"{_3_11_AND_3_12} LOAD_GLOBAL=116+4 LOAD_ATTR=106+9 CALL=171+3 []=25+1 SLICE_3=26 RETURN_CONST=121",
        flagged=("LOAD_GLOBAL", "LOAD_ATTR"),
    ),
    Dialect(
        "3.13",
        _FROM_3_11,
        """NOP=30 NOP=149 NOP=34 NOP=62 LOAD_CONST=83 LOAD_FAST=85 LOAD_FAST,LOAD_FAST=88 STORE_FAST=110
        STORE_FAST,LOAD_FAST=111 STORE_FAST,STORE_FAST=112 LOAD_DEREF=84 LOAD_GLOBAL=91+4 LOAD_ATTR=82+9 CALL=53+3
        CALL_KW=57 BUILD_TUPLE=52 BUILD_LIST=47 BUILD_SLICE=50 LIST_EXTEND=81 UNPACK_SEQUENCE=117+1 []=5+1 SLICE_3=4
        BINARY_OP=45+1 UNARY_NEGATIVE=42 RETURN_VALUE=36 RETURN_CONST=103""",
        flagged=("LOAD_GLOBAL", "LOAD_ATTR"),
    ),
    Dialect(
        "3.14",
        _FROM_3_11,
        """NOP=27 NOP=128 NOP=33 NOP=60 LOAD_CONST=82 LOAD_SMALL_INT=94 LOAD_FAST=84 LOAD_FAST=86 LOAD_FAST,LOAD_FAST=89
        LOAD_FAST,LOAD_FAST=87 STORE_FAST=112 STORE_FAST,LOAD_FAST=113 STORE_FAST,STORE_FAST=114 LOAD_DEREF=83
        LOAD_GLOBAL=92+4 LOAD_ATTR=80+9 CALL=52+3 CALL_KW=55+3 BUILD_TUPLE=51 BUILD_LIST=46 BUILD_SLICE=49
        LIST_EXTEND=79 UNPACK_SEQUENCE=119+1 SLICE_3=1 BINARY_OP=44+5 UNARY_NEGATIVE=41 RETURN_VALUE=35""",
        flagged=("LOAD_GLOBAL", "LOAD_ATTR"),
    ),
)

# By the argument of BINARY_OP. Those from 13 to 25 work in place.
BINARY_OPS = {0: "+", 2: "//", 4: "@", 5: "*", 8: "**", 10: "-", 11: "/", 13: "+", 18: "*", 23: "-", 24: "/", 26: "[]"}
