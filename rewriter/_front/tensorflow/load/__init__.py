"""Any of TensorFlow's files becomes a source graph, without importing TensorFlow."""
