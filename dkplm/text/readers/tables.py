"""Corpora with a document a row: delimited text, JSON, Parquet and Excel. WikiExtractor's JSON is among them."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dkplm.core.errors import RecordError, excerpt
from dkplm.data.columns import names_among, trimmed
from dkplm.data.files import content_suffix, parse_json
from dkplm.data.readings import AmbiguousFileError
from dkplm.data.records import Place, Record, header_key
from dkplm.data.rows import KeyedTable, Table
from dkplm.data.tables import read_table, without_rejected
from dkplm.text.document import Document, mentions_in, whole_characters
from dkplm.text.readers.base import Parsed, Reader, Records
from dkplm.text.readers.options import CorpusOptions
from dkplm.text.readers.wikis import parse_extracted
from dkplm.text.spacing import UNSPACED

TEXT_WORDS = (
    *("abstract", "answer", "article", "body", "comment", "content", "contents", "context", "description", "document"),
    *("headline", "hypothesis", "message", "paragraph", "passage", "premise", "question", "review", "summary", "title"),
    *("sentence", "sentence1", "sentence2", "text_a", "text_b", "tweet"),
)
"""Headers that could be the text's where no column is called "text". If a file has two of them, the user chooses."""
ID_WORDS = ("id", "doc_id", "document_id", "pmid")
HEADER_WORDS = ("text", "mentions", "label", *TEXT_WORDS, *ID_WORDS)
_WIKI_KEYS = ("url", "title")
"""Rows that have both, and that are not delimited text, may hold WikiExtractor's links."""


def _open(path: Path, format: str, options: CorpusOptions) -> Table:
    words = [*HEADER_WORDS, *names_among([*options.text_columns, options.id_column])]
    table = without_rejected(read_table(path, words, format=format, select=options), options)
    if table.guessed and content_suffix(path) == ".tsv":
        return _open(path, "tsv", options)
    could_be_names = not table.header and not any(" " in cell for cell in table.first)
    return table.with_header() if could_be_names and any(map(table.stands_out, range(table.width))) else table


def _only_prose_column(table: Table) -> int:
    """The text of a table that has no header, if all its other columns hold numbers, ids or repeated labels."""
    if table.width <= 1:
        return 0
    columns = dict(enumerate(map(table.cells, range(table.width))))
    if not (prose := [at for at, cells in columns.items() if any(" " in c or UNSPACED.search(c) for c in cells)]):
        cause = f"its rows, such as {excerpt(table.first)}, have no column of running text"
        raise table.fault(f"{cause}. Name one with --text-columns, or read it whole with --format text.")
    varied = [at for at, cells in columns.items() if 2 * len(set(cells)) > len(cells) or not all(cells)]
    words = [at for at in varied if not all(re.search(r"\d", cell) for cell in columns[at])]
    if len(candidates := sorted({*prose, *words})) > 1:
        readings = {f"--text-columns {at + 1}": table.show(text=at) for at in candidates}
        if table.separator:
            readings["--format lines"] = f"text={excerpt(table.separator.join(table.first))}"
        raise AmbiguousFileError(table.path, "it has no known header, and more than one column could be text", readings)
    return prose[0]


class TableReader(Reader):
    """The first rows settle which columns hold the text and the id. Any JSON row may add "id" or "mentions"."""

    def __init__(self, path: Path, format: str, options: CorpusOptions) -> None:
        super().__init__(path)
        table = _open(path, format, options)
        texts, id, mentions = [], table.column(*ID_WORDS), table.column("mentions")
        if table.top and table.width:
            texts = [table.resolve(asked, "--text-columns") for asked in options.text_columns] or [
                table.require("text", ["text"], TEXT_WORDS, option="--text-columns")
                if table.header
                else _only_prose_column(table)
            ]
            id = table.resolve(options.id_column, "--id-column") if options.id_column else id
        self.left_out = table.left_out
        self.name = table.reading(text=texts, id=id, mentions=mentions)
        self._texts = [table.header[at] if table.header else str(at) for at in texts]
        self._texts = self._texts or list(options.text_columns) or ["text"]
        if len(set(map(header_key, [*self._texts, "id", "mentions"]))) < len(texts) + 2:
            self._texts = [f"text {at}" for at in texts]
        named = {key: table.column(key) for key in _WIKI_KEYS} | {"id": id, "mentions": mentions}
        self._names = {name: at for name, at in named.items() if at is not None}
        self._names |= dict(zip(self._texts, texts, strict=False))
        # A further cell after the text is the rest of a text that held the separator and had no quote marks.
        self._is_ragged = table.separator in ("\t", "") and not (table.separator and table.width - 1 in texts)
        self._is_json = isinstance(table, KeyedTable)
        self._is_typed = self._is_json or table.format == "parquet"
        self.kind = {"jsonl": "JsonLines", "list": "JsonList"}.get(table.format, "TableRows")
        self._table = replace(table.without_sample(), file=self)

    def records(self) -> Records:
        table = self._table
        if table.format == "jsonl":
            yield from (record for record in super().records() if not table.tests or self._keeps(record[1]))
            return
        for number, values in table.values(set(self._names.values())):
            self.share_read = min(number / table.size, 1) if table.size else None
            # Files that were joined with `cat` repeat their header.
            if self._is_typed or trimmed(values) != table.header:
                # JSON can hold half an emoji, which would pass for a bad byte if it were not escaped.
                yield table.place(number).where, json.dumps(values, ensure_ascii=self._is_json, default=_plain)

    def _keeps(self, raw: str) -> bool:
        """A line that cannot be parsed is kept, so that it is reported."""
        with suppress(RecordError):
            return self._table.keeps(parse_json(raw, self.path))
        return True

    def parse(self, place: str, raw: str) -> Parsed:
        values, table = parse_json(raw, self.path, place), self._table
        record = table.record(values, Place(str(self.path), place), self._names, ragged=self._is_ragged)
        text, id, mentions = self._text(record), record.get("id"), record.get("mentions")
        id = id if self._is_typed or id is None else id.strip()
        # Tables that came from a spreadsheet or a database hold their lists as JSON strings.
        if isinstance(mentions, str):
            try:
                mentions = parse_json(mentions.strip() or "null", self.path)
            except RecordError as error:
                raise self.error(place, f'its "mentions" are {error.cause}') from None
        if mentions is not None:
            return Document(text, mentions_in(Record({"mentions": mentions}, record.place), text), id)
        is_wiki = self._is_typed and all(map(record.find, _WIKI_KEYS))
        return parse_extracted(text, id) if is_wiki else Document(text, None, id)

    def _text(self, record: Record) -> str:
        """Where several columns are joined, such as a title and an abstract, some may be null."""
        may_be_null = len(self._texts) > 1 and any(key in record.raw or record.find(key) for key in self._texts)
        keys = filter(record.find, self._texts) if may_be_null else self._texts
        return whole_characters("\n\n".join(filter(None, map(record.text, keys))))


def _plain(value: object) -> str:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
