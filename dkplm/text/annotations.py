"""A text as annotation tools store it: typed spans, their entities, and the relations between them."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from dkplm.core.errors import excerpt
from dkplm.text.document import Document, Mention

UNTRUE = "annotation(s) marked as untrue"
_NO_ENTITY = ("", "-", "-1", "none", "null")
_SCORE_WITH_GAPS = 0.99
"""A link whose span has other words inside it gives way to the links among those."""


@dataclass(frozen=True, slots=True)
class TypedSpan:
    start: int
    end: int
    type: str
    entities: tuple[str, ...] = ()
    """Empty if the span was not normalised. A phrase such as "renal and hepatic failure" has several."""
    has_gaps: bool = False
    """True for a discontinuous span. `start:end` then covers all its fragments and the words between them."""


class SpanRelation(NamedTuple):
    """A relation between two mentions, which are given by their indices in `AnnotatedText.spans`."""

    label: str
    head: int
    tail: int


class EntityRelation(NamedTuple):
    """A relation that the document as a whole states between two entities, which are given by their ids."""

    label: str
    head: str
    tail: str
    """As the file writes it. `entity_ids` gives each id of an end that has several."""


@dataclass(slots=True, kw_only=True)
class AnnotatedText:
    """Stored runs know their BRAT files by this `repr`, so later fields stay out of it."""

    id: str
    text: str
    spans: list[TypedSpan] = field(default_factory=list)
    """In the file's order. They may overlap."""
    span_relations: list[SpanRelation] = field(default_factory=list)
    entity_relations: list[EntityRelation] = field(default_factory=list)
    events: list[SpanRelation] = field(default_factory=list, repr=False)
    """From each event's cause to its theme."""
    untrue: set[SpanRelation] = field(default_factory=set, repr=False)
    unordered: set[SpanRelation | EntityRelation] = field(default_factory=set, repr=False)
    """The relations that hold both ways."""
    left_out: Counter[str] = field(default_factory=Counter, repr=False)
    has_own_ids: bool = field(default=False, repr=False)
    """Whether its entities' ids only group its spans, and are no links."""

    def relations(self) -> list[SpanRelation | EntityRelation]:
        """Those that are true."""
        every: list[SpanRelation | EntityRelation] = [*self.span_relations, *self.events, *self.entity_relations]
        return [one for one in dict.fromkeys(every) if one not in self.untrue]

    def document(self) -> Document:
        """The text with a mention for each entity of each span. It counts as unlinked if no span has an entity."""
        spans = () if self.has_own_ids else self.spans
        links = {
            (one.start, one.end, id, _SCORE_WITH_GAPS if one.has_gaps else 1.0) for one in spans for id in one.entities
        }
        return Document(self.text, [Mention(*link) for link in sorted(links)] or None, self.id)


def entity_ids(cell: str) -> tuple[str, ...]:
    """The ids in one of PubTator's cells."""
    ids = [id for id in map(str.strip, re.split("[|,;+]", cell)) if id.lower() not in _NO_ENTITY]
    if len(ids) > 1 and not all(re.search(r"\d", id) for id in ids):
        # A sequence variant such as "p|SUB|V|66|M" is one id, although it has bars.
        ids = re.split(r"\s*[,;]\s*(?=[a-z]?\|[A-Za-z]+\||rs\d)", cell)
    return tuple(dict.fromkeys(ids))


def offset_fault(text: str, ranges: list[tuple[int, int]], quoted: str) -> str | None:
    """What is wrong with an annotation's offsets, given the words that it quotes, or None if they agree."""
    where = ";".join(f"{start}-{end}" for start, end in ranges)
    if not all(start < end <= len(text) for start, end in ranges):
        return f"the offsets {where} are empty or outside the text of {len(text)} characters."
    found = " ".join(text[start:end] for start, end in ranges)
    # Published corpora quote a span with other punctuation or spacing now and then.
    if found != quoted and _letters(found) != _letters(quoted):
        return f"the text at {where} is {excerpt(found)}, but the annotation says {excerpt(quoted)}."
    return None


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
