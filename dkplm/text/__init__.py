"""Corpus readers, documents and their mentions, the linker and token alignment."""
