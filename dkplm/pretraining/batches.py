"""Turns stored samples into the pre-training model's inputs and labels."""

from collections.abc import Callable

import numpy as np

from dkplm.batching.collate import NOTHING, collate, empty_subgraph, keeping
from dkplm.batching.loader import BatchPlan, MicroBatch
from dkplm.batching.order import Order, seed_of
from dkplm.pretraining.data import Example, Examples, PretrainingData
from dkplm.pretraining.objectives import OBJECTIVES
from dkplm.pretraining.objectives.base import Objective
from dkplm.shards.reader import Samples
from dkplm.shards.sample import NO_LABEL, Sample

_MASKS, _STEP, _VALID_MASKS, _VALID_STEP = range(4)

Chooser = Callable[[np.random.Generator], Objective | None]
"""Gives the objective that is to rewrite an example, if any."""


class PretrainingBatches:
    """A sample's masks depend on the seed, the epoch and its number, so not on the rank or worker that reads it."""

    def __init__(self, data: PretrainingData, seed: int) -> None:
        self.data, self.seed, self.train, self.valid = data, seed, data.train, data.valid
        self.objectives = {name: OBJECTIVES[name](data) for name in data.config.objectives or ()}
        self.rewriters = [objective for objective in self.objectives.values() if objective.rewrite_share]
        self._shares = np.cumsum([objective.rewrite_share for objective in self.rewriters])
        # A rank with no sample left still runs the model, on this, since ZeRO needs every rank in every pass.
        tokens, mentions = np.array([data.tokenizer.cls_id, data.tokenizer.sep_id]), NOTHING.reshape(0, 3)
        self._filler = Sample(tokens, 0, NO_LABEL, mentions, empty_subgraph(data.config.subgraph_hops))

    def _draw_rewriter(self, random: np.random.Generator) -> Objective | None:
        if not self.rewriters:
            return None
        return [*self.rewriters, None][self._shares.searchsorted(random.random() * max(self._shares[-1], 1))]

    def training(self, order: Order, plan: BatchPlan, step: int, drops_tokens: bool = False) -> list[MicroBatch]:
        key, numbers = (self.seed, _MASKS, order.epoch(step)), plan.share(order.batch(step))
        examples = self.examples(self.train, numbers, key, self._draw_rewriter) if len(numbers) else []
        seed = seed_of(self.seed, _STEP, step)
        parts = plan.cut([len(example.tokens) for example in examples])
        return [self._batch(Examples(examples[part], seed), drops_tokens) for part in parts]

    def idle(self, drops_tokens: bool = False) -> MicroBatch:
        examples = self.examples(self.train, NOTHING, (0,), lambda _: None)
        return self._batch(Examples(examples, 0), drops_tokens)

    def validation(self, numbers: np.ndarray, rewriter: Objective | None = None) -> MicroBatch:
        """Its masks and negatives are the same at every step and for every seed, so that figures compare."""
        examples = self.examples(self.valid, numbers, (0, _VALID_MASKS, 0), lambda _: rewriter)
        return self._batch(Examples(examples, seed_of(_VALID_STEP), validating=True))

    def examples(self, samples: Samples, numbers: np.ndarray, key: tuple[int, ...], choose: Chooser) -> list[Example]:
        examples = []
        for sample, number in zip(samples.take(numbers) or [self._filler], numbers.tolist() or [0], strict=True):
            example, random = Example(sample, self.data.finder), np.random.default_rng([*key, number])
            if rewriter := choose(random):
                rewriter.rewrite(example, random)
            for objective in self.objectives.values():
                objective.corrupt(example, random)
            examples.append(example)
        return examples

    def _batch(self, examples: Examples, drops_tokens: bool = False) -> MicroBatch:
        items, config = [example.item() for example in examples.items], self.data.config
        batch = collate(items, config.subgraph_hops, summaries=config.has_summaries)
        labels = {name: objective.labels(examples) for name, objective in self.objectives.items()}
        if drops_tokens:
            batch.kept = keeping(batch, [one.tokens for one in labels.values()])
        micro = MicroBatch.of(batch, real=examples.items[0].sample is not self._filler, labels=labels)
        for one in labels.values():
            micro.counts |= one.counts
        return micro.to("cpu")
