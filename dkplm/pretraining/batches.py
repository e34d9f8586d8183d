"""Turns stored samples into the pre-training model's inputs and labels."""

from collections.abc import Sequence

import numpy as np
import torch

from dkplm.batching.collate import NOTHING, collate, empty_subgraph, join
from dkplm.batching.loader import BatchPlan, MicroBatch
from dkplm.batching.order import Order, seed_of
from dkplm.core.ragged import starts_of
from dkplm.graph import signed
from dkplm.model.batch import DEA_GROUPS, IGNORED, PretrainingLabels
from dkplm.model.config import DkplmConfig
from dkplm.pretraining.masking import Masked, Masker, visible_entities
from dkplm.shards.reader import Samples, ShardFolder
from dkplm.shards.sample import NO_LABEL, Sample
from dkplm.text.tokenizer import Tokenizer

NEGATIVES = 1024
_MASKS, _NEGATIVES, _VALID_MASKS, _VALID_NEGATIVES = range(4)


class EntityCounts:
    """How often the training text mentions each entity."""

    def __init__(self, folders: Sequence[ShardFolder]) -> None:
        pairs = np.concatenate([folder.entity_counts() for folder in folders])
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


def _stated_edges(samples: Sequence[Sample]) -> np.ndarray:
    """A text that mentions both ends of a fact probably states it.

    Only the head's edge counts. The tail's has the opposite key (Eq. 8), so no query can raise both.
    """
    stated = []
    for tree in (sample.subgraph for sample in samples):
        edges = np.diff(tree.offsets[: tree.levels[0] + 1])
        entity, relation = tree.entity[: edges.sum()], tree.relation[: edges.sum()]
        stated.append(
            signed.is_outgoing(relation) & (entity != np.repeat(tree.roots, edges)) & np.isin(entity, tree.roots)
        )
    return np.flatnonzero(np.concatenate(stated))


class PretrainingBatches:
    """A sample's masks depend on the seed, the epoch and its number, so not on the rank or worker that reads it."""

    def __init__(self, folders: Sequence[ShardFolder], tokenizer: Tokenizer, config: DkplmConfig, seed: int) -> None:
        self.train, self.valid = Samples(folders, "train"), Samples(folders, "valid")
        self.entity_counts = EntityCounts(folders)
        self.masker, self.config, self.seed = Masker(tokenizer), config, seed
        # A rank with no sample left still runs the model, on this, since ZeRO needs every rank in every pass.
        tokens, mentions = np.array([tokenizer.cls_id, tokenizer.sep_id]), NOTHING.reshape(0, 3)
        self._filler = Sample(tokens, 0, NO_LABEL, mentions, empty_subgraph(config.subgraph_hops))

    def training(self, order: Order, plan: BatchPlan, step: int) -> list[MicroBatch]:
        negatives = self.entity_counts.draw(seed_of(self.seed, _NEGATIVES, step))
        key = (self.seed, _MASKS, order.epoch(step))
        return [self._make(self.train, part, key, negatives, False) for part in plan.micro_batches(order.batch(step))]

    def validation(self, numbers: np.ndarray) -> MicroBatch:
        """Its masks and negatives are the same at every step and for every seed, so that figures compare."""
        negatives = self.entity_counts.draw(seed_of(_VALID_NEGATIVES))
        return self._make(self.valid, numbers, (0, _VALID_MASKS, 0), negatives, True)

    def _make(
        self, samples: Samples, numbers: np.ndarray, key: tuple[int, ...], negatives: np.ndarray, validating: bool
    ) -> MicroBatch:
        masked = [
            self.masker(sample, np.random.default_rng([*key, number]))
            for sample, number in zip(samples.take(numbers), numbers.tolist(), strict=True)
        ] or [self.masker(self._filler, np.random.default_rng(0))]
        batch = collate([one.item for one in masked], self.config.subgraph_hops)
        labels = self._labels(masked, negatives, validating)
        micro = MicroBatch.of(batch, real=len(numbers) > 0, labels=labels)
        micro.counts["mlm_loss"] = len(labels.mlm_token)
        if self.config.nsp:
            micro.counts["nsp_loss"] = int((labels.nsp_label != IGNORED).sum())
        if self.config.selection_loss:
            micro.counts["selection_loss"] = len(labels.stated_edge)
        if self.config.knowledge != "none":
            micro.counts["dea_loss"] = len(labels.dea_token)
            for group, members in zip(DEA_GROUPS, labels.dea_groups.T, strict=True):
                if validating or group != "unseen":
                    micro.counts[f"dea_accuracy_{group}"] = int(members.sum())
            if validating:
                self._add_baselines(micro, labels)
        return micro

    def _labels(self, masked: list[Masked], negatives: np.ndarray, validating: bool) -> PretrainingLabels:
        samples = [one.sample for one in masked]
        starts = starts_of(np.array([len(sample.tokens) for sample in samples]))
        roots = [sample.subgraph.roots for sample in samples]
        sizes = np.array([len(entities) for entities in roots])
        is_own = np.arange(max(sizes.max(), 1)) < sizes[:, None]
        own = np.zeros(is_own.shape, np.int64)
        own[is_own] = np.concatenate(roots)
        repeated = np.zeros((len(samples), len(negatives)), bool)
        rows, columns = np.nonzero(is_own & np.isin(own, negatives))
        repeated[rows, negatives.searchsorted(own[rows, columns])] = True

        true = np.concatenate([sample.mentions[:, 2] for sample in samples])
        shown = np.concatenate([one.shown[one.sample.mentions[:, 2]] for one in masked])
        unseen = np.concatenate([self._unseen(one) for one in masked]) if validating else np.zeros(len(true), bool)
        groups = {"dropped": shown < 0, "swapped": (shown >= 0) & (shown != true), "kept": shown == true}
        groups["unseen"] = groups["dropped"] & unseen
        return PretrainingLabels(
            mlm_token=join([one.predicted for one in masked], starts),
            mlm_label=join([one.sample.tokens[one.predicted] for one in masked]),
            dea_token=join([sample.mentions[:, 0] for sample in samples], starts),
            dea_sequence=torch.from_numpy(np.repeat(np.arange(len(samples)), [len(s.mentions) for s in samples])),
            dea_label=torch.from_numpy(true),
            dea_groups=torch.from_numpy(np.stack([groups[name] for name in DEA_GROUPS], axis=1)),
            own=torch.from_numpy(own),
            negatives=torch.from_numpy(negatives),
            excluded=torch.from_numpy(np.concatenate([~is_own, repeated], axis=1)),
            nsp_label=torch.tensor([IGNORED if sample.nsp == NO_LABEL else sample.nsp for sample in samples]),
            stated_edge=torch.from_numpy(_stated_edges(samples) if self.config.selection_loss else NOTHING),
        )

    def _unseen(self, one: Masked) -> np.ndarray:
        subgraph = one.sample.subgraph
        visible = visible_entities(subgraph, one.item.mention_root, self.config.subgraph_hops)
        return ~np.isin(subgraph.roots[one.sample.mentions[:, 2]], visible)

    def _add_baselines(self, micro: MicroBatch, labels: PretrainingLabels) -> None:
        """What a guess at random, and the corpus's most frequent candidate, would score on the same mentions."""
        own, excluded = labels.own.numpy(), labels.excluded.numpy()
        candidates = np.concatenate([own, np.tile(labels.negatives.numpy(), (len(own), 1))], axis=1)
        favourite = np.where(excluded, -1, self.entity_counts.of(candidates)).argmax(1)
        for group in ("dropped", "unseen"):
            members = labels.dea_groups[:, DEA_GROUPS.index(group)]
            sequence, true = labels.dea_sequence[members].numpy(), labels.dea_label[members].numpy()
            hits = {"chance": 1 / (~excluded).sum(1)[sequence], "most_frequent": favourite[sequence] == true}
            for baseline, values in hits.items():
                micro.sums[f"dea_{baseline}_{group}"] = float(values.sum())
                micro.counts[f"dea_{baseline}_{group}"] = len(values)
