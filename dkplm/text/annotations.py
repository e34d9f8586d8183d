"""A text as annotation tools store it: typed spans, their entities, and the relations between them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from dkplm.core.errors import excerpt
from dkplm.text.document import Document, Mention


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


@dataclass(slots=True, kw_only=True)
class AnnotatedText:
    id: str
    text: str
    spans: list[TypedSpan] = field(default_factory=list)
    """In the file's order. They may overlap."""
    span_relations: list[SpanRelation] = field(default_factory=list)
    entity_relations: list[EntityRelation] = field(default_factory=list)

    def document(self) -> Document:
        """The text with a mention for each entity of each span. It counts as unlinked if no span has an entity."""
        links = {(span.start, span.end, entity) for span in self.spans for entity in span.entities}
        return Document(self.text, [Mention(*link) for link in sorted(links)] or None, self.id)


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
