"""The layouts of the corpora that were published with earlier work: ERNIE's, FewRel and Wikidata5m."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate, groupby, zip_longest
from pathlib import Path
from typing import Any

from dkplm.core.errors import DkplmError, excerpt
from dkplm.core.fingerprint import fingerprint
from dkplm.data.delimited import unquoted
from dkplm.data.files import plain_name, read_json, stored_as
from dkplm.data.records import Place, Record
from dkplm.text.document import Document, Mention, whole_characters
from dkplm.text.readers.base import Reader, Records
from dkplm.text.readers.plain import PlainText
from dkplm.text.tokenizer import Tokenizer

_UNCASED_VOCABULARY = "62cef72f73a55f3e"
_VOCABULARY_SIZE = 30522
_SPECIAL_IDS = frozenset({0, 101, 102, 103})
_NO_ENTITY = "#UNK#"
_ERNIE_NAME = re.compile(r".*_(token|entity)(\.\w+)*")

MarkedText = tuple[Document, tuple[tuple[int, int], ...]]
"""A text, and the characters of its head and its tail."""
_ID_AND_TEXT = re.compile(r' *"?(Q\d+)"? *\t(.*)')
_FEWREL_START = re.compile(r'\{(\s*"[^"]*"\s*:\s*\[\s*\]\s*,)*\s*"[^"]*"\s*:\s*\[\s*\{\s*"(tokens|h|t)"')


def is_ernie(path: Path, first_lines: str) -> bool:
    return bool(_ERNIE_NAME.fullmatch(path.name) and re.search(r'^"?\d+\s+\d+\s+\S+', first_lines, re.MULTILINE))


def _partner(path: Path, own: str, other: str) -> Path:
    """The other file of a pair such as wiki_token and wiki_entity, however each is compressed."""
    before, _, after = path.name.rpartition(own)
    twin = path.with_name(f"{before}{other}{after}")
    names = (twin, stored_as(plain_name(twin)), stored_as(path.with_name(f"{before}{other}")))
    if not (found := [name for name in names if name.is_file()]):
        raise DkplmError(f"{path}: is one of ERNIE's two files, and {twin.name} is not beside it. Put it there.")
    return found[0]


class Ernie(Reader):
    """A file of token ids, and beside it a file with each token's entity."""

    name = "ERNIE's token ids"

    def __init__(self, path: Path) -> None:
        """`path` is either file of the pair."""
        if not (named := _ERNIE_NAME.fullmatch(path.name)):
            raise DkplmError(f"{path}: ERNIE's two files are named NAME_token and NAME_entity. Check --format.")
        super().__init__(path if named[1] == "token" else _partner(path, "_entity", "_token"))
        self.entities = PlainText(_partner(self.path, "_token", "_entity"), "lines")

    def check_vocabulary(self, tokenizer: Tokenizer, backbone: str) -> None:
        if fingerprint(tokenizer.vocabulary[:_VOCABULARY_SIZE]) != _UNCASED_VOCABULARY:
            raise DkplmError(
                f"{self.path}: holds uncased BERT's token ids, and {backbone} has another vocabulary. "
                "Use a backbone such as google-bert/bert-base-uncased, or give the text itself."
            )

    def records(self) -> Records:
        for tokens, entities in zip_longest(super().records(), self.entities.records()):
            if tokens is None or entities is None:
                longer, shorter = (self, self.entities) if tokens else (self.entities, self)
                cause = f"{shorter.path.name} ends before this line. Check that both files are whole."
                raise longer.error((tokens or entities)[0], cause)
            yield tokens[0], f"{tokens[1]}\n{entities[1]}"

    def parse(self, place: str, raw: str) -> Document:
        tokens, entities = (line.split() for line in raw.split("\n"))
        numbers = [int(field) if field.isdecimal() and len(field) < 10 else -1 for field in tokens]
        if -1 in numbers:
            raise self.error(place, f"{excerpt(tokens[numbers.index(-1)])} is not a token id or a count. Remove it.")
        unlike = f"its sentences are not as long as those in {self.entities.path.name}. Use two files of one run."
        if len(tokens) != len(entities):
            raise self.error(place, unlike)
        pieces, mentions = [], []
        at, start = 1, 0
        while at < len(numbers):
            if entities[at] != tokens[at]:
                raise self.error(place, unlike)
            sentence = slice(at + 1, at + 1 + numbers[at])
            pieces.append(ids := numbers[sentence])
            if max(ids, default=0) >= _VOCABULARY_SIZE or not _SPECIAL_IDS.isdisjoint(ids):
                wrong = next(id for id in ids if id >= _VOCABULARY_SIZE or id in _SPECIAL_IDS)
                raise self.error(place, f"{wrong} is not a word piece of uncased BERT. Use ids from that vocabulary.")
            for entity, run in groupby(entities[sentence]):
                end = start + len(list(run))
                if entity != _NO_ENTITY:
                    mentions.append(Mention(start, end, entity))
                start = end
            at = sentence.stop
        if at != len(numbers) or len(pieces) != numbers[0]:
            cause = f"it does not hold the {numbers[0]} sentences that it announces. Correct the count."
            raise self.error(place, cause)
        return Document(" ".join(tokens), mentions, pieces=pieces)


def is_fewrel(head: str) -> bool:
    """Whether a file that starts with this text has FewRel's layout."""
    return _FEWREL_START.match(head) is not None


def fewrel_rows(relations: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """The place, the relation and the JSON value of each row."""
    for relation, rows in relations.items():
        name = excerpt(relation)
        for number, row in enumerate(rows if isinstance(rows, list) else [rows], 1):
            yield f"row {number} of {name}", relation, row


def parse_fewrel(row: Record, spell: Callable[[str], str]) -> MarkedText:
    """The sentence of one row. `spell` gives each token's text, and a token whose text is empty is left out.

    The first occurrences of the head and of the tail are marked. Every occurrence that has an id is a mention.
    """
    words = list(map(spell, row.strings("tokens", "token")))
    starts = [0, *accumulate([len(word) + 1 if word else 0 for word in words])]
    firsts, mentions = [], []
    for key in ("h", "t"):
        match row.get(key):
            case [_, str() | int() | None as entity, [_, *_] as occurrences]:
                for tokens in occurrences:
                    if not _are_positions(tokens, len(words)):
                        cause = f'"{key}" has the positions {excerpt(tokens)}, and there are {len(words)} tokens.'
                        raise row.place.error(f"{cause} List the mention's tokens, counting from 0.")
                spans = [(starts[min(tokens)], starts[max(tokens) + 1] - 1) for tokens in occurrences]
                firsts.append(spans[0])
                if entity not in (None, ""):
                    id = whole_characters(str(entity))
                    mentions += [Mention(start, end, id) for start, end in spans if start < end]
            case other:
                raise row.place.error(f'"{key}" is {excerpt(other)}. Write it as ["name", "Q1", [[0, 1]]].')
    return Document(whole_characters(" ".join(filter(None, words))), mentions or None), tuple(firsts)


def _are_positions(tokens: object, size: int) -> bool:
    return isinstance(tokens, list) and set(map(type, tokens)) == {int} and min(tokens) >= 0 and max(tokens) < size


class FewRel(Reader):
    """One JSON object from each relation to its sentences, which have a head and a tail."""

    name = "FewRel"

    def records(self) -> Records:
        if not isinstance(relations := read_json(self.path), dict):
            raise self.error("line 1", "this is not an object from relations to rows, as FewRel's is. Check --format.")
        rows = list(fewrel_rows(relations))
        for done, (place, _, row) in enumerate(rows, 1):
            self.share_read = done / len(rows)
            yield place, json.dumps(row)

    def parse(self, place: str, raw: str) -> Document:
        # Some tokens are only white space, and a line break among them would pass for the end of a sentence.
        return parse_fewrel(Record(json.loads(raw), Place(str(self.path), place)), str.strip)[0]


def is_wikidata5m(top: str) -> bool:
    return 2 * sum(bool(_ID_AND_TEXT.fullmatch(line)) for line in top.split("\n")) > top.count("\n")


class Wikidata5m(Reader):
    name = "Wikidata5m's corpus, an id and a text a line"

    def parse(self, place: str, raw: str) -> Document:
        if not (found := _ID_AND_TEXT.fullmatch(raw)):
            raise self.error(place, f"{excerpt(raw)} does not begin with an id and a tab. Add them, or remove it.")
        [text] = unquoted([found[2].strip()])
        return Document(text.strip(), None, found[1])
