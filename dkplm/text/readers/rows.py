"""Corpora of rows with a `text`: JSON Lines, a JSON list and Parquet. WikiExtractor's JSON is among them."""

import json
from typing import Any

from dkplm.core.compression import is_compressed
from dkplm.core.errors import DkplmError, RecordError, excerpt, first_line
from dkplm.core.files import parse_json, read_json
from dkplm.text.document import Document, parse_mentions, whole_characters
from dkplm.text.readers.base import Reader, Records
from dkplm.text.readers.wikiextractor import parse_extracted
from dkplm.text.wikilinks import Article

_COLUMNS = {"text", "mentions", "id", "url", "title"}


class JsonLines(Reader):
    def records(self) -> Records:
        return self.filled_lines()

    def load(self, place: str, raw: str) -> Any:
        try:
            return parse_json(raw, self.path)
        except RecordError as error:
            raise self.fault(place, error.cause) from None
        except ValueError as error:
            raise self.fault(place, f"not valid JSON ({excerpt(first_line(error))}). Mend it.") from None

    def parse(self, place: str, raw: str) -> Document | Article:
        value = self.load(place, raw)
        if not isinstance(value, dict):
            raise self.fault(place, f'found {excerpt(value)}. Give an object such as {{"text": "..."}}.')
        row = {key.strip().lower(): item for key, item in value.items()} | value
        if "text" not in row:
            raise self.fault(place, f'there is no "text" among its keys {excerpt(list(value))}. Add one.')
        if not isinstance(row["text"], str):
            raise self.fault(place, f'"text" is {excerpt(row["text"])}. Give a string.')
        text, mentions = whole_characters(row["text"]), row.get("mentions")
        if mentions is not None:
            return Document(text, parse_mentions(mentions, text, self.path, place), row.get("id"))
        if "url" in row and "title" in row:
            return parse_extracted(text, row.get("id"))
        return Document(text, None, row.get("id"))


class JsonList(JsonLines):
    """One JSON value over many lines: a list of rows, or a single row. It is loaded whole."""

    def records(self) -> Records:
        value = read_json(self.path)
        rows = value if isinstance(value, list) else [value]
        for number, row in enumerate(rows, 1):
            self._share_read = number / len(rows)
            yield f"row {number}", json.dumps(row)


class Parquet(JsonLines):
    def records(self) -> Records:
        import pyarrow as pa
        import pyarrow.parquet as pq

        # Small reads keep memory flat, but they go back and forth between columns, and a compressed stream must rewind.
        buffer_size = 0 if is_compressed(self.path) else 2**20
        try:
            with self.open() as stream, pq.ParquetFile(stream, buffer_size=buffer_size, pre_buffer=False) as file:
                names = file.schema_arrow.names
                columns = [name for name in names if name.strip().lower() in _COLUMNS]
                if not any(name.strip().lower() == "text" for name in columns):
                    raise DkplmError(f'{self.path}: there is no "text" among its columns {excerpt(names)}. Add one.')
                batches = file.iter_batches(256, columns=columns, use_threads=False)
                for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                    self._share_read = number / file.metadata.num_rows
                    if any(value is not None for value in row.values()):
                        yield f"row {number}", json.dumps(row, ensure_ascii=False, default=_plain)
        except pa.ArrowException as error:
            cause = first_line(error)
            raise DkplmError(f"{self.path}: cannot be read as Parquet ({cause}). Check that it is whole.") from None

    def load(self, place: str, raw: str) -> Any:
        # Tables that came from a spreadsheet or a database hold their lists as JSON strings.
        load = super().load
        return {
            key: load(place, value or "null") if key.strip().lower() == "mentions" and isinstance(value, str) else value
            for key, value in load(place, raw).items()
        }


def _plain(value: object) -> str:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
