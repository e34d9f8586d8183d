"""The S-GNN aggregation: an attention-weighted sum over the edges of each node."""
