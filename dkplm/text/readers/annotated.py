"""PubTator's and BRAT's files, as a linked corpus and with all their annotations, for tasks to train on."""

import re
from collections.abc import Iterator
from dataclasses import replace
from io import TextIOWrapper
from itertools import combinations, pairwise, product
from pathlib import Path

from dkplm.core.errors import DkplmError, RecordError, StrPath, excerpt
from dkplm.data.columns import cell_at
from dkplm.data.files import check_readable, files_in, open_bytes, plain_name, plain_suffix, stored_as
from dkplm.data.limits import MAX_LINE, TOO_LONG
from dkplm.data.opening import Opening
from dkplm.data.records import Place
from dkplm.text.annotations import (
    UNTRUE,
    AnnotatedText,
    EntityRelation,
    SpanRelation,
    TypedSpan,
    entity_ids,
    offset_fault,
)
from dkplm.text.readers.base import Reader, Records, sections

NAMES = {"pubtator": "PubTator", "brat": "BRAT"}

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

_SPAN = re.compile(r"(T\S*)\s+(\S+)\s+(\d{1,11} \d{1,11}(?:; ?\d{1,11} \d{1,11})*)(?:\s(.*))?")
_EVENT = re.compile(r"(E\S*)\s+(\S+):(\S+)(.*)")
_CAUSE, _THEME = (re.compile(rf"\s(?:{roles})\d*:(\S+)", re.IGNORECASE) for roles in ("cause|agent", "theme|target"))
_NEGATION = re.compile(
    r"[AM]\S*\s+(?:(?:(?:is_?)?(?:neg|negated|negation|negative)|not|absent|rejected)\s+(\S+)(?:\s+(?:true|yes|1))?"
    r"|(?:neg|polarity|assertion|factual|modality|certainty|status|truth)\S*\s+(\S+)\s+(?:neg(?:at\S+)?|absent|counterfact\S*"
    r"|rejected)"
    r"|(?:polarity|factual|truth)\S*\s+(\S+)\s+(?:false|no))",
    re.IGNORECASE,
)
"""An attribute that denies what it is given to, such as "Negation R1" or "Polarity E2 Negative"."""
_RELATION = re.compile(r"R\S*\s+(\S+)\s+(\S+):(\S+)\s+(\S+):(\S+).*")
_EQUIVALENCE = re.compile(r"\*\s+(\S+)\s+(.+)")
_NORMALISATION = re.compile(r"N\S*\s+\S+\s+(\S+)\s+(\S+).*")
_ATTRIBUTE_OR_NOTE = re.compile(r"[AM]\d\S*\s.*|#.*")


def is_pubtator(head: str) -> bool:
    return _TITLE.search(head) is not None


class PubTator(Reader):
    """For each document, `ID|t|title` and `ID|a|abstract`, then a tab-separated line an annotation."""

    name = NAMES["pubtator"]

    def __init__(self, path: Path, *, needs_types: bool = False) -> None:
        """With `needs_types`, a span with no type is an error. A corpus only wants its entity."""
        super().__init__(path)
        self.needs_types = needs_types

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
                cause = f"{excerpt(line)} does not begin with {id}, the id of the title above it."
                remedy = "Keep each passage on one line, and separate cells by tabs."
                raise self.error(f"line {number}", f"{cause} {remedy}")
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
                lacks_a_cell = has_ids and not any(cells[5:])
                if _ID_FOR_TYPE.fullmatch(cells[4]) or (lacks_a_cell and _LIKE_AN_ID.fullmatch(cells[4])):
                    if self.needs_types:
                        raise self.error(line, f"its span {excerpt(cells[3])} has no type. Add one after the words.")
                    cells[4:5] = ["", *filter(None, cells[4:5])]
                span = TypedSpan(int(cells[1]), int(cells[2]), "", entity_ids(cell_at(cells, 5)))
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


def annotation_file(path: Path) -> Path | None:
    """The .ann file of the pair that `path` belongs to, or None if it is not part of one."""
    if plain_suffix(path) == ".ann":
        return path
    beside = stored_as(plain_name(path).with_suffix(".ann")) if plain_suffix(path) == ".txt" else None
    return beside if beside and beside.is_file() else None


class Brat(Reader):
    """A text in NAME.txt, and its annotations in NAME.ann.

    `path` becomes the pair's .ann file. Notes, and attributes other than negation, are not read.
    """

    name = NAMES["brat"]

    def __init__(self, path: Path) -> None:
        if not (annotations := annotation_file(path)):
            raise DkplmError(f"{path}: has no .ann file, which BRAT keeps beside each .txt file. Check --format.")
        super().__init__(path := annotations)
        self.text_path = stored_as(plain_name(path).with_suffix(".txt"))
        if not self.text_path.is_file():
            raise DkplmError(f"{path}: holds BRAT annotations, and {self.text_path.name} is missing. Put it beside it.")
        self.size += self.text_path.stat().st_size

    def records(self) -> Records:
        # Offsets count carriage returns, so the text's line endings must stay as they are.
        with open_bytes(self.text_path) as stream, TextIOWrapper(stream, "utf-8", newline="") as stored:
            if len(text := stored.read(MAX_LINE + 1)) > MAX_LINE:
                raise DkplmError(f"{self.text_path}: {TOO_LONG}")
        yield "line 1", "\n".join(line.replace("\0", " ") for _, line in self.lines()) + f"\0{text}"

    def parse(self, place: str, raw: str) -> AnnotatedText:
        annotations, _, stored = raw.partition("\0")
        lines = [(f"line {at}", line.strip()) for at, line in enumerate(annotations.split("\n"), 1) if line.strip()]
        # An editor or a checkout may have changed the byte-order mark or the line endings. The quoted words tell.
        bare, faults = stored.removeprefix("\ufeff"), []
        for text in dict.fromkeys([bare, stored, re.sub(r"\r\n?", "\n", bare), re.sub(r"\r?\n", "\r\n", bare)]):
            try:
                spans = dict(self._spans(lines, text))
            except RecordError as fault:
                faults.append(fault)
            else:
                return self._annotated(lines, text, spans)
        raise max(faults, key=lambda fault: int(fault.place.removeprefix("line ")))

    def _spans(self, lines: list[tuple[str, str]], text: str) -> Iterator[tuple[str, TypedSpan]]:
        seen = set()
        for place, line in lines:
            if not (found := _SPAN.fullmatch(line)):
                continue
            if found[1] in seen:
                raise self.error(place, f"{found[1]} is defined twice. Give each span its own id.")
            seen.add(found[1])
            ranges = [(int(start), int(end)) for start, end in map(str.split, found[3].split(";"))]
            quoted = found[4] or " ".join(text[start:end] for start, end in ranges)
            if cause := offset_fault(text, ranges, quoted):
                raise self.error(place, f"{cause} Check that {self.text_path.name} is the text that was annotated.")
            ranges.sort()
            has_gaps = any(text[end:start].strip() for (_, end), (start, _) in pairwise(ranges))
            yield found[1], TypedSpan(ranges[0][0], max(end for _, end in ranges), found[2], has_gaps=has_gaps)

    def _annotated(self, lines: list[tuple[str, str]], text: str, by_id: dict[str, TypedSpan]) -> AnnotatedText:
        spans, numbers = list(by_id.values()), {id: number for number, id in enumerate(by_id)}
        triggers = {found[1]: found[3] for _, line in lines if (found := _EVENT.fullmatch(line))}

        def number(id: str, place: str) -> int:
            """An event stands for the span that triggers it."""
            if (found := numbers.get(triggers.get(id, id))) is None:
                raise self.error(place, f"it refers to {excerpt(id)}, which no line defines. Add it, or remove this.")
            return found

        denied = {found[found.lastindex or 0] for _, line in lines if (found := _NEGATION.fullmatch(line))}
        result = AnnotatedText(id=plain_name(self.path).stem, text=text, spans=spans)
        relations = result.span_relations
        true: set[SpanRelation] = set()
        for place, line in lines:
            stated: list[SpanRelation] = []
            if found := _RELATION.fullmatch(line):
                is_reversed = (found[2].lower(), found[4].lower()) == ("arg2", "arg1")
                head, tail = found.group(5, 3) if is_reversed else found.group(3, 5)
                relations += (stated := [SpanRelation(found[1], number(head, place), number(tail, place))])
            elif found := _EVENT.fullmatch(line):
                causes, themes = ([number(id, place) for id in role.findall(found[4])] for role in (_CAUSE, _THEME))
                pairs = product(causes, themes) if causes else combinations(themes, 2)
                result.events += (stated := [SpanRelation(found[2], *pair) for pair in pairs])
                result.unordered.update(() if causes else stated)
                result.left_out["event(s) that join no cause and theme"] += not stated
            elif found := _EQUIVALENCE.fullmatch(line):
                members = [number(id, place) for id in found[2].split()]
                relations += (stated := [SpanRelation(found[1], *pair) for pair in combinations(members, 2)])
                result.unordered.update(stated)
            elif found := _NORMALISATION.fullmatch(line):
                at = number(found[1], place)
                spans[at] = replace(spans[at], entities=(*spans[at].entities, found[2]))
            elif not any(form.fullmatch(line) for form in (_SPAN, _ATTRIBUTE_OR_NOTE)):
                example = "T1<TAB>Drug 0 7<TAB>aspirin"
                raise self.error(place, f"{excerpt(line)} is not a BRAT annotation. Write a span as {example}.")
            id = line.split(maxsplit=1)[0]
            (result.untrue if denied & {id, triggers.get(id)} else true).update(stated)
        result.untrue -= true
        result.left_out[UNTRUE] = len(result.untrue)
        return result


def annotated_format(path: StrPath) -> str | None:
    """The format of a file, or "brat" for a folder that holds .ann files. None for anything else."""
    if any(map(annotation_file, files_in(path := Path(path)))):
        return "brat"
    return "pubtator" if path.is_file() and is_pubtator(Opening(path).top) else None


def read_annotated(path: StrPath, format: str) -> Iterator[tuple[Place, AnnotatedText]]:
    """Each document of a PubTator file, of a BRAT pair named by either of its files, or of a folder of pairs."""
    check_readable(path := Path(path))
    pairs = dict.fromkeys(filter(None, map(annotation_file, files_in(path)))) or [path]
    for reader in list(map(Brat, pairs)) if format == "brat" else [PubTator(path, needs_types=True)]:
        for place, raw in reader.records():
            reader.check_utf8(place, raw)
            yield Place(str(reader.path), place), reader.parse(place, raw)
