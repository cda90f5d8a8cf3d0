"""The dataflow form that every stage after translation works on: pure, immutable, shared values."""

from rewriter._ir import ops  # noqa: F401  (first, since the definitions and their helpers refer to each other)
