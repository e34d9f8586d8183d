"""Names the relation between two marked mentions, with a fine-tuned classifier or with the pre-trained pair head."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dkplm.batching.markers import NO_RELATION
from dkplm.core.errors import DkplmError
from dkplm.core.logits import log_softmax, softmax
from dkplm.graph import signed
from dkplm.graph.store import Graph
from dkplm.tasks.features.windows import Encoded, Shape, Window, mark
from dkplm.tasks.featuriser import featurise
from dkplm.tasks.loaded_model import LoadedModel
from dkplm.tasks.relation_labels import RelationLabels
from dkplm.tasks.rows import Row

PRIOR_WEIGHT = 0.5
"""The power to which a relation's frequency in the graph is raised, to give its prior in text."""
UNRELATED_BIAS = 2.0
"""What is added to the logit of "no relation", which is far commoner in text than among pre-training's pairs."""
LONGEST_WINDOW = 256


class Label(NamedTuple):
    """What one of a classifier's outputs means."""

    relation: str
    """The graph's id for it, or else the model's label."""
    name: str
    is_reversed: bool = False
    """Whether the second marked mention is the head."""


class FineTuned:
    """A label of None stands for "no relation". If it `is_ordered`, each pair must be given in both orders."""

    threshold = 0.5
    """The default for the lowest probability to keep."""

    def __init__(self, loaded: LoadedModel, relations: RelationLabels, graph: Graph | None) -> None:
        self.loaded, self.relations, self.is_ordered = loaded, relations, not relations.are_directed
        matches = relations.in_graph(graph) if graph else {}

        def meaning(label: str) -> Label | None:
            if label == relations.negative:
                return None
            if relations.are_directed:
                name, _, arguments = label.rpartition("(")
                return Label(name.strip(), name.strip(), arguments.lstrip().startswith("e2"))
            if graph and label in matches:
                return Label(graph.relation_id(signed.relation_of(matches[label])), label)
            return Label(label, label)

        self.labels = list(map(meaning, relations.names))

    def probabilities(self, rows: Sequence[Row]) -> np.ndarray:
        """[rows, labels]."""
        predictions = self.loaded.predictions(self.loaded.encode(rows, Counter()))
        return np.array([list(prediction["probabilities"].values()) for prediction in predictions])


def log_prior(graph: Graph, weight: float = PRIOR_WEIGHT, unrelated: float = UNRELATED_BIAS) -> np.ndarray:
    """For each signed relation. As in pre-training, the frequencies are scaled to a mean of 1."""
    blocks = np.array_split(graph.relations, len(graph.relations) // 2**22 + 1)
    counts = np.sum([np.bincount(block, minlength=signed.count(graph.num_relations)) for block in blocks], axis=0)
    counts[NO_RELATION] = 0
    frequencies = (counts + 0.5) ** weight
    prior = np.log(frequencies / frequencies.mean())
    prior[NO_RELATION] = unrelated
    return prior


def _marked_pair(row: Row, texts: Sequence[Encoded], shape: Shape) -> list[Window]:
    return [mark(texts[0], row.spans, shape, cut_edge=True)]


class PreTrained:
    """The pair head was trained to leave out how common each relation is, so a prior is added here."""

    threshold, is_ordered, relations = 0.2, False, RelationLabels()

    def __init__(self, loaded: LoadedModel, graph: Graph) -> None:
        self.loaded, self.graph, self.prior = loaded, graph, log_prior(graph)
        self.shape = replace(loaded.shape, max_length=min(LONGEST_WINDOW, loaded.shape.max_length))
        self.labels: list[Label | None] = [None] * len(self.prior)
        for relation in range(graph.num_relations):
            names = graph.relation_id(relation), graph.relation_label(relation)
            self.labels[signed.outgoing(relation)] = Label(*names)
            self.labels[signed.incoming(relation)] = Label(*names, is_reversed=True)

    def probabilities(self, rows: Sequence[Row]) -> np.ndarray:
        return softmax(self.evidence(rows) + self.prior)

    def evidence(self, rows: Sequence[Row]) -> np.ndarray:
        """The head's log-probabilities, averaged over both orders, since it favours the first mention as head."""
        swapped = [replace(row, spans=row.spans[::-1]) for row in rows]
        items = featurise([*rows, *swapped], _marked_pair, self.shape, self.loaded.linker, Counter())
        # Each pair is cut as in pre-training, so the head judges the text and does not recall the graph's fact.
        found = self.loaded.in_batches(items, partial(self.loaded.logits, name="pair", hide_vector=True))
        logits = [of_row for _, [[of_row]] in found]
        forward, backward = np.split(log_softmax(np.array(logits)), 2)
        return (forward + backward[:, np.r_[NO_RELATION, signed.reverse(np.arange(1, len(self.prior)))]]) / 2


def classifier_for(loaded: LoadedModel, graph: Graph | None) -> FineTuned | PreTrained:
    if loaded.config.task:
        if (task := loaded.task).relations:
            return FineTuned(loaded, task.relations, graph)
        raise DkplmError(
            f"{loaded.name}: was fine-tuned with --task {task.options.task}, so it names no relations. Give a model "
            "from `dkplm finetune --task relation`, or a pre-trained one. A tagger goes after --tagger."
        )
    if "pair" not in loaded.network.passes or loaded.graph is None:
        raise DkplmError(
            f"{loaded.name}: was pre-trained without the pair objective, so it names no relations. Pre-train with "
            "`pair` among --objectives, or run `dkplm finetune --task relation`."
        )
    return PreTrained(loaded, loaded.graph)
