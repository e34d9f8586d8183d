"""Choosing among the entities that a span may name."""
