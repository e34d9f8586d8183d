"""Relation classification: one label for a head and a tail, read from their [HD] and [TL] markers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dkplm.core.errors import DkplmError, excerpt
from dkplm.tasks.features.windows import Encoded, Shape, Window, mark
from dkplm.tasks.readers.records import Place, Record, Span, label_of
from dkplm.tasks.rows import Row, join_words
from dkplm.tasks.task import OneClassTask
from dkplm.text.document import Document, Mention

NEGATIVE_LABELS = ("no_relation", "NA")
_BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}

Parsed = tuple[Document, tuple[Span, ...]]


class _Words:
    """A record whose spans count words."""

    def __init__(self, record: Record) -> None:
        self.record = record
        words = record.strings("tokens", "token")
        self.text, self.places = join_words([_BRACKETS.get(word, word) for word in words])

    def span(self, first: object, end: object) -> Span:
        first, end = self.record.span(first, end, len(self.places), "tokens")
        return self.places[first][0], self.places[end - 1][1]


def _ernie(record: Record) -> Parsed:
    """`ents` holds the head and the tail. In TACRED's files it gives their names, and `ann` holds the links."""
    text = record.text("text")
    if len(pair := record.ernie_links(text, "ents")) != 2:
        raise record.place.error(f'its "ents" has {len(pair)} entries. Give the head, then the tail.')
    # The head's and tail's ids are given, not guessed, so no threshold applies to them.
    links = record.ernie_links(text, "ann") if record.find("ann") else [replace(link, score=1.0) for link in pair]
    return Document(text, links), tuple((link.start, link.end) for link in pair)


def _fewrel(record: Record) -> Parsed:
    """Each entity lists the words of all its mentions. The first is the one that is marked."""
    words, spans, links = _Words(record), [], []
    for key in ("h", "t"):
        match record.get(key):
            case [_, entity, [_, *_] as places] if all(isinstance(place, list) and place for place in places):
                found = [
                    words.span(place[0], place[-1] + 1 if type(place[-1]) is int else place[-1]) for place in places
                ]
                spans.append(found[0])
                links += [Mention(*span, str(entity)) for span in found if entity]
            case other:
                raise record.place.error(f'its "{key}" is {excerpt(other)}. Write it as [name, id, [[token, ...]]].')
    return Document(words.text, links or None), tuple(spans)


def _opennre(record: Record) -> Parsed:
    """`pos` counts tokens where the record has them, and otherwise characters."""
    words = _Words(record) if record.find("token", "tokens") else None
    text, spans, links = words.text if words else record.text("text"), [], []
    for key in ("h", "t"):
        match record.get(key):
            case {"pos": [start, end], **rest}:
                spans.append(words.span(start, end) if words else record.span(start, end, len(text)))
                if rest.get("id"):
                    links.append(Mention(*spans[-1], str(rest["id"])))
            case other:
                raise record.place.error(f'its "{key}" is {excerpt(other)}. Write it as {{"pos": [start, end]}}.')
    return Document(text, links or None), tuple(spans)


def _tacred(record: Record) -> Parsed:
    words = _Words(record)
    ends = [
        [record.require(int, "a token's place", f"{role}_{end}") for end in ("start", "end")]
        for role in ("subj", "obj")
    ]
    return Document(words.text, None), tuple(words.span(first, last + 1) for first, last in ends)


def _own(record: Record) -> Parsed:
    text = record.text("text")
    return Document(text, record.mentions(text)), record.spans(text, 2)


def _row(record: Record, label: object = None) -> Row:
    if record.find("subj_start"):
        document, spans = _tacred(record)
    elif record.find("h"):
        document, spans = _fewrel(record) if isinstance(record.get("h"), list) else _opennre(record)
    else:
        document, spans = _ernie(record) if record.find("ents") else _own(record)
    label = label_of(label or record.get("label", "relation"), record.place)
    return Row(place=record.place, texts=(document,), spans=spans, label=label, id=record.get("id"))


class Relation(OneClassTask):
    marked_spans = 2

    def lacks_spans(self, record: Record) -> bool:
        return not record.find("spans", "ents", "h", "subj_start")

    def parse(self, record: Record) -> Iterator[Row]:
        groups = record.raw.values()
        if not groups or not all(isinstance(rows, list) and all(isinstance(r, dict) for r in rows) for rows in groups):
            yield _row(record)
            return
        # FewRel's layout: each relation's name, and its rows.
        for label, rows in record.raw.items():
            for number, row in enumerate(rows, 1):
                yield _row(Record(row, Place(record.place.file, f"row {number} of {excerpt(label)}")), label)

    def learn(self, rows: Sequence[Row]) -> None:
        super().learn(rows)
        if (asked := self.options.negative_label) is not None and asked not in self.labels:
            raise DkplmError(f"{rows[0].place.file}: no row has the --negative-label {excerpt(asked)}. Check it.")
        usual = {label.casefold() for label in NEGATIVE_LABELS}
        self.learnt["negative_label"] = asked or next((name for name in self.labels if name.casefold() in usual), None)

    def windows(self, row: Row, texts: Sequence[Encoded], shape: Shape) -> list[Window]:
        return [mark(texts[0], row.spans, shape)]
