"""Cuts a tokenised, linked text into sequences that the model can read."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dkplm.batching.markers import place_markers
from dkplm.tasks.features.links import best_links
from dkplm.tasks.rows import Row, Span
from dkplm.text.document import Mention, resolve_overlaps
from dkplm.text.encoding import Tokens
from dkplm.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Shape:
    """The limits and the special tokens of the sequences that a model reads."""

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
        """The link on each first subword, in text order, leaving out the links that overlap these spans."""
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
    """A run of tokens."""

    ids: np.ndarray
    entities: np.ndarray
    """The graph row that sits on each token, or -1."""

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, which: slice | np.ndarray) -> "Piece":
        return Piece(self.ids[which], self.entities[which])

    def window(self) -> "Window":
        """These tokens as a whole sequence, to be read at its first."""
        linked, first = (self.entities >= 0).nonzero()[0], np.zeros((1, 1), np.int64)
        return Window(tokens=self.ids, mention_token=linked, mention_entity=self.entities[linked], readouts=first)


@dataclass(kw_only=True, slots=True)
class Window:
    """One sequence, with its special tokens. Its subgraphs are looked up when it is batched."""

    tokens: np.ndarray
    second: int = 0
    """Where the second text begins, if there is one."""
    mention_token: np.ndarray
    mention_entity: np.ndarray
    readouts: np.ndarray
    """[predictions, tokens that each reads]."""
    labels: np.ndarray | None = None
    """One row a prediction. Integers of 64 bits are classes or places, and any other type is read as floats."""
    numbers: np.ndarray | None = None
    start: int = 0
    """Where a sliding window begins, in the tokens or words of its text."""
    cut: bool = False
    """Whether some of the row's text is in no window."""
    rest: Sequence["Window"] = ()
    """Further sequences of the same text. The head averages their logits with this one's."""
    marked: tuple[int, ...] = ()
    """The graph row on each opening marker, or -1."""
    asked: tuple[int, ...] = ()
    """A pair of graph rows whose edges are left out of the subgraph."""

    @property
    def sequences(self) -> list["Window"]:
        return [self, *self.rest]

    @property
    def size(self) -> int:
        """The tokens of all its sequences."""
        return sum(len(sequence.tokens) for sequence in self.sequences)


@dataclass(slots=True)
class EncodedRow:
    """A row that has been linked, tokenised and cut into windows."""

    row: Row
    texts: list[Encoded]
    windows: list[Window]
    unknown: Sequence[str] = ()
    """The entity ids that the row gave and the graph lacks."""

    @property
    def is_cut(self) -> bool:
        return any(window.cut for window in self.windows)


def frame(tokenizer: Tokenizer, first: Piece, second: Piece | None = None) -> Window:
    """[CLS] first [SEP] second [SEP], to be read at its first token."""
    ids: list[np.ndarray | list[int]] = [[tokenizer.cls_id], first.ids]
    entities: list[np.ndarray | list[int]] = [[-1], first.entities]
    if second is not None:
        ids += [tokenizer.between, second.ids]
        entities += [[-1] * len(tokenizer.between), second.entities]
    tokens = np.concatenate([*ids, [tokenizer.sep_id]], dtype=np.int32, casting="unsafe")
    window = Piece(tokens, np.concatenate([*entities, [-1]])).window()
    window.second = 0 if second is None else 1 + len(first) + len(tokenizer.between)
    return window


def consecutive(row: Row, texts: Sequence[Encoded], shape: Shape) -> list[Window]:
    """The whole first text, in as many windows as it needs."""
    piece, room = texts[0].piece(), shape.max_length - 2
    return [frame(shape.tokenizer, piece[start : start + room]) for start in range(0, max(len(piece), 1), room)]


def _nearest(size: int, pairs: np.ndarray, room: int) -> np.ndarray:
    """The `room` places to keep around markers at `pairs` [spans, 2]. Spans too far apart lose what lies between."""
    places = np.arange(size)
    ranges = pairs if np.ptp(pairs) >= room else np.array([[pairs.min(), pairs.max()]])
    outside = np.maximum(ranges[:, :1] - places, places - ranges[:, 1:]).clip(min=0).min(0)
    to_marker = np.abs(places - pairs.reshape(-1, 1)).min(0)
    return np.sort(np.lexsort((to_marker, outside))[:room])


def mark(text: Encoded, spans: Sequence[Span], shape: Shape, *, cut_edge: bool = False) -> Window:
    """Puts a pair of markers around each span, and the span's best link on the opening one, which the head reads.

    With `cut_edge`, the model is not shown the facts that join a head and a tail.
    """
    starts, ends = text.tokens.starts.tolist(), text.tokens.ends.tolist()
    covered = [(bisect_right(ends, start), bisect_left(starts, end)) for start, end in spans]
    # A span of white space has no token, so its markers stand side by side.
    before, kinds = place_markers(np.array([(min(first, last), last) for first, last in covered]))
    marked = tuple(-1 if link is None else text.links[link] for link in best_links(text.links, spans))
    # Lists are several times quicker than arrays at the length of a sentence.
    plain = text.piece(without=spans)
    ids, entities, places = plain.ids.tolist(), plain.entities.tolist(), [0] * len(kinds)
    for inserted, (token, kind) in enumerate(zip(before.tolist(), kinds.tolist(), strict=True)):
        places[kind] = token + inserted
        ids.insert(places[kind], shape.first_marker + kind)
        entities.insert(places[kind], -1 if kind % 2 else marked[kind // 2])
    piece, openings = Piece(np.array(ids), np.array(entities)), places[::2]
    if is_cut := len(piece) > shape.max_length - 2:
        kept = _nearest(len(piece), np.reshape(places, (-1, 2)), shape.max_length - 2)
        piece, openings = piece[kept], kept.searchsorted(openings).tolist()
    window = frame(shape.tokenizer, piece)
    window.readouts, window.cut, window.marked = np.array([[1 + at for at in openings]]), is_cut, marked
    window.asked = marked if cut_edge and min(marked) >= 0 else ()
    return window
