"""GraphDefs, checkpoints and SavedModels."""
