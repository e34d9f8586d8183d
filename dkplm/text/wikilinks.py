"""A wiki's links as mentions: titles become entities, through redirects, and later mentions are linked too."""

import hashlib
import re
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from ahocorasick_rs import AhoCorasick, Implementation

from dkplm.data.chunks import in_chunks
from dkplm.graph.store import Graph, normalise_title
from dkplm.text.document import Document, Mention, resolve_overlaps

_MAX_REDIRECT_CHAIN = 4
_MAX_NAME = 255
_QUALIFIER = re.compile(r" \([^()]*\)$")
# Chinese, Japanese, Korean and Thai put no space after a name.
_UNSPACED = re.compile("[\u0e00-\u0eff\u2e80-\ud7ff\U00020000-\U0003ffff]")


class Link(NamedTuple):
    start: int
    end: int
    title: str
    """Normalised, and without its section."""


@dataclass(slots=True)
class Article:
    """A text whose links name pages, not yet entities."""

    text: str
    links: list[Link]
    id: object = None


def join_links(parts: Sequence[str], id: object) -> Article:
    """The article made of [text, target, label, text, target, label, ..., text]."""
    pieces, links, at = [parts[0]], [], len(parts[0])
    for target, label, after in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        if words := label.strip():
            start = at + label.index(words)
            links.append(Link(start, start + len(words), normalise_title(target.partition("#")[0])))
        pieces += label, after
        at += len(label) + len(after)
    return Article("".join(pieces), links, id)


def _keys(titles: Iterable[str]) -> list[int]:
    digests = (hashlib.blake2b(title.encode(), digest_size=8).digest() for title in titles)
    return [int.from_bytes(digest, "little", signed=True) for digest in digests]


def _look_up(table: np.ndarray, keys: np.ndarray) -> np.ndarray:
    at = table[0].searchsorted(keys).clip(max=table.shape[1] - 1)
    return np.where(table[0, at] == keys, table[1, at], -1)


def hash_redirects(redirects: Iterable[tuple[str, str]], graph: Graph) -> np.ndarray:
    """[3, n]: the hashes of each title and of its target, and the target's row or -1. Wikipedia has ten million."""
    sources, targets, rows = array("q"), array("q"), array("q")
    for batch in in_chunks(redirects, 4096):
        titles = [normalise_title(target.partition("#")[0]) for _, target in batch]
        sources.extend(_keys(normalise_title(source) for source, _ in batch))
        targets.extend(_keys(titles))
        rows.extend(graph.find_titles(titles).tolist())
    return np.stack([sources, targets, rows])


def redirect_table(hashed: np.ndarray) -> np.ndarray:
    """[2, n]: the sorted hashes of the titles that lead to an entity, by one redirect or several, and its row."""
    sources, onward, rows = hashed[:, np.argsort(hashed[0], kind="stable")]
    table = np.stack([sources, rows])
    for _ in range(_MAX_REDIRECT_CHAIN - 1):
        unknown = table[1] < 0
        table[1, unknown] = _look_up(table, onward[unknown])
    return np.ascontiguousarray(table[:, table[1] >= 0])


def is_page(entity: str) -> bool:
    """Whether this stands for a linked page that the graph has no title for."""
    return entity.startswith("[[") and entity.endswith("]]")


def resolve_links(article: Article, graph: Graph, redirects: np.ndarray) -> Document:
    """The article with entities for titles. A page that is not in the graph becomes the entity "[[title]]"."""
    titles = list(dict.fromkeys(link.title for link in article.links))
    rows = graph.find_titles(titles)
    if redirects.size:
        unknown = np.flatnonzero(rows < 0)
        rows[unknown] = _look_up(redirects, np.array(_keys(titles[at] for at in unknown), np.int64))
    entities = {
        title: graph.entity_id(row) if row >= 0 else f"[[{title}]]"
        for title, row in zip(titles, rows.tolist(), strict=True)
    }
    mentions = [Mention(link.start, link.end, entities[link.title]) for link in article.links]
    if (rows >= 0).any():
        mentions = sorted([*mentions, *_later_mentions(article, mentions)], key=lambda mention: mention.start)
    return Document(article.text, mentions, article.id)


def _names(link: Link, text: str) -> set[str]:
    """The words that stand for a link's page from here on. A label such as "worsening" or "its causes" does not."""
    label = text[link.start : link.end]
    title = _QUALIFIER.sub("", link.title)
    names = set()
    folded = title.casefold()
    same = label.casefold() in (folded, f"{folded}s", f"{folded}es")
    if same or (not label.islower() and (label.lower() == label or not _could_be_common(link, text))):
        names.add(label)
    if same and label[0].islower():
        names |= {title, title[0].lower() + title[1:]}
    elif same or " " in title:
        names.add(title)
    return {name for name in names if 2 <= len(name) <= _MAX_NAME and any(map(str.isalpha, name))}


def _could_be_common(link: Link, text: str) -> bool:
    """Whether the label's capital may be due to the start of a sentence, as the text also has it without one."""
    opens_sentence = text[max(link.start - 2, 0) : link.start].rstrip(" ")[-1:] in ".!?\n"
    return opens_sentence and text[link.start : link.end].lower() in text


def _inside_word(text: str, at: int) -> bool:
    return at > 0 and len(pair := text[at - 1 : at + 1]) == 2 and pair.isalnum() and not _UNSPACED.search(pair)


def _later_mentions(article: Article, linked: list[Mention]) -> list[Mention]:
    """Where a link's name recurs, unlinked. A name that was linked twice means what it was last linked to."""
    text = article.text
    earlier: dict[str, list[Mention]] = {}
    for link, mention in zip(article.links, linked, strict=True):
        for name in _names(link, text):
            earlier.setdefault(name, []).append(mention)
    matcher = AhoCorasick(list(earlier), implementation=Implementation.NoncontiguousNFA)
    links_of, ends = list(earlier.values()), [mention.end for mention in linked]
    found = []
    for number, start, end in matcher.find_matches_as_indexes(text, overlapping=True):
        following = bisect_right(ends, start)
        if following < len(linked) and linked[following].start < end:
            continue
        before = bisect_right(links_of[number], start, key=lambda mention: mention.end)
        if before and not _inside_word(text, start) and not _inside_word(text, end):
            found.append(Mention(start, end, links_of[number][before - 1].entity, inferred=True))
    # Pages outside the graph compete too, so that "New York" is not found in "New York Times".
    return [mention for mention in resolve_overlaps(found) if not is_page(mention.entity)]
