"""Bias, dropout, residual connection and LayerNorm in one pass."""
