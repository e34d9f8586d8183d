"""Linear layers: those that open a residual branch on a GPU, and fp32 ones on a CPU."""
