"""TFLite files. A Flex op is one of TensorFlow's, and is lowered by TensorFlow's table."""
