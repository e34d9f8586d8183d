"""Readers of the field's graph formats."""

from collections.abc import Sequence
from pathlib import Path

from dkplm.core.errors import DkplmError, StrPath
from dkplm.core.files import content_suffix
from dkplm.graph.readers.facts import Facts
from dkplm.graph.readers.ntriples import read_ntriples
from dkplm.graph.readers.openke import is_openke, read_openke
from dkplm.graph.readers.tabular import read_delimited, read_parquet
from dkplm.graph.readers.wikidata import read_wikidata_json

_CURES = {
    **dict.fromkeys(
        [".ttl", ".n3", ".nq", ".trig", ".rdf", ".owl", ".xml", ".jsonld"], "Convert it to N-Triples (.nt)."
    ),
    **dict.fromkeys([".xlsx", ".xls", ".ods"], "Save it as CSV."),
}


def read_facts(paths: Sequence[StrPath], *, columns: Sequence[str] = (), language: str = "en") -> Facts:
    """The triples of all the files, and any names that come with them. A file's suffix says what it is."""
    if not paths:
        raise DkplmError("no triples were given. Name at least one file.")
    if missing := [path for path in paths if not Path(path).exists()]:
        raise DkplmError(f"{missing[0]}: no such file. Check the path.")
    facts = Facts()
    for path in map(Path, paths):
        suffix = content_suffix(path)
        before = len(facts) + facts.skipped.total()
        if is_openke(path):
            read_openke(path, facts)
        elif suffix in (".parquet", ".pq") or path.name.lower().endswith(".parquet.gzip"):
            read_parquet(path, facts, columns)
        elif suffix in (".json", ".jsonl", ".ndjson"):
            read_wikidata_json(path, facts, language.lower())
        elif suffix == ".nt":
            read_ntriples(path, facts, language.lower())
        elif suffix in _CURES:
            raise DkplmError(f"{path}: we do not read triples from {suffix} files. {_CURES[suffix]}")
        else:
            read_delimited(path, facts, columns)
        if len(facts) + facts.skipped.total() == before:
            raise DkplmError(f"{path}: holds no triples. Name a file with a head, a relation and a tail on each row.")
    if not len(facts):
        found = ", ".join(f"{count:,} {cause}" for cause, count in facts.skipped.items())
        raise DkplmError(f"{paths[0]}: no statement joins two entities (skipped: {found}). Add a file with some.")
    return facts
