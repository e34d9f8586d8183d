"""From documents' tokens and mentions to passages that fit a sample, paired for next-sentence prediction."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise

import numpy as np

from dkplm.core.ragged import starts_of
from dkplm.graph.store import Graph
from dkplm.shards.sample import FOLLOWS, NO_LABEL, RANDOM
from dkplm.text.document import Mention, resolve_overlaps
from dkplm.text.encoding import Tokens
from dkplm.text.wikilinks import is_page

LACKS = "lacks "
"""With an id after it, the count that names a batch's first entity that is not in the graph."""
_DOCUMENT = 2**32
"""Added to the offsets of each next document, so that one search serves them all."""
TokenMention = tuple[int, int, int]
"""A mention's first token, its exclusive last, and its entity's row."""

_PARTNERS_TRIED = 16


def _token_ranges(tokens: Sequence[Tokens], mentions: Sequence[list[Mention]]) -> list[list[int]]:
    """Each mention's first token and exclusive last, one document after another."""
    owner, flat = np.repeat(np.arange(len(mentions)), list(map(len, mentions))), list(chain.from_iterable(mentions))
    sizes = np.array([len(some.ids) for some in tokens])
    shift = np.repeat(np.arange(len(tokens)) * _DOCUMENT, sizes)
    starts, ends = np.concatenate([some.starts for some in tokens]), np.concatenate([some.ends for some in tokens])
    characters = np.array([[mention.start for mention in flat], [mention.end for mention in flat]])
    found = Tokens(shift, starts + shift, ends + shift).spans(*characters + owner * _DOCUMENT)
    return (found - starts_of(sizes)[owner, None]).tolist()


def _without_overlaps(spans: dict[Mention, TokenMention]) -> list[tuple[Mention, TokenMention]]:
    """Overlaps are resolved in characters, and then in tokens, as two mentions can lie in one token."""
    in_tokens: dict[Mention, tuple[Mention, TokenMention]] = {}
    for mention in resolve_overlaps(spans):
        first, last, _ = span = spans[mention]
        in_tokens.setdefault(Mention(first, last, mention.entity, mention.score), (mention, span))
    return [in_tokens[mention] for mention in resolve_overlaps(in_tokens)]


def align(
    graph: Graph, tokens: Sequence[Tokens], mentions: Sequence[list[Mention]], room: int, threshold: float
) -> tuple[list[list[TokenMention]], Counter[str]]:
    """Each document's spans, in order and apart, and how many mentions were dropped for each cause."""
    counts: Counter[str] = Counter()
    if not (ids := list(dict.fromkeys(mention.entity for own in mentions for mention in own))):
        return [[] for _ in mentions], counts
    row_of = dict(zip(ids, graph.find(ids).tolist(), strict=True))
    counts.update(islice((LACKS + entity for entity in ids if row_of[entity] < 0 and not is_page(entity)), 1))
    ranges, aligned = iter(_token_ranges(tokens, mentions)), []
    for own in mentions:
        usable = []
        for mention, (first, last) in zip(own, ranges, strict=False):
            if (row := row_of[mention.entity]) < 0:
                counts["dropped_unknown_title" if is_page(mention.entity) else "dropped_unknown_entity"] += 1
            elif mention.score < threshold:
                counts["dropped_low_score"] += 1
            elif not 0 < last - first <= room:
                counts["dropped_too_long" if first < last else "dropped_no_token"] += 1
            else:
                usable.append((mention, (first, last, row)))
        is_apart = all(one[1] <= following[0] for (_, one), (_, following) in pairwise(usable))
        kept = usable if is_apart else _without_overlaps(dict(usable))
        counts["dropped_overlap"] += len(usable) - len(kept)
        counts["later_mentions"] += sum(mention.inferred for mention, _ in kept)
        aligned.append([span for _, span in kept])
    return aligned, counts


@dataclass(slots=True)
class Passage:
    """The tokens `start:end` of a document."""

    document: int
    ids: np.ndarray
    """The whole document's, as are the positions in `spans` and `breaks`."""
    start: int
    end: int
    spans: list[TokenMention]
    breaks: list[int]
    """Where a sentence begins, strictly inside the passage and outside every mention."""

    def __len__(self) -> int:
        return self.end - self.start

    def halves(self, at: int) -> tuple["Passage", "Passage"]:
        before = bisect_left(self.spans, (at,))
        return (
            Passage(self.document, self.ids, self.start, at, self.spans[:before], []),
            Passage(self.document, self.ids, at, self.end, self.spans[before:], []),
        )


def cut(document: int, tokens: Tokens, spans: list[TokenMention], sentences: list[int], room: int) -> Iterator[Passage]:
    """Passages of at most `room` tokens that hold every token once, each with as many whole sentences as fit.

    `spans` are in order, apart, and no longer than `room`. `sentences` are the tokens that begin one, in order.
    """
    length = len(tokens.ids)
    if length <= room and not sentences:
        yield Passage(document, tokens.ids, 0, length, spans, [])
        return
    breaks = [at for at in dict.fromkeys(sentences) if 0 < at < length and not _within(spans, at)]
    ends = [*breaks, length]
    start = 0
    while start < length:
        first, fitting = bisect_right(ends, start), bisect_right(ends, start + room)
        end = ends[fitting - 1] if fitting > first else start
        # A sentence that no sample can hold must be cut anyway, so it may as well fill this one.
        if end < length and ends[fitting] - end > room:
            end = _cut_sentence(tokens, spans, end, start + room, must_advance=end == start)
        held = spans[bisect_left(spans, (start,)) : bisect_left(spans, (end,))]
        yield Passage(document, tokens.ids, start, end, held, breaks[first : bisect_left(breaks, end)])
        start = end


def _within(spans: list[TokenMention], at: int) -> bool:
    before = bisect_left(spans, (at,))
    return before > 0 and spans[before - 1][1] > at


def _cut_sentence(tokens: Tokens, spans: list[TokenMention], start: int, limit: int, *, must_advance: bool) -> int:
    """The last place up to `limit` outside every mention: between words if possible, or else between characters."""
    gaps = tokens.starts[start + 1 : limit + 1] - tokens.ends[start:limit]
    for allowed in (gaps > 0, gaps >= 0, np.full(len(gaps), must_advance)):
        for at in (np.flatnonzero(allowed)[::-1] + start + 1).tolist():
            if not _within(spans, at):
                return at
    return start


def pair(passages: Sequence[Passage], room: int, rng: np.random.Generator) -> list[tuple[list[Passage], int]]:
    """Each passage's segments and NSP label. Half of those that are labelled exchange their second segments.

    An exchange needs two documents, and two cuts after which both samples still fit. The cuts are chosen before it
    is decided which couples exchange, so that their places say nothing about the label.
    """
    result = [([passage], NO_LABEL) for passage in passages]
    waiting: dict[int, list[int]] = {}
    for at in rng.permutation(len(passages)).tolist():
        if passages[at].breaks:
            waiting.setdefault(passages[at].document, []).append(at)
    couples, single = [], []
    # The longest documents choose first, or they would be left with none but their own passages.
    queues = sorted(waiting.values(), key=len)
    while queues:
        for at in queues.pop():
            tried = rng.choice(len(queues), min(len(queues), _PARTNERS_TRIED), replace=False).tolist()
            for other in tried:
                if cuts := _exchangeable(passages[at], passages[queues[other][-1]], room, rng):
                    couples.append(((at, cuts[0]), (queues[other].pop(), cuts[1])))
                    if not queues[other]:
                        del queues[other]
                    break
            else:
                single.append(at)

    exchanges = min(len(couples), int((2 * len(couples) + len(single)) / 4 + rng.random()))
    for rank, couple in enumerate(rng.permutation(len(couples)).tolist()):
        (one, one_cut), (two, two_cut) = couples[couple]
        (a, b), (c, d) = passages[one].halves(one_cut), passages[two].halves(two_cut)
        exchanged = rank < exchanges
        result[one] = ([a, d], RANDOM) if exchanged else ([a, b], FOLLOWS)
        result[two] = ([c, b], RANDOM) if exchanged else ([c, d], FOLLOWS)
    # Where partners are scarce, the rest go without a label, so that the two labels stay even.
    for at in single[: max(4 * exchanges + 2 - 2 * len(couples), 0) if couples else 0]:
        breaks = passages[at].breaks
        result[at] = (list(passages[at].halves(breaks[rng.integers(len(breaks))])), FOLLOWS)
    return result


def _exchangeable(one: Passage, two: Passage, room: int, rng: np.random.Generator) -> tuple[int, int] | None:
    """A random choice among the pairs of breaks that leave both samples within `room` after the exchange."""
    least, most = len(two) - room, room - len(one)
    cuts = [(a, b) for a in one.breaks for b in two.breaks if least <= (two.end - b) - (one.end - a) <= most]
    return cuts[rng.integers(len(cuts))] if cuts else None
