"""What requests may hold, and what OpenAPI says of the responses. Those are the Python API's own, and go unchecked."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

_FIRST = Field(fail_fast=True)
"""To list every fault of a long list would hold up the event loop."""


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


class Link(BaseModel):
    """The characters from `start` to `end`, counted in code points, name this entity."""

    model_config = ConfigDict(strict=True)

    start: int
    end: int
    entity: str | int
    score: float | None = None


# Each name is sought in the whole text, so their number is bounded.
Mentions = Annotated[list[Link], _FIRST] | Annotated[dict[str, str | int], Field(max_length=256), _FIRST] | None


class Question(Request):
    question: str
    mentions: Mentions = None
    """In place of the linker's, as spans or as {name: id}."""


class Text(Request):
    text: str


class Row(Request):
    """The fields of a row of the model's task, as `predict` takes them. It may have others, such as its own columns."""

    model_config = ConfigDict(extra="allow")

    text: str | None = None
    text_pair: str | None = None
    question: str | None = None
    context: str | None = None
    spans: Annotated[list[Annotated[list[int], Field(min_length=2, max_length=2), _FIRST]], _FIRST] | None = None
    """The start and end of the span to type, or of the head and the tail."""
    mentions: Mentions = None
    pair_mentions: Mentions = None
    question_mentions: Mentions = None
    id: str | int | None = None


class RowToExplain(Row):
    top: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    """How many of each entity's facts to list, or 0 for all."""
    html: bool = False
    """Add `html`, a drawing to put in a page."""


class Document(Text):
    """The options are those of `dkplm extract`."""

    mentions: Mentions = None
    id: str | int | None = None
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    relations: Annotated[list[str], Field(max_length=1024), _FIRST] | None = None
    sentence_gap: Annotated[int, Field(ge=0, le=16)] | None = None
    relink: bool = False
    ignore_types: bool = False
    all_pairs: bool = False


class Name(Request):
    name: Annotated[str, Field(max_length=200)]
    """Any part of an entity's label, alias or id."""


class Fact(BaseModel):
    head: str
    relation: str
    tail: str
    head_label: str
    relation_label: str
    tail_label: str


class Entity(BaseModel):
    entity: str
    label: str
    facts: list[Fact]


class Span(BaseModel):
    start: int
    end: int
    text: str
    entity: str | None


class Mention(Span):
    label: str


class Answers(BaseModel):
    answers: list[Entity]
    count: int
    confidence: float
    mentions: list[Mention]
    declined: str | None


class Linked(BaseModel):
    text: str
    mentions: list[Link]


class Statement(BaseModel):
    id: str | int
    head: Span
    relation: str
    tail: Span
    probability: float
    in_graph: bool
    relation_label: str
    evidence: str


class Description(BaseModel):
    offers: list[str]
    task: str | None
    texts: list[str]
    numbers: list[str]
    marks: list[str]
    relation_names: dict[str, str]
    graph: str | None
    examples: list[str]


class Health(BaseModel):
    status: str
    loads: int
    update_failed: bool


class Fault(BaseModel):
    detail: str


Prediction = dict[str, Any]
