"""CoNLL files, with a word and its tag on each line, and the spans that BIO tags mark."""

import re
from collections.abc import Iterator, Sequence

from dkplm.core.errors import StrPath, excerpt
from dkplm.core.files import read_lines
from dkplm.core.tables import header_key
from dkplm.tasks.readers.records import Place

_TAG = re.compile(r"O|([BIESLU])[-_](.+)", re.IGNORECASE)
_HEADERS = ("tag", "tags", "label", "labels", "ner", "nertag", "nertags", "bio")
_TAG_AT_END = re.compile(rf"(.+?)[,;](O|[BIESLU][-_].+|{'|'.join(_HEADERS)})", re.IGNORECASE)


def clean_tag(tag: str, place: Place) -> str:
    """BIO, also from the schemes that mark a span's last or only word."""
    if not (match := _TAG.fullmatch(tag)):
        raise place.error(f"its tag is {excerpt(tag)}. Give O, B-type or I-type, after the word.")
    return f"{'B' if match[1].upper() in 'BSU' else 'I'}-{match[2]}" if match[1] else "O"


def chunks(tags: Sequence[str]) -> list[tuple[int, int, str]]:
    """The first word, exclusive last word and type of each span. As in conlleval, a stray I starts a span."""
    found: list[tuple[int, int, str]] = []
    for at, tag in enumerate(tags):
        if tag.startswith("I-") and found and found[-1][1:] == (at, tag[2:]):
            found[-1] = (found[-1][0], at + 1, tag[2:])
        elif tag != "O":
            found.append((at, at + 1, tag[2:]))
    return found


def _cells(line: str) -> list[str]:
    line = line.strip(" \t")
    if "\t" not in line and " " not in line and (match := _TAG_AT_END.fullmatch(line)):
        return list(match.groups())
    return [cell for cell in re.split(" *\t *" if "\t" in line else " +", line) if cell]


def read_sentences(path: StrPath) -> Iterator[tuple[Place, list[str], list[str] | None]]:
    """Each sentence's words, from the first column, and its tags, from the last. A file of bare words has none."""
    lines = [(Place(str(path), f"line {number}"), _cells(line)) for number, line in read_lines(path)]
    # A comment has a space after its mark. "#" as a word has only a tag after it.
    lines = [
        line for line in lines if not (line[1][:1] == ["#"] and len(line[1]) > 1 and not _TAG.fullmatch(line[1][-1]))
    ]
    header = next(
        (at for at, (_, cells) in enumerate(lines[:10]) if len(cells) > 1 and header_key(cells[-1]) in _HEADERS), -1
    )
    lines = lines[header + 1 :]
    tagged = any(len(cells) > 1 for _, cells in lines)
    sentence: list[tuple[Place, list[str]]] = []
    for place, cells in [*lines, (Place(str(path), "its end"), [])]:
        if cells and cells[0] != "-DOCSTART-" and not (tagged and cells in ([","], [";"])):
            if tagged and len(cells) < 2:
                raise place.error(f"has only {excerpt(cells[0])}. Give a word and its tag.")
            sentence.append((place, cells))
        elif sentence:
            tags = [clean_tag(cells[-1], place) for place, cells in sentence] if tagged else None
            yield sentence[0][0], [cells[0] for _, cells in sentence], tags
            sentence = []
