"""Recurrences, loops and rules become ONNX nodes here; tf2onnx converts the rest."""
