"""The last layer's states for plain text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from dkplm.data.chunks import in_chunks
from dkplm.data.records import Record
from dkplm.tasks.features.windows import EncodedRow, Window
from dkplm.tasks.loaded_model import BATCH_TOKENS, LoadedModel, in_batches
from dkplm.tasks.rows import Span
from dkplm.text.document import Mention

States = tuple[Tensor, Tensor]
"""Those of a window's tokens and of its mentions, on the CPU in fp32."""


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


def window_states(loaded: LoadedModel, records: Iterable[Record]) -> Iterator[tuple[EncodedRow, list[States]]]:
    """Each record as plain text, and the states of each of its windows."""

    @torch.no_grad()
    def forward(windows: list[Window]) -> Iterator[States]:
        output = loaded.encoder(loaded.collator.batch(windows))
        entities = output.entity_hidden_state
        if entities is None:
            entities = torch.zeros(0, loaded.config.entity_size)
        return zip(
            output.last_hidden_state.float().cpu().split([len(window.tokens) for window in windows]),
            entities.float().cpu().split([len(window.mention_token) for window in windows]),
            strict=True,
        )

    for items in in_chunks(loaded.encode_plain(records), size=BATCH_TOKENS, size_of=lambda item: item.size):
        yield from in_batches(items, forward)


def embed(loaded: LoadedModel, record: Record) -> Embeddings:
    [(item, states)] = window_states(loaded, [record])
    [text] = item.texts
    return Embeddings(
        tokens=torch.cat([tokens[1:-1] for tokens, _ in states]),
        offsets=list(zip(text.tokens.starts.tolist(), text.tokens.ends.tolist(), strict=True)),
        entities=torch.cat([entities for _, entities in states]),
        mentions=list(text.token_links().values()),
    )
