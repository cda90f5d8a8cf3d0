"""ONNX files, whichever converter wrote them."""
