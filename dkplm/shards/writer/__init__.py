"""Builds shards from a corpus."""
