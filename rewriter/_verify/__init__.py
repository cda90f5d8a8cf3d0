"""TensorFlow runs the source and onnxruntime the result. No logic is shared with lifting, folding or emit."""
