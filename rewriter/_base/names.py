"""Names that must not clash."""

from collections.abc import Container


def unused(wish: str, taken: Container[str]) -> str:
    while wish in taken:
        wish += "_"
    return wish


def claimed(wish: str, taken: set[str]) -> str:
    """An unused name, which is then taken."""
    taken.add(name := unused(wish, taken))
    return name
