"""A trained model in memory, which prediction, explanation and the transformers integration share."""
