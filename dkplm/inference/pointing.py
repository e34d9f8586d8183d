"""Fills a blank with a model that has no head for questions, by pointing at the facts of the mentioned entities."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from dkplm.batching.blanks import Candidates, blank_labels
from dkplm.core.ragged import ranges
from dkplm.data.chunks import in_chunks
from dkplm.data.records import Record
from dkplm.graph.store import Graph
from dkplm.graph.walks import Walker
from dkplm.linker import Linker
from dkplm.tasks.features.windows import EncodedRow, Window, consecutive
from dkplm.tasks.featuriser import CHUNK_ROWS
from dkplm.tasks.loaded_model import LoadedModel
from dkplm.text.encoding import Tokens

BATCH_EDGES = 2**17
LEAST_SCORE = 0.03
MASK = re.compile(r"\[mask\]|<mask>", re.IGNORECASE)
_STAND_IN = "x" * len("[MASK]")
"""A word as long as the mask, so that offsets hold and every tokenizer cuts around it."""

Filler = dict[str, Any]
"""An entity that may stand at a blank."""


class _Question(NamedTuple):
    window: Window
    blank: int
    entities: np.ndarray
    """The mentioned entities, in the order of the batch's roots."""
    entity_tokens: np.ndarray
    edges: np.ndarray
    """[edges, 3]: every fact of theirs, as the place in `entities`, the signed relation and the far entity."""


def blank_in(record: Record) -> tuple[int, int]:
    if len(blanks := list(MASK.finditer(record.text("text")))) != 1:
        raise record.place.error(f"has {len(blanks)} blanks. Write [MASK] once, where the entity belongs.")
    return blanks[0].span()


def read_with_blank(loaded: LoadedModel, record: Record) -> tuple[EncodedRow, int]:
    """Like `loaded.encode_plain`, but the text's one [MASK] becomes the mask token, whose place is given too."""
    text, (start, end) = record.text("text"), blank_in(record)
    [item] = loaded.encode_plain([Record(record.raw | {"text": MASK.sub(_STAND_IN, text)}, record.place)])
    item.row.texts[0].text = text
    [encoded] = item.texts
    [[first, last]] = encoded.tokens.spans([start], [end]).tolist()
    columns = (encoded.tokens.ids, loaded.tokenizer.mask_id), (encoded.tokens.starts, start), (encoded.tokens.ends, end)
    encoded.tokens = Tokens(*(np.r_[column[:first], value, column[last:]] for column, value in columns))
    encoded.links = {link: row for link, row in encoded.links.items() if not link.overlaps(start, end)}
    if not encoded.links and loaded.graph and not record.find("mentions"):
        # A question is about something, and is often too short for the linker to be sure. So its best guess is taken.
        [guesses] = Linker(loaded.graph, LEAST_SCORE).link([MASK.sub(_STAND_IN, text)])
        if guesses := [link for link in guesses if not link.overlaps(start, end)]:
            best = max(guesses, key=attrgetter("score"))
            encoded.links = {best: int(loaded.graph.find([best.entity])[0])}
    item.windows = consecutive(item.row, item.texts, loaded.plain_shape)
    return item, first


def _read(loaded: LoadedModel, graph: Graph, record: Record) -> _Question:
    item, blank = read_with_blank(loaded, record)
    window, *more = item.windows
    if more:
        raise record.place.error("is longer than the model reads at once. Give the part around the blank.")
    entities, places = np.unique(window.mention_entity, return_index=True)
    if not len(entities):
        raise record.place.error(
            "mentions no entity that was found in the graph, so no fact can fill its blank. "
            "Use a name that the graph has, or give the mention and its id."
        )
    sizes = graph.offsets[entities + 1] - graph.offsets[entities] - 1
    edges = ranges(graph.offsets[entities] + 1, sizes)
    table = np.stack([np.repeat(np.arange(len(entities)), sizes), graph.relations[edges], graph.neighbours[edges]], 1)
    return _Question(window, 1 + blank, entities, window.mention_token[places], table)


def _point(loaded: LoadedModel, graph: Graph, top: int, questions: list[_Question]) -> Iterator[list[Filler]]:
    batch, blanks, first_root = loaded.collator.batch([question.window for question in questions]), [], 0
    for one, start in zip(questions, batch.first_tokens.tolist(), strict=True):
        roots = first_root + np.arange(len(one.entities))
        blanks.append(Candidates(start + one.blank, roots, start + one.entity_tokens, one.edges))
        first_root += len(roots)
    inputs = {"batch": batch, "labels": blank_labels(graph, blanks, [-1] * len(blanks))}
    for question, logits in zip(questions, loaded.network.run("point", inputs)[0].astype(np.float64), strict=True):
        yield _answers(graph, question, logits[: len(question.edges)], loaded.config.max_neighbours, top)


def _answers(graph: Graph, question: _Question, logits: np.ndarray, cap: int, top: int) -> list[Filler]:
    """An entity's probability is that of all the facts that lead to it, and its fact is the likeliest of them."""
    if not len(question.edges):
        return []
    walker = Walker(graph)
    near, relation, far = question.edges.T
    mass = np.exp(logits - logits.max())
    if cap:
        # Training never showed a relation with more edges than the cap, so thousands weigh no more than that many.
        _, group, sizes = np.unique(near << 32 | relation, return_inverse=True, return_counts=True)
        mass /= np.maximum(sizes / cap, 1)[group]
    by_mass = np.argsort(-mass, kind="stable")
    entities, best, entity_of = np.unique(far[by_mass], return_index=True, return_inverse=True)
    probabilities = np.bincount(entity_of, mass[by_mass]) / mass.sum()
    return [
        {
            "entity": graph.entity_id(entities[at]),
            "label": graph.entity_label(entities[at]),
            "probability": min(float(probabilities[at]), 1.0),
            "fact": walker.fact(question.entities[near[edge]], relation[edge], far[edge]),
        }
        for at in np.lexsort((best, -probabilities))[:top]
        for edge in [by_mass[best[at]]]
    ]


def point(loaded: LoadedModel, records: Iterable[Record], top: int) -> Iterator[list[Filler]]:
    """The `top` answers for each record's `text`, likeliest first. A record with no `mentions` is linked."""
    graph, tokens_an_edge = loaded.graph_of_facts(), loaded.network.batch_tokens / BATCH_EDGES
    questions = (_read(loaded, graph, record) for record in records)
    for chunk in in_chunks(questions, CHUNK_ROWS, size=BATCH_EDGES, size_of=lambda one: len(one.edges)):
        # Edges are padded to the batch's most, as tokens are, so a hub goes in a small batch.
        sizes = [(max(len(one.window.tokens), tokens_an_edge * len(one.edges)), 1) for one in chunk]
        yield from loaded.batched(chunk, sizes, partial(_point, loaded, graph, top))
