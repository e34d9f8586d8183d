"""FewRel's layout: one JSON object from each relation to its sentences, which have a head and a tail."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from typing import Any

from dkplm.core.errors import RecordError, StrPath, excerpt
from dkplm.data.files import read_json
from dkplm.text.document import Document, Mention, whole_characters
from dkplm.text.readers.base import Reader, Records

MarkedText = tuple[Document, tuple[tuple[int, int], ...]]
"""A text, and the characters of its head and its tail."""
_START = re.compile(r'\{(\s*"[^"]*"\s*:\s*\[\s*\]\s*,)*\s*"[^"]*"\s*:\s*\[\s*\{\s*"(tokens|h|t)"')


def is_fewrel(head: str) -> bool:
    """Whether a file that starts with this text has FewRel's layout."""
    return _START.match(head) is not None


def fewrel_rows(relations: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """The place, the relation and the JSON value of each row."""
    for relation, rows in relations.items():
        name = excerpt(relation)
        for number, row in enumerate(rows if isinstance(rows, list) else [rows], 1):
            yield f"row {number} of {name}", relation, row


def parse_fewrel(row: object, file: StrPath, place: str, spell: Callable[[str], str] = str) -> MarkedText:
    """The sentence of one row. `spell` gives each token's text, and a token whose text is empty is left out.

    The first occurrences of the head and of the tail are marked. Every occurrence that has an id is a mention.
    """
    if not isinstance(row, dict) or not isinstance(words := row.get("tokens"), list) or set(map(type, words)) - {str}:
        raise RecordError(file, place, f'found {excerpt(row)}. Give an object whose "tokens" is a list of strings.')
    words = list(map(spell, words))
    starts = [0, *accumulate([len(word) + 1 if word else 0 for word in words])]
    firsts, mentions = [], []
    for key in ("h", "t"):
        match row.get(key):
            case [_, str() | int() | None as entity, [_, *_] as occurrences]:
                for tokens in occurrences:
                    if not _are_positions(tokens, len(words)):
                        cause = f'"{key}" has the positions {excerpt(tokens)}, and there are {len(words)} tokens.'
                        raise RecordError(file, place, f"{cause} List the mention's tokens, counting from 0.")
                spans = [(starts[min(tokens)], starts[max(tokens) + 1] - 1) for tokens in occurrences]
                firsts.append(spans[0])
                if entity not in (None, ""):
                    id = whole_characters(str(entity))
                    mentions += [Mention(start, end, id) for start, end in spans if start < end]
            case other:
                raise RecordError(file, place, f'"{key}" is {excerpt(other)}. Write it as ["name", "Q1", [[0, 1]]].')
    return Document(whole_characters(" ".join(filter(None, words))), mentions or None), tuple(firsts)


def _are_positions(tokens: object, size: int) -> bool:
    return isinstance(tokens, list) and set(map(type, tokens)) == {int} and min(tokens) >= 0 and max(tokens) < size


class FewRel(Reader):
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
        return parse_fewrel(json.loads(raw), self.path, place, str.strip)[0]
