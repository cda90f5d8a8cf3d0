"""A Lambda layer's function is read as data, if it is straight-line arithmetic. Its bytecode never runs."""
