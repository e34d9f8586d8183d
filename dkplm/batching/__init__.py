"""Collation, sample order and the loader, for any job."""
