"""Tables of names: labels with their aliases, and Wikipedia titles."""

import logging
import re
from collections.abc import Container, Iterator

from dkplm.core.errors import DkplmError, RecordError, StrPath, excerpt
from dkplm.core.progress import progress
from dkplm.core.tables import Table, header_key, read_table
from dkplm.graph.readers.facts import NamePairs
from dkplm.graph.store import normalise_title

log = logging.getLogger(__name__)

_THINGS = ("entity", "relation", "property", "item", "node", "wikidata")
ID_WORDS = ("id", "qid", "pid", *(f"{thing}id" for thing in _THINGS), *_THINGS, "identifier", "uri", "iri")
LABEL_WORDS = ("label", "name", *(thing + word for thing in _THINGS for word in ("label", "name")))
TITLE_WORDS = ("title", "wikipediatitle", "pagetitle", "page", "article", "anchor")
_ALIAS_WORD = re.compile(r"(alias(es)?|synonyms?|altlabels?|othernames?)\d*")
CLEAR_LEAD = 1000
"""Rows by which one column must lead the other in holding the graph's ids, for the rest of the file not to matter."""


def read_labels(path: StrPath, ids: Container[str], labels: NamePairs, aliases: NamePairs | None = None) -> None:
    """Reads rows of id, label and any aliases, or of name and id."""
    for identifier, (label, *others) in _named(path, ids, (*LABEL_WORDS, *TITLE_WORDS), usual_id_column=0):
        labels.add(identifier, label)
        if aliases is not None:
            for alias in others:
                aliases.add(identifier, alias)


def read_titles(path: StrPath, ids: Container[str], titles: NamePairs) -> None:
    """Reads rows of title and id, in either order."""
    for identifier, names in _named(path, ids, (*TITLE_WORDS, *LABEL_WORDS), usual_id_column=1):
        titles.add(identifier, normalise_title(names[0]))


def _named(
    path: StrPath, ids: Container[str], name_words: tuple[str, ...], usual_id_column: int
) -> Iterator[tuple[str, list[str]]]:
    """The id and the distinct names of each row that names something in the graph."""
    words = (*ID_WORDS, *name_words)
    table = read_table(path, words, min_matches=2)
    name_column = table.column(*name_words)
    id_column = _id_column(path, read_table(path, words, min_matches=2), ids, usual_id_column)
    header = [header_key(cell) for cell in table.header or ()]
    if name_column is None or name_column == id_column:
        name_column = int(id_column == 0)
    # Under a header, a column such as "description" holds no names. Aliases may run on past its end.
    skipped = {id_column, name_column} | {at for at, key in enumerate(header) if not _ALIAS_WORD.fullmatch(key)}
    has_aliases = id_column == 0 or any(map(_ALIAS_WORD.fullmatch, header))
    used = rows = 0
    with progress(f"Reading {path}", unit=" rows") as bar:
        for line, cells in table.rows:
            rows += 1
            bar.update()
            if len(cells) == 1 and cells[0] not in ids and cells[0].split()[-1 if id_column else 0] in ids:
                cause = f"found no {table.separator!r} between the id and the name in {excerpt(cells[0])}. Add it."
                raise RecordError(path, f"line {line}", cause)
            if len(cells) > id_column and cells[id_column] in ids:
                others = (cell for at, cell in enumerate(cells) if has_aliases and at not in skipped)
                if names := [name for name in dict.fromkeys([*cells[name_column : name_column + 1], *others]) if name]:
                    used += 1
                    yield cells[id_column], names
    if not used:
        raise DkplmError(f"{path}: holds ids and no names. Each row needs both, with a tab between them.")
    if used < rows:
        log.info("%s: %s of its %s rows name something in the graph.", path, f"{used:,}", f"{rows:,}")


def _id_column(path: StrPath, table: Table, ids: Container[str], usual: int) -> int:
    """The column that holds the graph's ids: the one that the header names, or else whichever has more of them."""
    named = table.column(*ID_WORDS)
    usual = usual if named is None else named
    hits = dict.fromkeys([usual, *range(len(table.header) if table.header else 2)], 0)
    first = None
    for _, cells in table.rows:
        first = first or cells
        for column in hits:
            hits[column] += len(cells) > column and cells[column] in ids
        most, second, *_ = sorted(hits.values(), reverse=True)
        if most - second > CLEAR_LEAD:
            break
    if not any(hits.values()):
        found = f"its first row is {excerpt(first)}" if first else "it is empty"
        raise DkplmError(
            f"{path}: names none of the ids in the triples ({found}). "
            "Each row needs an id, spelled as in the triples, and a name, with a tab between them."
        )
    return max(hits, key=hits.__getitem__)
