"""The front end's reference runs the source, and onnxruntime the result."""
