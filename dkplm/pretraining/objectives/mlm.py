"""Masked language modelling, as in BERT."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from dkplm.batching.batch import Array
from dkplm.batching.collate import join
from dkplm.model.masked_lm import WordHead
from dkplm.pretraining.data import Example, Examples, PretrainingData
from dkplm.pretraining.objectives.base import Encoding, Labels, Objective
from dkplm_kernels import vocabulary_loss

PREDICTED, MASKED, REPLACED = 0.15, 0.8, 0.1


@dataclass(kw_only=True)
class MlmLabels(Labels):
    words: Array
    """The true id at each of `tokens`."""


class MlmHead(WordHead):
    """The masked tokens' states [P, hidden] -> their summed loss."""

    def forward(self, hidden: Tensor, labels: MlmLabels, encoding: Encoding) -> dict[str, Tensor]:  # type: ignore[override]
        words, backend = self.words(encoding.encoder), encoding.encoder.config.kernel
        return {"mlm_loss": vocabulary_loss(self.transform(hidden), words, self.bias, labels.words, backend=backend)}


class Mlm(Objective):
    name, head = "mlm", MlmHead
    summary = "MLM loss {mlm_loss:.3f}"

    def __init__(self, data: PretrainingData) -> None:
        super().__init__(data)
        self.is_text = np.arange(data.config.vocab_size + data.config.markers) < data.tokenizer.vocab_size
        self.is_text[data.tokenizer.special_ids] = False
        self.text_ids = np.flatnonzero(self.is_text)

    def corrupt(self, example: Example, random: np.random.Generator) -> None:
        tokens = example.tokens
        predicted = np.flatnonzero((random.random(len(tokens)) < PREDICTED) & self.is_text[tokens])
        # A question has so few words that each one counts, and its mask is its topic.
        predicted = predicted if example.sample.question is None else predicted[:0]
        example.notes[self.name] = predicted, tokens[predicted]
        draw = random.random(len(predicted))
        tokens[predicted[draw < MASKED]] = self.data.tokenizer.mask_id
        replaced = predicted[draw >= 1 - REPLACED]
        tokens[replaced] = self.text_ids[random.integers(len(self.text_ids), size=len(replaced))]

    def labels(self, examples: Examples) -> MlmLabels:
        places, words = zip(*(example.notes[self.name] for example in examples.items), strict=True)
        tokens = join(places, examples.token_starts)
        return MlmLabels(tokens=tokens, words=join(words), counts={"mlm_loss": len(tokens)})
