"""Finds the words, the tags and the sentence boundaries among the columns of a table."""

from collections.abc import Iterable, Iterator
from itertools import islice, pairwise

from dkplm.core.errors import DkplmError
from dkplm.data.cells import structured
from dkplm.data.columns import Cells
from dkplm.data.readings import AmbiguousFileError
from dkplm.data.rows import Table
from dkplm.tasks.readers.sources import Source
from dkplm.tasks.readers.tags import is_tag
from dkplm.text.spacing import split_words

WORDS = ("tokens", "words", "token", "word", "form", "char")
TEXTS = ("text", "text_a", "sentence")
NER_TAGS = ("ner_tags", "ner_tag", "ner", "ne")
TAGS = ("tags", "tag", "labels", "label", "bio", "iob")
SENTENCE_IDS = ("sentence_id", "sent_id", "sentence_idx", "sentence_no", "sentence_number", "sentence", "sent")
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


def is_comment(cells: list[str]) -> bool:
    """A hash mark that is a word has a tag beside it."""
    is_marked = cells[0].startswith("# ") or (cells[0] == "#" and len(cells) > 1)
    return is_marked and ("=" in cells or not any(map(_holds_tags, cells[1:])))


class TagColumns:
    """The layout of one table. A header or an option decides each role, and otherwise the only column that fits."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.sample = list(islice(self.rows(), _SAMPLE_ROWS))
        rows = [cells for _, cells in self.sample if not is_comment(cells) and "-DOCSTART-" not in cells]
        self.cells = [[cells[at] if at < len(cells) else "" for cells in rows] for at in range(table.width)]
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
        words, tags = (
            next(iter(source.asked_texts(table)), None),
            source.asked_label(table) if source.labelled else None,
        )
        if words is None or (source.inherited and words in self.tag_like):
            words = table.find("words", WORDS, TEXTS, option="--text-columns")
            words = self._words(tags) if words is None else words
        if source.labelled and tags is None:
            tags = table.find("tags", NER_TAGS, TAGS, option="--label-column", taken=[words])
            tags = self._tags(words) if tags is None else tags
        return words, tags

    def _words(self, tags: int | None) -> int:
        free = [at for at in range(len(self.cells)) if at != tags and any(self.cells[at])]
        free = [at for at in free if at not in self.table.matching([*SENTENCE_IDS, *_OTHER_IDS, *NER_TAGS, *TAGS])]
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
        ids = [at for at in table.matching(SENTENCE_IDS) if at != words]
        counters = []
        for at in table.matching(_OTHER_IDS) if table.header else filter(self._is_id, range(words)):
            filled = [cell for cell in self.cells[at] if cell]
            if 2 * sum(a != b for a, b in pairwise(filled)) < len(self.cells[at]):
                ids.append(at)
            elif all(map(str.isdecimal, filled)):
                counters.append(at)
        return ids, counters
