"""PubTator: for each document, `ID|t|title` and `ID|a|abstract`, then a tab-separated line an annotation."""

import re
from dataclasses import replace

from dkplm.core.errors import excerpt
from dkplm.data.chunks import sections
from dkplm.text.annotations import UNTRUE, AnnotatedText, EntityRelation, TypedSpan, entity_ids, offset_fault
from dkplm.text.readers.base import Reader, Records

_TITLE = re.compile(r"^ *[^\s|]+\|t\|", re.MULTILINE | re.IGNORECASE)
_PASSAGE = re.compile(r"^ *([^\s|]+)\|[a-z_]+\|(.*)", re.MULTILINE | re.IGNORECASE)
_ID_FOR_TYPE = re.compile(r"(\w?\|[A-Za-z]*\|.*|(rs|(MESH:)?[CD])?\d{4,})?")
_LIKE_AN_ID = re.compile(r"\S*[:.]\S*\d\S*")
"""Such as "MESH:C12" and "c.88G>A". It may be a type, unless the other spans have both a type and an id."""
_UNORDERED = re.compile(
    r"associat(ion|e)|(positive|negative)_correlat(ion|e)|bind|conversion|cotreat(ment)?|compar(ison|e)"
    r"|(drug_)?interact(ion)?|ppi",
    re.IGNORECASE,
)
"""BioRED's and PubTator 3's relations, whose ends are in no order unless a line of BioREDirect's names the subject."""
_SUBJECT = "Subject:"


def is_pubtator(head: str) -> bool:
    return _TITLE.search(head) is not None


class PubTator(Reader):
    name = "PubTator"
    needs_types = False
    """Whether a span with no type is an error. A corpus only wants its entity."""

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
        return self._annotated(AnnotatedText(id=id, text=text), annotations)

    def _annotated(self, found: AnnotatedText, annotations: list[tuple[str, list[str]]]) -> AnnotatedText:
        relations, subjects = [], {}
        has_ids = any(_is_span(cells) and cells[5:] and all(cells[4:6]) for _, cells in annotations)
        for line, cells in annotations:
            filled = list(filter(None, cells))
            if _is_span(cells):
                if cause := _offset_fault(found.text, cells):
                    raise self.error(line, f"{cause} Count characters from 0, with one between title and abstract.")
                if _ID_FOR_TYPE.fullmatch(cells[4]) or (
                    has_ids and not any(cells[5:]) and _LIKE_AN_ID.fullmatch(cells[4])
                ):
                    if self.needs_types:
                        raise self.error(line, f"its span {excerpt(cells[3])} has no type. Add one after the words.")
                    cells[4:5] = ["", *filter(None, cells[4:5])]
                span = TypedSpan(int(cells[1]), int(cells[2]), "", entity_ids("".join(cells[5:6])))
                found.spans += [replace(span, type=one.strip()) for one in re.split("[,;|]", cells[4].strip(",;|"))]
            elif len(filled) == 4 and filled[3].startswith(_SUBJECT):
                subjects[frozenset(filled[1:3])] = filled[3].removeprefix(_SUBJECT).strip()
            elif len(cells) >= 4 and all(cells[1:4]) and not cells[1].lstrip("-").isdecimal():
                relations.append(EntityRelation(*cells[1:4]))
            elif len(filled) == 2 and not filled[1][0].isdigit() and sum(map(str.islower, filled[1].split())) > 2:
                found.left_out["line(s) of notes"] += 1
            else:
                forms = "ID, start, end, words, type and entity; or ID, relation and two entities"
                raise self.error(line, f"{excerpt(cells)} is neither a span nor a relation. Give {forms}.")
        for relation in relations:
            label, head, tail = relation
            subject = subjects.get(frozenset(relation[1:]))
            if label.casefold() in ("none", "no_relation"):
                found.left_out[UNTRUE] += 1
                continue
            found.entity_relations.append(EntityRelation(label, tail, head) if subject == tail else relation)
            if subject not in (head, tail) and _UNORDERED.fullmatch(label):
                found.unordered.add(relation)
        return found


def _is_span(cells: list[str]) -> bool:
    return len(cells) >= 5 and all(cell.isdecimal() and len(cell) < 12 for cell in cells[1:3])


def _offset_fault(text: str, cells: list[str]) -> str | None:
    return offset_fault(text, [(int(cells[1]), int(cells[2]))], cells[3])
