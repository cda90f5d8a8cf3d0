"""What a file meant to the Keras that wrote it. `meanings.py` is the table, and tests/zoo measures it."""
