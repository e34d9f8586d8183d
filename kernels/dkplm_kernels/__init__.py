"""The S-GNN aggregation: Triton kernels and their PyTorch reference."""
