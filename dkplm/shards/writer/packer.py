"""A worker's job: from records to the tar members of their samples."""

import hashlib
import io
import tarfile
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import accumulate
from random import Random

import numpy as np
from numpy.typing import ArrayLike
from webdataset import TarWriter

from dkplm.core.errors import DkplmError, RecordError
from dkplm.data.chunks import in_chunks
from dkplm.graph import signed
from dkplm.graph.subgraph import Subgraph, subgraphs
from dkplm.graph.walks import Walker
from dkplm.linker import Linker
from dkplm.questions.meaning import CONDITIONS
from dkplm.questions.reading import encode_question
from dkplm.questions.spelling import QuestionMaker
from dkplm.shards.manifest import INDEX_DTYPE
from dkplm.shards.sample import FOLLOWS, NO_LABEL, RANDOM, Sample, encode_sample
from dkplm.shards.writer.config import USUAL_LENGTH, ShardConfig
from dkplm.shards.writer.passages import Passage, align, cut, pair
from dkplm.text.corpus import Corpus, RawDocument
from dkplm.text.document import Document
from dkplm.text.encoding import Tokens
from dkplm.text.graph_sentences import SentenceMaker
from dkplm.text.readers.published import Ernie
from dkplm.text.sentences import sentence_starts
from dkplm.text.spacing import split_words
from dkplm.text.tokenizer import Tokenizer

_EDGES_AT_ONCE = 2**20

Key = tuple[int, int, int]
"""A batch's shard, split and number. It names the samples, and seeds the random draws."""
_Draft = tuple[list[int], Callable[[Subgraph], Sample]]
"""A sample's roots, and what makes the sample from their subgraph."""


@dataclass(kw_only=True)
class Packed:
    """The samples that one batch of documents gave, all of one split."""

    members: bytes
    """A tar archive without its end marker, so that batches can be appended to one another."""
    index: np.ndarray
    """INDEX_DTYPE, with offsets from the start of `members`."""
    entities: np.ndarray
    """Each mention's entity row."""
    counts: Counter[str]
    held_out: list[Document] = field(default_factory=list)
    """Validation documents. One batch has too few of them to make random NSP pairs, so they are packed later."""
    bad: list[RecordError] = field(default_factory=list)


def is_held_out(text: str, share: float) -> bool:
    """Whether a document belongs to the validation split. Case, white space and Unicode form do not matter."""
    # Upper-casing first also unites the letters that case folding keeps apart, such as the dotless i and the i.
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKD", text).upper().casefold())
    digest = hashlib.sha256("".join(folded.split()).encode()).digest()
    return int.from_bytes(digest[:8], "little") < share * 2**64


class Packer:
    def __init__(self, corpus: Corpus, config: ShardConfig) -> None:
        tokenizer = Tokenizer.load(config.backbone)
        self.max_length = config.max_length or min(USUAL_LENGTH, tokenizer.max_length)
        if self.max_length > tokenizer.max_length:
            raise DkplmError(
                f"--max-length is {config.max_length}, and {config.backbone} has positions for {tokenizer.max_length} "
                "tokens. Give that many or fewer."
            )
        for reader in corpus.readers:
            if isinstance(reader, Ernie):
                reader.check_vocabulary(tokenizer, config.backbone)
        self.corpus, self.graph, self.tokenizer, self.config = corpus, corpus.graph, tokenizer, config
        self._encode = tokenizer.encoder()
        self.nsp = tokenizer.family == "bert"
        self.room = self.max_length - 2 - (len(tokenizer.between) if self.nsp else 0)

    @cached_property
    def linker(self) -> Linker:
        return Linker(self.graph, self.config.link_threshold)

    def pack_records(self, key: Key, records: Sequence[RawDocument], valid_share: float) -> Packed:
        """The training samples of these records."""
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

    def pack_documents(self, key: Key, documents: Sequence[Document]) -> Packed:
        counts: Counter[str] = Counter()
        passages = self._passages(documents, counts)
        if self.nsp:
            labelled = pair(passages, self.room, np.random.default_rng([self.config.seed, *key]))
        else:
            labelled = [([passage], NO_LABEL) for passage in passages]
        packed = self._pack(key, [self._lay_out(*sample) for sample in labelled], counts)
        counts["mentions"] = len(packed.entities)
        return packed

    @cached_property
    def sentence_maker(self) -> SentenceMaker:
        return SentenceMaker(self.graph)

    def pack_facts(self, key: Key, facts: np.ndarray) -> Packed:
        """A graph sentence for each triple. One that is too long for a sample is left out."""
        random, triples, drafts = np.random.default_rng([self.config.seed, *key]), facts.tolist(), []
        for passage in self._passages([self.sentence_maker(fact, random) for fact in triples], Counter()):
            if len(passage) == len(passage.ids) and len(passage.spans) == 2:
                head, relation, _ = triples[passage.document]
                stated = signed.outgoing(relation) if passage.spans[0][2] == head else signed.incoming(relation)
                drafts.append(self._lay_out([passage], NO_LABEL, stated))
        return self._pack(key, drafts, Counter(graph_sentences=len(drafts)))

    @cached_property
    def question_maker(self) -> QuestionMaker:
        return QuestionMaker(Walker(self.graph), self.config.question_hops)

    def pack_questions(self, key: Key, count: int) -> Packed:
        """One that is too long for a sample is left out."""
        maker, random = self.question_maker, Random(str((self.config.seed, *key)))
        spelled, drafts = [maker(random) for _ in range(count)], list[_Draft]()
        for one, tokens in zip(spelled, self._encode([one.text for one in spelled]), strict=True):
            ids, readouts = encode_question(tokens, self.tokenizer, one.topic, list(one.conditions))
            if len(ids) <= self.max_length:
                roots = [one.node] if one.topic and not maker.walker.is_value(one.node) else []
                mentions = np.array([[readouts[0], readouts[0] + 1, 0]])[: len(roots)]
                question = np.r_[readouts[: 1 + CONDITIONS], one.meaning(maker.hops)]
                drafts.append((roots, partial(Sample, ids, 0, NO_LABEL, mentions, question=question)))
        return self._pack(key, drafts, Counter(questions=len(drafts)))

    def _samples(self, drafts: Sequence[_Draft]) -> Iterator[Sample]:
        """Subgraphs are walked many at a time for speed, and one at a time where they can be huge."""
        hops, cap = self.config.hops, self.config.max_neighbours
        for some in in_chunks(drafts, max(_EDGES_AT_ONCE // (8 * cap**hops), 1) if cap else 1):
            trees = subgraphs(self.graph, [roots for roots, _ in some], hops, cap)
            yield from (finish(tree) for (_, finish), tree in zip(some, trees, strict=True))

    def _pack(self, key: Key, drafts: Sequence[_Draft], counts: Counter[str]) -> Packed:
        stream, prefix = io.BytesIO(), "{:06d}-{}-{:05d}".format(*key)
        tar = TarWriter(stream, encoder=False, mtime=0)
        index: list[tuple[int, int, int, int]] = []
        entities: list[int] = []
        for sample in self._samples(drafts):
            data = encode_sample(sample)
            tar.write({"__key__": f"{prefix}-{len(index):06d}", "safetensors": data})
            padded = len(data) + -len(data) % tarfile.BLOCKSIZE
            index.append((0, tar.tarstream.offset - padded, len(data), zlib.crc32(data)))
            entities += sample.subgraph.roots[sample.mentions[:, 2]].tolist()
            counts["tokens"] += len(sample.tokens)
            counts["edges"] += len(sample.subgraph.entity)
            counts["nsp_follows"] += sample.nsp == FOLLOWS
            counts["nsp_random"] += sample.nsp == RANDOM
        end = tar.tarstream.offset
        tar.close()
        counts["samples"] = len(index)
        table, rows = np.array(index, INDEX_DTYPE), np.array(entities, np.int64)
        return Packed(members=stream.getvalue()[:end], index=table, entities=rows, counts=counts)

    def _tokens(self, documents: Sequence[Document]) -> Iterator[Tokens]:
        encoded = iter(self._encode([document.text for document in documents if document.pieces is None]))
        for document in documents:
            if document.pieces is None:
                yield next(encoded)
            else:
                pieces = np.array([id for sentence in document.pieces for id in sentence], np.int64)
                yield Tokens(pieces, np.arange(len(pieces)), np.arange(len(pieces)) + 1)

    def _sentences(self, document: Document, tokens: Tokens) -> list[int]:
        """The tokens that begin a sentence, if the document may be cut or paired."""
        if document.pieces is not None:
            return list(accumulate(map(len, document.pieces)))
        starts = sentence_starts(document.text) if self.nsp or len(tokens.ids) > self.room else []
        return tokens.ends.searchsorted(starts, "right").tolist() if starts else []

    def _passages(self, documents: Sequence[Document], counts: Counter[str]) -> list[Passage]:
        unlinked = [document.text for document in documents if document.mentions is None]
        found = iter(self.linker.link(unlinked) if unlinked else [])
        counts["linked_documents"] += len(unlinked)
        filled, tokens, mentions = [], [], []
        for document, its_tokens in zip(documents, self._tokens(documents), strict=True):
            its_mentions = next(found) if document.mentions is None else document.mentions
            if len(its_tokens.ids) and not document.text.isspace():
                filled.append(document)
                tokens.append(its_tokens)
                mentions.append(its_mentions)
            else:
                counts.update(empty_documents=1, dropped_no_token=len(its_mentions))
        spans, dropped = align(self.graph, tokens, mentions, self.room, self.config.link_threshold or -np.inf)
        words = sum(len(split_words(document.text)) for document in filled)
        counts.update(dropped, documents=len(filled), documents_with_link=sum(map(bool, spans)), words=words)
        passages: list[Passage] = []
        for number, document in enumerate(filled):
            passages += cut(number, tokens[number], spans[number], self._sentences(document, tokens[number]), self.room)
        return passages

    def _lay_out(self, segments: list[Passage], label: int, fact: int | None = None) -> _Draft:
        """Puts a sample's one or two segments between special tokens."""
        pieces, mentions, nodes, end = list[ArrayLike](), list[int](), dict[int, int](), 0
        for segment, opening in zip(segments, ([self.tokenizer.cls_id], self.tokenizer.between), strict=False):
            start = end + len(opening)
            end, shift = start + len(segment), start - segment.start
            pieces += opening, segment.ids[segment.start : segment.end]
            for first, last, row in segment.spans:
                mentions += first + shift, last + shift, nodes.setdefault(row, len(nodes))
        ids, table = np.concatenate([*pieces, [self.tokenizer.sep_id]]), np.array(mentions, np.int64).reshape(-1, 3)
        return list(nodes), partial(Sample, ids, start if segments[1:] else 0, label, table, fact=fact)
