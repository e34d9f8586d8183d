"""The denoising entity auto-encoder (Eq. 11): name each mention's entity, though some are dropped or swapped."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dkplm.batching.batch import Array
from dkplm.batching.collate import NOTHING, join
from dkplm.graph.subgraph import Subgraph
from dkplm.model.config import DkplmConfig
from dkplm.model.masked_lm import Transform
from dkplm.pretraining.data import Example, Examples, PretrainingData
from dkplm.pretraining.objectives.base import Encoding, Labels, Objective

DROPPED, SWAPPED = 0.15, 0.05
NEGATIVES = 1024
GROUPS = ("dropped", "swapped", "kept", "unseen")
"""`unseen` mentions are dropped ones whose entity is in no subgraph that the model is shown."""


@dataclass(kw_only=True)
class DeaLabels(Labels):
    """`tokens` has the token of every mention, the dropped ones too."""

    sequence: Array
    """[D]: each mention's sequence."""
    answer: Array
    """[D]: the true entity's column in `own`."""
    groups: Array
    """[D, len(GROUPS)], true where the mention counts towards that accuracy."""
    own: Array
    """[B, O]: each sequence's own entities."""
    negatives: Array
    """[N]: entities that every sequence shares."""
    excluded: Array
    """[B, O + N]: true at the padding of `own`, and at negatives that repeat one of `own`."""


class DeaHead(nn.Module):
    """The mentions' token states [D, hidden] -> logits [D, O + N]: dot products with the candidates' vectors."""

    def __init__(self, config: DkplmConfig) -> None:
        super().__init__()
        self.transform = Transform(config)
        self.projection = nn.Linear(config.hidden_size, config.entity_size)

    def forward(self, hidden: Tensor, labels: DeaLabels, encoding: Encoding) -> dict[str, Tensor]:
        guess, table = self.projection(self.transform(hidden)).float(), encoding.tables.entity
        own = table[labels.own[labels.sequence]].float()
        logits = torch.cat([(own * guess[:, None]).sum(2), guess @ table[labels.negatives].float().T], dim=1)
        logits = logits.masked_fill(labels.excluded[labels.sequence], -torch.inf)
        right = (labels.groups & (logits.argmax(1) == labels.answer)[:, None]).sum(0)
        accuracies = {f"dea_accuracy_{group}": count for group, count in zip(GROUPS, right, strict=True)}
        return {"dea_loss": F.cross_entropy(logits, labels.answer, reduction="sum"), **accuracies}


class EntityCounts:
    """How often the training text mentions each entity."""

    def __init__(self, data: PretrainingData) -> None:
        pairs = np.concatenate([folder.entity_counts() for folder in data.folders])
        self.counts = np.bincount(pairs[:, 0], pairs[:, 1], minlength=1).astype(np.int64)
        self._cumulative = np.cumsum(self.counts)

    def of(self, entities: np.ndarray) -> np.ndarray:
        return np.where(entities < len(self.counts), self.counts.take(entities, mode="clip"), 0)

    def draw(self, seed: int) -> np.ndarray:
        """The distinct entities among NEGATIVES draws, sorted."""
        if (total := self._cumulative[-1]) == 0:
            return NOTHING
        return np.unique(
            self._cumulative.searchsorted(np.random.default_rng(seed).integers(total, size=NEGATIVES), "right")
        )


def visible_entities(subgraph: Subgraph, roots: np.ndarray, hops: int) -> np.ndarray:
    """Every entity whose vector reaches the model from these roots."""
    nodes, seen, owner = roots, subgraph.roots[roots], subgraph.nodes
    for hop in range(hops):
        edges = np.flatnonzero(np.isin(owner, nodes))
        # Self edges keep the earlier hops' entities in the set.
        seen = subgraph.entity[edges]
        if hop + 1 < hops:
            nodes = subgraph.row[edges]
    return seen


class Dea(Objective):
    name, head = "dea", DeaHead
    knowledge = "attention", "mean", "static"
    summary = (
        "dEA accuracy on dropped mentions {dea_accuracy_dropped:.1%} "
        "(chance {dea_chance_dropped:.1%}, most frequent {dea_most_frequent_dropped:.1%})"
    )

    def __init__(self, data: PretrainingData) -> None:
        super().__init__(data)
        self.entity_counts = EntityCounts(data)

    def corrupt(self, example: Example, random: np.random.Generator) -> None:
        """All mentions of one entity are treated alike, or one would give away the answer for another."""
        draw, free = random.random(len(example.shown)), ~example.reserved
        example.shown[free & (draw < DROPPED)] = -1
        for root in np.flatnonzero(free & (draw >= 1 - SWAPPED)).tolist():
            if len(others := np.flatnonzero(free & (draw >= DROPPED) & (np.arange(len(draw)) != root))):
                example.shown[root] = random.choice(others)

    def labels(self, examples: Examples) -> DeaLabels:
        items, negatives = examples.items, self.entity_counts.draw(examples.seed)
        sizes = np.diff(examples.root_starts)
        is_own = np.arange(max(sizes.max(), 1)) < sizes[:, None]
        own = np.zeros(is_own.shape, np.int64)
        own[is_own] = np.concatenate([example.entities for example in items])
        repeated = np.zeros((len(items), len(negatives)), bool)
        rows, columns = np.nonzero(is_own & np.isin(own, negatives))
        repeated[rows, negatives.searchsorted(own[rows, columns])] = True

        true = join([example.mentions[:, 2] for example in items])
        shown = np.concatenate([example.shown[example.mentions[:, 2]] for example in items])
        groups = {"dropped": shown < 0, "swapped": (shown >= 0) & (shown != true), "kept": shown == true}
        if examples.validating:
            groups["unseen"] = groups["dropped"] & np.concatenate([self._unseen(example) for example in items])
        labels = DeaLabels(
            tokens=join([example.mentions[:, 0] for example in items], examples.token_starts),
            sequence=np.repeat(np.arange(len(items)), [len(example.mentions) for example in items]),
            answer=true,
            groups=np.stack([groups.get(name, np.zeros(len(true), bool)) for name in GROUPS], axis=1),
            own=own,
            negatives=negatives,
            excluded=np.concatenate([~is_own, repeated], axis=1),
            counts={"dea_loss": len(true)} | {f"dea_accuracy_{name}": int(of.sum()) for name, of in groups.items()},
        )
        if examples.validating:
            self._add_baselines(labels)
        return labels

    def _unseen(self, example: Example) -> np.ndarray:
        visible = visible_entities(example.subgraph, example.item().mention_root, self.data.config.subgraph_hops)
        return ~np.isin(example.entities[example.mentions[:, 2]], visible)

    def _add_baselines(self, labels: DeaLabels) -> None:
        """What a guess at random, and the corpus's most frequent candidate, would score on the same mentions."""
        own, excluded = labels.own, labels.excluded
        candidates = np.concatenate([own, np.tile(labels.negatives, (len(own), 1))], axis=1)
        favourite = np.where(excluded, -1, self.entity_counts.of(candidates)).argmax(1)
        for group in ("dropped", "unseen"):
            members = labels.groups[:, GROUPS.index(group)]
            sequence, true = labels.sequence[members], labels.answer[members]
            labels.baselines[f"{group}_mentions"] = len(true)
            hits = {"chance": 1 / (~excluded).sum(1)[sequence], "most_frequent": favourite[sequence] == true}
            for baseline, values in hits.items():
                labels.baselines[f"dea_{baseline}_{group}"] = float(values.sum())
                labels.counts[f"dea_{baseline}_{group}"] = len(values)
