"""The layouts in which a record gives a text, a head and a tail."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from dkplm.core.errors import StrPath, excerpt
from dkplm.data.files import read_lines
from dkplm.data.opening import Opening
from dkplm.data.readings import report_reading
from dkplm.data.records import Place, Record
from dkplm.tasks.readers.fields import ernie_links, spans_in
from dkplm.tasks.rows import Span, join_words
from dkplm.text.document import Document, Mention, mentions_in, span_of
from dkplm.text.readers.published import MarkedText, fewrel_rows, parse_fewrel

TEXTS = ("text", "sentence")
_BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}
_MARKERS = (
    ("<e1>", "</e1>", "<e2>", "</e2>"),
    ("[E1]", "[/E1]", "[E2]", "[/E2]"),
    ("<head>", "</head>", "<tail>", "</tail>"),
    ("<< ", " >>", "[[ ", " ]]"),
    ("<<", ">>", "[[", "]]"),
)
"""What opens and closes the head, and then the tail."""
_SEMEVAL_LINE = re.compile(r'(\d+)\t"(.*<e1>.*)"\s*')


class _Words:
    """A record whose spans count words."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.text, self.places = join_words(list(map(_spelt, record.strings("tokens", "token"))))

    def span(self, first: object, end: object) -> Span:
        first, end = span_of(first, end, len(self.places), self.record.place, "tokens")
        return self.places[first][0], self.places[end - 1][1]


def _spelt(word: str) -> str:
    return _BRACKETS.get(word, word)


def _ernie(record: Record) -> MarkedText:
    """`ents` holds the head and the tail. In TACRED's files it gives their names, and `ann` holds the links."""
    text = record.text("text")
    if len(pair := ernie_links(record, text, "ents")) != 2:
        raise record.place.error(f'its "ents" has {len(pair)} entries. Give the head, then the tail.')
    # The head's and tail's ids are given, not guessed, so no threshold applies to them.
    links = ernie_links(record, text, "ann") if record.find("ann") else [replace(link, score=1.0) for link in pair]
    return Document(text, links), tuple((link.start, link.end) for link in pair)


def ungrouped(record: Record) -> Iterable[Record]:
    """FewRel's layout is one object, from each relation's name to its rows. Any other record stays as it is."""
    groups, file = record.raw.values(), record.place.file
    if groups and all(isinstance(rows, list) and all(isinstance(row, dict) for row in rows) for rows in groups):
        return (Record(row | {"label": label}, Place(file, where)) for where, label, row in fewrel_rows(record.raw))
    return [record]


def _opennre(record: Record) -> MarkedText:
    """`pos` counts tokens where the record has them, and otherwise characters."""
    words = _Words(record) if record.find("token", "tokens") else None
    text, spans, links = words.text if words else record.text("text"), [], []
    for key in ("h", "t"):
        match record.get(key):
            case {"pos": [start, end], **rest}:
                spans.append(words.span(start, end) if words else span_of(start, end, len(text), record.place))
                if rest.get("id") not in (None, ""):
                    links.append(Mention(*spans[-1], str(rest["id"])))
            case other:
                raise record.place.error(f'its "{key}" is {excerpt(other)}. Write it as {{"pos": [start, end]}}.')
    return Document(text, links or None), tuple(spans)


def _tacred(record: Record) -> MarkedText:
    words = _Words(record)
    keys = ("subj_start", "subj_end", "obj_start", "obj_end")
    ends = [record.require(int | float, "a token's place", key) for key in keys]
    return Document(words.text, None), tuple(words.span(first, last + 1) for first, last in (ends[:2], ends[2:]))


def markers_in(text: object) -> tuple[str, ...] | None:
    fitting = (markers for markers in _MARKERS if isinstance(text, str) and all(one in text for one in markers))
    return next(fitting, None)


def _inline(record: Record, markers: tuple[str, ...]) -> MarkedText:
    """The markers are taken out of the text, and each span is trimmed of spaces."""
    marked = record.text(*TEXTS)
    cuts = []
    for opening, closing in (markers[:2], markers[2:]):
        # A text may itself say "a << b" or "a >> b", so only an opening mark that is closed next counts.
        before, after = map(re.escape, (opening, closing))
        found = list(re.finditer(f"{before}(?:(?!{before}).)*?{after}", marked, re.DOTALL))
        if len(found) != 1:
            marks = f"{opening.strip()} and {closing.strip()}"
            raise record.place.error(f"marks {len(found)} spans with {marks}. Mark one.")
        start, end = found[0].span()
        cuts += [(start, start + len(opening)), (end - len(closing), end)]
    text, offsets, done = "", {}, 0
    for start, end in sorted(cuts):
        text += marked[done:start]
        offsets[start], done = len(text), end
    text += marked[done:]
    spans = []
    for (opening_at, _), (closing_at, _) in (cuts[:2], cuts[2:]):
        first, last = offsets[opening_at], offsets[closing_at]
        inside = text[first:last]
        spans.append(span_of(last - len(inside.lstrip()), first + len(inside.rstrip()), len(text), record.place))
    return Document(text, mentions_in(record, text)), tuple(spans)


def _named(record: Record) -> MarkedText:
    """`head` and `tail` quote the text."""
    text, spans = record.text(*TEXTS), []
    for key in ("head", "tail"):
        quoted = re.escape(name := record.text(key))
        found = list(re.finditer(rf"(?<!\w){quoted}(?!\w)", text)) or list(re.finditer(quoted, text))
        if len(found) != 1:
            cause = f"its {key} {excerpt(name)} occurs {len(found)} times in its text"
            raise record.place.error(f'{cause}. Mark the pair with <e1> and <e2>, or give "spans".')
        spans.append(found[0].span())
    return Document(text, mentions_in(record, text)), tuple(spans)


def has_pair(record: Record) -> bool:
    return bool(record.find("spans", "ents", "h", "subj_start", "head") or markers_in(record.get(*TEXTS)))


def parse_pair(record: Record) -> MarkedText:
    if record.find("subj_start"):
        return _tacred(record)
    if record.find("h"):
        return parse_fewrel(record, _spelt) if isinstance(record.get("h"), list) else _opennre(record)
    if record.find("ents"):
        return _ernie(record)
    if not record.find("spans"):
        if markers := markers_in(record.get(*TEXTS)):
            return _inline(record, markers)
        if record.find("head"):
            return _named(record)
    text = record.text(*TEXTS)
    return Document(text, mentions_in(record, text)), spans_in(record, text, 2)


def pair_types(record: Record) -> tuple[str, ...]:
    """The head's and the tail's entity types, or nothing unless the record gives both."""
    match record.get("types"), record.get("h"), record.get("t"):
        case ([str(head), str(tail)], _, _) | (_, {"type": str(head)}, {"type": str(tail)}):
            return head, tail
    types = record.get("subj_type", "head_type"), record.get("obj_type", "tail_type")
    return types if all(isinstance(one, str) for one in types) else ()


def is_semeval(path: StrPath) -> bool:
    return _SEMEVAL_LINE.fullmatch(Opening(path).top.partition("\n")[0]) is not None


def semeval_records(path: StrPath) -> Iterator[Record]:
    """SemEval-2010's own files: a numbered sentence in quotes, its label on the next line, and a comment."""
    report_reading(path, "SemEval-2010's sentences with inline markers")
    fields: dict[str, str] = {}
    place = Place(str(path), "line 1")
    for number, text in read_lines(path):
        if match := _SEMEVAL_LINE.fullmatch(text):
            if fields:
                yield Record(fields, place)
            fields, place = {"id": match[1], "text": match[2]}, Place(str(path), f"line {number}")
        elif text.strip() and not text.startswith("Comment"):
            if "label" in fields:
                cause = f"{excerpt(text)} is neither a numbered sentence in quotes nor its label. Correct the line."
                raise Place(str(path), f"line {number}").error(cause)
            fields["label"] = text
    yield Record(fields, place)
