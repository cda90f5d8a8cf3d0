"""Names that must not clash."""

from collections.abc import Container


def unused(wish: str, taken: Container[str]) -> str:
    while wish in taken:
        wish += "_"
    return wish
