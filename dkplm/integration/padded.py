"""Runs a model on padded tensors: they are packed into a `Batch`, and the outputs are padded again."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.modeling_outputs import QuestionAnsweringModelOutput

from dkplm.core.errors import DkplmError
from dkplm.inference.loading import resources_of
from dkplm.model.encoder import DkplmModel, DkplmPreTrainedModel
from dkplm.model.task_heads import DkplmForQuestionAnswering, DkplmForTokenClassification, TaskOutput
from dkplm.tasks.features.collator import Collator
from dkplm.tasks.features.windows import Window
from dkplm.tasks.registry import make_task

logger = logging.getLogger(__name__)


@cache
def _warn_of_no_links() -> None:
    logger.warning("These inputs have no entity_ids, so the model reads no facts. AutoProcessor makes inputs that do.")


def _padded(values: Tensor, mask: Tensor, fill: float = 0) -> Tensor:
    """[sequences, length, ...], with a row of `values` wherever `mask` is true."""
    return values.new_full((*mask.shape, *values.shape[1:]), fill).index_put((mask,), values)


def _windows(ids: Tensor, real: Tensor, types: Tensor, entities: Tensor, withheld: Tensor) -> list[Window]:
    """A window for each sequence, to be read at its first token."""
    windows = []
    arrays = (tensor.cpu().numpy() for tensor in (ids, real, types, entities, withheld))
    for tokens, keep, kinds, rows, pair in zip(*arrays, strict=True):
        linked = np.flatnonzero(rows[keep] >= 0)
        windows.append(
            Window(
                tokens=tokens[keep],
                second=int(kinds[keep].argmax()),
                mention_token=linked,
                mention_entity=rows[keep][linked],
                readouts=np.zeros((1, 1), np.int64),
                asked=tuple(pair.tolist()) if pair.min() >= 0 else (),
            )
        )
    return windows


def _read_at_markers(windows: list[Window], first_marker: int, spans: int) -> None:
    for number, window in enumerate(windows):
        is_marker = window.tokens == first_marker + 2 * np.arange(spans)[:, None]
        if not is_marker.any(1).all():
            raise DkplmError(f"Sequence {number} marks no span to classify. Give AutoProcessor its text with `spans`.")
        window.readouts = is_marker.argmax(1)[None]


def _joined(windows: list[Window], samples: Tensor) -> list[Window]:
    """One window for all the sequences of a long text, so that the head averages over them."""
    groups = (
        [window for _, window in group]
        for _, group in groupby(zip(samples.tolist(), windows, strict=True), key=lambda pair: pair[0])
    )
    return [replace(first, rest=rest) for first, *rest in groups]


def padded_forward(
    model: DkplmPreTrainedModel,
    forward: Callable[..., Any],
    input_ids: Tensor,
    attention_mask: Tensor | None = None,
    token_type_ids: Tensor | None = None,
    *,
    entity_ids: Tensor | None = None,
    readout_mask: Tensor | None = None,
    withheld_pairs: Tensor | None = None,
    overflow_to_sample_mapping: Tensor | None = None,
    numbers: Tensor | None = None,
    labels: Tensor | None = None,
    return_dict: bool | None = None,
) -> Any:
    """Calls the model's packed `forward`. `DkplmProcessor` makes these inputs, and says what each holds."""
    config, device = model.config, model.device
    real = torch.ones_like(input_ids, dtype=torch.bool) if attention_mask is None else attention_mask.bool()
    if input_ids.dim() != 2 or real.shape != input_ids.shape:
        raise DkplmError(
            f"input_ids has the shape {tuple(input_ids.shape)}. Give it and its mask as [sequences, length]."
        )
    if not 1 <= real.sum(1).min() <= real.sum(1).max() <= config.max_tokens:
        raise DkplmError(
            f"Each sequence must have from 1 to {config.max_tokens} tokens. AutoProcessor splits long texts."
        )
    graph = None if entity_ids is None else resources_of(model).graph
    if graph is None or entity_ids is None:
        if config.knowledge != "none":
            _warn_of_no_links()
        entity_ids = torch.full_like(input_ids, -1)
    types = torch.zeros_like(input_ids) if token_type_ids is None else token_type_ids
    withheld = torch.full((len(input_ids), 2), -1) if withheld_pairs is None else withheld_pairs
    windows, real = _windows(input_ids, real, types, entity_ids, withheld), real.to(device)
    collator = Collator(config, graph)

    def run_head(windows: list[Window], **more: Tensor | None) -> Any:
        return forward(model, **{name: value.to(device) for name, value in collator(windows).items()}, **more)

    head = make_task(**config.task).head if config.task else None
    output: Any
    if isinstance(model, DkplmModel):
        packed = forward(model, collator.batch(windows))
        entities, linked = packed.entity_hidden_state, real & (entity_ids.to(device) >= 0)
        output = replace(
            packed,
            last_hidden_state=_padded(packed.last_hidden_state, real),
            entity_hidden_state=None if entities is None else _padded(entities, linked),
        )
    elif isinstance(model, DkplmForQuestionAnswering):
        output = _answer(run_head, windows, real, real if readout_mask is None else readout_mask.to(real), labels)
    elif head.reads_words if head else isinstance(model, DkplmForTokenClassification):
        every_token = [replace(window, readouts=np.arange(len(window.tokens))[:, None]) for window in windows]
        logits = _padded(run_head(every_token).logits, real)
        output = TaskOutput(loss=None if labels is None else F.cross_entropy(logits[real], labels[real]), logits=logits)
    else:
        if head and head.marks:
            _read_at_markers(windows, config.vocab_size, len(head.marks))
        if overflow_to_sample_mapping is not None:
            windows = _joined(windows, overflow_to_sample_mapping)
        if config.numbers and numbers is None:
            raise DkplmError("The model also reads numeric columns. Give them to AutoProcessor by their names.")
        if labels is not None and config.problem_type in ("regression", "multi_label_classification"):
            labels = labels.float().view(len(labels), -1)
        output = run_head(windows, numbers=numbers, labels=labels)
    return output.to_tuple() if return_dict is False else output


def _answer(
    run_head: Callable[..., Any], windows: list[Window], real: Tensor, allowed: Tensor, labels: Tensor | None
) -> QuestionAnsweringModelOutput:
    """`labels` [sequences, 2] holds the first and the last token of each answer."""
    logits = run_head([replace(window, readouts=np.arange(len(window.tokens))[None]) for window in windows]).logits
    is_token = torch.arange(logits.shape[1], device=real.device) < real.sum(1, keepdim=True)
    logits = _padded(logits[is_token], real).masked_fill(~(allowed & real)[..., None], -torch.inf)
    loss: Any = None if labels is None else F.cross_entropy(logits, labels)
    return QuestionAnsweringModelOutput(loss=loss, start_logits=logits[..., 0], end_logits=logits[..., 1])
