"""Corpus readers, documents and their mentions, and token alignment."""
