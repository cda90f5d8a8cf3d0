"""The source graph is cut to its interface, pinned to inference, and freed of variables."""
