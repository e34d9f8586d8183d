"""A source of a task's rows, and its records where the header or the options name the task's fields."""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from dkplm.core.errors import DkplmError, excerpt
from dkplm.data.cells import structured
from dkplm.data.columns import Columns, names_among
from dkplm.data.files import check_readable
from dkplm.data.opening import Opening
from dkplm.data.readings import report_reading
from dkplm.data.records import Record, header_key
from dkplm.data.rows import KeyedTable, Table
from dkplm.data.selection import Condition, TableOptions, refuse_unused
from dkplm.data.tables import RowSource, is_path, read_table, source_name, without_rejected
from dkplm.tasks.options import TaskOptions
from dkplm.tasks.readers.exports import EXPORTED_TEXTS, Export
from dkplm.text.annotations import AnnotatedText
from dkplm.text.readers.annotated import NAMES, annotated_format, read_annotated

_OFFSET_NAME = re.compile(r"(.*[ _])?(start|end)", re.IGNORECASE)
_NEEDED = ("label", "relation", "answer", "answer_text", "answer_start", "head", "tail", "start", "end", "spans")
"""Besides its texts, a labelled row is of no use with an error in one of these columns."""


@dataclass(frozen=True, kw_only=True)
class Fields:
    """A task's fields, for the tasks whose tables and JSON rows name their columns alike."""

    texts: tuple[str, ...]
    """What --text-columns stand for, in order."""
    label: str
    """What --label-column stands for."""
    other_texts: tuple[str, ...] = ()
    """Other names of a column that holds a text."""
    word_lists: tuple[str, ...] = ()
    """Names of a column that holds a text as a list of words."""
    true_if: tuple[Condition, ...] = ()
    """What a labelled row must meet, if it has the column."""


@dataclass(frozen=True)
class Source:
    rows: RowSource
    options: TaskOptions
    inherited: bool = False
    """Whether the options' columns were named for an earlier file. This one's header decides where they do not fit."""
    labelled: bool = True
    """Unless the rows must be labelled, no label column is sought, and plain lines are texts."""
    inherits_where: bool = False
    """Whether it may lack the columns of --where."""

    @property
    def path(self) -> str:
        return source_name(self.rows)

    @cached_property
    def kind(self) -> str:
        """One of "pubtator", "brat", "table", and "keyed" for JSON and for rows in memory."""
        if not is_path(self.rows) or (format := self.options.format) == "json":
            return "keyed"
        if format != "auto":
            return format if format in NAMES else "table"
        check_readable(self.path)
        return annotated_format(self.path) or ("keyed" if Opening(self.path).json_format else "table")

    @property
    def is_annotated(self) -> bool:
        return self.kind in NAMES

    def table(self, words: Iterable[str] = (), *, spaces: bool = False) -> Table:
        """Its header has one of these words, or a name that the options give."""
        return self._keyed_table if self.kind == "keyed" else self._open(words, spaces)

    @cached_property
    def _keyed_table(self) -> Table:
        """Opened once, as rows in memory may come from an iterator."""
        return self._open((), False)

    @property
    def _selection(self) -> TableOptions:
        return TableOptions(sheet=self.options.sheet, where=self.options.where)

    def _refuse_unused(self, counted: Container[str]) -> None:
        if not self.inherits_where:
            refuse_unused(self._selection, counted, self.path)

    def _open(self, words: Iterable[str], spaces: bool) -> Table:
        options = self.options
        asked = names_among([*options.text_columns, *options.numeric_columns, options.label_column])
        table = read_table(self.rows, [*words, *asked], format=options.format, spaces=spaces, select=self._selection)
        self._refuse_unused(table.left_out)
        if self.labelled and header_key(options.label_column or "") != "answer":
            table = without_rejected(table, self._selection)
        if table.tests and not table.top:
            raise table.fault(f"no row is left, read as {table.reading()}. Change --where.")
        return table.as_fullest_row() if isinstance(table, KeyedTable) else table

    @cached_property
    def export(self) -> Export | None:
        """Its layout, if its rows list their typed spans."""
        if self.is_annotated or self.options.format == "lines":
            return None
        try:
            table = self.table(EXPORTED_TEXTS)
        except DkplmError:
            if self.kind == "keyed":
                raise
            # It may yet be plain lines, or have another task's header.
            return None
        lenient = replace(self, inherited=True)
        export = Export.find(table, lenient.asked_text(table), lenient.asked_label(table))
        return export and replace(export, table=table.repeatable())

    def table_or_lines(self, open: Callable[[], Table], texts: Iterable[str], fits: Callable[[Table], bool]) -> Table:
        """Plain lines if the file could be texts to predict, unless a header has one of `texts` or the table `fits`."""
        options = self.options
        if self.labelled or options.format != "auto" or options.where or (options.text_columns and not self.inherited):
            return open()
        if (opening := Opening(self.path)).typed_format:
            return open()
        # A file that cannot be opened at all fails again below, with its own message.
        with _tolerating(opening.suffix != ".csv"):
            if (table := open()).has_sure_header([*texts, *options.text_columns]) or fits(table):
                return table
        return read_table(self.path, format="lines")

    def asked_texts(self, columns: Columns) -> list[int]:
        """The columns of --text-columns."""
        with _tolerating(self.inherited):
            return [resolve_column(columns, name, "--text-columns") for name in self.options.text_columns]
        return []

    def asked_text(self, columns: Columns) -> int | None:
        return next(iter(self.asked_texts(columns)), None)

    def asked_label(self, columns: Columns) -> int | None:
        with _tolerating(self.inherited or not self.labelled):
            if self.options.label_column is not None:
                return resolve_column(columns, self.options.label_column, "--label-column")
        return None

    def annotated(self) -> Iterator[tuple[Record, AnnotatedText | None]]:
        """Each document of PubTator, BRAT or an `export`, beside its row. None stands for one that nobody annotated."""
        if export := self.export:
            return export.documents(next(iter(self.options.text_columns), None), labelled=self.labelled)
        self._refuse_unused(())
        return ((Record({}, place), one) for place, one in read_annotated(self.path, self.kind))

    def documents(self, reading: str = "", **fields: object) -> Iterator[Record]:
        """Records with these fields that each hold a document as `annotated`. It reports what is left out."""
        left_out: Counter[str] = Counter()
        for _, one in self.annotated() if self.labelled else ():
            left_out.update(one.left_out if one else ["task(s) with no annotation"])
        reading += "".join(f"; {count:,} {what} left out" for what, count in (+left_out).items())
        if export := self.export:
            export.table.report(export.layout + reading, text=export.text, spans=export.spans)
        else:
            report_reading(self.path, NAMES[self.kind] + reading)

        def document(row: Record, one: AnnotatedText) -> Record:
            own = {name: structured(row.get(name)) for name in ("label", "mentions") if row.find(name)}
            texts = dict.fromkeys(["text", *self.options.text_columns[:1]], one.text)
            return Record({"annotated": one, **texts, "id": one.id, **own, **fields}, row.place)

        return (document(row, one) for row, one in self.annotated() if one)

    def records(self, fields: Fields, table: Table | None = None) -> Iterator[Record]:
        """The rows with all their columns, and with those that the options name as the task's own fields."""
        if self.is_annotated:
            return self.documents()
        texts = [*fields.texts, *fields.other_texts]
        table = table or self.table([*texts, *fields.word_lists])
        if self.labelled:
            table = table.where(*fields.true_if)
        if (count := len(self.options.text_columns)) not in (0, len(fields.texts)):
            raise DkplmError(f"--text-columns names {count} column(s). Name the {' and the '.join(fields.texts)}.")
        if not table.top:
            return table.records({})
        chosen = dict(zip(fields.texts, self.asked_texts(table), strict=False))
        if self.labelled and (label := self.asked_label(table)) is not None:
            chosen[fields.label] = label
        if isinstance(table, KeyedTable):
            table.report()
            return table.records(chosen)
        if fields.texts[0] not in chosen:
            table.require(fields.texts[0], fields.word_lists, *([name] for name in texts), option="--text-columns")
        if self.labelled:
            needed = table.matching([*texts, fields.label, *_NEEDED])
            table = table.without_errors([*chosen.values(), *needed])
        table.report(", ".join(f"{field} from column {table.name(at)}" for field, at in chosen.items()))
        names = {name: at for at, name in enumerate(table.header or ()) if at not in chosen.values()} | chosen
        keys = set(map(header_key, texts))
        records = table.records(names)
        return (Record({name: _value(name, one.raw[name], keys) for name in names}, one.place) for one in records)


def _tolerating(is_allowed: bool) -> suppress:
    """A block that ends quietly at a fault in the file, if that is allowed."""
    return suppress(*[DkplmError] if is_allowed else [])


def _value(name: str, cell: Any, texts: set[str]) -> Any:
    """A table's cell as JSON would give it. Only a text keeps the white space around it, which its spans count."""
    if not isinstance(cell, str):
        return cell
    if header_key(name) in texts:
        return cell if cell.strip() else None
    if _OFFSET_NAME.fullmatch(name):
        with suppress(ValueError):
            return float(cell)
    return (cell.strip() or None) if header_key(name) in ("id", "answer") else structured(cell)


def resolve_column(columns: Columns, asked: str, option: str) -> int:
    has_order = isinstance(columns, Table) and not isinstance(columns, KeyedTable)
    if not has_order and not columns.matching([asked]):
        keys = excerpt(columns.header, 160)
        raise DkplmError(f"{columns.path}: has no key {excerpt(asked)}, only {keys}. Change {option}.")
    return columns.resolve(asked, option)
