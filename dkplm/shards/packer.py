"""A worker's job: from records to the tar members of their samples."""

import hashlib
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, islice, pairwise

import numpy as np

from dkplm.core.errors import RecordError
from dkplm.graph.subgraph import subgraphs
from dkplm.shards.config import ShardConfig
from dkplm.shards.manifest import INDEX_DTYPE
from dkplm.shards.passages import Passage, Span, cut, pair
from dkplm.shards.sample import FOLLOWS, NO_LABEL, RANDOM, Sample, encode_sample
from dkplm.text.corpus import Corpus, Record
from dkplm.text.document import Document, Mention, resolve_overlaps
from dkplm.text.linker import Linker
from dkplm.text.sentences import sentence_starts
from dkplm.text.tokenizer import Tokenizer, Tokens
from dkplm.text.wikilinks import is_page

_EDGES_AT_ONCE = 2**20
_BLANK = tarfile.TarInfo("").tobuf(tarfile.USTAR_FORMAT)
_BLANK_SUM = int(_BLANK[148:154], 8) - sum(_BLANK[124:135])


@dataclass(kw_only=True)
class Packed:
    """The samples that one batch of documents gave, all of one split."""

    members: bytes
    index: np.ndarray
    """INDEX_DTYPE, with offsets from the start of `members`."""
    entities: np.ndarray
    """Each mention's entity row."""
    counts: Counter[str]
    held_out: list[Document] = field(default_factory=list)
    """Validation documents, which are too few in one batch to exchange halves. They come back as a batch."""
    bad: list[RecordError] = field(default_factory=list)


def _tar_header(name: str, size: int) -> bytes:
    """What tarfile would write, in a tenth of the time: the name, the size and the checksum are all that vary."""
    name_field, size_field = name.encode(), b"%011o" % size
    checksum = b"%06o" % (_BLANK_SUM + sum(name_field) + sum(size_field))
    parts = name_field.ljust(100, b"\0"), _BLANK[100:124], size_field, _BLANK[135:148], checksum, _BLANK[154:]
    return b"".join(parts)


def is_held_out(text: str, share: float) -> bool:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little") < share * 2**64


class Packer:
    def __init__(self, corpus: Corpus, tokenizer: Tokenizer, config: ShardConfig) -> None:
        self.corpus, self.graph, self.tokenizer, self.config = corpus, corpus.graph, tokenizer, config
        self.nsp = tokenizer.family == "bert"
        self.room = config.max_length - 2 - (len(tokenizer.between) if self.nsp else 0)

    @cached_property
    def linker(self) -> Linker:
        threshold = self.config.link_threshold
        return Linker(self.graph) if threshold is None else Linker(self.graph, threshold)

    def pack_records(self, key: tuple[int, ...], records: Sequence[Record], valid_share: float) -> Packed:
        """The training samples of these records. `key` names the batch, and seeds its pairs."""
        train: list[Document] = []
        held_out: list[Document] = []
        bad = []
        for record in records:
            try:
                document = self.corpus.document(record)
            except RecordError as error:
                bad.append(error)
            else:
                (held_out if is_held_out(document.text, valid_share) else train).append(document)
        packed = self.pack_documents(key, train)
        packed.held_out, packed.bad = held_out, bad
        return packed

    def pack_documents(self, key: tuple[int, ...], documents: Sequence[Document]) -> Packed:
        counts: Counter[str] = Counter()
        passages = list(self._passages(documents, counts))
        if self.nsp:
            labelled = pair(passages, self.room, np.random.default_rng([self.config.seed, *key]))
        else:
            labelled = [([passage], NO_LABEL) for passage in passages]

        members, index, prefix = bytearray(), [], "{:06d}-{}-{:05d}".format(*key)
        for number, sample in enumerate(self._samples(labelled)):
            data = encode_sample(sample)
            members += _tar_header(f"{prefix}-{number:06d}.safetensors", len(data))
            index.append((0, len(members), len(data), zlib.crc32(data)))
            members += data + bytes(-len(data) % tarfile.BLOCKSIZE)
            counts["tokens"] += len(sample.tokens)
            counts["edges"] += len(sample.subgraph.entity)
            counts["nsp_follows"] += sample.nsp == FOLLOWS
            counts["nsp_random"] += sample.nsp == RANDOM
        entities = np.array([row for passage in passages for _, _, row in passage.spans], np.int64)
        counts.update(samples=len(index), mentions=len(entities))
        return Packed(members=bytes(members), index=np.array(index, INDEX_DTYPE), entities=entities, counts=counts)

    def _passages(self, documents: Sequence[Document], counts: Counter[str]) -> Iterator[Passage]:
        unlinked = [document.text for document in documents if document.mentions is None]
        found = iter(self.linker.link(unlinked) if unlinked else [])
        counts["linked_documents"] += len(unlinked)
        mentions = [next(found) if document.mentions is None else document.mentions for document in documents]
        ids = list({mention.entity for some in mentions for mention in some})
        rows = dict(zip(ids, self.graph.find(ids).tolist(), strict=True))
        encoded = iter(self.tokenizer.encode([document.text for document in documents if document.pieces is None]))

        for number, document in enumerate(documents):
            if document.pieces is None:
                tokens = next(encoded)
                starts = sentence_starts(document.text) if self.nsp or len(tokens) > self.room else []
                sentences = tokens.ends.searchsorted(starts, "right").tolist() if starts else []
            else:
                pieces = np.array([id for sentence in document.pieces for id in sentence], np.int64)
                tokens = Tokens(pieces, np.arange(len(pieces)), np.arange(len(pieces)) + 1)
                sentences = list(accumulate(map(len, document.pieces)))
            if not len(tokens) or document.text.isspace():
                counts.update(empty_documents=1, dropped_no_token=len(mentions[number]))
                continue
            counts["documents"] += 1
            yield from cut(number, tokens, self._spans(mentions[number], rows, tokens, counts), sentences, self.room)

    def _spans(self, mentions: list[Mention], rows: dict[str, int], tokens: Tokens, counts: Counter[str]) -> list[Span]:
        """The mentions that can be kept, in tokens. Each of the others is counted under its cause."""
        known = []
        for mention in mentions:
            if rows[mention.entity] < 0:
                counts["dropped_unknown_title" if is_page(mention.entity) else "dropped_unknown_entity"] += 1
            elif mention.score < (self.config.link_threshold or -np.inf):
                counts["dropped_low_score"] += 1
            else:
                known.append(mention)
        if not known:
            return []
        usable = []
        ranges = tokens.spans([mention.start for mention in known], [mention.end for mention in known])
        for mention, (first, last) in zip(known, ranges.tolist(), strict=True):
            if first >= last:
                counts["dropped_no_token"] += 1
            elif last - first > self.room:
                counts["dropped_too_long"] += 1
            else:
                usable.append((mention, first, last))
        # Overlaps are settled in characters, and then in tokens, as two mentions can lie in one token.
        if any(left[2] > right[1] for left, right in pairwise(usable)):
            ranges_of = {mention: (first, last) for mention, first, last in usable}
            apart = (Mention(*ranges_of[m], m.entity, m.score, m.inferred) for m in resolve_overlaps(ranges_of))
            kept = [(mention, mention.start, mention.end) for mention in resolve_overlaps(apart)]
            counts["dropped_overlap"] += len(usable) - len(kept)
            usable = kept
        counts["later_mentions"] += sum(mention.inferred for mention, _, _ in usable)
        return [(first, last, rows[mention.entity]) for mention, first, last in usable]

    def _lay_out(self, segments: list[Passage]) -> tuple[np.ndarray, int, np.ndarray, np.ndarray]:
        """A sample's tokens, the start of its second segment, its mentions and its roots."""
        parts: list[Sequence[int] | np.ndarray] = []
        roots: dict[int, int] = {}
        mentions, start, end = [], 0, 0
        for segment, opening in zip(segments, ([self.tokenizer.cls_id], self.tokenizer.between), strict=False):
            start = end + len(opening)
            end, shift = start + len(segment), start - segment.start
            parts += opening, segment.ids[segment.start : segment.end]
            mentions += [(a + shift, b + shift, roots.setdefault(row, len(roots))) for a, b, row in segment.spans]
        tokens = np.concatenate([*parts, [self.tokenizer.sep_id]])
        second = start if len(segments) == 2 else 0
        return tokens, second, np.array(mentions, np.int64).reshape(-1, 3), np.array(list(roots), np.int64)

    def _samples(self, labelled: list[tuple[list[Passage], int]]) -> Iterator[Sample]:
        hops, cap = self.config.hops, self.config.max_neighbours
        # Subgraphs are walked many at a time for speed, and one at a time where they can be huge.
        at_once = max(_EDGES_AT_ONCE // (8 * cap**hops), 1) if cap else 1
        pending = ((*self._lay_out(segments), label) for segments, label in labelled)
        while batch := list(islice(pending, at_once)):
            graphs = subgraphs(self.graph, [roots for *_, roots, _ in batch], hops, cap)
            for (tokens, second, mentions, _, label), subgraph in zip(batch, graphs, strict=True):
                yield Sample(tokens, second, label, mentions, subgraph)
