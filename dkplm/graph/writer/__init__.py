"""Builds a stored graph from what the readers gather."""
