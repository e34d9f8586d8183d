"""The whole pipeline on a small sample."""
