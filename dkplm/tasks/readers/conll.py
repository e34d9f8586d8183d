"""Tables of words and tags: a word on each line, as in CoNLL, or a sentence on each line."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice, pairwise
from typing import Any

from dkplm.core.errors import DkplmError, StrPath, excerpt
from dkplm.data.delimited import TableRow
from dkplm.data.files import read_lines
from dkplm.data.tables import Table, read_table
from dkplm.data.typed_tables import cell_text
from dkplm.tasks.options import TaskOptions
from dkplm.tasks.readers.memory import IN_MEMORY
from dkplm.tasks.readers.records import Record
from dkplm.tasks.readers.sources import open_table, place_in, structured
from dkplm.tasks.readers.tag_columns import NER_TAGS, SENTENCE_IDS, TAGS, TEXTS, WORDS, TagColumns, is_comment, items_of
from dkplm.tasks.readers.tags import TAGGED_WORD, check_tag, is_tag

_SAMPLE_ROWS = 5000
"""Enough to meet a tag other than O in a column of rare tags."""


def tagged_records(path: StrPath, options: TaskOptions, *, inherited: bool, labelled: bool) -> Iterator[Record]:
    """Each sentence of a table or, where no tags are needed and the file is prose, each line as a text."""
    may_be_prose = not labelled and options.format == "auto" and (inherited or not options.text_columns)
    columns = None
    if options.format != "lines":
        try:
            columns = TagColumns(_open(path, options))
        except DkplmError:
            # A file that cannot be opened at all fails again below, with the same message.
            if not may_be_prose or str(path).lower().endswith((".csv", ".xlsx", ".parquet")):
                raise
    if columns and not (may_be_prose and _is_prose(columns)):
        return _sentences(columns, options, inherited=inherited, labelled=labelled)
    table = read_table(path, format="lines")
    table.report()
    return (Record({"text": text}, place_in(table, number)) for number, [text] in table.rows)


def word_row_records(records: Iterator[Record], options: TaskOptions, *, labelled: bool) -> Iterator[Record]:
    """The sentences of records that each hold one word, as the rows of a data frame often do."""
    first = next(records)
    header = list(first.raw)
    cells = ([cell_text(record.raw.get(name)) for name in header] for record in chain([first], records))
    table = Table(path=first.place.file, format="parquet", header=header, first=[], sample=[], rows=enumerate(cells, 1))
    return _sentences(TagColumns(_resampled(table, table.rows)), options, inherited=True, labelled=labelled)


def _open(path: StrPath, options: TaskOptions) -> Table:
    asked = [name for name in (*options.text_columns, options.label_column) if name and not name.isdecimal()]
    table = open_table(path, [*WORDS, *TEXTS, *NER_TAGS, *TAGS, *asked], options.format, spaces=True)
    if table.header and any(is_tag(cell) and cell not in asked for cell in table.header):
        # The first word of the data is one such as "Text".
        table = open_table(path, (), options.format, spaces=True)
    if table.format == "spaces" and table.sample:
        # A quote mark is a word here, and never wraps a cell.
        lines = islice(read_lines(path), table.sample[0][0] - 1, None)
        return _resampled(
            table, ((number, re.findall(r"[^ \t]+", text)) for number, text in lines if text.strip(" \t"))
        )
    return _resampled(table, table.rows)


def _resampled(table: Table, rows: Iterator[TableRow]) -> Table:
    sample = list(islice(rows, _SAMPLE_ROWS))
    return replace(table, rows=chain(sample, rows), sample=sample, first=sample[0][1] if sample else [])


def _is_prose(columns: TagColumns) -> bool:
    table = columns.table
    if table.format in ("parquet", "xlsx") or (columns.tagged_share > 0.9 and _has_plain_tags(columns)):
        return False
    if table.header:
        # A sentence can hold a word such as "text".
        return table.format == "spaces" or not table.matching([*WORDS, *TEXTS]) or _is_sentence(table)
    if table.format != "spaces" and not table.guessed:
        return False
    # Bare words, one a line, have empty lines or marks between their sentences.
    words = [cells for _, cells in table.sample if not is_comment(cells)]
    has_ends = any(b - a > 1 for (a, _), (b, _) in pairwise(table.sample)) or ["."] in words
    return not has_ends or any(len(cells) > 1 for cells in words) or columns.holds_sentences(0)


def _has_plain_tags(columns: TagColumns) -> bool:
    """Whether some tag is unlike a word. Every line of a text could end in a word such as "B" or "e-mail"."""
    return any(
        re.search(r"\b(O|[BIESLUM][-_]\S*[A-Z/]\S*)\b", cell) for at in columns.tag_like for cell in columns.cells[at]
    )


def _is_sentence(table: Table) -> bool:
    return table.format != "tsv" and (table.skipped > 0 or any(len(name.split()) > 2 for name in table.header or ()))


def _sentences(columns: TagColumns, options: TaskOptions, *, inherited: bool, labelled: bool) -> Iterator[Record]:
    table = columns.table
    if not any(columns.cells):
        return iter(())
    words, tags = columns.choose(options, inherited=inherited, labelled=labelled)
    if columns.has_sentence_rows(words):
        extras = {name: at for name in ("id", "mentions") for at in table.matching([name])}
        table.report("a sentence a row", words=words, tags=tags, **extras)
        return (_sentence_row(table, number, cells, words, tags, extras) for number, cells in table.rows)
    ids, counters = columns.boundaries(words)
    if table.path != IN_MEMORY:
        table.report("a word a row", words=words, tags=tags, sentence_ids=ids, word_numbers=counters)
    return _word_rows(table, words, tags, ids, counters)


def _sentence_row(
    table: Table, number: int, cells: list[str], words: int, tags: int | None, extras: dict[str, int]
) -> Record:
    if len(cells) > table.width:
        raise table.error(number, f"has {len(cells)} cells where the table has {table.width} columns. Quote its text.")
    cells = cells + [""] * (table.width - len(cells))
    fields: dict[str, Any] = {name: structured(cells[at]) or None for name, at in extras.items()}
    text, given = cells[words], None if tags is None else items_of(cells[tags])
    is_split = isinstance(structured(text), list) or "\x02" in text or words in table.matching(WORDS)
    if is_split or (given is not None and len(given) == len(text.split())):
        fields["tokens"] = items_of(text)
    elif given is not None and len(given) == len(text) != len(TAGGED_WORD.findall(text)):
        fields["tokens"] = list(text)
    else:
        fields["text"] = text
    return Record(fields | {"tags": given}, place_in(table, number))


def _word_rows(table: Table, words: int, tags: int | None, ids: list[int], counters: list[int]) -> Iterator[Record]:
    """A sentence ends at an empty line, at a new sentence id, or where the words' numbers start again."""
    widths = [len(cells) for _, cells in table.sample]
    width = len(table.header) if table.header else max(sorted(set(widths)), key=widths.count)
    ends_at_gaps = not set(ids) & set(table.matching(SENTENCE_IDS))
    sentence: dict[str, Any] = {"tokens": [], "tags": None if tags is None else []}
    first, previous_line, previous = 0, 0, dict.fromkeys([*ids, *counters], "")
    for line, cells in table.rows:
        is_new, previous_line = ends_at_gaps and line > previous_line + 1, line
        if is_comment(cells) or "-DOCSTART-" in cells:
            # The next word then follows a gap.
            previous_line -= is_new or "-DOCSTART-" in cells
            continue
        cells = _aligned(cells, width, words, table.separator)
        for at, before in previous.items():
            if at < len(cells) and (cell := cells[at]):
                is_number = cell.isdecimal() and before.isdecimal()
                is_new |= cell != before if at in ids else is_number and int(cell) <= int(before)
                previous[at] = cell
        if is_new and sentence["tokens"]:
            yield Record(sentence, place_in(table, first))
            sentence = {"tokens": [], "tags": None if tags is None else []}
        if len(cells) <= max(words, tags or 0):
            raise table.error(line, f"has only {excerpt(table.separator.join(cells))}. Give a word and its tag.")
        first = first if sentence["tokens"] else line
        sentence["tokens"].append(cells[words])
        if tags is not None:
            sentence["tags"].append(check_tag(cells[tags], place_in(table, line))[0])
    if sentence["tokens"]:
        yield Record(sentence, place_in(table, first))


def _aligned(cells: list[str], width: int, words: int, separator: str) -> list[str]:
    """Rejoins a word that holds the separator, as "1,000" does, and splits a line that has spaces for its tabs."""
    if len(cells) == 1 < width and separator == "\t":
        return cells[0].split()
    if (extra := len(cells) - width) > 0 and separator not in ("\t", ""):
        return [*cells[:words], separator.join(cells[words : words + extra + 1]), *cells[words + extra + 1 :]]
    return cells
