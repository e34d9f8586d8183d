"""From a corpus, through the workers, to finished shards in the workspace.

The corpus's records are cut into batches and shards by their sizes alone. Each batch is packed with a seed made from
its number. So the shards are the same for any number of workers, jobs and interruptions.
"""

import hashlib
import logging
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import partial
from itertools import groupby
from operator import itemgetter

import numpy as np
from tqdm import tqdm

from dkplm.core.errors import RecordError
from dkplm.core.fingerprint import fingerprint
from dkplm.core.workers import Workers
from dkplm.graph.walks import Walker
from dkplm.shards.manifest import SPLITS
from dkplm.shards.writer.config import ShardConfig
from dkplm.shards.writer.packer import Packed, Packer
from dkplm.shards.writer.workspace import ShardWriter, Workspace
from dkplm.text.corpus import Corpus, RawDocument
from dkplm.text.document import Document
from dkplm.text.graph_sentences import draw_facts, relation_phrases

log = logging.getLogger(__name__)

BATCH_CHARACTERS = 2**18
SENTENCES_A_BATCH = 2048
SENTENCE_CHARACTERS = 400
"""With its subgraphs, a graph sentence takes about as much disk as this much of a corpus."""
_SAMPLE_VERSION = 1
"""Raise it when the same text would be stored otherwise, so that a resumed build keeps no earlier shard."""
_TRAIN, _VALID = 0, 1
_Records = list[RawDocument]


def _is_full(characters: int, documents: int) -> bool:
    # A batch of very long documents may grow larger, because a random NSP pair needs two documents.
    return characters >= BATCH_CHARACTERS * (1 if documents >= 4 else 16)


def _batches(corpus: Corpus, shard_characters: float) -> Iterator[tuple[int, _Records]]:
    """Each batch of records, with the number of its shard."""
    shard, in_shard, size = 0, 0, 0
    records: _Records = []
    for record in corpus.records():
        records.append(record)
        size += len(record.raw)
        in_shard += len(record.raw)
        if in_shard >= shard_characters or _is_full(size, len(records)):
            yield shard, records
            records, size = [], 0
            if in_shard >= shard_characters:
                shard, in_shard = shard + 1, 0
    if records:
        yield shard, records


class _Shard(ShardWriter):
    """One shard on its way through the workers. It is finished when it has its name and no job is left."""

    def __init__(self, build: "Pipeline", number: int) -> None:
        super().__init__(build.workspace, number)
        self.build, self.name = build, ""
        self.submitted, self.returned = [0, 0], [0, 0]
        self.held_out: list[Document] = []
        build.unfinished.add(self)

    def submit(self, split: int, method: str, *arguments: object) -> None:
        key = (self.number, split, self.submitted[split])
        self.submitted[split] += 1
        self.build.workers.submit(method, key, *arguments, then=partial(self._receive, split))

    def _receive(self, split: int, packed: Packed) -> None:
        self.returned[split] += 1
        self.build.skip(packed.bad)
        self.add(SPLITS[split], packed)
        self.held_out += packed.held_out
        if len(packed.held_out_facts):
            self.submit(_VALID, "pack_facts", packed.held_out_facts, 0.0)
        self.advance(self.name)

    def advance(self, name: str) -> None:
        """A name says that the last batch has been submitted."""
        self.name = name
        has_all = name and self.returned[_TRAIN] == self.submitted[_TRAIN]
        if self.held_out and (has_all or _is_full(sum(len(one.text) for one in self.held_out), len(self.held_out))):
            self.submit(_VALID, "pack_documents", self.held_out)
            self.held_out = []
        elif has_all and self.returned == self.submitted:
            self.finish(name)
            self.build.unfinished.remove(self)


class Pipeline:
    """One pass over the corpus, which writes the shards that are assigned to this job and are still missing."""

    def __init__(self, packer: Packer, linking: str, workspace: Workspace, workers: Workers, bar: tqdm) -> None:
        self.corpus, self.config, self.settings = packer.corpus, packer.config, _settings_digest(packer, linking)
        self.workspace, self.workers, self.bar = workspace, workers, bar
        self.unfinished: set[_Shard] = set()
        self.bad = self.documents = self.characters = 0

    def close(self) -> None:
        for shard in self.unfinished:
            shard.close()

    def run(self, part: int, parts: int) -> list[str]:
        """The name of every shard of the corpus, whichever job it is assigned to."""
        names, started = [], self.workspace.started()
        if found := sum(number % parts == part for number in started):
            log.info("%s: resuming. Up to %d finished shard(s) will be kept.", self.workspace.out, found)
        for number, batches in groupby(_batches(self.corpus, self.config.shard_size * 1e6), itemgetter(0)):
            digest = hashlib.sha256(self.settings.encode())
            stream: Iterable[_Records] = self._hashing(batches, digest)
            if number in started and number % parts == part:
                # Its name, which says whether it can be kept, is known only once all its records are read.
                stream = list(stream)
            if number % parts != part:
                deque(stream, maxlen=0)
            elif number in started and (receipt := self.workspace.receipt(_name(number, digest))):
                self.skip(RecordError(*bad) for bad in receipt.bad)
            else:
                shard = self._pack(number, "pack_records", stream, self.config.valid_share)
                shard.advance(_name(number, digest))
            names.append(_name(number, digest))
        names += self._write_graph_sentences(len(names), part, parts)
        names += self._write_questions(len(names), part, parts)
        self.workers.wait(for_all=True)
        return names

    def _write_graph_sentences(self, first_number: int, part: int, parts: int) -> Iterator[str]:
        """They follow the corpus's shards, and the loader's shuffle mixes them in. Gives their shards' names."""
        graph, config = self.corpus.graph, self.config
        if self.corpus.readers and not self.documents:
            return
        facts = draw_facts(graph, config.sentences_for(self.documents, self.characters, graph.num_triples), config.seed)
        size = _spelled_a_shard(config)
        relation_names = [graph.relation(relation).names for relation in range(graph.num_relations)]
        # Where there is a corpus, validation is on its text alone.
        valid_share = 0.0 if self.documents else config.valid_share
        for number, start in enumerate(range(0, len(facts), size), first_number):
            own = facts[start : start + size]
            name = _name(number, hashlib.sha256(fingerprint(self.settings, own, relation_names, valid_share).encode()))
            if number % parts == part and not self.workspace.receipt(name):
                batches = np.split(own, range(SENTENCES_A_BATCH, len(own), SENTENCES_A_BATCH))
                self._pack(number, "pack_facts", batches, valid_share).advance(name)
            yield name

    def _write_questions(self, first_number: int, part: int, parts: int) -> Iterator[str]:
        graph, config = self.corpus.graph, self.config
        if self.corpus.readers and not self.documents:
            return
        total = config.questions_for(self.documents, self.characters, graph.num_triples)
        walker, size = Walker(graph), _spelled_a_shard(config)
        wording = [relation_phrases(walker, relation) for relation in range(walker.relations)]
        inputs = self.settings, wording, config.question_hops, graph.values.num_statements
        for number, start in enumerate(range(0, total, size), first_number):
            count = min(size, total - start)
            held_out = 0 if self.documents else int(config.valid_share * count)
            name = _name(number, hashlib.sha256(fingerprint(*inputs, count, held_out).encode()))
            if number % parts == part and not self.workspace.receipt(name):
                shard = _Shard(self, number)
                for split, wanted in ((_TRAIN, count - held_out), (_VALID, held_out)):
                    for first in range(0, wanted, SENTENCES_A_BATCH):
                        shard.submit(split, "pack_questions", min(SENTENCES_A_BATCH, wanted - first))
                        self.workers.wait()
                shard.advance(name)
            yield name

    def _hashing(self, batches: Iterable[tuple[int, _Records]], digest: "hashlib._Hash") -> Iterator[_Records]:
        for _, records in batches:
            for file, place, raw in records:
                kind = self.corpus.readers[file].kind
                digest.update(f"{kind}\0{place}\0{len(raw)}\0{raw}".encode(errors="surrogatepass"))
            self.documents += len(records)
            self.characters += sum(len(record.raw) for record in records)
            self.bar.update(self.corpus.position() - self.bar.n)
            yield records

    def _pack(self, number: int, method: str, batches: Iterable[object], valid_share: float) -> _Shard:
        shard = _Shard(self, number)
        for batch in batches:
            shard.submit(_TRAIN, method, batch, valid_share)
            self.workers.wait()
        return shard

    def skip(self, errors: Iterable[RecordError]) -> None:
        for error in errors:
            self.bad += 1
            if self.bad > self.config.max_bad_records:
                raise too_many_bad(error, self.config.max_bad_records)
            log.warning("skipped %s", error)


def _spelled_a_shard(config: ShardConfig) -> int:
    """How many graph sentences or questions go into one."""
    return max(int(config.shard_size * 1e6) // SENTENCE_CHARACTERS, SENTENCES_A_BATCH)


def _name(number: int, digest: "hashlib._Hash") -> str:
    return f"{number:06d}-{digest.hexdigest()[:16]}"


def too_many_bad(error: RecordError, allowed: int) -> RecordError:
    if allowed:
        remedy = f"That is more bad records than --max-bad-records {allowed} allows."
    else:
        remedy = "Or skip such records with --max-bad-records N."
    return RecordError(error.file, error.place, f"{error.cause} {remedy}")


def _settings_digest(packer: Packer, linking: str) -> str:
    """All that decides a shard's bytes, beside its records."""
    config = asdict(packer.config)
    for key in ("backbone", "workers", "max_bad_records", "sheet", "where", "questions", "question_hops"):
        del config[key]
    return fingerprint(_SAMPLE_VERSION, config, packer.tokenizer.fingerprint, linking, packer.corpus.redirects)
