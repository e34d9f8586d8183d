"""Corpora in delimited text or in an Excel sheet, with a document a row."""

import json
import re
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path

from dkplm.core.errors import DkplmError, excerpt
from dkplm.data.delimited import split_rows
from dkplm.data.files import content_suffix
from dkplm.data.readings import AmbiguousFileError
from dkplm.data.tables import Table, TableFormat, read_table
from dkplm.text.document import Document
from dkplm.text.readers.base import Reader, Records
from dkplm.text.readers.fields import ID_WORDS, TEXT_WORDS, Fields
from dkplm.text.readers.options import CorpusOptions
from dkplm.text.spacing import UNSPACED
from dkplm.text.wikilinks import Article

HEADER_WORDS = ("text", "mentions", "label", *TEXT_WORDS, *ID_WORDS)


def open_table(path: Path, format: TableFormat, options: CorpusOptions) -> Table:
    names = [name for name in (*options.text_columns, options.id_column) if name and not name.isdecimal()]
    table = read_table(path, [*HEADER_WORDS, *names], format=format)
    if table.guessed and content_suffix(path) == ".tsv":
        return open_table(path, "tsv", options)
    is_unknown_header = not table.header and not any(" " in str(cell) for cell in table.first)
    if is_unknown_header and any(map(table.stands_out, range(table.width))):
        return read_table(path, map(str, table.first), format=format, min_matches=len(set(table.first)))
    return table


def _only_prose_column(table: Table) -> int:
    """The text of a table that has no header, if all its other columns hold numbers, ids or repeated labels."""
    columns = [[cells[at] if at < len(cells) else "" for _, cells in table.sample] for at in range(table.width)]
    prose = [at for at, cells in enumerate(columns) if any(" " in cell or UNSPACED.search(cell) for cell in cells)]
    words = [
        at
        for at, cells in enumerate(columns)
        if not all(re.search(r"\d", cell) for cell in cells) and (2 * len(set(cells)) > len(cells) or not all(cells))
    ]
    if table.width <= 1:
        return 0
    if not prose:
        cause = f"its rows, such as {excerpt(list(table.first))}, have no column of running text"
        raise DkplmError(f"{table.path}: {cause}. Name one with --text-columns, or read it whole with --format text.")
    if len(candidates := sorted({*prose, *words})) > 1:
        readings = {f"--text-columns {at + 1}": table.show(text=at) for at in candidates}
        if table.separator:
            readings["--format lines"] = f"text={excerpt(table.separator.join(map(str, table.first)))}"
        raise AmbiguousFileError(table.path, "it has no known header, and more than one column could be text", readings)
    return prose[0]


class TableRows(Reader):
    def __init__(self, path: Path, format: TableFormat, options: CorpusOptions) -> None:
        super().__init__(path)
        self._format, self._options = format, options
        table = open_table(path, format, options)
        self._fields = fields = Fields.named(table, options)
        if not fields.text:
            text = table.require("text", option="--text-columns") if table.header else _only_prose_column(table)
            self._fields = fields = replace(fields, text=[text])
        self._separator, self._width = table.separator, table.width
        self._reading = (
            f"a table ({table.format}) with {'a' if table.header else 'no'} header; {fields.describe(table)}"
        )

    def reading(self) -> str:
        return self._reading

    def records(self) -> Records:
        table = open_table(self.path, self._format, self._options)
        if not table.sample:
            return
        if table.separator:
            # Reading the lines here keeps the position in the file, and lets a bad byte fail one record alone.
            lines = dropwhile(lambda line: line[0] < table.sample[0][0], self.lines())
            rows, total = split_rows(lines, table.separator, table.width, self.path), 0
        else:
            sheet = list(table.rows)
            rows, total = iter(sheet), sheet[-1][0]
        for number, cells in rows:
            self._share_read = number / total if total else None
            # Files that were joined with `cat` repeat their header.
            if cells != table.header:
                yield table.place(number), json.dumps(cells, ensure_ascii=False)

    def parse(self, place: str, raw: str) -> Document | Article:
        cells = json.loads(raw)
        # A further cell after the text is the rest of a text that held the separator and had no quote marks.
        may_be_cut = self._separator and (self._separator != "\t" or self._width - 1 in self._fields.text)
        if len(cells) > self._width and may_be_cut:
            cause = f"it has {len(cells)} cells, and the table has {self._width} column(s)."
            raise self.fault(place, f"{cause} Put quote marks around a text that holds {self._separator!r}.")
        return self._fields.document(lambda at: cells[at] if at < len(cells) else "", self.path, place, is_wiki=False)
