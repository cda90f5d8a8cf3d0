"""TensorFlow's table of ops: the kind of each, and rules for those that no common one fits."""
