"""Cutting text into hashed words, and finding the phrases of a dictionary among them."""
