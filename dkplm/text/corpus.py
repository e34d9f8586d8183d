"""A corpus: files in any of the formats that we read, as one stream of documents."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from dkplm.core.atomic import save_array, staged
from dkplm.core.errors import DkplmError, StrPath
from dkplm.core.fingerprint import fingerprint
from dkplm.core.progress import progress, tracked
from dkplm.core.workers import Workers
from dkplm.data.chunks import in_chunks
from dkplm.graph.store import Graph
from dkplm.text.annotations import AnnotatedText
from dkplm.text.document import Document
from dkplm.text.entity_ids import IdMatcher
from dkplm.text.readers.options import CorpusOptions
from dkplm.text.readers.published import Ernie
from dkplm.text.readers.wikis import MediaWiki
from dkplm.text.sources import open_readers
from dkplm.text.wikilinks import Article, hash_redirects, redirect_table, resolve_links

log = logging.getLogger(__name__)

JOB = 500_000
"""Characters of records in one job."""


class RawDocument(NamedTuple):
    """One document as its file holds it."""

    file: int
    place: str
    raw: str


def jobs(records: Iterable[RawDocument]) -> Iterator[list[RawDocument]]:
    """The records in lists for worker processes, which parse them."""
    return in_chunks(records, size=JOB, size_of=lambda record: len(record.raw) + 20)


class CorpusFiles:
    """What can be read without a graph. Opening one checks every file's format."""

    def __init__(self, paths: Sequence[StrPath], options: CorpusOptions | None = None) -> None:
        self.readers = open_readers(paths, options or CorpusOptions())
        self.size = sum(reader.size for reader in self.readers)
        """The bytes that the files take on disk."""
        self._file, self._bytes_before = 0, 0

    def refuse_token_ids(self) -> None:
        for reader in self.readers:
            if isinstance(reader, Ernie):
                raise DkplmError(f"{reader.path}: holds token ids, not text. Only `dkplm shards build` reads it.")

    def records(self) -> Iterator[RawDocument]:
        self._bytes_before = 0
        for file, reader in enumerate(self.readers):
            self._file = file
            place = None
            for place, raw in reader.records():
                yield RawDocument(file, place, raw)
            if place is None and len(self.readers) > 1:
                log.warning("%s: holds no document.", reader.path)
            self._bytes_before += reader.size

    def texts(self, doing: str) -> Iterator[RawDocument]:
        """The records, which must be text, under a progress bar."""
        self.refuse_token_ids()
        with progress(doing, self.size, "B") as bar:
            for record in self.records():
                bar.update(self.position() - bar.n)
                yield record

    def position(self) -> int:
        """How far `records` has come, from 0 to `size`."""
        return min(self._bytes_before + self.readers[self._file].position(), self.size)

    def parse(self, record: RawDocument) -> Document | AnnotatedText:
        """Raises RecordError for a bad record."""
        reader = self.readers[record.file]
        reader.check_utf8(record.place, record.raw)
        parsed = reader.parse(record.place, record.raw)
        return self._resolved(parsed) if isinstance(parsed, Article) else parsed

    def _resolved(self, article: Article) -> Document:
        """Without a graph, a wiki's links lead nowhere."""
        return Document(article.text, None, article.id)


class Corpus(CorpusFiles):
    """Files whose links are resolved to a graph's entities. Call `find_redirects` before `document`."""

    def __init__(self, paths: Sequence[StrPath], graph: Graph, options: CorpusOptions | None = None) -> None:
        super().__init__(paths, options)
        self.graph = graph
        self.redirects = np.empty((2, 0), np.int64)

    def find_redirects(self, cache: Path | None = None, workers: int = 1) -> None:
        """Reads the redirects of all the MediaWiki dumps, in a pass of its own, with a dump for each of `workers`.

        `cache` is a folder that keeps them for the next call. It must not be used with another graph.
        """
        dumps = [reader for reader in self.readers if isinstance(reader, MediaWiki)]
        if not dumps:
            return
        key = fingerprint([(dump.path.name, dump.size, dump.path.stat().st_mtime_ns) for dump in dumps])
        stored = cache / f"{key}.npy" if cache else None
        if stored and stored.exists():
            self.redirects = np.load(stored)
            return
        with Workers(self._hashed_redirects, min(workers, len(dumps))) as pool:
            numbers = [self.readers.index(dump) for dump in dumps]
            self.redirects = redirect_table(np.hstack(list(pool.map(numbers))))
        if stored:
            with staged(stored) as stage:
                save_array(stage, self.redirects)

    def _hashed_redirects(self, file: int) -> np.ndarray:
        dump = cast(MediaWiki, self.readers[file])
        return hash_redirects(tracked(dump.redirects(), f"Reading {dump.path}", "redirects"), self.graph)

    def document(self, record: RawDocument) -> Document:
        """Raises RecordError for a bad record."""
        parsed = self.parse(record)
        return self._ids.applied_to(parsed.document()) if isinstance(parsed, AnnotatedText) else parsed

    def _resolved(self, article: Article) -> Document:
        return resolve_links(article, self.graph, self.redirects)

    @cached_property
    def _ids(self) -> IdMatcher:
        return IdMatcher(self.graph)


def read_corpus(paths: Sequence[StrPath], graph: Graph, options: CorpusOptions | None = None) -> Iterator[Document]:
    """Every document of these files and folders, with a wiki's links resolved to the graph's entities.

    Mentions of entities that the graph lacks are kept, and a link to such a page has the entity "[[title]]".
    Later mentions of a linked page are `inferred`. A document that has not been linked has None for its mentions.
    """
    corpus = Corpus(paths, graph, options)
    corpus.refuse_token_ids()
    corpus.find_redirects()
    return map(corpus.document, corpus.records())
