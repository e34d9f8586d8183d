"""Cuts a tokenised, linked text into sequences that the model can read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dkplm.batching.markers import place_markers
from dkplm.tasks.features.links import best_links
from dkplm.tasks.readers.records import Span
from dkplm.text.document import Mention, resolve_overlaps
from dkplm.text.encoding import Tokens
from dkplm.text.tokenizer import Tokenizer


@dataclass(frozen=True, kw_only=True)
class Shape:
    """What a model can read."""

    tokenizer: Tokenizer
    first_marker: int
    """Span i's markers have the ids `first_marker + 2 i` and the one after it."""
    max_length: int

    @property
    def room_for_pair(self) -> int:
        return self.max_length - 2 - len(self.tokenizer.between)


@dataclass(slots=True)
class Encoded:
    """A text's tokens, and those of its links that are in the graph."""

    tokens: Tokens
    links: dict[Mention, int]
    """Each link's row in the graph. Links may overlap."""

    def token_links(self, without: Sequence[Span] = ()) -> dict[int, Mention]:
        """The link on each first subword, in text order, but for the links that overlap these spans."""
        free = (link for link in self.links if not any(link.overlaps(*span) for span in without))
        token_links: dict[int, Mention] = {}
        for link in resolve_overlaps(free):
            if covered := self.tokens.span(link.start, link.end):
                token_links.setdefault(covered[0], link)
        return token_links

    def piece(self, without: Sequence[Span] = ()) -> "Piece":
        entities = np.full(len(self.tokens), -1)
        for token, link in self.token_links(without).items():
            entities[token] = self.links[link]
        return Piece(self.tokens.ids, entities)


@dataclass(slots=True)
class Piece:
    ids: np.ndarray
    entities: np.ndarray
    """The graph row that sits on each token, or -1."""

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, which: slice | np.ndarray) -> "Piece":
        return Piece(self.ids[which], self.entities[which])


@dataclass(kw_only=True, slots=True)
class Window:
    """One sequence, with its special tokens. Its subgraphs are looked up when it is batched."""

    tokens: np.ndarray
    second: int
    mention_token: np.ndarray
    mention_entity: np.ndarray
    readouts: np.ndarray
    """[predictions, tokens that each reads]."""
    labels: np.ndarray | None = None
    """One row a prediction."""
    numbers: np.ndarray | None = None
    start: int = 0
    """Where a sliding window begins, in the tokens or words of its text."""
    cut: bool = False
    """Whether some of the row's text is in no window."""


def frame(tokenizer: Tokenizer, first: Piece, second: Piece | None = None) -> Window:
    """[CLS] first [SEP] second [SEP], to be read at its first token."""
    ids: list[np.ndarray | list[int]] = [[tokenizer.cls_id], first.ids]
    entities: list[np.ndarray | list[int]] = [[-1], first.entities]
    if second is not None:
        ids += [tokenizer.between, second.ids]
        entities += [[-1] * len(tokenizer.between), second.entities]
    rows = np.concatenate(entities)
    return Window(
        tokens=np.concatenate([*ids, [tokenizer.sep_id]]).astype(np.int32),
        second=0 if second is None else 1 + len(first) + len(tokenizer.between),
        mention_token=np.flatnonzero(rows >= 0),
        mention_entity=rows[rows >= 0],
        readouts=np.zeros((1, 1), np.int64),
    )


def _nearest(size: int, pairs: np.ndarray, room: int) -> np.ndarray:
    """The `room` places to keep around markers at `pairs` [spans, 2]. Spans too far apart lose what lies between."""
    places = np.arange(size)
    ranges = pairs if np.ptp(pairs) >= room else np.array([[pairs.min(), pairs.max()]])
    outside = np.maximum(ranges[:, :1] - places, places - ranges[:, 1:]).clip(min=0).min(0)
    to_marker = np.abs(places - pairs.reshape(-1, 1)).min(0)
    return np.sort(np.lexsort((to_marker, outside))[:room])


def mark(text: Encoded, spans: Sequence[Span], shape: Shape) -> Window:
    """Puts a pair of markers around each span, and the span's best link on the opening one, which the head reads."""
    covered = text.tokens.spans(*zip(*spans, strict=True))
    # A span of white space has no token, so its markers stand side by side.
    covered[:, 0] = covered.min(1)
    before, kinds = place_markers(covered)
    entities = np.full((len(spans), 2), -1)
    entities[:, 0] = [-1 if link is None else text.links[link] for link in best_links(text.links, spans)]
    plain = text.piece(without=spans)
    ids = np.insert(plain.ids, before, shape.first_marker + kinds)
    piece = Piece(ids, np.insert(plain.entities, before, entities.ravel()[kinds]))
    pairs = (before + np.arange(len(before)))[np.argsort(kinds)].reshape(-1, 2)

    kept = _nearest(len(piece), pairs, shape.max_length - 2)
    window = frame(shape.tokenizer, piece[kept])
    window.readouts = 1 + kept.searchsorted(pairs[:, 0])[None]
    window.cut = len(kept) < len(piece)
    return window
