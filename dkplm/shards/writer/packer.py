"""A worker's job: from records to the tar members of their samples."""

import hashlib
import io
import tarfile
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from random import Random

import numpy as np
from webdataset import TarWriter

from dkplm.core.errors import DkplmError, RecordError
from dkplm.data.chunks import in_chunks
from dkplm.graph import signed
from dkplm.graph.subgraph import subgraphs
from dkplm.graph.walks import Walker
from dkplm.linker import Linker
from dkplm.questions.meaning import CONDITIONS
from dkplm.questions.reading import encode_question
from dkplm.questions.spelling import QuestionMaker
from dkplm.shards.manifest import INDEX_DTYPE
from dkplm.shards.sample import FOLLOWS, NO_LABEL, RANDOM, Sample, encode_sample
from dkplm.shards.writer.alignment import align
from dkplm.shards.writer.config import ShardConfig
from dkplm.shards.writer.passages import Passage, cut, pair
from dkplm.text.corpus import Corpus, RawDocument
from dkplm.text.document import Document
from dkplm.text.encoding import Tokens
from dkplm.text.graph_sentences import SentenceMaker
from dkplm.text.readers.published import Ernie
from dkplm.text.sentences import sentence_starts
from dkplm.text.spacing import split_words
from dkplm.text.tokenizer import Tokenizer

_EDGES_AT_ONCE = 2**20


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
    held_out_facts: np.ndarray | tuple[()] = ()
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
        if config.max_length > tokenizer.max_length:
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
        self.room = config.max_length - 2 - (len(tokenizer.between) if self.nsp else 0)
        # Subgraphs are walked many at a time for speed, and one at a time where they can be huge.
        cap = config.max_neighbours
        self._at_once = max(_EDGES_AT_ONCE // (8 * cap**config.hops), 1) if cap else 1

    @cached_property
    def linker(self) -> Linker:
        return Linker(self.graph, self.config.link_threshold)

    def pack_records(self, key: tuple[int, ...], records: Sequence[RawDocument], valid_share: float) -> Packed:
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
        passages = self._passages(documents, counts)
        if self.nsp:
            labelled = pair(passages, self.room, np.random.default_rng([self.config.seed, *key]))
        else:
            labelled = [([passage], NO_LABEL) for passage in passages]
        return self._pack(key, self._samples(labelled), counts)

    @cached_property
    def sentence_maker(self) -> SentenceMaker:
        return SentenceMaker(self.graph)

    def pack_facts(self, key: tuple[int, ...], facts: np.ndarray, valid_share: float) -> Packed:
        """A graph sentence for each triple that is not held out. One that is too long for a sample is left out."""
        random = np.random.default_rng([self.config.seed, *key])
        held_out = np.array([is_held_out(str(fact), valid_share) for fact in facts.tolist()], bool)
        triples = facts[~held_out].tolist()
        passages = self._passages([self.sentence_maker(fact, random) for fact in triples], Counter())
        whole = [passage for passage in passages if len(passage) == len(passage.ids) and len(passage.spans) == 2]
        stated = []
        for passage in whole:
            head, relation, _ = triples[passage.document]
            stated.append(signed.outgoing(relation) if passage.spans[0][2] == head else signed.incoming(relation))
        samples = self._samples([([one], NO_LABEL) for one in whole])
        marked = (replace(sample, fact=fact) for sample, fact in zip(samples, stated, strict=True))
        packed = self._pack(key, marked, Counter(graph_sentences=len(whole)), are_mentions=False)
        packed.held_out_facts = facts[held_out]
        return packed

    @cached_property
    def question_maker(self) -> QuestionMaker:
        return QuestionMaker(Walker(self.graph), self.config.question_hops)

    def pack_questions(self, key: tuple[int, ...], count: int) -> Packed:
        """One that is too long for a sample is left out."""
        maker, config, random = self.question_maker, self.config, Random(str((self.config.seed, *key)))
        spelled = [maker(random) for _ in range(count)]
        roots = [[one.node] * (bool(one.topic) and not maker.walker.is_value(one.node)) for one in spelled]
        trees = (
            tree
            for some in in_chunks(roots, self._at_once)
            for tree in subgraphs(self.graph, some, config.hops, config.max_neighbours)
        )

        def samples() -> Iterator[Sample]:
            for one, tokens, tree in zip(spelled, self._encode([one.text for one in spelled]), trees, strict=True):
                ids, readouts = encode_question(tokens, self.tokenizer, one.topic, list(one.conditions))
                if len(ids) <= config.max_length:
                    mentions = np.array([[readouts[0], readouts[0] + 1, 0]])[: len(tree.roots)]
                    question = np.r_[readouts[: 1 + CONDITIONS], one.meaning(maker.hops)]
                    yield Sample(ids, 0, NO_LABEL, mentions, tree, question=question)

        packed = self._pack(key, samples(), Counter(), are_mentions=False)
        packed.counts.update(questions=len(packed.index), topics=len(packed.entities))
        return packed

    def _pack(
        self, key: tuple[int, ...], samples: Iterable[Sample], counts: Counter[str], *, are_mentions: bool = True
    ) -> Packed:
        """`are_mentions` says whether the samples' entities count as the corpus's mentions."""
        stream, prefix = io.BytesIO(), "{:06d}-{}-{:05d}".format(*key)
        tar = TarWriter(stream, encoder=False, mtime=0)
        index: list[tuple[int, int, int, int]] = []
        entities: list[int] = []
        for sample in samples:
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
        counts.update({"samples": len(index), "mentions": len(entities) * are_mentions})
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

    def _lay_out(self, labelled: Sequence[tuple[list[Passage], int]]) -> list[Sample]:
        """Puts each sample's segments between special tokens, and walks the subgraph of its mentions."""
        tokenizer = self.tokenizer
        *openings, closing = map(np.array, ([tokenizer.cls_id], tokenizer.between, [tokenizer.sep_id]))
        pieces: list[np.ndarray] = []
        mentions: list[int] = []
        roots, places, end = [], [], 0
        for segments, _ in labelled:
            origin, first_mention = end, len(mentions)
            nodes: dict[int, int] = {}
            for segment, opening in zip(segments, openings, strict=False):
                start = end + len(opening)
                end, shift = start + segment.end - segment.start, start - origin - segment.start
                pieces += opening, segment.ids[segment.start : segment.end]
                for first, last, row in segment.spans:
                    mentions += first + shift, last + shift, nodes.setdefault(row, len(nodes))
            pieces.append(closing)
            end += 1
            roots.append(list(nodes))
            places.append((origin, end, (start - origin) * (len(segments) - 1), first_mention // 3, len(mentions) // 3))
        tokens, table = np.concatenate(pieces), np.array(mentions, np.int64).reshape(-1, 3)
        graphs = subgraphs(self.graph, roots, self.config.hops, self.config.max_neighbours)
        return [
            Sample(tokens[origin:end], second, label, table[first:last], subgraph)
            for (origin, end, second, first, last), (_, label), subgraph in zip(places, labelled, graphs, strict=True)
        ]

    def _samples(self, labelled: list[tuple[list[Passage], int]]) -> Iterator[Sample]:
        return (sample for some in in_chunks(labelled, self._at_once) for sample in self._lay_out(some))
