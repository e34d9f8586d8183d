"""Runs a model on padded tensors: they are packed into a `Batch`, and the outputs are padded again."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import modeling_outputs as outputs

from dkplm.batching.batch import Batch, to_device
from dkplm.core.errors import DkplmError
from dkplm.inference.loading import resources_of
from dkplm.model.encoder import DkplmModel, DkplmPreTrainedModel
from dkplm.model.masked_lm import DkplmForMaskedLM
from dkplm.model.task_heads import DkplmForQuestionAnswering, DkplmForTokenClassification, mean_cross_entropy
from dkplm.tasks.features.windows import Piece, Window
from dkplm.tasks.featuriser import Collator
from dkplm.tasks.registry import make_task

logger = logging.getLogger(__name__)

Forward = Callable[..., Any]


@dataclass
class EncoderOutput(outputs.BaseModelOutputWithPooling):
    """The further fields are as in `DkplmOutput`. As a tuple it lacks them, so that it unpacks as BERT's does."""

    entity_hidden_state: Tensor | None = None
    relation_scores: Any = None
    relation_keys: Tensor | None = None


@cache
def _warn_of_no_links() -> None:
    logger.warning("These inputs have no entity_ids, so the model reads no facts. AutoProcessor makes inputs that do.")


def _padded(values: Tensor, mask: Tensor) -> Any:
    """[sequences, length, ...], with a row of `values` wherever `mask` is true, and zeros elsewhere."""
    return values.new_zeros((*mask.shape, *values.shape[1:])).index_put((mask,), values)


class _Call:
    """One call's inputs. `DkplmProcessor` makes them, and says what each holds. Each part takes those that it reads."""

    def __init__(self, model: DkplmPreTrainedModel, given: dict[str, Any]) -> None:
        self.model, self.config, self.given = model, model.config, to_device(given, model.device)
        self.head = make_task(**self.config.task).head if self.config.task else None
        ids, embeds = self._tokens()
        self.shape = ids.shape
        mask = self.by_token("attention_mask", torch.ones_like(ids))
        self.real = real = mask == 1
        if (mask != real).any():
            raise DkplmError("attention_mask must hold only 0 and 1.")
        if not 1 <= real.sum(1).min() <= real.sum(1).max() <= self.config.max_tokens:
            raise DkplmError(
                f"Each sequence must have from 1 to {self.config.max_tokens} tokens. AutoProcessor splits long texts."
            )
        graph = resources_of(model).graph if "entity_ids" in given else None
        if graph is None and self.config.knowledge != "none":
            _warn_of_no_links()
        self.entities = self.by_token("entity_ids", unlinked := torch.full_like(ids, -1))
        self.collator = Collator(self.config, graph)
        self.windows = self._windows(ids, self.entities if graph else unlinked)
        self.states: Any = [] if self.given.pop("output_hidden_states", self.config.output_hidden_states) else None
        self.fields = {
            "positions": self._positions(),
            "token_types": self.by_token("token_type_ids", torch.zeros_like(ids))[real],
            "embeds": None if embeds is None else embeds[real],
            "states": self.states,
        }

    def _tokens(self) -> tuple[Tensor, Tensor | None]:
        """Beside `inputs_embeds`, the ids only say where the markers are."""
        ids, embeds = self.given.pop("input_ids", None), self.given.pop("inputs_embeds", None)
        marker = self.model.encoder.embeddings.marker if self.head and self.head.marks else None
        if (ids is None) == (embeds is None) and (ids is None or marker is None):
            raise DkplmError("Give either input_ids or inputs_embeds.")
        if ids is None:
            ids = embeds.new_zeros(embeds.shape[:-1], dtype=torch.long)
            for number, vector in enumerate(() if marker is None else marker.weight):
                ids[(embeds == vector).all(-1)] = self.config.vocab_size + number
        if ids.dim() != 2 or (embeds is not None and embeds.shape != (*ids.shape, self.config.hidden_size)):
            raise DkplmError(
                f"Give input_ids as [sequences, length], or inputs_embeds as [sequences, length, "
                f"{self.config.hidden_size}], not {list((ids if embeds is None else embeds).shape)}."
            )
        return ids, embeds

    def by_token(self, name: str, default: Tensor | None = None) -> Any:
        """The input of that name, as [sequences, length]."""
        if (value := self.given.pop(name, default)) is None:
            return None
        if value.shape not in (self.shape, self.shape[1:], (1, self.shape[1])):
            raise DkplmError(f"{name} has the shape {list(value.shape)}, and the tokens have {list(self.shape)}.")
        return value.expand(self.shape)

    def _positions(self) -> Tensor:
        """By default they count from a sequence's first real token, so padding on the left changes nothing."""
        first, limit = self.config.first_position, self.config.max_position_embeddings
        places = self.by_token("position_ids", (self.real.cumsum(1) > 0).cumsum(1) - 1 + first)[self.real]
        if not 0 <= places.min() <= places.max() < limit:
            raise DkplmError(f"position_ids must be from 0 to {limit - 1}.")
        return places - first

    def _windows(self, ids: Tensor, entities: Tensor) -> list[Window]:
        """A window for each sequence, to be read at its first token."""
        windows, withheld = [], self.given.pop("withheld_pairs", torch.full((len(ids), 2), -1))
        arrays = (tensor.cpu().numpy() for tensor in (ids, self.real, entities, withheld))
        for tokens, keep, rows, pair in zip(*arrays, strict=True):
            windows.append(Piece(tokens[keep], rows[keep]).window())
            windows[-1].asked = tuple(pair.tolist()) if pair.min() >= 0 else ()
        return windows

    def batch(self) -> Batch:
        return replace(self.collator.batch(self.windows), **self.fields)

    def run_head(self, forward: Forward, windows: list[Window], **more: Tensor | None) -> Any:
        inputs = to_device(self.collator(windows), self.model.device)
        return forward(self.model, replace(inputs.pop("batch"), **self.fields), **inputs, **more)

    def output(self, kind: type, **fields: Any) -> Any:
        return kind(**fields, hidden_states=self.states and tuple(_padded(one, self.real) for one in self.states))


def _encode(call: _Call, forward: Forward) -> EncoderOutput:
    packed, real, nsp_head = forward(call.model, call.batch()), call.real, call.model.encoder.nsp_head
    states, entities = _padded(packed.last_hidden_state, real), packed.entity_hidden_state
    first = states[torch.arange(len(real)), real.int().argmax(1)]
    more = {"entity_hidden_state": None if entities is None else _padded(entities, real & (call.entities >= 0))}
    pooled = first if nsp_head is None else nsp_head["pooler"](first).tanh()
    return call.output(EncoderOutput, **{**packed, **more, "last_hidden_state": states}, pooler_output=pooled)


def _fill(call: _Call, forward: Forward) -> outputs.MaskedLMOutput:
    labels = call.by_token("labels")
    packed = forward(call.model, call.batch(), None if labels is None else labels[call.real])
    return call.output(outputs.MaskedLMOutput, loss=packed.loss, logits=_padded(packed.logits, call.real))


def _tag(call: _Call, forward: Forward) -> outputs.TokenClassifierOutput:
    every_token = [replace(window, readouts=np.arange(len(window.tokens))[:, None]) for window in call.windows]
    logits, labels = call.run_head(forward, every_token).logits, call.by_token("labels")
    loss = None if labels is None else mean_cross_entropy(logits, labels[call.real])
    return call.output(outputs.TokenClassifierOutput, loss=loss, logits=_padded(logits, call.real))


def _answer(call: _Call, forward: Forward) -> outputs.QuestionAnsweringModelOutput:
    """`labels` [sequences, 2] is `start_positions` beside `end_positions`. One past the sequence's end is left out."""
    real, loss = call.real, None
    whole = [replace(window, readouts=np.arange(len(window.tokens))[None]) for window in call.windows]
    logits, allowed = call.run_head(forward, whole).logits, real & call.by_token("readout_mask", real).bool()
    is_token = torch.arange(logits.shape[1], device=real.device) < real.sum(1, keepdim=True)
    start, end = _padded(logits[is_token], real).masked_fill(~allowed[..., None], -torch.inf).unbind(2)
    places = [call.given.pop(name).flatten() for name in ("start_positions", "end_positions") if name in call.given]
    if places := places + (list(call.given.pop("labels").unbind(1)) if "labels" in call.given else []):
        if len(places) != 2:
            raise DkplmError("Give both start_positions and end_positions, or else labels.")
        places = [at.masked_fill(at >= real.shape[1], -100) for at in places]
        loss = (mean_cross_entropy(start, places[0]) + mean_cross_entropy(end, places[1])) / 2
        if loss.isinf():
            raise DkplmError("An answer starts or ends on padding, or on a token that readout_mask leaves out.")
    return call.output(outputs.QuestionAnsweringModelOutput, loss=loss, start_logits=start, end_logits=end)


def _classify(call: _Call, forward: Forward) -> outputs.SequenceClassifierOutput:
    config, windows = call.config, call.windows
    numbers, labels = call.given.pop("numbers", None), call.given.pop("labels", None)
    if call.head and call.head.marks:
        _read_at_markers(windows, config.vocab_size, len(call.head.marks))
    if config.numbers and numbers is None:
        raise DkplmError("The model also reads numeric columns. Give them to AutoProcessor by their names.")
    if labels is not None and config.problem_type is None and (config.num_labels == 1 or labels.is_floating_point()):
        config.problem_type = "regression" if config.num_labels == 1 else "multi_label_classification"
    if labels is not None and config.problem_type in ("regression", "multi_label_classification"):
        labels = labels.float().view(len(labels), -1)
    if (samples := call.given.pop("overflow_to_sample_mapping", None)) is not None:
        if len(samples) != len(windows):
            raise DkplmError(f"overflow_to_sample_mapping has {len(samples)} entries for {len(windows)} sequences.")
        # A long text's sequences become one window, so that the head averages over them.
        starts = [0, *(samples.diff().nonzero().flatten() + 1).tolist(), len(windows)]
        windows = [replace(windows[first], rest=windows[first + 1 : end]) for first, end in pairwise(starts)]
    packed = call.run_head(forward, windows, numbers=numbers, labels=labels)
    return call.output(outputs.SequenceClassifierOutput, **packed)


def _read_at_markers(windows: list[Window], first_marker: int, spans: int) -> None:
    for number, window in enumerate(windows):
        is_marker = window.tokens == first_marker + 2 * np.arange(spans)[:, None]
        if not is_marker.any(1).all():
            raise DkplmError(
                f"Sequence {number} marks no span to classify. Give AutoProcessor its text with `spans`, "
                "and pass its input_ids beside any inputs_embeds that you have changed."
            )
        window.readouts = is_marker.argmax(1)[None]


def padded_forward(model: DkplmPreTrainedModel, forward: Forward, given: dict[str, Any]) -> Any:
    """Calls the model's packed `forward`, and refuses any argument that nothing has read."""
    call = _Call(model, {name: value for name, value in given.items() if value is not None})
    if call.given.pop("output_attentions", model.config.output_attentions):
        raise DkplmError("The fused attention keeps no weights to output. `explain` shows the facts that were chosen.")
    as_dict = call.given.pop("return_dict", model.config.return_dict)
    parts: dict[type, Any] = {DkplmModel: _encode, DkplmForMaskedLM: _fill, DkplmForQuestionAnswering: _answer}
    reads_words = call.head.reads_words if call.head else isinstance(model, DkplmForTokenClassification)
    part = next((part for kind, part in parts.items() if isinstance(model, kind)), _tag if reads_words else _classify)
    output = part(call, forward)
    # The processor gives these for its model's own head, whichever class reads them.
    if unread := call.given.keys() - {"readout_mask", "overflow_to_sample_mapping", "numbers"}:
        raise DkplmError(f"{type(model).__name__} cannot use the argument {min(unread)}. Leave it out.")
    if as_dict is False:
        return tuple(value for name, value in output.items() if not name.startswith(("entity_", "relation_")))
    return output
