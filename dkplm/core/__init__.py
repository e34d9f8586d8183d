"""Errors, atomic writes, fingerprints, locks and workers, which every other package builds on."""
