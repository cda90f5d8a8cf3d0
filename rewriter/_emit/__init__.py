"""Values become an ONNX model: recurrences and rules are lowered, and then each op writes itself."""
