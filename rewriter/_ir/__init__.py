"""The dataflow form that every stage after translation works on: pure, immutable, shared values."""
