"""PubTator: for each document, `ID|t|title` and `ID|a|abstract`, then a tab-separated line an annotation."""

import re

from dkplm.core.errors import excerpt
from dkplm.data.chunks import sections
from dkplm.text.annotations import AnnotatedText, EntityRelation, TypedSpan, offset_fault
from dkplm.text.readers.base import Reader, Records

_TITLE = re.compile(r"^ *[^\s|]+\|t\|", re.MULTILINE | re.IGNORECASE)
_PASSAGE = re.compile(r"^ *([^\s|]+)\|[a-z_]+\|(.*)", re.MULTILINE | re.IGNORECASE)
_NO_ENTITY = ("", "-", "-1", "none", "null")


def is_pubtator(head: str) -> bool:
    return _TITLE.search(head) is not None


def _entities(cell: str) -> tuple[str, ...]:
    ids = [id for id in map(str.strip, re.split("[|,;+]", cell)) if id.lower() not in _NO_ENTITY]
    # A sequence variant such as "p|SUB|V|66|M" is one id, although it has bars.
    is_list = len(ids) < 2 or all(re.search(r"\d", id) for id in ids)
    return tuple(dict.fromkeys(ids)) if is_list else (cell,)


class PubTator(Reader):
    name = "PubTator"

    def records(self) -> Records:
        return self.below_heading(sections(self.lines(), _TITLE), _PASSAGE, "ID|t|title")

    def parse(self, place: str, raw: str) -> AnnotatedText:
        if not _TITLE.match(raw):
            raise self.error(place, "a passage here has no title above it. Add a line ID|t|title.")
        lines = enumerate(raw.split("\n"), int(place.removeprefix("line ")))
        id = raw.partition("|")[0].strip()
        passages, annotations = [], []
        for number, line in lines:
            if not line.strip():
                continue
            passage, cells = _PASSAGE.fullmatch(line), [cell.strip() for cell in line.split("\t")]
            if (passage[1] if passage else cells[0]) != id:
                stray = f"{excerpt(line)} does not begin with {id}, the id of the title above it."
                raise self.error(
                    f"line {number}", f"{stray} Keep each passage on one line, and separate cells by tabs."
                )
            if passage:
                passages.append(passage[2])
            else:
                annotations.append((f"line {number}", cells))

        # Trailing spaces either belong to a passage, and count in the offsets, or were added by an editor.
        texts = [" ".join(passages).rstrip(), " ".join(map(str.rstrip, passages)).rstrip()]
        ends = [cells for _, cells in annotations if _is_span(cells)][-1:]
        text = texts[any(_offset_fault(texts[0], cells) and not _offset_fault(texts[1], cells) for cells in ends)]
        found = AnnotatedText(id=id, text=text)
        for line, cells in annotations:
            if _is_span(cells):
                if cause := _offset_fault(text, cells):
                    raise self.error(line, f"{cause} Count characters from 0, with one between title and abstract.")
                found.spans.append(TypedSpan(int(cells[1]), int(cells[2]), cells[4], _entities("".join(cells[5:6]))))
            elif len(cells) >= 4 and all(cells[1:4]) and not cells[1].lstrip("-").isdecimal():
                found.entity_relations.append(EntityRelation(*cells[1:4]))
            else:
                forms = "ID, start, end, words, type and entity; or ID, relation and two entities"
                raise self.error(line, f"{excerpt(cells)} is neither a span nor a relation. Give {forms}.")
        return found


def _is_span(cells: list[str]) -> bool:
    return len(cells) >= 5 and all(cell.isdecimal() and len(cell) < 12 for cell in cells[1:3])


def _offset_fault(text: str, cells: list[str]) -> str | None:
    return offset_fault(text, [(int(cells[1]), int(cells[2]))], cells[3])
