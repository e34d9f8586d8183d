"""Learns from a linked corpus how often each name is a link, and to what. It reads the corpus twice."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from dkplm.core.errors import DkplmError
from dkplm.graph.store import Graph
from dkplm.text.document import Document
from dkplm.text.linker.anchors import FOLDER, learnt_documents, write_lesson
from dkplm.text.linker.cache import in_turn, open_index
from dkplm.text.linker.index import CHUNK
from dkplm.text.linker.linker import passages
from dkplm.text.linker.phrases import distinct, find_phrases, is_nested, phrase_keys
from dkplm.text.linker.prose import Passages, is_void
from dkplm.text.linker.words import Words

Counts = Counter[tuple[str, str | None]]


def _linked(documents: Iterable[Document]) -> Iterator[tuple[int, str, list[tuple[str, str]]]]:
    """Each linked document's digest, text and distinct anchors."""
    for document in documents:
        if document.mentions is not None:
            text = document.text
            anchors = sorted({(text[m.start : m.end], m.entity) for m in document.mentions if not m.inferred})
            content = "\0".join([text, *map("\0".join, anchors)]).encode(errors="surrogatepass")
            yield int.from_bytes(hashlib.blake2b(content, digest_size=8).digest()), text, anchors


def _dictionary(graph: Graph, links: Counts) -> tuple[np.ndarray, np.ndarray]:
    """The keys and beginnings of the names known so far, and of the anchors to the graph's entities."""
    rows = graph.find([entity or "" for _, entity in links])
    if not np.any(rows >= 0):
        raise DkplmError(
            f"none of the corpus's new links leads to an entity of {graph.path}. Check that it uses the graph's ids "
            "or, for a wiki, that the graph was built with --titles."
        )
    names = [name for (name, _), row in zip(links, rows, strict=True) if row >= 0]
    index = open_index(graph)
    parts = [(index.keys, index.beginnings)]
    parts += [phrase_keys(Words(names[first : first + CHUNK])) for first in range(0, len(names), CHUNK)]
    keys, beginnings = (distinct(np.concatenate(arrays)) for arrays in zip(*parts, strict=True))
    return keys, beginnings


def _occurrences(texts: Iterable[str], keys: np.ndarray, beginnings: np.ndarray) -> dict[tuple[str, None], int]:
    """In how many texts each name occurs outside a longer one: without a capital, and with."""
    counts, last_text = np.zeros(2 * len(keys), np.int64), np.full(2 * len(keys), -1)
    spelling: dict[int, str] = {}
    for batch in passages(texts):
        words = Passages([passage.text for passage in batch])
        spans = find_phrases(words, keys, beginnings)
        spans = spans[~is_void(words, spans)]
        owner, lowest, highest = np.array([(passage.owner, *passage.own) for passage in batch])[
            words.text[spans.first]
        ].T
        start = words.start[spans.first]
        counted = ~is_nested(spans, spans) & (lowest <= start) & (start < highest)
        spans, owner = spans[counted], owner[counted]
        form = 2 * spans.row + words.has_capital(spans.first, spans.stop)
        once = np.unique((owner - batch[0].owner) << 32 | form, return_index=True)[1]
        # A long text goes on from the batch before.
        once = once[last_text[form[once]] < owner[once]]
        for at in once[counts[form[once]] == 0].tolist():
            first, last = spans.first[at], spans.stop[at] - 1
            spelling.setdefault(form[at], batch[words.text[first]].text[words.start[first] : words.end[last]])
        np.add.at(counts, form[once], 1)
        np.maximum.at(last_text, form[once], owner[once])
    return {(name, None): int(counts[form]) for form, name in spelling.items()}


def learn(graph: Graph, read: Callable[[], Iterable[Document]]) -> tuple[int, int]:
    """Adds a corpus's counts to the graph's folder. Gives how many documents were new, and how many were not.

    Args:
        graph: Every later `Linker` of this graph uses the counts. Its fingerprint stays as it is.
        read: Gives the documents, each time that it is called. Those that are not linked are passed over.
    """
    try:
        (graph.path / FOLDER).mkdir(exist_ok=True)
    except OSError as error:
        raise DkplmError(f"{graph.path}: cannot be written ({error.strerror}). Learn in a copy of it.") from None
    with in_turn(graph.path / FOLDER):
        known, repeats = learnt_documents(graph), 0
        new: set[int] = set()
        counts: Counts = Counter()
        for digest, _, anchors in _linked(read()):
            if digest in known or digest in new:
                repeats += 1
            else:
                new.add(digest)
                counts.update(anchors)
        if not new and not repeats:
            raise DkplmError('the corpus has no links to learn from. Give a wiki, or JSON Lines with "mentions".')
        if new:
            unread = set(new)

            def new_texts() -> Iterator[str]:
                for digest, text, _ in _linked(read()):
                    if digest in unread:
                        unread.remove(digest)
                        yield text

            for name, documents in _occurrences(new_texts(), *_dictionary(graph, counts)).items():
                counts[name] = documents
            write_lesson(graph, counts, new)
    return len(new), repeats
