"""GraphDefs, checkpoints and SavedModels. Nothing outside this package knows a TensorFlow node."""
