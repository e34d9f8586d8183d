"""The last layer's states for plain text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from dkplm.inference.loaded import LoadedModel
from dkplm.tasks.examples import Example
from dkplm.tasks.features.windows import Window
from dkplm.tasks.readers.records import Record
from dkplm.tasks.rows import Span
from dkplm.tasks.task_model import BATCH_TOKENS
from dkplm.text.document import Mention


@dataclass(frozen=True, kw_only=True)
class Embeddings:
    tokens: Tensor
    """[tokens, hidden], without the special tokens."""
    offsets: list[Span]
    """Each token's characters."""
    entities: Tensor
    """[mentions, entity]."""
    mentions: list[Mention]
    """The mentions that the model read: they are in the graph, and do not overlap."""


@dataclass
class States:
    """One text's states on the CPU in fp32, with an entry for each of its windows."""

    example: Example
    tokens: list[Tensor] = field(default_factory=list)
    entities: list[Tensor] = field(default_factory=list)


@torch.no_grad()
def _run(loaded: LoadedModel, owners: list[States], windows: list[Window]) -> None:
    output = loaded.encoder(loaded.collator.batch(windows))
    entities = output.entity_hidden_state
    if entities is None:
        entities = torch.zeros(0, loaded.config.entity_size)
    by_window = zip(
        owners,
        output.last_hidden_state.float().cpu().split([len(window.tokens) for window in windows]),
        entities.float().cpu().split([len(window.mention_token) for window in windows]),
        strict=True,
    )
    for owner, of_tokens, of_entities in by_window:
        owner.tokens.append(of_tokens)
        owner.entities.append(of_entities)


def window_states(loaded: LoadedModel, examples: Iterable[Example]) -> Iterator[States]:
    """In order. Batches are bounded in tokens, so short texts share one and a long text may take several."""
    waiting: list[States] = []
    owners: list[States] = []
    windows: list[Window] = []
    tokens = 0
    for example in examples:
        waiting.append(States(example))
        for window in example.windows:
            if windows and tokens + window.size > BATCH_TOKENS:
                _run(loaded, owners, windows)
                yield from waiting[:-1]
                waiting, owners, windows, tokens = waiting[-1:], [], [], 0
            owners.append(waiting[-1])
            windows.append(window)
            tokens += window.size
    if windows:
        _run(loaded, owners, windows)
    yield from waiting


def embed(loaded: LoadedModel, record: Record) -> Embeddings:
    [states] = window_states(loaded, [loaded.read(record)])
    [text] = states.example.texts
    return Embeddings(
        tokens=torch.cat([window[1:-1] for window in states.tokens]),
        offsets=list(zip(text.tokens.starts.tolist(), text.tokens.ends.tolist(), strict=True)),
        entities=torch.cat(states.entities),
        mentions=list(text.token_links().values()),
    )
