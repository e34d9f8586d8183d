"""Questions: name the path that a question asks for, hop by hop, or the reason to decline it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dkplm.batching.batch import Array
from dkplm.batching.collate import NOTHING, join, padded
from dkplm.model.ask_head import ATTENTION_LOSS, AskHead
from dkplm.model.config import DkplmConfig
from dkplm.pretraining.data import Example, Examples, PretrainingData
from dkplm.pretraining.objectives.base import Encoding, Labels, Objective
from dkplm.questions.meaning import CONDITIONS, UNKNOWN, meaning_of, readouts_of

HIDDEN, CUT = 0.15, 0.3
"""The share of topics that lose their subgraph, and that lose the asked facts. What a question means must not depend
on whether the graph can answer it."""
CONTEXT, FURTHEST = 12, 24
"""Of a text that becomes a question: the tokens that are read on each side of its two names, and between them."""
HEAD_ODDS = 0.3
"""The odds of asking for a stated fact's head against asking for its tail."""


@dataclass(kw_only=True)
class AskLabels(Labels):
    readouts: Array
    """[N, 1 + CONDITIONS + L], among `tokens`."""
    topics: Array
    """[N], among the batch's tokens."""
    meanings: Array
    """[N, 1 + hops + CONDITIONS]."""


class AskPretrainingHead(AskHead):
    def forward(self, hidden: Tensor, labels: AskLabels, encoding: Encoding) -> dict[str, Tensor]:
        logits = self.read(hidden, labels.readouts, labels.topics, encoding.batch, encoding.output)
        form, steps, sgnn = logits.losses(labels.meanings, reduction="sum")
        sums = {"ask_loss": (form + steps).add(sgnn, alpha=ATTENTION_LOSS)}
        if "ask_accuracy" in labels.counts:
            guess = torch.cat([logits.forms.argmax(1, keepdim=True), logits.steps.argmax(2)], dim=1)
            sums["ask_accuracy"] = ((guess == labels.meanings) | (labels.meanings == UNKNOWN)).all(1).sum()
        return sums


class Ask(Objective):
    """It trains on the shards' questions, and turns texts that state a fact into questions of one hop."""

    name, head, rewrite_share = "ask", AskPretrainingHead, 0.3
    summary = "questions understood {ask_accuracy:.1%}"

    def __init__(self, data: PretrainingData) -> None:
        super().__init__(data)
        self.what = data.tokenizer.encode([" what"])[0].ids

    @classmethod
    def unmet_need(cls, config: DkplmConfig) -> str | None:
        if not config.has_named_scorer:
            return "--knowledge attention and --scorer named"
        return None if config.question_hops else "shards that hold questions"

    def rewrite(self, example: Example, random: np.random.Generator) -> None:
        if not len(example.facts):
            return
        near, step, far = example.draw_fact(HEAD_ODDS, random)
        topic, asked = example.closest_mentions(near, far)
        (_, end), (start, _) = sorted(example.mentions[[topic, asked], :2].tolist())
        if start - end > FURTHEST or len(example.tokens) + len(self.what) > self.data.config.max_tokens:
            return
        deleted = np.zeros(len(example.tokens), bool)
        for first, last, _ in example.mentions[[topic, asked]]:
            deleted[first + 1 : last] = True
        example.delete_tokens(deleted)
        example.insert_tokens(np.repeat(example.mentions[asked, 1], len(self.what) - 1), self.what[1:])
        places = example.mentions[[topic, asked], 0]
        example.tokens[places] = self.data.tokenizer.mask_id, self.what[0]
        example.shown[far], example.reserved[[near, far]] = -1, True
        read = range(max(places.min() - CONTEXT, 0), min(places.max() + CONTEXT + 1, len(example.tokens)))
        example.notes[self.name] = readouts_of(places[0], (), read), meaning_of(self.data.config.question_hops, [step])

    def corrupt(self, example: Example, random: np.random.Generator) -> None:
        if (question := example.sample.question) is None:
            return
        topic, *conditions = question[: 1 + CONDITIONS].tolist()
        meaning, draw = question[1 + CONDITIONS :], random.random()
        example.notes[self.name] = readouts_of(topic, conditions, range(len(example.tokens))), meaning
        if draw < HIDDEN:
            example.mentions = example.mentions[:0]
        elif draw < HIDDEN + CUT:
            example.subgraph = example.subgraph.keep(
                (example.subgraph.nodes > 0) | (example.subgraph.relation != meaning[1])
            )

    def labels(self, examples: Examples) -> AskLabels:
        noted = examples.noted_by(self.name)
        readouts = [examples.token_starts[at] + example.notes[self.name][0] for at, example in noted]
        tokens = np.unique(join([NOTHING, *readouts]))
        meanings = np.array([example.notes[self.name][1] for _, example in noted], np.int64)
        return AskLabels(
            tokens=tokens,
            readouts=padded([tokens.searchsorted(one)[None] for one in readouts], 2 + CONDITIONS),
            topics=np.array([one[0] for one in readouts], np.int64),
            meanings=meanings.reshape(len(noted), 1 + self.data.config.question_hops + CONDITIONS),
            counts=dict.fromkeys(["ask_loss", *["ask_accuracy"] * examples.validating], len(noted)),
        )
