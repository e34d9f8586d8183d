"""Writes predictions or facts as JSON Lines, or merges facts into a table that `dkplm graph build` reads."""

import csv
import io
import json
import logging
import sqlite3
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from pathlib import Path
from typing import IO, Any

from dkplm.core.atomic import refuse_existing, scratch
from dkplm.core.errors import DkplmError, StrPath, WriteError
from dkplm.data.files import plain_suffix, staged_stream

logger = logging.getLogger(__name__)

SEPARATORS = {".tsv": "\t", ".csv": ","}
COLUMNS = (
    *("head", "relation", "tail", "probability", "in_graph", "sentences", "documents"),
    *("head_text", "relation_text", "tail_text", "evidence"),
)
EVIDENCE = 5
"""The sentences that a row of the table quotes."""
NEW_ENTITY = "text:"
_FORMULA_STARTS = ("=", "+", "-", "@")
_STATED = "head, relation, tail, probability, in_graph, document, head_text, relation_text, tail_text, evidence"
_BY_FACT = """
    SELECT * FROM facts
    ORDER BY max(probability) OVER (PARTITION BY head, relation, tail) DESC,
        head, relation, tail, probability DESC, rowid
"""


def check_output(out: StrPath) -> None:
    if Path(out).is_dir():
        raise DkplmError(f"{out}: is a folder. Name a file, such as facts.jsonl or facts.tsv.")
    refuse_existing(out)
    if (suffix := plain_suffix(out)) not in ("", ".jsonl", ".ndjson", ".json", *SEPARATORS):
        raise DkplmError(f"{out}: facts cannot be written as {suffix}. End the name in .jsonl, .tsv or .csv.")


@contextmanager
def _writing(out: StrPath | None) -> Iterator[IO[str]]:
    if out is None:
        yield sys.stdout
        return
    with staged_stream(out) as stored, io.TextIOWrapper(stored, "utf-8", "backslashreplace", newline="") as stream:
        yield stream


def write_lines(rows: Iterable[dict[str, Any]], out: StrPath | None) -> int:
    """Writes to a file, compressed as its suffix says, or else to standard output."""
    count = 0
    with _writing(out) as stream:
        for count, row in enumerate(rows, 1):  # noqa: B007
            print(json.dumps(row, ensure_ascii=False, default=str), file=stream)
    return count


def write_facts(facts: Iterable[dict[str, Any]], out: StrPath, *, new_entities: bool = False) -> int:
    """Writes a new file, compressed as its suffix says, and gives its number of rows.

    A .tsv or .csv file has a row for each distinct fact. It leaves out facts whose head or tail has no entity, unless
    `new_entities` gives those an id that is made of their words. Any other file is JSON Lines.
    """
    check_output(out)
    if not (separator := SEPARATORS.get(plain_suffix(out))):
        return write_lines(facts, out)
    with _writing(out) as stream:
        table, count = csv.writer(stream, delimiter=separator, lineterminator="\n"), 0
        table.writerow(COLUMNS)
        for row in _merged(_statements(facts, new_entities), out):
            table.writerow(row)
            count += 1
        return count


def _one_line(value: object) -> str:
    text = str(value)
    return " ".join((text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)).split())


def _text_cell(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def _id_cell(id: str) -> str:
    """A space does the same, and `graph build` strips it, so the id is unchanged."""
    return f" {id}" if id.startswith(_FORMULA_STARTS) else id


def _entity(span: dict[str, Any]) -> str:
    # To `graph build`, a bar could separate several ids.
    return span["entity"] or NEW_ENTITY + _one_line(span["text"].replace("|", " ")).casefold()


def _statements(facts: Iterable[dict[str, Any]], new_entities: bool) -> Iterator[tuple[object, ...]]:
    unlinked = 0
    for fact in facts:
        head, tail = fact["head"], fact["tail"]
        if new_entities or (head["entity"] and tail["entity"]):
            texts = fact["id"], head["text"], fact["relation_label"], tail["text"], fact["evidence"]
            triple = _entity(head), fact["relation"], _entity(tail)
            yield *triple, fact["probability"], fact["in_graph"], *map(_one_line, texts)
        else:
            unlinked += 1
    if unlinked:
        logger.warning(
            "The table leaves out %s fact(s) with a mention that has no entity. --new-entities gives them ids.",
            f"{unlinked:,}",
        )


def _merged(statements: Iterable[tuple[object, ...]], out: StrPath) -> Iterator[list[object]]:
    """The likeliest fact first. SQLite sorts on disk, so memory does not grow with the facts."""
    with scratch(out) as path, closing(sqlite3.connect(path)) as database:
        try:
            database.execute("PRAGMA journal_mode = OFF")
            database.execute(f"CREATE TABLE facts ({_STATED})")
            database.executemany("INSERT INTO facts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", statements)
            for _, rows in groupby(database.execute(_BY_FACT), lambda row: row[:3]):
                yield _table_row(rows)
        except sqlite3.OperationalError as error:
            raise WriteError(out, str(error)) from None


def _table_row(statements: Iterator[tuple[Any, ...]]) -> list[object]:
    """One fact's statements, the likeliest first."""
    head, relation, tail, probability, in_graph, document, *names, sentence = next(statements)
    sentences, documents, quoted = 1, {document}, {sentence: document}
    for *_, document, _, _, _, sentence in statements:
        sentences += 1
        documents.add(document)
        if len(quoted) < EVIDENCE:
            quoted.setdefault(sentence, document)
    return [
        *map(_id_cell, (head, relation, tail)),
        *(f"{probability:.4f}", "true" if in_graph else "false", sentences, len(documents)),
        *map(_text_cell, names),
        " ".join(f"[{document}] {sentence}" for sentence, document in quoted.items()),
    ]
