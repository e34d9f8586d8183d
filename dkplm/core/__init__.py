"""Errors, files, fingerprints and locks, which every other package builds on."""
