"""Learns from a linked corpus how often each name is a link, and to what. It reads the corpus twice."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, compress

import numpy as np

from dkplm.core.errors import DkplmError, excerpt
from dkplm.core.ragged import distinct
from dkplm.core.workers import Workers
from dkplm.graph.store import Graph
from dkplm.graph.vectors import refuse_model_copy
from dkplm.linker.index.anchors import FOLDER, learnt_documents, write_counts
from dkplm.linker.index.table import CHUNK
from dkplm.linker.linker import TextChunk, passages
from dkplm.linker.prose import Passages, cannot_be_name
from dkplm.linker.stored import locked, open_index
from dkplm.linker.words import Words, find_phrases, is_nested, phrase_keys
from dkplm.text.corpus import Corpus, RawDocument, jobs
from dkplm.text.document import Document

log = logging.getLogger(__name__)

Counts = Counter[tuple[str, str | None]]


def _anchors(document: Document) -> tuple[int | None, list[tuple[str, str]]]:
    """The document's digest, or None if it is not linked, and its distinct anchors."""
    if document.mentions is None:
        return None, []
    anchors = sorted({(document.text[m.start : m.end], m.entity) for m in document.mentions if not m.inferred})
    content = "\0".join([document.text, *map("\0".join, anchors)]).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest()), anchors


def _dictionary(graph: Graph, links: Counts) -> tuple[np.ndarray, np.ndarray]:
    """The keys and prefixes of the names known so far, and of the anchors to the graph's entities."""
    rows = graph.find([entity or "" for _, entity in links])
    if not np.any(rows >= 0):
        raise DkplmError(
            f"none of the corpus's new links leads to an entity of {graph.path}. Check that it uses the graph's ids "
            "or, for a wiki, that the graph was built with --titles."
        )
    if lacked := sorted({entity for (_, entity), row in zip(links, rows, strict=True) if entity and row < 0}):
        log.warning("Links to %s id(s) that the graph lacks have no effect: %s.", f"{len(lacked):,}", excerpt(lacked))
    names = [name for (name, _), row in zip(links, rows, strict=True) if row >= 0]
    index = open_index(graph)
    parts = [(index.keys, index.prefixes)]
    parts += [phrase_keys(Words(names[first : first + CHUNK])) for first in range(0, len(names), CHUNK)]
    keys, prefixes = (distinct(np.concatenate(arrays)) for arrays in zip(*parts, strict=True))
    return keys, prefixes


class _NameCounter:
    """A form is a name without a capital, at twice its row among the keys, or with one, at the next number."""

    def __init__(self, corpus: Corpus, keys: np.ndarray, prefixes: np.ndarray) -> None:
        self.corpus, self.keys, self.prefixes = corpus, keys, prefixes
        self.is_spelt = np.zeros(2 * len(keys), bool)

    def _found(self, batch: Sequence[TextChunk], spellings: dict[int, str]) -> np.ndarray:
        """The text and the form, packed in one integer, of each name that occurs outside a longer one."""
        words = Passages([passage.text for passage in batch])
        spans = find_phrases(words, self.keys, self.prefixes)
        spans = spans[~cannot_be_name(words, spans)]
        owner, lowest, highest = np.array([(one.owner, *one.own) for one in batch])[words.text[spans.first]].T
        start = words.start[spans.first]
        counted = ~is_nested(spans, spans) & (lowest <= start) & (start < highest)
        spans, owner = spans[counted], owner[counted]
        form = 2 * spans.row + words.has_capital(spans.first, spans.stop)
        once = np.unique(form, return_index=True)[1]
        for at in once[~self.is_spelt[form[once]]].tolist():
            first, last = spans.first[at], spans.stop[at] - 1
            spellings[int(form[at])] = batch[words.text[first]].text[words.start[first] : words.end[last]]
        self.is_spelt[form] = True
        return owner << 32 | form

    def _count(self, job: Sequence[RawDocument]) -> tuple[np.ndarray, dict[int, str]]:
        """Each form once for every document that holds it, and a spelling of those that this worker had not met."""
        spellings: dict[int, str] = {}
        texts = (self.corpus.document(record).text for record in job)
        found = [np.empty(0, np.int64), *(self._found(batch, spellings) for batch in passages(texts))]
        return distinct(np.concatenate(found)) & 0xFFFFFFFF, spellings

    def occurrences(self, records: Iterator[RawDocument], workers: int) -> dict[tuple[str, str | None], int]:
        """In how many of these documents each form occurs, under a spelling from the first job that holds it."""
        counts = np.zeros(len(self.is_spelt), np.int64)
        spellings: dict[int, str] = {}
        with Workers(self._count, workers) as pool:
            for forms, met in pool.map(jobs(records)):
                np.add.at(counts, forms, 1)
                for form, name in met.items():
                    spellings.setdefault(form, name)
        return {(name, None): int(counts[form]) for form, name in spellings.items()}


def learn(corpus: Corpus, workers: int = 1) -> tuple[int, int]:
    """Adds a corpus's counts to its graph's folder. Gives how many documents were new, and how many were not.

    Every later `Linker` of the graph uses the counts, which are the same for any number of `workers`. The graph's
    fingerprint stays as it is. The corpus's redirects must have been found. Unlinked documents are passed over.
    """
    graph = corpus.graph
    refuse_model_copy(graph)
    try:
        (graph.path / FOLDER).mkdir(exist_ok=True)
    except OSError as error:
        raise DkplmError(f"{graph.path}: cannot be written ({error.strerror}). Learn in a copy of it.") from None
    with locked(graph.path / FOLDER):
        known, repeats, is_new = learnt_documents(graph), 0, bytearray()
        new: set[int] = set()
        counts: Counts = Counter()
        with Workers(lambda job: [_anchors(corpus.document(record)) for record in job], workers) as pool:
            for digest, anchors in chain.from_iterable(pool.map(jobs(corpus.texts("Reading anchors")))):
                is_repeat = digest in known or digest in new
                repeats += is_repeat
                is_new.append(digest is not None and not is_repeat)
                if is_new[-1]:
                    new.add(digest)
                    counts.update(anchors)
        if not new and not repeats:
            raise DkplmError(
                "the corpus has no links to learn from. Give a wiki, PubTator or BRAT files with entity ids, "
                'or JSON Lines with "mentions".'
            )
        if new:
            counter = _NameCounter(corpus, *_dictionary(graph, counts))
            seen = counter.occurrences(compress(corpus.texts("Counting names"), is_new), workers)
            write_counts(graph, {**counts, **seen}, new)
            open_index(graph)
    return len(new), repeats
