"""Files of names: labels with their aliases, and Wikipedia titles."""

import logging
import re
from collections import ChainMap
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from dkplm.core.errors import DkplmError, excerpt
from dkplm.core.progress import tracked
from dkplm.data.columns import cell_at, names_among
from dkplm.data.records import header_key
from dkplm.data.rows import Table
from dkplm.data.tables import TableFormat, read_table
from dkplm.graph.options import GraphFormat, ReadOptions
from dkplm.graph.readers import detect_format, kgtk, read_file
from dkplm.graph.readers.entity_columns import (
    LABEL_KINDS,
    TITLE_KINDS,
    NameColumns,
    ValueColumns,
    id_column_at,
    name_columns,
)
from dkplm.graph.readers.facts import MAX_DESCRIPTION_LENGTH, Facts, NamePairs, Names
from dkplm.graph.readers.headers import KINDS, OTHER_WORDS, columns_of, keys_of, neo4j_parts, plain_key
from dkplm.graph.readers.tabular import by_header
from dkplm.graph.store import normalise_title

log = logging.getLogger(__name__)

CLEAR_LEAD = 1000
"""Rows by which one column must lead the other in holding the graph's ids, for the rest of the file not to matter."""


@dataclass(frozen=True, kw_only=True)
class NameFiles:
    """The files of one flag, such as --labels."""

    kind: str
    """One of "label", "relation-label" and "title"."""
    paths: Sequence[Path]
    columns: Sequence[str]
    """The user's choice of the id's column, the name's and any aliases'."""

    @property
    def option(self) -> str:
        return f"--{self.kind}-columns"

    def lists_in(self, names: Names) -> list[NamePairs]:
        """Where the first name of a row goes, where the others go, and where a relation's description goes."""
        if self.kind == "title":
            return [names.titles, NamePairs()]
        if self.kind == "label":
            return [names.labels, names.aliases]
        return [names.relation_labels, names.relation_aliases, names.relation_descriptions]


def read_names(files: NameFiles, facts: Facts, names: Names, options: ReadOptions) -> None:
    """Adds the names that the files give to the ids in `facts`. `options.format` is that of these files."""
    ids: Container[str] = (
        ChainMap[str, Any](facts.entities, facts.first_types) if facts.ids == "typed" else facts.entities
    )
    if files.kind == "relation-label":
        ids = {*facts.relations, *facts.values.attributes}
    for path in files.paths:
        found: GraphFormat = detect_format(path) if options.format == "auto" else options.format
        own = Facts()
        if found in get_args(TableFormat):
            table = _open(path, replace(options, format=found), files, ids)
            facts.skipped.update(table.left_out)
            if files.columns or not (places := by_header(replace(table, key=plain_key))):
                _read_rows(table, files, ids, facts, names, options.bars)
                continue
            table.report("a row for each name", **dict(zip(("id", "kind", "name"), places, strict=True)))
            for _, cells in table.rows():
                kgtk.add_literals(own, [cell_at(cells, at) for at in places], options.language.lower())
        else:
            read_file(path, own, replace(options, format=found, columns=(), relation_columns=()))
        sources = [files.lists_in(source) for source in (own.names, own.neutral_names)]
        if has_values := files.kind == "label" and len(own.values):
            facts.values.extend(own.values)
            facts.fallback_names.relation_labels.extend(own.fallback_names.relation_labels)
        if files.kind == "label":
            facts.fallback_names.labels.extend(own.fallback_names.labels)
        if not (has_values or any(pairs.has_any(ids) for source in sources for pairs in source)):
            raise DkplmError(
                f"{path}: has no {files.kind} in --language {options.language} for any id of the graph. "
                "Check the language, and that ids are spelled as in the triples."
            )
        for source in sources:
            for into, pairs in zip(files.lists_in(names), source, strict=True):
                into.extend(pairs)


def _open(path: Path, options: ReadOptions, files: NameFiles, ids: Container[str]) -> Table:
    """The table, with a header if two cells are known words, or if a first row with no id looks like one."""
    asked = set(map(plain_key, names_among(files.columns)))
    words = {*KINDS, *asked, "node1", "node2", "subject", "predicate", "object"}
    words |= {"description"} if files.kind == "relation-label" else set()

    def known(cells: list[str]) -> int:
        return count if (count := len(words & keys_of(cells, asked))) > 1 else 0

    table = read_table(path, known, format=options.format, format_option="--label-format", select=options)
    table = replace(table.with_every_key(), key=lambda cell: header_key(*keys_of([cell], asked)))
    first = table.header or table.first
    has_id = any(cell in ids and not columns_of([cell], "id", "name", "label", "alias") for cell in first)
    if table.header and table.top:
        # A row such as (P1476, title, name) is data too, even if the graph lacks its id.
        shapes = {re.sub(r"\d+", "0", cells[0]) for cells in (first, table.first)}
        has_id |= len(shapes) == 1 and "0" in shapes.pop()
    if table.header and has_id and not asked and "node1" not in first:
        return table.without_header()
    if table.header or has_id or not first:
        return table
    # The row names nothing in the graph, so nothing is lost by taking it for a header, which then decides or asks.
    below = table.sample[1:]
    is_only_stranger = bool(below) and all(len(cells) <= len(first) and cells[0] in ids for cells in below)
    has_word = columns_of(first[:1], "id", "other id") or columns_of(first, "alias", *OTHER_WORDS)
    is_header = has_word or (is_only_stranger and len(first) > 2 and not any(map(str.isdigit, first[0])))
    return table.with_header() if is_header else table


def _read_rows(table: Table, files: NameFiles, ids: Container[str], facts: Facts, names: Names, bars: str) -> None:
    if len(files.columns) == 1:
        raise DkplmError(f"{files.option} takes the id's column and then the name's. Give at least those two.")
    id_column = table.resolve(files.columns[0], files.option) if files.columns else _id_column(table, files, ids)
    kinds = TITLE_KINDS if (is_title := files.kind == "title") else LABEL_KINDS
    described = columns_of(table.header, "description")[:1] if files.kind == "relation-label" else []
    # Neo4j's headers say what each column is, so one that is left over is no name.
    required = is_title or not (described or (table.header and neo4j_parts(table.header[id_column])[1]))
    asked = files.columns[1:]
    columns = name_columns(table, id_column, asked, files.option, kinds=kinds, required=required, taken=described)
    named = range(table.width) if files.kind != "label" else [columns.label, *columns.aliases]
    values, own = ValueColumns(table, id_column, named, bars), id_column_at(table, id_column)
    typed = own.within(facts)
    if is_title:
        others = [at for at in range(table.width) if at != id_column]
        title = [*columns.aliases, *others][0] if columns.label is None else columns.label
        columns = NameColumns(id=id_column, label=title)
        table.report(id=id_column, title=title)
    else:
        table.report(**columns.roles(table.width), description=described, values=list(values.columns))
    labels, aliases, *_ = files.lists_in(names)
    used, rows, widest = 0, 0, table.width if table.header and columns.open_from is None else None
    for number, cells in tracked(table.rows(), f"Reading {table.path}", "rows"):
        rows += 1
        if len(cells) == 1 and cells[0] not in ids and cells[0].split()[-1 if id_column else 0] in ids:
            raise table.error(number, f"the id and the name share one cell, {excerpt(cells[0])}. Separate them.")
        if len(cells) <= id_column or cells[id_column] not in ids:
            continue
        thing = cells[id_column] if files.kind == "relation-label" else typed.known_entity(cells, facts)
        if files.kind == "relation-label" or thing in facts.entities:
            if widest and len(cells) > widest:
                raise table.error(number, table.too_wide(cells, widest))
            if files.kind == "label":
                own.refuse_namesake(thing, cells, columns.label, facts, among="labels")
            if is_title and len(cells) > title:
                cells[title] = normalise_title(cells[title])
            if description := described and cell_at(cells, described[0]):
                names.relation_descriptions.add(thing, description[:MAX_DESCRIPTION_LENGTH])
                # Some tables give a relation's name under that header.
                facts.fallback_names.relation_labels.add(thing, description * (len(description.split()) < 6))
            used += columns.add(thing, cells, labels, aliases) | values.add(thing, cells, facts) | bool(description)
    if not used:
        types = " The graph's ids are TYPE:ID, so a column `type` must say which is meant." * (facts.ids == "typed")
        raise table.fault(
            "has no names for the graph's ids. Each row needs an id and a name in cells of their own. "
            f"If they are in other columns, give {files.option}.{types}"
        )
    if used < rows:
        log.info("%s: %s of its %s rows name something in the graph.", table.path, f"{used:,}", f"{rows:,}")


def _id_column(table: Table, files: NameFiles, ids: Container[str]) -> int:
    """The column that the header names for ids, if it holds the graph's. Otherwise the only one that holds them."""
    usual = int(files.kind == "title" and not table.header)
    label = columns_of(table.header, *LABEL_KINDS)[:1]
    every = sorted(range(table.width if table.header else 2), key=lambda at: at != usual)
    for candidates in (columns_of(table.header, "id"), columns_of(table.header, "other id"), every):
        if candidates and (fitting := _holding_ids(table, candidates, ids)):
            return table.only("id", fitting, files.option, lambda at: [at, *(label or [int(at == 0)])])
    found = f"its first row is {excerpt(table.first)}" if table.first else "it is empty"
    raise table.fault(
        f"names none of the ids in the triples ({found}). Each row needs an id, spelled as in the "
        f"triples, and a name, in cells of their own. If they are in later columns, give {files.option}."
    )


def _holding_ids(table: Table, candidates: list[int], ids: Container[str]) -> list[int]:
    """The columns that hold at least half as many of the ids as the best does."""
    hits, has_agreed = dict.fromkeys(candidates, 0), False
    for _, cells in table.rows():
        found = [at for at in candidates if at < len(cells) and cells[at] in ids]
        if len(found) > 1 and len({cells[at] for at in found}) == 1:
            # A name that equals its id speaks for neither column.
            has_agreed, candidates = True, [*found, *(at for at in candidates if at not in found)]
        elif found:
            for at in found:
                hits[at] += 1
            most, second, *_ = *sorted(hits.values(), reverse=True), 0
            if len(hits) == 1 or most - 2 * second > CLEAR_LEAD:
                break
    most = max(hits.values())
    return [at for at, count in hits.items() if 2 * count >= most] if most else candidates[:has_agreed]
