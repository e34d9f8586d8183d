"""The benchmarks. `python -m benchmarks.NAME` runs one, whichever of speed/, quality/ and scale/ holds it."""

from pathlib import Path

__path__ += [str(Path(__file__).with_name(kind)) for kind in ("speed", "quality", "scale")]
