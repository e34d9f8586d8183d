"""From mentions, in characters, to the spans of tokens that a sample keeps."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice, pairwise

import numpy as np

from dkplm.core.ragged import starts_of
from dkplm.graph.store import Graph
from dkplm.shards.writer.passages import TokenMention
from dkplm.text.document import Mention, resolve_overlaps
from dkplm.text.encoding import Tokens
from dkplm.text.wikilinks import is_page

LACKS = "lacks "
"""With an id after it, the count that names a batch's first entity that is not in the graph."""
_DOCUMENT = 2**32
"""Added to the offsets of each next document, so that one search serves them all."""


def _token_ranges(tokens: Sequence[Tokens], mentions: Sequence[Mention], owner: np.ndarray) -> np.ndarray:
    sizes = np.array([len(some.ids) for some in tokens])
    shift = np.repeat(np.arange(len(tokens)) * _DOCUMENT, sizes)
    starts, ends = np.concatenate([some.starts for some in tokens]), np.concatenate([some.ends for some in tokens])
    characters = np.array([[mention.start for mention in mentions], [mention.end for mention in mentions]])
    found = Tokens(shift, starts + shift, ends + shift).spans(*characters + owner * _DOCUMENT)
    return found.T - starts_of(sizes)[owner]


def _without_overlaps(mentions: Sequence[Mention], places: list[int], first: np.ndarray, last: np.ndarray) -> list[int]:
    """Overlaps are resolved in characters, and then in tokens, as two mentions can lie in one token."""
    in_characters = {mentions[at]: at for at in places}
    in_tokens: dict[Mention, int] = {}
    for mention in resolve_overlaps(in_characters):
        at = in_characters[mention]
        in_tokens.setdefault(Mention(int(first[at]), int(last[at]), mention.entity, mention.score), at)
    return [in_tokens[mention] for mention in resolve_overlaps(in_tokens)]


def align(
    graph: Graph, tokens: Sequence[Tokens], mentions: Sequence[list[Mention]], room: int, threshold: float
) -> tuple[list[list[TokenMention]], Counter[str]]:
    """Each document's spans, in order and apart, and how many mentions were dropped for each cause."""
    counts: Counter[str] = Counter()
    if not (flat := list(chain.from_iterable(mentions))):
        return [[] for _ in mentions], counts
    owner = np.repeat(np.arange(len(mentions)), [len(some) for some in mentions])
    ids = list({mention.entity for mention in flat})
    row_of = dict(zip(ids, graph.find(ids).tolist(), strict=True))
    rows = np.array([row_of[mention.entity] for mention in flat])
    first, last = _token_ranges(tokens, flat, owner)

    kept = rows >= 0
    unknown = [flat[at].entity for at in np.flatnonzero(~kept).tolist()]
    counts.update(islice((LACKS + entity for entity in unknown if not is_page(entity)), 1))
    counts.update("dropped_unknown_title" if is_page(entity) else "dropped_unknown_entity" for entity in unknown)
    faults = {
        "dropped_low_score": np.array([mention.score for mention in flat]) < threshold,
        "dropped_no_token": first >= last,
        "dropped_too_long": last - first > room,
    }
    for cause, is_faulty in faults.items():
        counts[cause] = int(np.sum(kept & is_faulty))
        kept &= ~is_faulty

    order = np.lexsort((first, owner))
    usable, bounds = order[kept[order]], owner.searchsorted(np.arange(len(mentions) + 1))
    clashes = (owner[usable[:-1]] == owner[usable[1:]]) & (last[usable[:-1]] > first[usable[1:]])
    for document in np.unique(owner[usable[1:]][clashes]).tolist():
        overlapping = bounds[document] + np.flatnonzero(kept[bounds[document] : bounds[document + 1]])
        kept[overlapping] = False
        kept[_without_overlaps(flat, overlapping.tolist(), first, last)] = True
    chosen = order[kept[order]]
    counts["dropped_overlap"] = len(usable) - len(chosen)
    counts["later_mentions"] = sum(flat[at].inferred for at in chosen.tolist())

    spans = list(zip(first[chosen].tolist(), last[chosen].tolist(), rows[chosen].tolist(), strict=True))
    bounds = owner[chosen].searchsorted(np.arange(len(mentions) + 1))
    return [spans[start:end] for start, end in pairwise(bounds.tolist())], counts
