"""From a corpus, through the workers, to finished shards.

The corpus's records are cut into batches and shards by their sizes alone. Each batch is packed with a seed made from
its number. So the shards are the same for any number of workers, jobs and interruptions.
"""

import hashlib
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
from tqdm import tqdm

from dkplm.core.errors import DkplmError, RecordError, StrPath, excerpt
from dkplm.core.fingerprint import fingerprint
from dkplm.core.lease import lease
from dkplm.core.progress import progress
from dkplm.core.workers import Workers, workers_for
from dkplm.graph.store import Graph
from dkplm.linker.stored import linker_fingerprint
from dkplm.shards.manifest import COUNTS, SPLITS, Manifest, read_manifest
from dkplm.shards.writer.config import ShardConfig
from dkplm.shards.writer.estimate import announce_disk_need
from dkplm.shards.writer.packer import Packed, Packer, is_held_out
from dkplm.shards.writer.passages import LACKS
from dkplm.shards.writer.workspace import ShardWriter, Workspace, publish
from dkplm.text.corpus import Corpus, RawDocument
from dkplm.text.document import Document
from dkplm.text.graph_sentences import draw_facts

log = logging.getLogger(__name__)

BATCH_CHARACTERS = 2**18
SENTENCES_A_BATCH = 2048
SENTENCE_CHARACTERS = 400
"""With its subgraphs, a graph sentence takes about as much disk as this much of a corpus."""
_SAMPLE_VERSION = 1
"""Raise it when the same text would be stored otherwise, so that a resumed build keeps no earlier shard."""
_TRAIN, _VALID = 0, 1
_Records = list[RawDocument]
_Job = tuple[Any, ...]
"""A split, a method of `Packer`, and that method's arguments after the key."""
_Plan = tuple["hashlib._Hash", Iterable[_Job]]
"""The digest of all that decides a shard, which is complete once its jobs have been taken, and those jobs."""


def build_shards(
    corpus: Sequence[StrPath],
    graph: Graph,
    out: StrPath,
    config: ShardConfig,
    *,
    part: int | None = None,
    parts: int = 1,
) -> Manifest | None:
    """Writes every `parts`-th shard into `out`, keeping any that an earlier run finished there.

    The job that ends last writes the manifest, and the others return None.
    """
    if part is None and parts != 1:
        raise DkplmError(f"--parts is {parts}, and --part is missing. Give each job its own, counting from 0.")
    part = part or 0
    if not 0 <= part < parts:
        raise DkplmError(f"--part is {part} and --parts is {parts}. Count parts from 0 to one less than --parts.")
    workspace = Workspace(out)
    packer = Packer(Corpus(corpus, graph, config), config)
    count = config.workers or (workers_for(packer.corpus.size) if corpus else workers_for(graph.num_triples * 100))
    with ExitStack() as stack:
        stack.enter_context(lease(workspace.open(part, parts)))
        if parts == 1:
            stack.callback(workspace.abandon)
        # This covers the graph's names and titles, which decide the links and are not in its own fingerprint.
        linking = linker_fingerprint(graph)
        packer.corpus.find_redirects(cache=workspace.folder / f"redirects-{linking}", workers=count)
        with Workers(lambda method, *arguments: method(packer, *arguments), count) as workers:
            announce_disk_need(packer.corpus, config, workers, workspace.out)
            with progress("Building shards", packer.corpus.size, "B") as bar:
                build = stack.enter_context(closing(_Pipeline(packer, linking, workspace, workers, bar)))
                names = build.run(part, parts)
        if parts > 1 and not workspace.report_part(part, parts, fingerprint(names)):
            return None
        manifest = _finish(workspace, names, packer, corpus)
    if manifest:
        _warn_of_gaps(manifest, graph, config)
    elif parts == 1:
        raise DkplmError(f"{out}: another build changed it meanwhile. Stop that one, and run this command again.")
    return manifest


def _warn_of_gaps(manifest: Manifest, graph: Graph, config: ShardConfig) -> None:
    if manifest.counts["dropped_unknown_title"] and not graph.num_titles:
        log.warning("%s has no page titles, so no link became a mention. Build it with --titles.", graph.path)
    elif manifest.counts["documents"] and not manifest.counts["mentions"]:
        log.warning("No mention was kept from the corpus, so it teaches nothing of the graph. Check that they fit.")
    if config.valid_share and not manifest.splits["valid"].samples:
        log.warning("No document was held out. Raise --valid-share to get validation figures.")


def _finish(workspace: Workspace, names: list[str], packer: Packer, corpus: Sequence[StrPath]) -> Manifest | None:
    receipts = {name: receipt for name in names if (receipt := workspace.receipt(name))}
    if len(receipts) < len(names) or workspace.finished():
        return None
    bad = [bad for receipt in receipts.values() for bad in receipt.bad]
    if len(bad) > (allowed := packer.config.max_bad_records):
        raise _too_many_bad(RecordError(*bad[allowed]), allowed)
    parts = [split for receipt in receipts.values() for split in receipt.counts.values()]
    counts = {key: sum(part.get(key, 0) for part in parts) for key in COUNTS} | {"bad_records": len(bad)}
    if lacked := [key.removeprefix(LACKS) for part in parts for key in part if key.startswith(LACKS)]:
        log.warning("Mentions of ids that the graph lacks are dropped, such as %s.", excerpt(min(lacked)))
    if not counts["documents" if corpus else "samples"]:
        workspace.close()
        if not corpus:
            raise DkplmError(
                "there is no corpus and no graph sentence. Name a corpus, or leave out --graph-sentences 0 and use a "
                "graph that has a fact between two named entities."
            )
        files = ", ".join(map(str, corpus[:3])) + (", ..." if corpus[3:] else "")
        raise DkplmError(f"{files}: the corpus is empty, as no record has any text. Name files that hold documents.")
    try:
        return publish(workspace, receipts, counts, packer)
    except FileNotFoundError:
        # Another part ended at the same moment, and has already cleared the workspace.
        if not workspace.finished():
            raise
        return read_manifest(workspace.out)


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

    def __init__(self, build: "_Pipeline", number: int) -> None:
        super().__init__(build.workspace, number)
        self.build, self.name = build, ""
        self.submitted, self.returned = [0, 0], [0, 0]
        self.held_out: list[Document] = []
        build.unfinished.add(self)

    def submit(self, split: int, method: Callable[..., Packed], *arguments: object) -> None:
        key = (self.number, split, self.submitted[split])
        self.submitted[split] += 1
        self.build.workers.submit(method, key, *arguments, then=partial(self._receive, split))

    def _receive(self, split: int, packed: Packed) -> None:
        self.returned[split] += 1
        self.build.skip(packed.bad)
        self.add(SPLITS[split], packed)
        self.held_out += packed.held_out
        self.advance(self.name)

    def advance(self, name: str) -> None:
        """A name says that the last batch has been submitted."""
        self.name = name
        has_all = name and self.returned[_TRAIN] == self.submitted[_TRAIN]
        if self.held_out and (has_all or _is_full(sum(len(one.text) for one in self.held_out), len(self.held_out))):
            self.submit(_VALID, Packer.pack_documents, self.held_out)
            self.held_out = []
        elif has_all and self.returned == self.submitted:
            self.finish(name)
            self.build.unfinished.remove(self)


class _Pipeline:
    """One pass over the corpus, which writes the shards that are assigned to this job and are still missing."""

    def __init__(self, packer: Packer, linking: str, workspace: Workspace, workers: Workers, bar: tqdm) -> None:
        self.corpus, self.config, self.settings = packer.corpus, packer.config, _settings_digest(packer, linking)
        self.workspace, self.workers, self.bar = workspace, workers, bar
        self.unfinished: set[_Shard] = set()
        self.bad = self.documents = self.characters = 0
        relations = map(packer.graph.relation, range(packer.graph.num_relations))
        self.wording = [[*names, description] if description else names for _, names, description in relations]

    def close(self) -> None:
        for shard in self.unfinished:
            shard.close()

    def run(self, part: int, parts: int) -> list[str]:
        """The name of every shard of the corpus, whichever job it is assigned to."""
        digests, started = [], self.workspace.started()
        if found := sum(number % parts == part for number in started):
            log.info("%s: resuming. Up to %d finished shard(s) will be kept.", self.workspace.out, found)
        for number, (digest, jobs) in enumerate(self._shards()):
            digests.append(digest)
            if number % parts != part:
                continue
            if number in started:
                # Its name, which says whether it can be kept, is known only once all its records are read.
                jobs = list(jobs)
                if receipt := self.workspace.receipt(_name(number, digest)):
                    self.skip(RecordError(*bad) for bad in receipt.bad)
                    continue
            shard = _Shard(self, number)
            for job in jobs:
                shard.submit(*job)
                self.workers.wait()
            shard.advance(_name(number, digest))
        self.workers.wait(for_all=True)
        return [_name(number, digest) for number, digest in enumerate(digests)]

    def _shards(self) -> Iterator[_Plan]:
        for _, batches in groupby(_batches(self.corpus, self.config.shard_size * 1e6), itemgetter(0)):
            digest = hashlib.sha256(self.settings.encode())
            jobs = self._record_jobs(batches, digest)
            yield digest, jobs
            # Another part's records are read too, as all parts must agree on the names.
            deque(jobs, maxlen=0)
        if self.documents or not self.corpus.readers:
            # These follow the corpus's shards, and the loader's shuffle mixes them in.
            amounts = self.documents, self.characters, self.corpus.graph.num_triples
            size = max(int(self.config.shard_size * 1e6) // SENTENCE_CHARACTERS, SENTENCES_A_BATCH)
            # Where there is a corpus, validation is on its text alone.
            valid_share = 0.0 if self.documents else self.config.valid_share
            yield from self._sentence_shards(self.config.sentences_for(*amounts), size, valid_share)
            yield from self._question_shards(self.config.questions_for(*amounts), size, valid_share)

    def _sentence_shards(self, total: int, size: int, valid_share: float) -> Iterator[_Plan]:
        facts = draw_facts(self.corpus.graph, total, self.config.seed)
        for start in range(0, len(facts), size):
            own = facts[start : start + size]
            yield self._digest(own, self.wording, valid_share), _fact_jobs(own, valid_share)

    def _question_shards(self, total: int, size: int, valid_share: float) -> Iterator[_Plan]:
        # Questions also read the graph's values, which only its checksums cover.
        inputs = self.wording, self.corpus.graph.checksums, self.config.question_hops
        for start in range(0, total, size):
            count = min(size, total - start)
            held_out = int(valid_share * count)
            jobs = [
                (split, Packer.pack_questions, min(SENTENCES_A_BATCH, wanted - first))
                for split, wanted in ((_TRAIN, count - held_out), (_VALID, held_out))
                for first in range(0, wanted, SENTENCES_A_BATCH)
            ]
            yield self._digest(*inputs, count, held_out), jobs

    def _digest(self, *inputs: object) -> "hashlib._Hash":
        return hashlib.sha256(fingerprint(self.settings, *inputs).encode())

    def _record_jobs(self, batches: Iterable[tuple[int, _Records]], digest: "hashlib._Hash") -> Iterator[_Job]:
        for _, records in batches:
            for file, place, raw in records:
                kind = self.corpus.readers[file].kind
                digest.update(f"{kind}\0{place}\0{len(raw)}\0{raw}".encode(errors="surrogatepass"))
            self.documents += len(records)
            self.characters += sum(len(record.raw) for record in records)
            self.bar.update(self.corpus.position() - self.bar.n)
            yield _TRAIN, Packer.pack_records, records, self.config.valid_share

    def skip(self, errors: Iterable[RecordError]) -> None:
        for error in errors:
            self.bad += 1
            if self.bad > self.config.max_bad_records:
                raise _too_many_bad(error, self.config.max_bad_records)
            log.warning("skipped %s", error)


def _fact_jobs(facts: np.ndarray, valid_share: float) -> Iterator[_Job]:
    for batch in np.split(facts, range(SENTENCES_A_BATCH, len(facts), SENTENCES_A_BATCH)):
        held_out = np.array([valid_share > 0 and is_held_out(str(fact), valid_share) for fact in batch.tolist()])
        yield _TRAIN, Packer.pack_facts, batch[~held_out]
        if held_out.any():
            yield _VALID, Packer.pack_facts, batch[held_out]


def _name(number: int, digest: "hashlib._Hash") -> str:
    return f"{number:06d}-{digest.hexdigest()[:16]}"


def _too_many_bad(error: RecordError, allowed: int) -> RecordError:
    if allowed:
        remedy = f"That is more bad records than --max-bad-records {allowed} allows."
    else:
        remedy = "Or skip such records with --max-bad-records N."
    return RecordError(error.file, error.place, f"{error.cause} {remedy}")


def _settings_digest(packer: Packer, linking: str) -> str:
    """All that decides a shard's bytes, beside its records."""
    config = asdict(packer.config) | {"max_length": packer.max_length}
    for key in ("backbone", "workers", "max_bad_records", "sheet", "where", "questions", "question_hops"):
        del config[key]
    return fingerprint(_SAMPLE_VERSION, config, packer.tokenizer.fingerprint, linking, packer.corpus.redirects)
