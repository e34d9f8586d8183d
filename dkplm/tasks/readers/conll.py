"""Tables of words and tags: a word on each line, as in CoNLL, or a sentence on each line."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise

from dkplm.core.errors import excerpt
from dkplm.data.cells import cell_text, structured
from dkplm.data.records import Record
from dkplm.data.rows import KeyedTable, Table
from dkplm.tasks.readers.sources import Fields, Source
from dkplm.tasks.readers.tag_columns import NER_TAGS, SENTENCE_IDS, TAGS, TEXTS, WORDS, TagColumns, is_comment, items_of
from dkplm.tasks.readers.tags import TAGGED_WORD, check_tag, is_tag


def tagged_records(source: Source) -> Iterator[Record]:
    """Each sentence or, where no tags are needed and the file is prose, each line as a text."""
    if source.kind == "table":
        table = source.table_or_lines(partial(_open, source), [*WORDS, *TEXTS], _is_tagged)
        if table.format != "lines":
            return _sentences(table, source)
        table.report()
        return table.records({"text": 0})
    table = source.table()
    words = table.column(*WORDS)
    if words is not None and isinstance(table.top[0][1][words], str) and table.matching(SENTENCE_IDS):
        # Each row holds one word, as the rows of a data frame often do.
        assert isinstance(table, KeyedTable)
        return _sentences(replace(table, held=list(table.held)), replace(source, inherited=True))
    if source.labelled and source.options.label_column is None:
        # This raises if two keys could hold the tags.
        table.find("tags", NER_TAGS, TAGS, option="--label-column")
    return source.records(Fields(texts=WORDS[:1], label=NER_TAGS[0]), table)


def _open(source: Source) -> Table:
    table = source.table([*WORDS, *TEXTS, *NER_TAGS, *TAGS], spaces=True)
    if set(filter(is_tag, table.header or ())) - {*source.options.text_columns, source.options.label_column}:
        # The first word of the data is one such as "Text".
        table = table.without_header()
    # Between spaces, a quote mark is a word, and never wraps a cell.
    return table.with_quote_marks() if table.format == "spaces" else table


def _is_tagged(table: Table) -> bool:
    columns = TagColumns(table)
    # Some tag must be unlike a word, since every line of a text could end in one such as "B" or "e-mail".
    tags = (cell for at in columns.tag_like for cell in columns.cells[at])
    if columns.tagged_share > 0.9 and any(re.search(r"\b(O|[BIESLUM][-_]\S*[A-Z/]\S*)\b", cell) for cell in tags):
        return True
    if table.header or (table.format != "spaces" and not table.guessed):
        return not table.header
    # Bare words, one a line, have empty lines or marks between their sentences.
    words = [cells for _, cells in columns.sample if not is_comment(cells)]
    has_ends = any(b - a > 1 for (a, _), (b, _) in pairwise(columns.sample)) or ["."] in words
    return has_ends and all(len(cells) == 1 for cells in words) and not columns.holds_sentences(0)


def _sentences(table: Table, source: Source) -> Iterator[Record]:
    if not any((columns := TagColumns(table)).cells):
        return iter(())
    words, tags = columns.choose(source)
    if not columns.has_sentence_rows(words):
        ids, counters = columns.boundaries(words)
        table.report("a word a row", words=words, tags=tags, sentence_ids=ids, word_numbers=counters)
        return _word_rows(columns, words, tags, ids, counters)
    roles = {"words": words, "tags": tags, "id": table.column("id"), "mentions": table.column("mentions")}
    table = table.without_errors([words, tags]) if source.labelled else table
    table.report("a sentence a row", **roles)
    records = table.records({name: at for name, at in roles.items() if at is not None}, ragged=not table.header)
    return (_sentence_row(record, words in table.matching(WORDS), tags is not None) for record in records)


def _sentence_row(record: Record, is_split: bool, has_tags: bool) -> Record:
    text = cell_text(record.get("words"))
    tags = items_of(cell_text(record.get("tags"))) if has_tags else None
    fields = {name: structured(cell_text(record.get(name))) for name in ("id", "mentions")} | {"tags": tags}
    count = -1 if tags is None else len(tags)
    is_listed = isinstance(structured(text), list) or "\x02" in text
    # Links count the characters of the text as it is stored, so it is not joined again from its words.
    if is_listed or is_split or (count == len(text.split()) and not fields["mentions"]):
        return Record(fields | {"tokens": items_of(text)}, record.place)
    is_by_character = count == len(text.strip()) != len(TAGGED_WORD.findall(text))
    return Record(fields | ({"tokens": list(text.strip())} if is_by_character else {"text": text}), record.place)


def _word_rows(
    columns: TagColumns, words: int, tags: int | None, ids: list[int], counters: list[int]
) -> Iterator[Record]:
    """A sentence ends at an empty line, at a new sentence id, or where the words' numbers start again."""
    table = columns.table
    ends_at_gaps = not set(ids) & set(table.matching(SENTENCE_IDS))
    sentence: Record | None = None
    previous_line, previous = 0, dict.fromkeys([*ids, *counters], "")
    for line, cells in columns.rows():
        is_new, previous_line = ends_at_gaps and line > previous_line + 1, line
        if is_comment(cells) or "-DOCSTART-" in cells:
            # The next word then follows a gap.
            previous_line -= is_new or "-DOCSTART-" in cells
            continue
        cells = table.aligned(cells, words)
        for at, before in previous.items():
            if at < len(cells) and (cell := cells[at]):
                is_number = cell.isdecimal() and before.isdecimal() and len(cell + before) < 40
                is_new |= cell != before if at in ids else is_number and int(cell) <= int(before)
                previous[at] = cell
        if is_new and sentence:
            yield sentence
        if is_new or not sentence:
            sentence = Record({"tokens": [], "tags": None if tags is None else []}, table.place(line))
        if len(cells) <= max(words, tags or 0):
            raise table.error(line, f"has only {excerpt(table.separator.join(cells))}. Give a word and its tag.")
        sentence.raw["tokens"].append(cells[words])
        if tags is not None:
            sentence.raw["tags"].append(check_tag(cells[tags], table.place(line))[0])
    if sentence:
        yield sentence
