"""The saved graph in TensorFlow itself. It shares no logic with lifting, folding or emit."""
