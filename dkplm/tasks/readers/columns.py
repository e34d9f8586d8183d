"""Finds the texts, the label and the numbers of `classify` among a table's columns or a record's keys."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from dkplm.core.errors import DkplmError, excerpt
from dkplm.data.cells import is_number, structured
from dkplm.data.columns import Columns
from dkplm.data.files import content_suffix
from dkplm.data.readings import AmbiguousFileError
from dkplm.data.records import Record, header_key
from dkplm.data.rows import KeyedTable, Table
from dkplm.data.selection import verdict_column
from dkplm.tasks.readers.exports import is_studio
from dkplm.tasks.readers.sources import Source, resolve_column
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
_CHOICES = ("accept", "cats")
"""Where Prodigy and doccano put the classes that were chosen."""
_EXTRAS = ("id", "mentions", "pair_mentions")


@dataclass(frozen=True, kw_only=True)
class ColumnChooser:
    source: Source
    text_count: int | None
    """How many texts the model reads, or None before it has seen its training rows."""
    classes: Sequence[str]
    """The model's classes. It has none before training, or if it predicts a score."""

    def records(self) -> Iterator[Record]:
        """JSON rows as they are. A table's chosen cells get the names that the options give them, or the usual ones."""
        if self.source.is_annotated or (self.source.kind == "keyed" and is_studio(self.source.table())):
            return self.source.documents()
        options, table = self.source.options, self._open()
        if not table.top:
            return table.records({})
        texts, numbers, label = self.roles(table)
        extras = {name: at for name in _EXTRAS for at in table.matching([name]) if at not in (*texts, *numbers, label)}
        if self.source.labelled:
            table = table.without_errors([*texts, *numbers, label])
        if label is not None and table.stands_out(label):
            first, *labels = table.cells(label)
            if first[:1].isupper() and all(map(str.islower, labels)) and len(set(labels)) > 1:
                table = table.with_header()
            elif len(labels) >= 10 or all(map(is_number, labels)):
                cause = f"{excerpt(table.first)} looks like a title or a header, not a row."
                remedy = "Remove it, or give the columns' names to --text-columns and --label-column."
                raise table.error(table.top[0][0], f"{cause} {remedy}")
        table.report(text=texts, numbers=numbers, label=label, **extras)
        if isinstance(table, KeyedTable):
            return table.records({})
        text_names = options.text_columns if len(options.text_columns) == len(texts) else ("text", "text_pair")
        names = dict(zip([*text_names[: len(texts)], *options.numeric_columns], [*texts, *numbers], strict=True))
        names |= {} if label is None else {options.label_column or "label": label}
        # With no header to count columns by, tab-separated rows may end in cells that were not asked for.
        ragged = table.format == "tsv" and not table.header and bool(options.text_columns)
        return (_tidied(record, table) for record in table.records(names | extras, ragged=ragged))

    def keys(self, record: Record, keys: Sequence[str]) -> tuple[list[str], str | None]:
        """Of a record's keys that are not null, those of its texts, and that of its label if exactly one fits."""
        # Only its value tells Prodigy's verdict from a text.
        top = [(1, [record.get(key) if header_key(key) == "answer" else "" for key in keys])]
        try:
            texts, _, label = self.roles(Columns(path=record.place.file, header=list(keys) or ["(none)"], top=top))
        except DkplmError as error:
            if self.source.labelled:
                return replace(self, source=replace(self.source, labelled=False)).keys(record, keys)
            null = next((key for key in record.raw if key in TEXT_WORDS and key not in keys), None)
            cause = str(error).removeprefix(f"{record.place.file}: ")
            raise record.place.error(f'its "{null}" is null. Give a text.' if null else cause) from None
        return [keys[at] for at in texts], None if label is None else keys[label]

    def _open(self) -> Table:
        source = self.source
        open = partial(source.table, [*TEXT_WORDS, *LABELS, *OTHER_LABELS])
        needs_columns = self.text_count == 2 or source.options.numeric_columns
        if source.kind == "keyed" or needs_columns or content_suffix(source.path) in (".csv", ".tsv"):
            return open()
        return source.table_or_lines(open, TEXT_WORDS, self._has_columns)

    def _has_columns(self, table: Table) -> bool:
        """Whether lines with no header have tabs, or a column of the model's labels."""
        is_tabbed = table.format == "tsv" and 2 * sum(len(cells) > 1 for cells in table.sample) > len(table.sample)
        is_even = all(len(cells) == table.width > 1 for cells in table.sample)
        has_labels = is_even and any(self._holds_labels(table.cells(at)) for at in range(table.width))
        return not table.header and (is_tabbed or has_labels)

    def roles(self, columns: Columns) -> tuple[list[int], list[int], int | None]:
        """The columns of the texts, those of the numbers, and the label's if it is needed."""
        source, options = self.source, self.source.options
        if len(options.text_columns) > 2:
            raise DkplmError(f"--text-columns names {len(options.text_columns)} columns. Name one or two.")
        numbers = [resolve_column(columns, name, "--numeric-columns") for name in options.numeric_columns]
        label, texts = source.asked_label(columns), source.asked_texts(columns)
        taken = numbers if label is None or not source.labelled else [*numbers, label]
        are_numbered = texts and not all(columns.matching([name]) for name in options.text_columns)
        if are_numbered and source.inherited and not source.labelled:
            named = columns.matching(TEXT_WORDS)
            if len(named) == len(texts) and set(named) != set(texts):
                raise _several(columns, "its header and the column numbers of training disagree", [named, texts])
        if not columns.header:
            texts, label = self._without_header(columns, texts, label, taken)
        elif not texts:
            texts = self._named_texts(columns, taken)
        if source.labelled and label is None:
            tiers = (LABELS, OTHER_LABELS, _CHOICES)
            label = columns.require("label", *tiers, option="--label-column", taken=[*texts, *numbers])
        return texts, numbers, label if source.labelled else None

    def _named_texts(self, columns: Columns, taken: list[int]) -> list[int]:
        found = [at for at in columns.matching(TEXT_WORDS) if at not in taken]
        found = [at for at in found if at != verdict_column(columns)] or found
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
            found = sorted([*found, *(at for at in others if _is_prose(columns.cells(at)))])
        if len(found) > 1:
            readings = [*([at] for at in found), *(pairs or [found[:2]])]
            raise _several(columns, f"{len(found)} columns could be a text", readings)
        return found

    def _without_header(
        self, columns: Columns, texts: list[int], label: int | None, taken: list[int]
    ) -> tuple[list[int], int | None]:
        labelled = self.source.labelled
        free = [at for at in range(columns.width if texts else columns.usual_width) if at not in {*texts, *taken}]
        if not texts and len(free) == 2 and not (labelled and label is not None):
            free.remove(label := self._label_of_two(columns, free))
        if not texts and len(free) != 1:
            remedy = " and --label-column" if labelled else ", or pass --format lines"
            raise columns.fault(
                f"has {columns.usual_width} columns and no known header. "
                f"Its first row is {excerpt(columns.first, 160)}. Give their numbers with --text-columns{remedy}."
            )
        return texts or [free.pop()], free[0] if label is None and len(free) == 1 else label

    def _holds_labels(self, cells: Sequence[str]) -> bool:
        """Whether the cells are labels of the trained model."""
        cells = [cell for cell in cells if cell]
        known = (cell in self.classes if self.classes else is_number(cell) for cell in cells)
        return self.text_count is not None and sum(known) > 0.8 * len(cells)

    def _label_of_two(self, columns: Columns, two: list[int]) -> int:
        cells, labelled = list(map(columns.cells, two)), self.source.labelled
        fitting = [at for at, column in zip(two, cells, strict=True) if self._holds_labels(column)]
        if len(fitting) != 1 and labelled:
            fitting = [two[side] for side in _label_sides(cells)]
        if len(fitting) == 1:
            return fitting[0]
        question, readings = "it has no header, and either column could be the label", {}
        for text, label in (two, two[::-1]):
            option = f"--text-columns {text + 1}" + f" --label-column {label + 1}" * labelled
            readings[option] = columns.show(text=text, label=label) if labelled else columns.show(text=text)
        if not labelled:
            question, readings["--format lines"] = "it has two columns and no header", "one text"
        raise AmbiguousFileError(columns.path, question, readings)


def _several(columns: Columns, question: str, choices: list[list[int]]) -> AmbiguousFileError:
    shown = (columns.show(**dict(zip(("text", "text_pair"), texts, strict=False))) for texts in choices)
    readings = {f"--text-columns {columns.name(texts, ' ')}": row for texts, row in zip(choices, shown, strict=True)}
    return AmbiguousFileError(columns.path, question, readings)


def _tidied(record: Record, table: Table) -> Record:
    """White space around a text is stray, unless links count its characters or Parquet has stored it."""
    links = {name: structured(record.get(name)) for name in _EXTRAS[1:] if name in record.raw}
    if table.format == "parquet":
        return Record(record.raw | links, record.place)
    stray = record.raw.keys() & {"id"} if any(links.values()) else record.raw
    return Record(record.raw | {name: record.raw[name].strip() for name in stray} | links, record.place)


def _is_prose(cells: list[str]) -> bool:
    """Whether most cells differ and have several words, and are neither dates nor lists."""
    words = [split_words(cell) for cell in set(cells) if not cell.startswith(("[", "{"))]
    phrases = sum(sum(word[0].isalpha() for word in cell) >= max(3, 0.6 * len(cell)) for cell in words)
    return 2 * phrases > len(cells)


def _is_one_word(cell: str) -> bool:
    """In a script with no spaces, that is up to three characters."""
    return len(split_words(cell)) <= (1 if " " in cell else 3)


def _label_sides(two: list[list[str]]) -> set[int]:
    """Which of two columns the evidence calls the label. It may call both, or neither."""
    rows, distinct = len(two[0]), [len(set(cells)) for cells in two]
    if rows >= 20 and 2 * min(distinct) <= max(distinct):
        return {distinct.index(min(distinct))}
    if any(rows > 2 and cells == [str(first + at) for at in range(rows)] for cells in two for first in (0, 1)):
        # A column that counts the rows is more likely an id than a label.
        return set()
    signs = [
        [all(map(is_number, cells)) for cells in two],
        [2 * count <= rows for count in distinct],
        [all(map(_is_one_word, cells)) for cells in two],
    ]
    return {sign.index(True) for sign in signs if sum(sign) == 1}
