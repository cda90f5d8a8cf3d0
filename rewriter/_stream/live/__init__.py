"""--stream: a program on whole signals becomes one on chunks, which gives the same results."""
