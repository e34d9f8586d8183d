"""The passes through a model that prediction makes. PyTorch runs them as they are, and an ONNX export traces them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dkplm.batching.batch import Batch, to_device
from dkplm.batching.blanks import BlankLabels
from dkplm.model.encoder import DkplmPreTrainedModel
from dkplm.pretraining.objectives.base import Encoding
from dkplm.pretraining.objectives.blank import attention_logits
from dkplm.saved.settings import Settings
from dkplm_kernels import keeping_constants, sgnn_weights

Pass = Callable[..., Sequence[Tensor]]


def task(model: Any, **inputs: Any) -> list[Tensor]:
    """A fine-tuned head's logits."""
    return [model(**inputs).logits]


def ask(model: Any, batch: Batch, readouts: Tensor) -> list[Tensor]:
    """The log-probabilities of each question's form and steps."""
    return [model.ask_head.read_batch(model.encoder, batch, readouts).scores()]


def pair(model: Any, batch: Batch, readouts: Tensor) -> list[Tensor]:
    """The pre-trained pair head's logits, for each row of two opening markers."""
    encoding = Encoding.of(model.encoder, batch, readouts.flatten())
    return [model.pair_head.logits(encoding.hidden, encoding)]


def point(model: Any, batch: Batch, labels: BlankLabels) -> list[Tensor]:
    """[blanks, edges]. A model with no head for blanks, such as a fine-tuned one, points by its attention alone."""
    encoding, head = Encoding.of(model.encoder, batch, labels.tokens), getattr(model, "blank_head", None)
    return [attention_logits(labels, encoding) if head is None else head.logits(encoding.hidden, labels, encoding)]


def states(model: Any, batch: Batch) -> list[Tensor]:
    """The last states of the tokens, and of the mentions if the model reads any."""
    output = model.encoder(batch)
    return [one for one in (output.last_hidden_state, output.entity_hidden_state) if one is not None]


def attention(model: Any, batch: Batch, **inputs: Any) -> list[Tensor]:
    """Each root's score for every signed relation, and then each block's edges' weights, from the top layer down.

    Given a head's `inputs`, the pass goes on through the upper layers, and the logits come last. An export never does.
    """
    batch.scores = []
    logits = task(model, batch=batch, **inputs) if inputs else []
    scores = batch.scores if inputs else model.encoder(batch, scores_only=True).relation_scores
    layers = zip(batch.blocks, scores, strict=True)
    weights = [sgnn_weights(block.offsets, rows, block.relation, table) for block, (table, rows) in layers]
    return [scores[-1].table.index_select(0, scores[-1].rows), *reversed(weights), *logits]


def passes_of(model: DkplmPreTrainedModel) -> dict[str, Pass]:
    config, asks = model.config, hasattr(model, "ask_head")
    has: dict[Pass, object] = {
        task: config.task and not asks,
        ask: asks,
        pair: not config.task and hasattr(model, "pair_head"),
        point: config.subgraph_hops and not asks,
        states: True,
        attention: config.subgraph_hops,
    }
    return {function.__name__: function for function, is_there in has.items() if is_there}


class TorchNetwork:
    """A `Network`."""

    config: Settings
    batch_tokens = 4096
    native: Any = staticmethod(torch.from_numpy)

    def __init__(self, model: DkplmPreTrainedModel) -> None:
        resources = model.resources
        assert resources is not None
        self.model, self.config, self.name_or_path = model, model.config, model.name_or_path or ""
        self.tokenizer, self.graph, self.vectors = resources.tokenizer, resources.graph, resources.vectors
        self.passes, self._constants = passes_of(model), (-1, dict[Any, Any]())

    def __reduce__(self) -> tuple[type, tuple[DkplmPreTrainedModel]]:
        """Packed weights cannot be copied."""
        return TorchNetwork, (self.model,)

    @torch.inference_mode()
    def run(self, name: str, inputs: dict[str, Any]) -> list[np.ndarray]:
        if self._constants[0] != (changes := self.model.encoder.changes_of_mode):
            self._constants = changes, {}
        with keeping_constants(None if self.model.training else self._constants[1]):
            outputs = self.passes[name](self.model, **to_device(inputs, self.model.device))
        return [output.float().cpu().numpy() for output in outputs]
