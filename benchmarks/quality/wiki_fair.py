"""Reading and scoring Wiki-Fair, whose development file is wiki-fair-no-coref.benchmark.jsonl.

- Only labels and links that lie inside `evaluation_span` count. Coreference labels are left out.
- A link is right if its span and its entity equal those of a label, nested or not. One that equals an optional label
  counts neither way. Any other is wrong, including a link on a NIL, DATETIME or QUANTITY label.
- Recall is over the outermost labels that have an entity and are not optional. One is found by a link equal to it, to
  another label of the same span, or to a label of the same entity nested in it.
- A mention is named if its text is a label, alias or title of its entity, ignoring case.
- "Nested ones too" asks for every named span at any depth, though links cannot overlap.

Wiki-Fair labels about a third of the development text. linker_labels.tsv adds free-standing names from the rest of 48
articles, each with the Wikidata id that a language model gave it (486), or "-" for no entity of the graph (334).
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from dkplm.data.files import read_lines
from dkplm.data.tables import read_table
from dkplm.graph.store import Graph
from dkplm.text.document import Mention

Link = tuple[int, int, str]

MODEL_LABELS = Path(__file__).with_name("linker_labels.tsv")


@dataclass(frozen=True, kw_only=True)
class Article:
    text: str
    labelled: tuple[int, int]
    required: set[Link]
    """Labels with an entity, nested ones too."""
    optional: set[Link]
    outermost: dict[Link, set[Link]]
    """Each required label that no other contains, and the labels that count for it."""

    extra: dict[tuple[int, int], str] = field(default_factory=dict)
    """Model-labelled spans outside `labelled`, each with its entity or "-". They are fitted on, and never scored."""

    def covers(self, start: int, end: int) -> bool:
        return self.labelled[0] <= start and end <= self.labelled[1]


def _stands_for(part: Link, whole: Link) -> bool:
    """Wiki-Fair accepts a second entity for the same words, and a shorter name of the same entity."""
    return part[:2] == whole[:2] or (whole[0] <= part[0] and part[1] <= whole[1] and part[2] == whole[2])


def read_articles(path: Path) -> Iterator[Article]:
    for _, line in read_lines(path):
        row = json.loads(line)
        start, end = row["evaluation_span"]
        labels = [
            ((label["span"][0], label["span"][1], label["entity_id"]), label)
            for label in row["labels"]
            if label["entity_id"].startswith("Q") and label["entity_id"] != "QUANTITY" and not label.get("coref")
            if start <= label["span"][0] and label["span"][1] <= end
        ]
        outermost = {
            link: {part for part, _ in labels if _stands_for(part, link)}
            for link, label in labels
            if label.get("parent") is None and not label.get("optional")
        }
        required = {link for link, label in labels if not label.get("optional")}
        optional = {link for link, _ in labels} - required
        yield Article(
            text=row["text"], labelled=(start, end), required=required, optional=optional, outermost=outermost
        )


def with_model_labels(articles: Iterable[Article]) -> list[Article]:
    """The development articles, with labels for the free-standing names that Wiki-Fair's own labels do not reach."""
    extra: dict[int, dict[tuple[int, int], str]] = defaultdict(dict)
    for _, (line, start, end, entity) in read_table(MODEL_LABELS, ["line"]).rows():
        extra[int(line)][int(start), int(end)] = entity
    return [replace(article, extra=extra[line]) for line, article in enumerate(articles, 1)]


def _counts(
    graph: Graph, articles: Sequence[Article], linked: Sequence[Sequence[Mention]]
) -> dict[str, tuple[int, int]]:
    """For each measure, how many were right and out of how many."""
    names = {(name.casefold(), graph.entity_id(row)) for name, row, _ in graph.names()}
    right: Counter[str] = Counter()
    asked: Counter[str] = Counter()

    def count(measure: str, is_right: bool) -> None:
        right[measure] += is_right
        asked[measure] += 1

    for article, mentions in zip(articles, linked, strict=True):
        links = {(m.start, m.end, m.entity) for m in mentions if article.covers(m.start, m.end)}
        named = {link for link in article.required if (article.text[link[0] : link[1]].casefold(), link[2]) in names}
        for link in links - article.optional:
            count("precision", link in article.required)
        for link, alternatives in article.outermost.items():
            count("recall of all mentions", bool(links & alternatives))
            if link in named:
                count("recall of named mentions", bool(links & alternatives))
        found = {link[:2] for link in links & article.required}
        for span in {link[:2] for link in named}:
            count("recall of named spans, nested ones too", span in found)
    return {name: (right[name], asked[name]) for name in sorted(asked)}


def tally(graph: Graph, articles: Sequence[Article], linked: Sequence[Sequence[Mention]]) -> dict[str, str]:
    counts = _counts(graph, articles, linked)
    return {name: f"{right / asked:.3f} ({right} of {asked})" for name, (right, asked) in counts.items()}


def shares(graph: Graph, articles: Sequence[Article], linked: Sequence[Sequence[Mention]]) -> dict[str, float]:
    return {name.capitalize(): right / asked for name, (right, asked) in _counts(graph, articles, linked).items()}
