"""Finds the texts, the label and the numbers of `classify` among a table's columns or a record's keys."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from dkplm.core.errors import DkplmError, StrPath, excerpt
from dkplm.data.columns import Columns
from dkplm.data.files import content_suffix
from dkplm.data.readings import AmbiguousFileError
from dkplm.data.tables import Table, read_table, typed_format
from dkplm.data.typed_tables import cell_text
from dkplm.tasks.options import TaskOptions
from dkplm.tasks.readers.records import Record
from dkplm.tasks.readers.sources import checked_values, open_table, place_in, resolve_column, structured
from dkplm.text.spacing import split_words

PAIRS = (
    ("text", "text_pair"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("sentence1", "sentence2"),
    ("sentence_a", "sentence_b"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("question", "passage"),
    ("query", "passage"),
    ("query", "document"),
    ("claim", "evidence"),
)
TEXTS = ("text", "sentence", "review", "comment", "tweet", "content", "utterance", "query", "question")
OTHER_TEXTS = ("title", "headline", "body", "abstract", "summary", "description", "message", "context", "answer")
"""These are taken when they stand alone. Beside another text, only the user can say whether they are wanted."""
TEXT_WORDS = (*TEXTS, *OTHER_TEXTS, *(name for pair in PAIRS for name in pair))
LABELS = ("label", "gold_label", "labels")
OTHER_LABELS = ("class", "category", "intent", "sentiment", "target", "score", "similarity", "rating", "is_duplicate")
_LINK_FIELDS = ("mentions", "pair_mentions")

Sample = Sequence[Sequence[Any]]


@dataclass(frozen=True)
class Roles:
    texts: list[int]
    numbers: list[int]
    label: int | None

    def for_report(self) -> dict[str, Any]:
        return {"text": self.texts, "numbers": self.numbers, "label": self.label}


@dataclass(frozen=True, kw_only=True)
class ColumnChooser:
    options: TaskOptions
    inherited: bool
    """Whether the options were given for an earlier file. The header then decides where they do not fit."""
    text_count: int | None
    """How many texts the model reads, or None before it has seen its training rows."""
    classes: Sequence[str]
    """The model's classes. It has none before training, or if it predicts a score."""

    def roles(self, columns: Columns, sample: Sample = (), *, labelled: bool) -> Roles:
        """`sample` is some rows' cells. They can show that a choice is open, but never overrule a header."""
        if len(self.options.text_columns) > 2:
            raise DkplmError(f"--text-columns names {len(self.options.text_columns)} columns. Name one or two.")
        numbers = [resolve_column(columns, name, "--numeric-columns") for name in self.options.numeric_columns]
        label = None
        if (asked := self.options.label_column) is not None:
            with suppress(*[DkplmError] * (self.inherited or not labelled)):
                label = resolve_column(columns, asked, "--label-column")
        taken = numbers if label is None or not labelled else [*numbers, label]
        texts = self._asked_texts(columns, labelled)
        if not columns.header:
            texts, label = self._without_header(columns, sample, texts, label, taken, labelled)
        elif not texts:
            texts = self._named_texts(columns, sample, taken)
        if labelled and label is None:
            label = columns.require("label", LABELS, OTHER_LABELS, option="--label-column", taken=[*texts, *numbers])
        return Roles(texts, numbers, label if labelled else None)

    def _asked_texts(self, columns: Columns, labelled: bool) -> list[int]:
        try:
            texts = [resolve_column(columns, name, "--text-columns") for name in self.options.text_columns]
        except DkplmError:
            if self.inherited:
                return []
            raise
        if self.inherited and not labelled and not all(columns.matching([n]) for n in self.options.text_columns):
            named = columns.matching(TEXT_WORDS)
            if len(named) == len(texts) and set(named) != set(texts):
                raise _several(columns, "its header and the column numbers of training disagree", [named, texts])
        return texts

    def _named_texts(self, columns: Columns, sample: Sample, taken: list[int]) -> list[int]:
        found = [at for at in columns.matching(TEXT_WORDS) if at not in taken]
        headed = ([at for name in pair for at in columns.matching([name]) if at in found] for pair in PAIRS)
        pairs = [pair for pair in headed if len(pair) == 2]
        usual = [at for at in columns.matching(TEXTS) if at in found]
        if len(pairs) == 1 and (len(found) == 2 or self.text_count == 2):
            return pairs[0]
        if self.text_count == len(usual) == 1:
            return usual
        if not found:
            return [columns.require("text", option="--text-columns")]
        if self.text_count is None and len(found) == 1:
            others = set(range(columns.width)) - {*found, *taken, *columns.matching([*LABELS, *OTHER_LABELS])}
            found = sorted([*found, *(at for at in others if _is_prose(_cells(sample, at)))])
        if len(found) > 1:
            readings = [*([at] for at in found), *(pairs or [found[:2]])]
            raise _several(columns, f"{len(found)} columns could be a text", readings)
        return found

    def _without_header(
        self, columns: Columns, sample: Sample, texts: list[int], label: int | None, taken: list[int], labelled: bool
    ) -> tuple[list[int], int | None]:
        free = [at for at in range(columns.width) if at not in {*texts, *taken}]
        if not texts and len(free) == 2 and not (labelled and label is not None):
            label = self._label_of_two(columns, sample, free, labelled)
            free.remove(label)
        if not texts:
            if len(free) != 1:
                raise DkplmError(
                    f"{columns.path}: has {columns.width} columns and no known header. Its first row is "
                    f"{excerpt(list(columns.first), 160)}. Give their numbers with --text-columns"
                    f"{' and --label-column' if labelled else ', or pass --format lines'}."
                )
            texts = [free.pop()]
        return texts, free[0] if label is None and len(free) == 1 else label

    def holds_labels(self, cells: Sequence[str]) -> bool:
        """Whether the cells are labels of the trained model."""
        cells = [cell for cell in cells if cell]
        known = (cell in self.classes if self.classes else _is_number(cell) for cell in cells)
        return self.text_count is not None and sum(known) > 0.8 * len(cells)

    def _label_of_two(self, columns: Columns, sample: Sample, two: list[int], labelled: bool) -> int:
        cells = [_cells(sample, at) for at in two]
        fitting = [at for at, column in zip(two, cells, strict=True) if self.holds_labels(column)]
        if len(fitting) != 1 and labelled:
            fitting = [two[side] for side in _label_sides(cells)]
        if len(fitting) == 1:
            return fitting[0]
        if not labelled:
            raise _several(columns, "it has two columns and no header", [[at] for at in two], whole_lines=True)
        readings = {
            f"--text-columns {text + 1} --label-column {label + 1}": columns.show(text=text, label=label)
            for text, label in (two, two[::-1])
        }
        raise AmbiguousFileError(columns.path, "it has no header, and either column could be the label", readings)


def _several(
    columns: Columns, question: str, choices: Sequence[Sequence[int]], *, whole_lines: bool = False
) -> AmbiguousFileError:
    readings = {
        f"--text-columns {' '.join(map(columns.name, texts))}": columns.show(
            **dict(zip(("text", "text_pair"), texts, strict=False))
        )
        for texts in choices
    }
    lines = {"--format lines": "one text"} if whole_lines else {}
    return AmbiguousFileError(columns.path, question, readings | lines)


def _cells(sample: Sample, column: int) -> list[str]:
    return [cell_text(cells[column]) if column < len(cells) else "" for cells in sample]


def _is_number(cell: str) -> bool:
    with suppress(ValueError):
        float(cell.replace(",", "."))
        return True
    return False


def _is_prose(cells: list[str]) -> bool:
    """Whether most cells differ and have several words, and are neither dates nor lists."""
    words = [split_words(cell) for cell in set(cells) if not cell.startswith(("[", "{"))]
    phrases = sum(sum(word[0].isalpha() for word in cell) >= max(3, 0.6 * len(cell)) for cell in words)
    return 2 * phrases > len(cells)


def _label_sides(two: list[list[str]]) -> set[int]:
    """Which of two columns the evidence calls the label. It may call both, or neither."""
    rows, distinct = len(two[0]), [len(set(cells)) for cells in two]
    if rows >= 20 and 2 * min(distinct) <= max(distinct):
        return {distinct.index(min(distinct))}
    if any(rows > 2 and cells == [str(first + at) for at in range(rows)] for cells in two for first in (0, 1)):
        # A column that counts the rows is more likely an id than a label.
        return set()
    signs = [
        [all(map(_is_number, cells)) for cells in two],
        [2 * count <= rows for count in distinct],
        [
            all(len(split_words(cell)) <= max(1, min(len(cell), 3) * (" " not in cell)) for cell in cells)
            for cells in two
        ],
    ]
    return {sign.index(True) for sign in signs if sum(sign) == 1}


def _open(path: StrPath, chooser: ColumnChooser, labelled: bool) -> Table:
    """The file as a table or, if it is a list of texts to predict, as plain lines."""
    options = chooser.options
    asked = [*options.text_columns, *options.numeric_columns, *filter(None, [options.label_column])]
    words = [*TEXT_WORDS, *LABELS, *OTHER_LABELS, *(name for name in asked if not name.isdecimal())]
    needs_columns = (
        chooser.text_count == 2 or options.numeric_columns or (options.text_columns and not chooser.inherited)
    )
    says_table = options.format != "auto" or content_suffix(path) in (".csv", ".tsv") or typed_format(path)
    if labelled or needs_columns or says_table:
        return open_table(path, words, options.format)
    # A file that cannot be opened at all fails again below, with its own message.
    with suppress(DkplmError):
        table = open_table(path, words, "auto")
        sample = [cells for _, cells in table.sample]
        if table.header:
            # A sentence can hold a word such as "text" or "review" between commas.
            is_plain = table.skipped or any(len(name.split()) > 2 for name in table.header)
            is_table = table.matching([*TEXT_WORDS, *options.text_columns]) and not is_plain
            if is_table or (table.format == "tsv" and table.width > 1):
                return table
        elif table.width > 1:
            is_tabbed = table.format == "tsv" and 2 * sum(len(cells) > 1 for cells in sample) > len(sample)
            is_even = all(len(cells) == table.width for cells in sample)
            if is_tabbed or (is_even and any(chooser.holds_labels(_cells(sample, at)) for at in range(table.width))):
                return table
    return read_table(path, format="lines")


def table_records(path: StrPath, chooser: ColumnChooser, labelled: bool) -> Iterator[Record]:
    """Each row's chosen cells, under the names that the options give them or else under the usual ones."""
    table, options = _open(path, chooser, labelled), chooser.options
    if not table.sample:
        return
    sample = [cells for _, cells in table.sample]
    if not table.header and not options.text_columns:
        # A stray separator in one text must not be taken for a column.
        usual = Counter(map(len, sample)).most_common(1)[0][0]
        columns = replace(table, sample=[row for row in table.sample if len(row[1]) <= usual])
    else:
        columns = table
    roles = chooser.roles(columns, sample, labelled=labelled)
    if roles.label is not None and table.stands_out(roles.label):
        labels = _cells(sample[1:], roles.label)
        if len(labels) >= 10 or all(map(_is_number, labels)):
            raise table.error(
                table.sample[0][0],
                f"{excerpt(table.first)} looks like a title or a header, not a row. "
                "Remove it, or give the columns' names to --text-columns and --label-column.",
            )
    text_names = options.text_columns if len(options.text_columns) == len(roles.texts) else ("text", "text_pair")
    fields = dict(zip(text_names, roles.texts, strict=False)) | dict(
        zip(options.numeric_columns, roles.numbers, strict=True)
    )
    if roles.label is not None:
        fields[options.label_column or "label"] = roles.label
    extras = {name: at for name in ("id", *_LINK_FIELDS) for at in table.matching([name]) if at not in fields.values()}
    table.report(**roles.for_report(), **extras)
    # With no header to count columns by, tab-separated rows may end in cells that were not asked for.
    ragged = table.format == "tsv" and not table.header and bool(options.text_columns)
    for number, values in checked_values(table, [*fields.values(), *extras.values()], ragged=ragged):
        row = dict(zip([*fields, *extras], values, strict=True))
        row |= {name: structured(row[name]) if row[name] != "" else None for name in _LINK_FIELDS if name in row}
        yield Record(row, place_in(table, number))
