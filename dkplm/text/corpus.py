"""A corpus: files in any of the formats that we read, as one stream of documents."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dkplm.core.atomic import save_array, staged
from dkplm.core.errors import DkplmError, StrPath
from dkplm.core.fingerprint import fingerprint
from dkplm.core.progress import progress
from dkplm.core.workers import Workers
from dkplm.graph.store import Graph
from dkplm.text.annotations import AnnotatedText
from dkplm.text.document import Document
from dkplm.text.entity_ids import IdMatcher
from dkplm.text.readers.ernie import Ernie
from dkplm.text.readers.mediawiki import MediaWiki
from dkplm.text.readers.options import CorpusOptions
from dkplm.text.sources import open_readers
from dkplm.text.wikilinks import Article, hash_redirects, redirect_table, resolve_links

log = logging.getLogger(__name__)


class RawDocument(NamedTuple):
    """One document as its file holds it."""

    file: int
    place: str
    raw: str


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

    def position(self) -> int:
        """How far `records` has come, from 0 to `size`."""
        return min(self._bytes_before + self.readers[self._file].position(), self.size)

    def parse(self, record: RawDocument) -> Document | Article | AnnotatedText:
        """Raises RecordError for a bad record."""
        reader = self.readers[record.file]
        reader.check_utf8(record.place, record.raw)
        return reader.parse(record.place, record.raw)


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
        self.redirects = redirect_table(_RedirectPass(dumps, self.graph).run(workers))
        if stored:
            with staged(stored) as stage:
                save_array(stage, self.redirects)

    def document(self, record: RawDocument) -> Document:
        """Raises RecordError for a bad record."""
        parsed = self.parse(record)
        if isinstance(parsed, AnnotatedText):
            return self._ids.applied_to(parsed.document())
        return resolve_links(parsed, self.graph, self.redirects) if isinstance(parsed, Article) else parsed

    @cached_property
    def _ids(self) -> IdMatcher:
        return IdMatcher(self.graph)


class _RedirectPass:
    """Reads the redirects of dumps. Progress is shown in bytes for one dump, and in files for several."""

    def __init__(self, dumps: list[MediaWiki], graph: Graph) -> None:
        self.dumps, self.graph = dumps, graph

    def _redirects(self, dump: MediaWiki) -> Iterator[tuple[str, str]]:
        with progress("Reading redirects", dump.size, "B", show=len(self.dumps) == 1) as bar:
            for redirect in dump.redirects():
                bar.update(dump.position() - bar.n)
                yield redirect

    def read(self, number: int) -> np.ndarray:
        return hash_redirects(self._redirects(self.dumps[number]), self.graph)

    def run(self, workers: int) -> np.ndarray:
        found, size = [], len(self.dumps)
        with (
            Workers(self, min(workers, size)) as pool,
            progress("Reading redirects", size, "file", show=size > 1) as bar,
        ):
            for hashed in pool.map("read", range(size)):
                found.append(hashed)
                bar.update()
        return np.hstack(found)


def read_corpus(paths: Sequence[StrPath], graph: Graph, options: CorpusOptions | None = None) -> Iterator[Document]:
    """Every document of these files and folders, with a wiki's links resolved to the graph's entities.

    Mentions of entities that the graph lacks are kept, and a link to such a page has the entity "[[title]]".
    Later mentions of a linked page are `inferred`. A document that has not been linked has None for its mentions.
    """
    corpus = Corpus(paths, graph, options)
    corpus.refuse_token_ids()
    corpus.find_redirects()
    return map(corpus.document, corpus.records())
