"""Tools for pattern authors: why a pattern does not match, and a small graph to try it on."""
