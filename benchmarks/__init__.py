"""The benchmarks. `python -m benchmarks.NAME` runs one, and `python -m benchmarks.tables` shows its figures."""
