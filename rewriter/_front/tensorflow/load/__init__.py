"""Any supported file becomes one networkx graph of TensorFlow nodes, without importing TensorFlow."""
