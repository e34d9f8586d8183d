"""Tables of words and tags: a word on each line, as in CoNLL, or a sentence on each line."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise

from dkplm.core.errors import DkplmError, excerpt
from dkplm.data.cells import cell_text, structured
from dkplm.data.columns import Cells, cell_at
from dkplm.data.readings import AmbiguousFileError
from dkplm.data.records import Record
from dkplm.data.rows import Table
from dkplm.tasks.readers.fields import TAGGED_WORD, check_tag, is_tag
from dkplm.tasks.readers.sources import Fields, Source
from dkplm.text.spacing import split_words

WORDS = ("tokens", "words", "token", "word", "form", "char")
TEXTS = ("text", "text_a", "sentence")
NER_TAGS = ("ner_tags", "ner_tag", "ner", "ne")
TAGS = ("tags", "tag", "labels", "label", "bio", "iob")
_SENTENCE_IDS = ("sentence_id", "sent_id", "sentence_idx", "sentence_no", "sentence_number", "sentence", "sent")
_OTHER_IDS = ("id", "idx", "index", "doc_id", "document_id", "word_id", "token_id")
_SAMPLE_ROWS = 5000
"""Enough to meet a tag other than O in a column of rare tags."""
_CHUNK_TYPES = {"NP", "VP", "PP", "ADJP", "ADVP", "SBAR", "PRT", "CONJP", "INTJ", "LST", "UCP"}


def items_of(cell: str) -> list[str]:
    """The words or tags of a sentence that is in one cell, as a list or with spaces between them."""
    is_list = isinstance(value := structured(cell), list) and cell.rstrip().endswith("]")
    return list(map(str, value)) if is_list else cell.replace("\x02", " ").split()


def _holds_tags(cell: str) -> bool:
    return is_tag(cell) or (len(items := items_of(cell)) > 0 and all(map(is_tag, items)))


def _is_comment(cells: list[str]) -> bool:
    """A hash mark that is a word has a tag beside it."""
    is_marked = cells[0].startswith("# ") or (cells[0] == "#" and len(cells) > 1)
    return is_marked and ("=" in cells or not any(map(_holds_tags, cells[1:])))


class _TagColumns:
    """The layout of one table. A header or an option decides each role, and otherwise the only column that fits."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.sample = list(islice(self.rows(), _SAMPLE_ROWS))
        rows = [cells for _, cells in self.sample if not _is_comment(cells) and "-DOCSTART-" not in cells]
        self.cells = [[cell_at(cells, at) for cells in rows] for at in range(table.width)]
        shares = [sum(map(_holds_tags, cells)) / max(len(rows), 1) for cells in self.cells]
        self.tagged_share = max(shares, default=0)
        self.tag_like = [at for at, share in enumerate(shares) if share >= max(0.5, 0.9 * self.tagged_share)]

    def rows(self) -> Iterator[Cells]:
        """Between spaces, any other white space is a word."""
        return self.table.values() if self.table.format == "spaces" else self.table.rows()

    def choose(self, source: Source) -> tuple[int, int | None]:
        """The column of the words, and that of the tags if they are needed."""
        if (count := len(source.options.text_columns)) > 1:
            raise DkplmError(f"--text-columns names {count} columns. Name only that of the words.")
        table = self.table
        words, tags = source.asked_text(table), source.asked_label(table) if source.labelled else None
        if words is None or (source.inherited and words in self.tag_like):
            words = table.find("words", WORDS, TEXTS, option="--text-columns")
            words = self._words(tags) if words is None else words
        if source.labelled and tags is None:
            tags = table.find("tags", NER_TAGS, TAGS, option="--label-column", taken=[words])
            tags = self._tags(words) if tags is None else tags
        return words, tags

    def _words(self, tags: int | None) -> int:
        free = [at for at in range(len(self.cells)) if at != tags and any(self.cells[at])]
        free = [at for at in free if at not in self.table.matching([*_SENTENCE_IDS, *_OTHER_IDS, *NER_TAGS, *TAGS])]
        free = [at for at in free if at not in self.tag_like] or free
        free = [at for at in free if not self._is_id(at)] or free[-1:]
        if not free:
            return self.table.require("words", option="--text-columns")
        # CoNLL puts the word before its annotations, so the first column is taken unless it looks like one of them.
        first, distinct = self.cells[free[0]], [len(set(self.cells[at])) for at in free]
        is_annotation = 2 * distinct[0] < max(distinct) or all(cell == cell.upper() != cell.lower() for cell in first)
        if len(free) > 1 and (is_annotation or any(map(self.holds_sentences, free))):
            raise self._ambiguous("words", "--text-columns", free)
        return free[0]

    def _tags(self, words: int) -> int:
        found = [at for at in self.tag_like if at != words]
        if not found and (self.table.header or words == len(self.cells) - 1):
            return self.table.require("tags", option="--label-column")
        # CoNLL-2003 has syntactic chunks beside its entities, and GermEval has the entities nested inside them.
        found = [at for at in found if not self._is_chunking(at)] or found or [len(self.cells) - 1]
        found = [found[0], *(at for at in found[1:] if not self._is_nested(at, found[0]))]
        if len(found) > 1:
            raise self._ambiguous("tags", "--label-column", found)
        return found[0]

    def _ambiguous(self, role: str, option: str, found: Iterable[int]) -> AmbiguousFileError:
        readings = {f"{option} {self.table.name(at)}": f"{role}={self.cells[at][:5]}" for at in found}
        return AmbiguousFileError(self.table.path, f"{len(readings)} columns could be the {role}", readings)

    def _is_id(self, at: int) -> bool:
        numbered = (cell for cell in self.cells[at] if cell)
        return all(any(map(str.isdigit, cell)) and len(cell.split()) <= 2 for cell in numbered)

    def _is_chunking(self, at: int) -> bool:
        types = {cell[2:] for cell in self.cells[at] if is_tag(cell)} - {""}
        return bool(types) and types <= _CHUNK_TYPES

    def _is_nested(self, inner: int, outer: int) -> bool:
        """Whether a column tags at most half of the words that the other does, and no others."""
        pairs = [(a != "O", b != "O") for a, b in zip(self.cells[inner], self.cells[outer], strict=True) if a]
        return (True, False) not in pairs and pairs.count((True, True)) <= pairs.count((False, True))

    def holds_sentences(self, at: int) -> bool:
        cells = self.cells[at]
        are_several = (len(split_words(cell)) > (1 if cell.isascii() or " " in cell else 4) for cell in cells)
        return 2 * sum(are_several) > len(cells) or all(isinstance(structured(cell), list) for cell in cells)

    def has_sentence_rows(self, words: int) -> bool:
        if self.tag_like:
            return any(self.holds_sentences(at) or self._has_tag_lists(at) for at in self.tag_like)
        return self.holds_sentences(words) or words in self.table.matching(TEXTS)

    def _has_tag_lists(self, at: int) -> bool:
        return any(len(tags := items_of(cell)) > 1 and all(map(is_tag, tags)) for cell in self.cells[at])

    def boundaries(self, words: int) -> tuple[list[int], list[int]]:
        """The columns whose value changes with the sentence, and those that count the words within one."""
        table = self.table
        ids = [at for at in table.matching(_SENTENCE_IDS) if at != words]
        counters = []
        for at in table.matching(_OTHER_IDS) if table.header else filter(self._is_id, range(words)):
            filled = [cell for cell in self.cells[at] if cell]
            if 2 * sum(a != b for a, b in pairwise(filled)) < len(self.cells[at]):
                ids.append(at)
            elif all(map(str.isdecimal, filled)):
                counters.append(at)
        return ids, counters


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
    if words is not None and isinstance(table.top[0][1][words], str) and table.matching(_SENTENCE_IDS):
        # Each row holds one word, as the rows of a data frame often do.
        return _sentences(table.repeatable(), replace(source, inherited=True))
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
    columns = _TagColumns(table)
    # Some tag must be unlike a word, since every line of a text could end in one such as "B" or "e-mail".
    tags = (cell for at in columns.tag_like for cell in columns.cells[at])
    if columns.tagged_share > 0.9 and any(re.search(r"\b(O|[BIESLUM][-_]\S*[A-Z/]\S*)\b", cell) for cell in tags):
        return True
    if table.header or (table.format != "spaces" and not table.guessed):
        return not table.header
    # Bare words, one a line, have empty lines or marks between their sentences.
    words = [cells for _, cells in columns.sample if not _is_comment(cells)]
    has_ends = any(b - a > 1 for (a, _), (b, _) in pairwise(columns.sample)) or ["."] in words
    return has_ends and all(len(cells) == 1 for cells in words) and not columns.holds_sentences(0)


def _sentences(table: Table, source: Source) -> Iterator[Record]:
    if not any((columns := _TagColumns(table)).cells):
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
    columns: _TagColumns, words: int, tags: int | None, ids: list[int], counters: list[int]
) -> Iterator[Record]:
    """A sentence ends at an empty line, at a new sentence id, or where the words' numbers start again."""
    table = columns.table
    ends_at_gaps = not set(ids) & set(table.matching(_SENTENCE_IDS))
    sentence: Record | None = None
    previous_line, previous = 0, dict.fromkeys([*ids, *counters], "")
    for line, cells in columns.rows():
        is_new, previous_line = ends_at_gaps and line > previous_line + 1, line
        if _is_comment(cells) or "-DOCSTART-" in cells:
            # The next word then follows a gap.
            previous_line -= is_new or "-DOCSTART-" in cells
            continue
        cells = table.aligned(cells, words)
        for at, before in previous.items():
            if cell := cell_at(cells, at):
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
