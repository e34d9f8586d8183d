"""Corpora of rows whose fields have names: JSON Lines, a JSON list and Parquet. WikiExtractor's JSON is among them."""

import json
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from dkplm.core.errors import RecordError, excerpt, first_line
from dkplm.data.columns import Columns, header_key
from dkplm.data.files import parse_json, read_json
from dkplm.data.typed_tables import open_parquet, parquet_columns, parquet_rows
from dkplm.text.document import Document
from dkplm.text.readers.base import Reader, Records
from dkplm.text.readers.fields import Fields
from dkplm.text.readers.options import CorpusOptions
from dkplm.text.wikilinks import Article

_ROWS_TRIED = 20
_WIKI_KEYS = ("url", "title")


class JsonLines(Reader):
    """The first rows settle which keys hold the text and the id. Any row may add "id" or "mentions"."""

    name = "JSON Lines"

    def __init__(self, path: Path, options: CorpusOptions) -> None:
        super().__init__(path)
        first = self._first_values()
        columns = Columns(path=path, header=list(first), first=list(first.values()))
        named = Fields.named(columns, options) if first else Fields(text=[], id=None, mentions=None)
        if first and not named.text:
            columns.require("text", option="--text-columns")
        header = list(first)
        texts = [header[at] for at in named.text] or list(options.text_columns) or ["text"]
        self._keys = [*texts, "id" if named.id is None else header[named.id], "mentions"]
        self._fields = Fields(text=list(range(len(texts))), id=len(texts), mentions=len(texts) + 1)
        self._details = named.describe(columns)

    def reading(self) -> str:
        return "; ".join(filter(None, [self.name, self._details]))

    def _first_values(self) -> dict[str, Any]:
        """Each key of the first rows, and its first value. A bad row is reported later, when it is read."""
        values: dict[str, tuple[str, Any]] = {}
        with closing(self.records()) as records:
            for place, raw in islice(records, _ROWS_TRIED):
                with suppress(RecordError):
                    for key, value in self._load(place, raw).items():
                        values.setdefault(header_key(key), (key, value))
        return dict(values.values())

    def records(self) -> Records:
        return self.filled_lines()

    def _load(self, place: str, raw: str) -> dict[str, Any]:
        try:
            row = parse_json(raw, self.path)
        except RecordError as error:
            raise self.fault(place, error.cause) from None
        except ValueError as error:
            raise self.fault(place, f"not valid JSON ({excerpt(first_line(error))}). Correct the syntax.") from None
        if not isinstance(row, dict):
            raise self.fault(place, f'found {excerpt(row)}. Give an object such as {{"text": "..."}}.')
        return row

    def parse(self, place: str, raw: str) -> Document | Article:
        given = self._load(place, raw)
        row = {key.strip().lower(): item for key, item in given.items()} | given
        keys = [key if key in row else key.strip().lower() for key in self._keys]
        if not any(keys[at] in row for at in self._fields.text):
            raise self.fault(place, f'there is no "{self._keys[0]}" among its keys {excerpt(list(given))}. Add one.')
        is_wiki = all(key in row for key in _WIKI_KEYS)
        return self._fields.document(lambda at: row.get(keys[at]), self.path, place, is_wiki=is_wiki)


class JsonList(JsonLines):
    """One JSON value over many lines: a list of rows, or a single row. It is loaded whole."""

    name = "a JSON list"

    def records(self) -> Records:
        value = read_json(self.path)
        rows = value if isinstance(value, list) else [value]
        for number, row in enumerate(rows, 1):
            self._share_read = number / len(rows)
            yield f"row {number}", json.dumps(row)


class Parquet(JsonLines):
    name = "Parquet"

    def _first_values(self) -> dict[str, Any]:
        names = parquet_columns(self.path)
        _, first = next(parquet_rows(self.path, names), (0, [None] * len(names)))
        return dict(zip(names, first, strict=True))

    def records(self) -> Records:
        wanted = {*map(header_key, self._keys), *_WIKI_KEYS}
        names = [name for name in parquet_columns(self.path) if header_key(name) in wanted]
        with open_parquet(self.path) as file:
            total = file.metadata.num_rows
        for number, values in parquet_rows(self.path, names):
            self._share_read = number / total
            if any(value is not None for value in values):
                row = dict(zip(names, values, strict=True))
                yield f"row {number}", json.dumps(row, ensure_ascii=False, default=_plain)


def _plain(value: object) -> str:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
