"""Using a trained model from Python: predictions, embeddings and explanations, and the demo."""
