"""Readers of the field's graph formats."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from dkplm.core.errors import DkplmError, StrPath
from dkplm.data.files import check_readable
from dkplm.data.tables import TableFormat
from dkplm.graph.readers.facts import Facts
from dkplm.graph.readers.formats import detect_format
from dkplm.graph.readers.obo import read_obo, read_obographs
from dkplm.graph.readers.openke import read_openke
from dkplm.graph.readers.options import ReadOptions
from dkplm.graph.readers.rdf import read_rdf
from dkplm.graph.readers.tabular import read_triple_table
from dkplm.graph.readers.umls import read_umls
from dkplm.graph.readers.wikidata import read_wikidata_json

_READERS = {
    **dict.fromkeys(get_args(TableFormat), read_triple_table),
    "openke": read_openke,
    "wikidata": read_wikidata_json,
    "obo": read_obo,
    "obographs": read_obographs,
    "umls": read_umls,
}


def read_file(path: Path, facts: Facts, options: ReadOptions) -> None:
    """Adds one file's triples and names."""
    found = detect_format(path) if options.format == "auto" else options.format
    _READERS.get(found, read_rdf)(path, facts, replace(options, format=found, language=options.language.lower()))


def read_facts(paths: Sequence[StrPath], options: ReadOptions | None = None) -> Facts:
    """The triples of all the files, and any names that come with them."""
    if not paths:
        raise DkplmError("no triples were given. Name at least one file.")
    for path in paths:
        check_readable(path)
    facts = Facts()
    for path in paths:
        before = len(facts) + facts.skipped.total() + facts.count_names()
        read_file(Path(path), facts, options or ReadOptions())
        if len(facts) + facts.skipped.total() + facts.count_names() == before:
            raise DkplmError(f"{path}: holds no triples. Name a file with a head, a relation and a tail on each row.")
    if not len(facts):
        found = ", ".join(f"{count:,} {cause}" for cause, count in facts.skipped.items()) or "nothing"
        raise DkplmError(f"{paths[0]}: no statement joins two entities (skipped: {found}). Add a file with some.")
    return facts
