import gzip
from itertools import count

import pytest

from dkplm.graph.writer.build import build_graph


@pytest.fixture(scope="session")
def write(tmp_path_factory):
    """Writes a file in a fresh folder, or beside another."""

    def write(text, name="input.tsv", beside=None):
        path = (beside.parent if beside else tmp_path_factory.mktemp("files")) / name
        path.write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
        return path

    return write


@pytest.fixture(scope="session")
def make(tmp_path_factory, write):
    """Builds a graph from a path, a TSV's text, or a list of triples."""
    folder, numbers = tmp_path_factory.mktemp("graphs"), count()

    def make(source, **options):
        if isinstance(source, list):
            options.setdefault("columns", ["head", "relation", "tail"])
            source = "".join("\t".join(triple) + "\n" for triple in source)
        return build_graph(
            [write(source) if isinstance(source, str) else source], folder / str(next(numbers)), **options
        )

    return make
