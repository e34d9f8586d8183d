"""ERNIE's pre-training text: a file of token ids, and beside it a file with each token's entity."""

import re
from itertools import groupby, zip_longest
from pathlib import Path

from dkplm.core.errors import DkplmError, excerpt
from dkplm.core.fingerprint import fingerprint
from dkplm.data.files import plain_name, stored_as
from dkplm.text.document import Document, Mention
from dkplm.text.readers.base import Reader, Records
from dkplm.text.readers.plain import PlainText
from dkplm.text.tokenizer import Tokenizer

_UNCASED_VOCABULARY = "62cef72f73a55f3e"
_VOCABULARY_SIZE = 30522
_SPECIAL_IDS = frozenset({0, 101, 102, 103})
_NO_ENTITY = "#UNK#"
_NAME = re.compile(r".*_(token|entity)(\.\w+)*")


def is_ernie(path: Path, first_lines: str) -> bool:
    return bool(_NAME.fullmatch(path.name) and re.search(r'^"?\d+\s+\d+\s+\S+', first_lines, re.MULTILINE))


def _partner(path: Path, own: str, other: str) -> Path:
    """The other file of a pair such as wiki_token and wiki_entity, however each is compressed."""
    before, _, after = path.name.rpartition(own)
    twin = path.with_name(f"{before}{other}{after}")
    names = (twin, stored_as(plain_name(twin)), stored_as(path.with_name(f"{before}{other}")))
    if not (found := [name for name in names if name.is_file()]):
        raise DkplmError(f"{path}: is one of ERNIE's two files, and {twin.name} is not beside it. Put it there.")
    return found[0]


class Ernie(Reader):
    name = "ERNIE's token ids"

    def __init__(self, path: Path) -> None:
        """`path` is either file of the pair."""
        if not (named := _NAME.fullmatch(path.name)):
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
            raise self.error(
                place, f"it does not hold the {numbers[0]} sentences that it announces. Correct the count."
            )
        return Document(" ".join(tokens), mentions, pieces=pieces)
