"""BRAT's standoff format: a text in NAME.txt, and its annotations in NAME.ann."""

import re
from collections.abc import Iterator
from dataclasses import replace
from io import TextIOWrapper
from itertools import combinations, pairwise, product
from pathlib import Path

from dkplm.core.errors import DkplmError, RecordError, excerpt
from dkplm.data.files import open_bytes, plain_name, plain_suffix, stored_as
from dkplm.data.limits import MAX_LINE, TOO_LONG
from dkplm.text.annotations import UNTRUE, AnnotatedText, SpanRelation, TypedSpan, offset_fault
from dkplm.text.readers.base import Reader, Records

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


def annotation_file(path: Path) -> Path | None:
    """The .ann file of the pair that `path` belongs to, or None if it is not part of one."""
    if plain_suffix(path) == ".ann":
        return path
    beside = stored_as(plain_name(path).with_suffix(".ann")) if plain_suffix(path) == ".txt" else None
    return beside if beside and beside.is_file() else None


class Brat(Reader):
    """`path` becomes the pair's .ann file. Notes, and attributes other than negation, are not read."""

    name = "BRAT"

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
