"""Fits or imports a graph's vectors, and scores them on held-out triples."""
