"""Pairs each text's mentions, classifies the pairs, and gives the facts that are likely enough."""

import logging
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from dkplm.core.errors import DkplmError, StrPath, excerpt
from dkplm.data.chunks import in_chunks
from dkplm.graph import signed
from dkplm.graph.store import Graph
from dkplm.inference.extraction.classifiers import Label, classifier_for
from dkplm.inference.extraction.documents import MentionFinder, Text
from dkplm.inference.extraction.options import ExtractOptions
from dkplm.inference.extraction.wording import Wording
from dkplm.tasks.loaded_model import LoadedModel
from dkplm.tasks.options import TaskOptions
from dkplm.tasks.pairs import Candidate, candidate_pairs, pair_row
from dkplm.tasks.relation_labels import RelationLabels
from dkplm.tasks.rows import Row, Span
from dkplm.text.annotations import TypedSpan
from dkplm.text.document import Document, Mention

logger = logging.getLogger(__name__)

CHUNK_CHARACTERS = 50_000
"""Text whose mentions are found at once."""
CHUNK_PAIRS = 256
"""Pairs that are tokenised and classified at once."""
REACH = 12
"""How many of the following mentions each is paired with, so that pairs do not grow with a sentence's square."""
MARGIN = 200
"""The characters that the model reads on each side of a pair."""

Statement = dict[str, Any]
"""A fact, and where a text states it."""


class MentionPair(NamedTuple):
    text: Text
    first: TypedSpan
    second: TypedSpan
    row: Row
    passage: tuple[int, int, int]
    """The text's number, and the characters of the sentences that hold both mentions."""


def _identity(text: Text, span: TypedSpan) -> object:
    """Mentions with the same entity, or else with the same words, are of the same thing."""
    return span.entities or text.text[span.start : span.end].casefold()


def _end(text: Text, span: TypedSpan) -> dict[str, Any]:
    entity = next(iter(span.entities), None)
    return {"start": span.start, "end": span.end, "entity": entity, "text": text.stored[span.start : span.end]}


def _with_margins(text: str, pair: Candidate, *spans: TypedSpan) -> Candidate:
    """Of a long sentence, only the whole words near the pair."""
    start, end = min(span.start for span in spans) - MARGIN, max(span.end for span in spans) + MARGIN
    start, end = text.rfind(" ", pair.start, max(start, 0)) + 1, text.find(" ", end, pair.end)
    return pair._replace(start=start or pair.start, end=pair.end if end < 0 else end)


class Extractor:
    """One graph gives the entities and decides `in_graph`: the model's own, or else `graph`, or else the tagger's."""

    def __init__(
        self, loaded: LoadedModel, graph: StrPath | None, tagger: LoadedModel | None, options: ExtractOptions
    ) -> None:
        if graph and loaded.graph:
            raise DkplmError(f"{loaded.name}: is already loaded with a graph. To use another, give it to `dkplm.load`.")
        self.graph = Graph(graph) if graph else loaded.graph or (tagger.graph if tagger else None)
        self.classifier = classifier_for(loaded, self.graph)
        if options.threshold is None and None not in self.classifier.labels:
            raise DkplmError(
                f"{loaded.name}: has no label for unrelated pairs, so it would find a fact in every pair. Fine-tune "
                "with such rows too, or accept that by setting --threshold."
            )
        trained = loaded.task.options if loaded.config.task else TaskOptions
        self.threshold = self.classifier.threshold if options.threshold is None else options.threshold
        self.sentence_gap = trained.sentence_gap if options.sentence_gap is None else options.sentence_gap
        self.link_threshold, self.all_pairs = trained.link_threshold, options.all_pairs
        relations = RelationLabels() if options.ignore_types else self.classifier.relations
        self.types, self.finder = relations.types, MentionFinder(self.graph, tagger, relations, options.relink)
        self.wanted = self._wanted(options.relations, loaded.name)
        self.counts: Counter[str] = self.finder.counts
        self.ruled_out: Counter[str] = Counter()

    def _wanted(self, relations: Sequence[str], model: str) -> np.ndarray:
        """The classifier's outputs that are relations, or that are the ones asked for."""
        labels = {at: label for at, label in enumerate(self.classifier.labels) if label}

        def named(asked: str) -> list[int]:
            by_id = [at for at, label in labels.items() if asked == label.relation]
            return by_id or [at for at, label in labels.items() if asked.casefold() in map(str.casefold, label[:2])]

        wanted = [] if relations else list(labels)
        # A comma separates names, unless it is part of one.
        for asked in (name.strip() for word in relations for name in ([word] if named(word) else word.split(","))):
            if not (found := named(asked)):
                known = excerpt(list(dict.fromkeys(label.name for label in labels.values())), 200)
                raise DkplmError(f"{model}: knows no relation {excerpt(asked)}. Give --relations some of {known}.")
            wanted += found
        return np.unique(wanted)

    def facts(self, texts: Iterable[Text]) -> Iterator[Statement]:
        """In the order of the texts. A sentence gives each fact once, with the mentions that state it best."""
        for _, scored in groupby(self._scored(self.pairs(texts)), lambda one: one[0].passage):
            best: dict[object, Statement] = {}
            for pair, label, probability in scored:
                ends = (pair.second, pair.first) if label.is_reversed else (pair.first, pair.second)
                key = label.relation, *(_identity(pair.text, span) for span in ends)
                if key not in best or best[key]["probability"] < probability:
                    best[key] = self._fact(pair, *ends, label, probability)
            self.counts.update(facts=len(best), known=sum(fact["in_graph"] for fact in best.values()))
            yield from best.values()
        self._report()

    def pairs(self, texts: Iterable[Text]) -> Iterator[MentionPair]:
        """The pairs of mentions that are classified."""
        for chunk in in_chunks(texts, size=CHUNK_CHARACTERS, size_of=lambda text: len(text.text) + 20):
            for text, spans in zip(chunk, self.finder(chunk), strict=True):
                self.counts["documents"] += 1
                yield from self._pairs_of(text, sorted(spans, key=attrgetter("start", "end")))

    def _pairs_of(self, text: Text, spans: list[TypedSpan]) -> Iterator[MentionPair]:
        starts, bounds = [span.start for span in spans], attrgetter("start", "end")
        candidates = candidate_pairs(text.text, spans, self.types, self.sentence_gap)
        # Only pairs that reach across sentences come out of order.
        for (start, end), some in groupby(sorted(candidates, key=bounds) if self.sentence_gap else candidates, bounds):
            inside = spans[bisect_left(starts, start) : bisect_left(starts, end)]
            document = Document(text.text, [Mention(s.start, s.end, entity) for s in inside for entity in s.entities])
            places = {span: (span.start - start, span.end - start) for span in inside}
            wording = Wording(text.text[start:end], places.values())
            for pair in some:
                first, second = spans[pair.head], spans[pair.tail]
                if not self._is_asked(first, second) or _identity(text, first) == _identity(text, second):
                    continue
                if self.all_pairs or not self._is_ruled_out(wording, places[first], places[second]):
                    row = pair_row(document, spans, _with_margins(text.text, pair, first, second), text.place)
                    yield MentionPair(text, first, second, row, (self.counts["documents"], start, end))

    def _is_ruled_out(self, wording: Wording, one: Span, other: Span) -> bool:
        causes = {
            "in a list": wording.only_lists(one, other),
            "far apart": abs(wording.place[one] - wording.place[other]) > REACH * (1 + self.sentence_gap),
            "negated": not wording.negated.isdisjoint((one, other)),
        }
        if cause := next(filter(causes.get, causes), None):
            self.ruled_out[cause] += 1
        return cause is not None

    def _is_asked(self, first: TypedSpan, second: TypedSpan) -> bool:
        """A classifier that names both directions needs only one of a pair's two orders."""
        has_other_order = self.types is None or (second.type, first.type) in self.types
        is_in_order = (first.start, first.end) < (second.start, second.end)
        return self.classifier.is_ordered or is_in_order or not has_other_order

    def _scored(self, pairs: Iterator[MentionPair]) -> Iterator[tuple[MentionPair, Label, float]]:
        """Each pair's likeliest wanted relation, if it reaches the threshold."""
        for chunk in in_chunks(pairs, CHUNK_PAIRS):
            self.counts["pairs"] += len(chunk)
            probabilities = self.classifier.probabilities([pair.row for pair in chunk])
            for pair, row in zip(chunk, probabilities, strict=True):
                best = self.wanted[row[self.wanted].argmax()]
                if row[best] >= self.threshold and (label := self.classifier.labels[best]):
                    yield pair, label, float(row[best])

    def _fact(self, pair: MentionPair, head: TypedSpan, tail: TypedSpan, label: Label, probability: float) -> Statement:
        return {
            "id": pair.text.id,
            "head": _end(pair.text, head),
            "relation": label.relation,
            "tail": _end(pair.text, tail),
            "probability": probability,
            "in_graph": self._is_in_graph(head.entities + tail.entities, label.relation),
            "relation_label": label.name,
            "evidence": pair.text.stored[slice(*pair.passage[1:])].strip(),
        }

    def _is_in_graph(self, entities: tuple[str, ...], relation: str) -> bool:
        if (graph := self.graph) is None or len(entities) < 2:
            return False
        (near, far), [number] = graph.find(entities), graph.relation_ids.find([relation])
        return bool(min(near, far, number) >= 0 and signed.outgoing(number) in graph.relations_between(near, far))

    def _report(self) -> None:
        read = ", ".join(f"{self.counts[name]:,} {name}" for name in ("documents", "mentions", "pairs"))
        facts, known = (f"{self.counts[name]:,}" for name in ("facts", "known"))
        logger.info(
            "%s. %s state a fact at --threshold %g, %s of them a known one.", read, facts, self.threshold, known
        )
        if self.ruled_out:
            causes = ", ".join(f"{count:,} {cause}" for cause, count in self.ruled_out.items())
            logger.info("Pairs that were passed over, unless with --all-pairs: %s.", causes)
        if untyped := self.counts["untyped"]:
            logger.info("The graph did not settle the type of %s mention(s), so they were not paired.", f"{untyped:,}")
        if self.types and self.counts["mentions"] and not (self.counts["pairs"] or self.ruled_out):
            types = ", ".join(f"{head}-{tail}" for head, tail in sorted(self.types))
            logger.warning("No sentence has a pair of the model's types (%s). --ignore-types pairs all.", types)
