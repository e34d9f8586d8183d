"""Starts a relation classifier from the pre-trained pair head, for the labels that are relations of the graph."""

import logging
import re
from collections import defaultdict

import torch

from dkplm.graph import signed
from dkplm.graph.store import Graph
from dkplm.model.encoder import DkplmPreTrainedModel
from dkplm.pretraining.objectives.pair import NO_RELATION
from dkplm.tasks.task import Task

logger = logging.getLogger(__name__)


def _spelling(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


def match_relations(task: Task, graph: Graph) -> dict[str, int]:
    """The signed relation of each label that is the id, the label or else an alias of exactly one relation.

    If any label matches, the task's negative label stands for "no relation".
    """
    named: list[dict[str, set[int]]] = [defaultdict(set) for _ in range(3)]
    for relation in range(graph.num_relations):
        label, *others = graph.relation_names(relation)
        for table, names in zip(named, ([graph.relation_id(relation)], [label], others), strict=True):
            for name in names:
                table[_spelling(name)].add(relation)
    negative, matches = task.negative_label, {}
    for label in task.labels:
        found = next((table[_spelling(label)] for table in named if _spelling(label) in table), set())
        if len(found) == 1 and label != negative:
            matches[label] = signed.outgoing(*found)
    return matches | ({negative: NO_RELATION} if matches and negative else {})


@torch.no_grad()
def start_classifier(model: DkplmPreTrainedModel, task: Task, matches: dict[str, int]) -> None:
    """Each matched label's row becomes its relation's key, so the model starts with the pair head's own logits."""
    weight = model.get_parameter("classifier.weight")
    weight[[task.label_ids[label] for label in matches]] = model.encoder.relation_keys(weight)[list(matches.values())]
    logger.info("%d of the %d labels start from the pre-trained pair head.", len(matches), len(task.labels))
