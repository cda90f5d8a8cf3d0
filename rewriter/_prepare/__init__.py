"""Decisions on the source graph: it is cut to its interface, pinned to inference, and freed of variables."""
