"""FewRel's layout: one JSON object from each relation to its sentences, which have a head and a tail."""

import json
from itertools import accumulate

from dkplm.core.errors import excerpt
from dkplm.core.files import read_json
from dkplm.text.document import Document, Mention, whole_characters
from dkplm.text.readers.base import Reader, Records


class FewRel(Reader):
    def records(self) -> Records:
        relations = {name: rows if isinstance(rows, list) else [rows] for name, rows in read_json(self.path).items()}
        done, total = 0, sum(map(len, relations.values()))
        for relation, rows in relations.items():
            name = excerpt(relation)
            for number, row in enumerate(rows, 1):
                done += 1
                self._share_read = done / total
                yield f"row {number} of {name}", json.dumps(row)

    def parse(self, place: str, raw: str) -> Document:
        row = json.loads(raw)
        words = row.get("tokens") if isinstance(row, dict) else None
        if not isinstance(words, list) or not set(map(type, words)) <= {str}:
            raise self.fault(place, f'found {excerpt(row)}. Give an object whose "tokens" is a list of strings.')
        # Some tokens are only white space, and a line break among them would pass for the end of a sentence.
        words = list(map(str.strip, words))
        starts = [0, *accumulate([len(word) + 1 if word else 0 for word in words])]
        mentions = []
        for key in ("h", "t"):
            match row.get(key):
                case [_, str(entity), list(spans)] if entity:
                    for span in spans:
                        if not _are_places(span, len(words)):
                            cause = f'"{key}" has the positions {excerpt(span)}, and there are {len(words)} tokens.'
                            raise self.fault(place, f"{cause} List the mention's tokens, counting from 0.")
                        start, end = starts[min(span)], starts[max(span) + 1] - 1
                        if start < end:
                            mentions.append(Mention(start, end, whole_characters(entity)))
                case other:
                    raise self.fault(place, f'"{key}" is {excerpt(other)}. Write it as ["name", "Q1", [[0, 1]]].')
        return Document(whole_characters(" ".join(filter(None, words))), mentions)


def _are_places(span: object, size: int) -> bool:
    return isinstance(span, list) and set(map(type, span)) == {int} and min(span) >= 0 and max(span) < size
