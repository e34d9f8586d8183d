"""What makes transformers' Auto classes, pipelines and padded inputs work with the model."""
