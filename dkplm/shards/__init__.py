"""WebDataset shards of linked text with its subgraphs: the stored format, its reader and its writer."""
