"""Relation classification: one label for a head and a tail, read from their [HD] and [TL] markers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from dkplm.data.records import Record, header_key
from dkplm.tasks.features.links import best_links
from dkplm.tasks.features.windows import Encoded, Shape, Window, mark
from dkplm.tasks.one_class import OneClassTask, class_counts, macro_scores
from dkplm.tasks.pairs import TypePairs
from dkplm.tasks.readers.annotated import annotated_in, relation_records
from dkplm.tasks.readers.exports import NOT_NEGATED
from dkplm.tasks.readers.fields import label_of
from dkplm.tasks.readers.relations import (
    TEXTS,
    has_pair,
    is_semeval,
    pair_types,
    parse_pair,
    semeval_records,
    ungrouped,
)
from dkplm.tasks.readers.sources import Fields, Source
from dkplm.tasks.relation_labels import DIRECTION, RelationLabels
from dkplm.tasks.rows import Row, count_labels
from dkplm.tasks.task import Head, Prediction

NEGATIVE_LABELS = ("no_relation", "NA", "N/A", "none", "unrelated", "false", "Other")
"""The first of these that the labels have, in any letter case, is the negative one."""
TYPED_ENTITIES = 500
"""The most entity ids that a model keeps for each type. Extraction infers other entities' types from them."""


class Relation(OneClassTask):
    fields = Fields(
        texts=TEXTS[:1], label="label", other_texts=TEXTS[1:], word_lists=("tokens", "token"), true_if=NOT_NEGATED
    )
    head = Head("class", marks=("head", "tail"))

    @cached_property
    def negative_label(self) -> str | None:
        """An empty --negative-label says that there is none."""
        if (asked := self.options.negative_label) is not None:
            return asked or None
        spelt = {header_key(label): label for label in self.labels}
        return next((spelt[key] for key in map(header_key, NEGATIVE_LABELS) if key in spelt), None)

    @property
    def pair_types(self) -> TypePairs | None:
        """The entity types of the related pairs in training, or None if its rows gave none."""
        return {(head, tail) for head, tail in self.learnt.get("pair_types", ())} or None

    @cached_property
    def relations(self) -> RelationLabels:
        return RelationLabels(self.labels, self.negative_label, self.pair_types, self.learnt.get("typed_entities", {}))

    @property
    def settled(self) -> dict[str, Any]:
        return {"negative_label": self.negative_label}

    @property
    def main_score(self) -> str:
        return "macro_f1" if self.relations.are_directed else "micro_f1"

    def lacks_spans(self, record: Record) -> bool:
        return not has_pair(record)

    def cut(self, source: Source) -> Iterator[Record]:
        if source.is_annotated or source.export:
            negative = (self.negative_label if self.learnt else self.options.negative_label) or NEGATIVE_LABELS[0]
            return relation_records(source, self.pair_types, negative if source.labelled else None)
        if source.kind == "table" and self.options.format == "auto" and is_semeval(source.path):
            return semeval_records(source.path)
        return chain.from_iterable(map(ungrouped, super().cut(source)))

    def parse(self, record: Record) -> Iterator[Row]:
        if annotated := annotated_in(record):
            yield from record.raw["pairing"].rows(annotated, record.place)
            return
        document, spans = parse_pair(record)
        label, types = label_of(record.get("label", "relation"), record.place), pair_types(record)
        yield Row(place=record.place, texts=(document,), spans=spans, label=label, id=record.get("id"), types=types)

    def learn(self, rows: Iterable[Row]) -> None:
        typed: set[tuple[str, tuple[str, ...]]] = set()
        examples: dict[str, dict[str, None]] = defaultdict(dict)

        def observed() -> Iterator[Row]:
            for row in rows:
                typed.add((row.label, row.types))
                for kind, link in zip(row.types, best_links(row.texts[0].mentions or (), row.spans), strict=False):
                    if link and len(examples[kind]) < TYPED_ENTITIES:
                        examples[kind][link.entity] = None
                yield row

        self.set_classes(*count_labels(observed()), negative=self.options.negative_label)
        related = {types for label, types in typed if types and label != self.negative_label}
        self.learnt["pair_types"] = sorted(map(list, related))
        self.learnt["typed_entities"] = {kind: sorted(ids) for kind, ids in sorted(examples.items())}
        # A model in format 1 lacks this key. It was shown the edge, and predicts as it did.
        self.learnt["cuts_asked_edge"] = not self.options.keep_asked_facts

    def windows(self, row: Row, texts: Sequence[Encoded], shape: Shape) -> list[Window]:
        """The edge is cut whatever the label, so that its absence says nothing."""
        return [mark(texts[0], row.spans, shape, cut_edge=self.learnt.get("cuts_asked_edge", False))]

    def tally(self, row: Row, prediction: Prediction) -> list[float]:
        """The gold and the predicted label, and then the same two without their directions."""
        undirected = (self.class_id(DIRECTION.sub("", label)) for label in (row.label, prediction["label"]))
        return [*super().tally(row, prediction), *undirected]

    def scores(self, tallies: np.ndarray) -> dict[str, float]:
        """SemEval-2010's official macro scores count both directions as one relation, and the wrong one as a miss."""
        scores = super().scores(tallies)
        if self.relations.are_directed:
            gold, predicted, gold_relation, predicted_relation = tallies.astype(np.int64).T
            relations = np.setdiff1d(gold_relation, [self.label_ids.get(self.negative_label or "", -1)])
            scores |= macro_scores(class_counts(relations, gold_relation, predicted_relation, gold == predicted))
        return scores
