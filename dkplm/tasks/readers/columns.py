"""Finds the texts, the label and the numbers among the columns of a table or the keys of JSON records."""

from collections import Counter
from collections.abc import Iterator

from dkplm.core.errors import DkplmError, StrPath, excerpt
from dkplm.core.tables import header_key, read_table
from dkplm.tasks.options import TaskOptions
from dkplm.tasks.readers.records import Place, Record

PAIRS = (
    ("text", "text_pair"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("sentence1", "sentence2"),
    ("sentence_a", "sentence_b"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
)
TEXTS = ("text", "sentence", "review", "comment", "tweet", "content", "utterance", "query", "question")
LABELS = ("label", "gold_label", "labels", "class", "category", "intent", "sentiment", "target", "score", "similarity")


def text_columns(record: Record, options: TaskOptions) -> tuple[str, ...]:
    if options.text_columns:
        return tuple(options.text_columns)
    for names in (*PAIRS, *((name,) for name in TEXTS)):
        if all(record.find(name) for name in names):
            return names
    raise record.place.error(
        f"none of its columns {excerpt(list(record.raw), 100)} is known as text. Use --text-columns."
    )


def table_records(path: StrPath, options: TaskOptions) -> Iterator[Record]:
    """Each row under its columns' names, and under their numbers from 1."""
    asked = [*options.text_columns, *options.numeric_columns, *filter(None, [options.label_column])]
    words = [*TEXTS, *LABELS, *(name for pair in PAIRS for name in pair), *(n for n in asked if not n.isdecimal())]
    table = read_table(path, words)
    rows = list(table.rows)
    if not rows:
        return
    header = table.header
    width = len(header) if header else Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
    names = header or _name_columns(path, rows, width, options)
    known = {header_key(name) for name in names} | {str(number + 1) for number in range(width)}
    for name in (*options.text_columns, *options.numeric_columns):
        if header_key(name) not in known:
            raise DkplmError(f"{path}: has no column {excerpt(name)}, only {excerpt(header or width, 100)}. Check it.")
    for line, cells in rows:
        place = Place(str(path), f"line {line}")
        if len(cells) > width:
            raise place.error(
                f"has {len(cells)} cells where the table has {width} columns. "
                f"Put quote marks around a text that holds {table.separator!r}."
            )
        cells = cells + [""] * (width - len(cells))
        numbered = {str(at): cell for at, cell in enumerate(cells, 1) if str(at) in asked}
        yield Record(dict(zip(names, cells, strict=False)) | numbered, place)


def _name_columns(path: StrPath, rows: list[tuple[int, list[str]]], width: int, options: TaskOptions) -> list[str]:
    """For a file with no header: one column is the text, and of two the shorter is the label."""
    names, label = [], None
    if options.text_columns:
        label = int(options.label_column) - 1 if options.label_column and options.label_column.isdecimal() else None
    elif width == 1:
        names = ["text"]
    elif width == 2:
        first, second = (sum(len(cells[at]) for _, cells in rows if len(cells) == 2) for at in (0, 1))
        names, label = (["text", "label"], 1) if first >= second else (["label", "text"], 0)
    else:
        raise DkplmError(
            f"{path}: has {width} columns, and no header that we know. "
            "Name them, or give their numbers, with --text-columns and --label-column."
        )
    if label is not None:
        top, *others = (cells[label] if label < len(cells) else "" for _, cells in rows)
        if top not in others and len(others) >= 20 and _stands_out(top, others):
            raise Place(str(path), f"line {rows[0][0]}").error(
                f"{excerpt(rows[0][1])} looks like a title or a header, not a row. "
                "Remove it, or name the columns with --text-columns and --label-column."
            )
    return names


def _stands_out(label: str, others: list[str]) -> bool:
    """Whether it is the only label that is used once, or the only one with no digit."""
    has_digit = [any(map(str.isdigit, one)) for one in (label, *others)]
    return min(Counter(others).values()) > 1 or (not has_digit[0] and all(has_digit[1:]))
