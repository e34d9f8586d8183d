"""The last layer's states for plain text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from dkplm.batching.batch import Array
from dkplm.data.chunks import in_chunks
from dkplm.data.records import Record
from dkplm.tasks.features.windows import EncodedRow, Window
from dkplm.tasks.loaded_model import LoadedModel
from dkplm.tasks.rows import Span
from dkplm.text.document import Mention

States = tuple[Array, Array]
"""Those of a window's tokens and of its mentions, on the CPU in fp32."""


@dataclass(frozen=True, kw_only=True)
class Embeddings:
    """The states are tensors, or numpy arrays from an ONNX export."""

    tokens: Array
    """[tokens, hidden], without the special tokens."""
    offsets: list[Span]
    """Each token's characters."""
    entities: Array
    """[mentions, entity]."""
    mentions: list[Mention]
    """The mentions that the model read: they are in the graph, and do not overlap."""


def window_states(loaded: LoadedModel, records: Iterable[Record]) -> Iterator[tuple[EncodedRow, list[States]]]:
    """Each record as plain text, and the states of each of its windows."""

    def forward(windows: list[Window]) -> Iterator[States]:
        batch, native = loaded.collator.batch(windows), loaded.network.native
        tokens, *mentions = loaded.network.run("states", {"batch": batch})
        [entities] = mentions or [np.zeros((0, loaded.config.entity_size), np.float32)]
        return zip(
            map(native, np.split(tokens, batch.token_layout.offsets[1:-1])),
            map(native, np.split(entities, batch.mention_layout.offsets[1:-1])),
            strict=True,
        )

    for items in in_chunks(
        loaded.encode_plain(records), size=loaded.network.batch_tokens, size_of=lambda item: item.size
    ):
        yield from loaded.in_batches(items, forward)


def embed(loaded: LoadedModel, record: Record) -> Embeddings:
    [(item, states)] = window_states(loaded, [record])
    [text] = item.texts
    return Embeddings(
        tokens=loaded.network.native(np.concatenate([tokens[1:-1] for tokens, _ in states])),
        offsets=list(zip(text.tokens.starts.tolist(), text.tokens.ends.tolist(), strict=True)),
        entities=loaded.network.native(np.concatenate([entities for _, entities in states])),
        mentions=list(text.token_links().values()),
    )
