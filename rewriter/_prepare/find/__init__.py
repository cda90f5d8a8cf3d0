"""Where the model lies in a graph that names no interface, or that still holds its training."""
