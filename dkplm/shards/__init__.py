"""WebDataset shards of linked text with its subgraphs: writing them, and feeding them to the model."""
