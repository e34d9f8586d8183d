"""Readers of the field's graph formats."""

from collections.abc import Sequence

from dkplm.core.errors import DkplmError, StrPath
from dkplm.graph.facts import Facts
from dkplm.graph.readers.tabular import read_delimited


def read_facts(paths: Sequence[StrPath], *, columns: Sequence[str] = (), language: str = "en") -> Facts:
    """The triples of all the files, and any names that come with them."""
    facts = Facts()
    for path in paths:
        read_delimited(path, facts, columns)
        if not len(facts):
            raise DkplmError(f"{path}: holds no triples.")
    return facts
