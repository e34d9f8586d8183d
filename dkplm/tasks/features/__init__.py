"""From rows to the model's inputs: links, tokens, windows and batches."""
