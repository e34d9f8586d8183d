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
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from dkplm.core.errors import RecordError
from dkplm.core.fingerprint import fingerprint
from dkplm.core.workers import Workers
from dkplm.shards.manifest import FORMAT, SPLITS
from dkplm.shards.writer.packer import Packed, Packer
from dkplm.shards.writer.workspace import ShardWriter, Workspace
from dkplm.text.corpus import Corpus, RawDocument
from dkplm.text.document import Document
from dkplm.text.graph_sentences import draw_facts

log = logging.getLogger(__name__)

BATCH_CHARACTERS = 2**18
SENTENCES_A_BATCH = 2048
SENTENCE_CHARACTERS = 400
"""With its subgraphs, a graph sentence takes about as much disk as this much of a corpus."""
_TRAIN, _VALID = 0, 1


class _Chunk(NamedTuple):
    shard: int
    records: list[RawDocument]
    position: int


def _is_full(characters: int, documents: int) -> bool:
    # A batch of very long documents may grow larger, because a random NSP pair needs two documents.
    return characters >= BATCH_CHARACTERS * (1 if documents >= 4 else 16)


def _batches(corpus: Corpus, shard_characters: float) -> Iterator[_Chunk]:
    shard, in_shard, size = 0, 0, 0
    records: list[RawDocument] = []
    for record in corpus.records():
        records.append(record)
        size += len(record.raw)
        in_shard += len(record.raw)
        if in_shard >= shard_characters or _is_full(size, len(records)):
            yield _Chunk(shard, records, corpus.position())
            records, size = [], 0
            if in_shard >= shard_characters:
                shard, in_shard = shard + 1, 0
    if records:
        yield _Chunk(shard, records, corpus.size)


class _Shard:
    """One shard on its way through the workers. It is finished when it has its name and no job is left."""

    def __init__(self, build: "Pipeline", number: int) -> None:
        self.build, self.writer = build, ShardWriter(build.workspace, number)
        self.name: str | None = None
        self.submitted, self.returned = [0, 0], [0, 0]
        self.held_out: list[Document] = []
        build.writers.add(self.writer)

    def submit(self, records: list[RawDocument]) -> None:
        self._submit(_TRAIN, "pack_records", records, self.build.config.valid_share)

    def submit_facts(self, facts: np.ndarray, valid_share: float) -> None:
        self._submit(_TRAIN, "pack_facts", facts, valid_share)

    def _submit_held_out(self) -> None:
        self._submit(_VALID, "pack_documents", self.held_out)
        self.held_out = []

    def _submit(self, split: int, method: str, *arguments: object) -> None:
        key = (self.writer.number, split, self.submitted[split])
        self.submitted[split] += 1
        self.build.workers.submit(method, key, *arguments, then=partial(self._receive, split))

    def _receive(self, split: int, packed: Packed) -> None:
        self.returned[split] += 1
        self.build.skip(packed.bad)
        self.writer.add(SPLITS[split], packed)
        self.held_out += packed.held_out
        if packed.held_out_facts is not None and len(packed.held_out_facts):
            self._submit(_VALID, "pack_facts", packed.held_out_facts, 0.0)
        if _is_full(sum(len(document.text) for document in self.held_out), len(self.held_out)):
            self._submit_held_out()
        self.advance()

    def advance(self) -> None:
        if self.name is None or self.returned[_TRAIN] < self.submitted[_TRAIN]:
            return
        if self.held_out:
            self._submit_held_out()
        elif self.returned == self.submitted:
            self.writer.finish(self.name)
            self.build.writers.remove(self.writer)


class Pipeline:
    """One pass over the corpus, which writes the shards that are assigned to this job and are still missing."""

    def __init__(self, packer: Packer, linking: str, workspace: Workspace, workers: Workers, bar: tqdm) -> None:
        self.corpus, self.config, self.settings = packer.corpus, packer.config, _settings_digest(packer, linking)
        self.workspace, self.workers, self.bar = workspace, workers, bar
        self.writers: set[ShardWriter] = set()
        self.bad = self.documents = self.characters = 0

    def close(self) -> None:
        for writer in self.writers:
            writer.close()

    def run(self, part: int, parts: int) -> list[str]:
        """The name of every shard of the corpus, whichever job it is assigned to."""
        names, started = [], self.workspace.started()
        if found := sum(number % parts == part for number in started):
            log.info("%s: resuming. Up to %d finished shard(s) will be kept.", self.workspace.out, found)
        for number, batches in groupby(_batches(self.corpus, self.config.shard_size * 1e6), lambda batch: batch.shard):
            digest = hashlib.sha256(self.settings.encode())
            stream = self._hashing(batches, digest)
            if number % parts != part:
                deque(stream, maxlen=0)
            elif number not in started:
                self._write(number, stream, digest)
            else:
                held = list(stream)
                if receipt := self.workspace.receipt(_name(number, digest)):
                    self.skip(RecordError(*bad) for bad in receipt.bad)
                else:
                    self._write(number, held, digest)
            names.append(_name(number, digest))
        names += self._write_graph_sentences(len(names), part, parts)
        self.workers.wait(for_all=True)
        return names

    def _write_graph_sentences(self, first_number: int, part: int, parts: int) -> Iterator[str]:
        """They follow the corpus's shards, and the loader's shuffle mixes them in. Gives their shards' names."""
        graph, config = self.corpus.graph, self.config
        if self.corpus.readers and not self.documents:
            return
        facts = draw_facts(graph, config.sentences_for(self.documents, self.characters, graph.num_triples), config.seed)
        size = max(int(config.shard_size * 1e6) // SENTENCE_CHARACTERS, SENTENCES_A_BATCH)
        relation_names = [graph.relation_names(relation) for relation in range(graph.num_relations)]
        # Where there is a corpus, validation is on its text alone.
        valid_share = 0.0 if self.documents else config.valid_share
        for number, start in enumerate(range(0, len(facts), size), first_number):
            own = facts[start : start + size]
            name = _name(number, hashlib.sha256(fingerprint(self.settings, own, relation_names, valid_share).encode()))
            if number % parts == part and not self.workspace.receipt(name):
                self.workspace.discard(number)
                shard = _Shard(self, number)
                for first in range(0, len(own), SENTENCES_A_BATCH):
                    shard.submit_facts(own[first : first + SENTENCES_A_BATCH], valid_share)
                    self.workers.wait()
                shard.name = name
                shard.advance()
            yield name

    def _hashing(self, batches: Iterable[_Chunk], digest: "hashlib._Hash") -> Iterator[_Chunk]:
        for batch in batches:
            for file, place, raw in batch.records:
                kind = type(self.corpus.readers[file]).__name__
                digest.update(f"{kind}\0{place}\0{len(raw)}\0{raw}".encode(errors="surrogatepass"))
            self.documents += len(batch.records)
            self.characters += sum(len(record.raw) for record in batch.records)
            self.bar.update(batch.position - self.bar.n)
            yield batch

    def _write(self, number: int, batches: Iterable[_Chunk], digest: "hashlib._Hash") -> None:
        self.workspace.discard(number)
        shard = _Shard(self, number)
        for batch in batches:
            shard.submit(batch.records)
            self.workers.wait()
        shard.name = _name(number, digest)
        shard.advance()

    def skip(self, errors: Iterable[RecordError]) -> None:
        for error in errors:
            self.bad += 1
            if self.bad > self.config.max_bad_records:
                raise too_many_bad(error, self.config.max_bad_records)
            log.warning("skipped %s", error)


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
    for key in ("backbone", "workers", "max_bad_records"):
        del config[key]
    return fingerprint(FORMAT.version, config, packer.tokenizer.fingerprint, linking, packer.corpus.redirects)
