"""The text that the benchmarks pre-train on, with everything that they score kept out of it."""

import json
import random
import re
from collections.abc import Iterator, Sequence
from itertools import combinations, compress, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from dkplm.data.files import read_json, read_lines
from dkplm.graph import signed
from dkplm.graph.pairs import FactFinder
from dkplm.graph.store import Graph
from dkplm.linker import Linker
from dkplm.linker.scoring.weights import THRESHOLDS
from dkplm.text.graph_sentences import patterns_for, relation_phrases
from dkplm.text.sentences import sentence_starts

LONGEST = 300
"""Characters in a sentence. Longer ones cost more tokens for each fact, and state it less often."""
SENTENCES_A_RELATION = 700
DOUBTFUL = 0.02
"""A link with this score or more is kept where a fact joins it to a sure link of its sentence."""


def read_rows(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for _, line in read_lines(path)]


def _letters(text: str) -> str:
    return re.sub(r"\W+", "", text.casefold())


def _wording(template: str) -> str:
    return _letters(re.sub(r"\[[XY]\]|\{(head|tail)\}", "_", template))


class HeldOut:
    """LAMA's templates, and the sentences and entity pairs of some FewRel files."""

    def __init__(self, data: Path, fewrel: Sequence[Path]) -> None:
        self.templates = {_wording(row["template"]) for row in read_rows(data / "lama/relations.jsonl")}
        rows = [row for file in fewrel for row in read_json(file)]
        self.sentences = {_letters(row["text"]) for row in rows}
        self.pairs = {frozenset(entity for entity, *_ in row["ents"]) for row in rows}

    def touches(self, row: dict[str, Any]) -> bool:
        text, mentions = row["text"], sorted(row["mentions"], key=lambda mention: -mention["start"])
        pairs = map(frozenset, combinations({mention["entity"] for mention in mentions}, 2))
        if _letters(text) in self.sentences or not self.pairs.isdisjoint(pairs):
            return True
        for mention in mentions:
            text = f"{text[: mention['start']]}_{text[mention['end'] :]}"
        return _wording(text) in self.templates

    def safe_relation_names(self, graph: Graph) -> Iterator[str]:
        """The lines of a table of relation labels, without the names from which a sentence could spell a template."""
        for relation in range(graph.num_relations):
            names = [
                name
                for name in relation_phrases(graph, relation)
                if self.templates.isdisjoint(_wording(form.replace("{name}", name)) for form in patterns_for(name))
            ]
            if names:
                yield "\t".join([graph.relation_id(relation), *names]) + "\n"


def split_sentences(row: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for start, end in pairwise([0, *sentence_starts(row["text"]), len(row["text"])]):
        inside = [mention for mention in row["mentions"] if start <= mention["start"] and mention["end"] <= end]
        moved = [mention | {key: mention[key] - start for key in ("start", "end")} for mention in inside]
        yield {"text": row["text"][start:end].rstrip(), "mentions": moved}


def with_more_links(rows: list[dict[str, Any]], linker: Linker) -> list[dict[str, Any]]:
    """The corpora link few of their names, so the linker adds those that overlap no link, with their scores."""
    for row, found in zip(rows, linker.link([row["text"] for row in rows]), strict=True):
        new = [link for link in found if not any(link.overlaps(old["start"], old["end"]) for old in row["mentions"])]
        row["mentions"] += [{key: getattr(link, key) for key in ("start", "end", "entity", "score")} for link in new]
    return rows


def training_sentences(data: Path, graph: Graph, held_out: HeldOut) -> Iterator[dict[str, Any]]:
    """Short sentences of T-REx and of the featured articles that mention both ends of a fact, in a random order.

    A sentence is left out if each of its relations has enough sentences already.
    """
    finder, linker, seen, taken = FactFinder(graph), Linker(graph, DOUBTFUL), set(), np.zeros(graph.num_relations, int)
    trex, featured = (
        with_more_links(read_rows(data / f"linked-text/{name}.jsonl.gz"), linker)
        for name in ("trex", "wikipedia-featured")
    )
    rows = [*trex, *(sentence for paragraph in featured for sentence in split_sentences(paragraph))]
    random.Random(0).shuffle(rows)
    for row in rows:
        if len(row["mentions"]) < 2 or len(row["text"]) > LONGEST or row["text"] in seen:
            continue
        found = graph.find([mention["entity"] for mention in row["mentions"]])
        sure = np.array([mention.pop("score", 1) >= THRESHOLDS[linker.profile] for mention in row["mentions"]])
        entities = np.unique(found[found >= 0])
        facts = finder.among(entities)
        is_sure = np.isin(entities, found[sure])
        facts = facts[is_sure[facts[:, 0]] | is_sure[facts[:, 2]]]
        mentions = list(compress(row["mentions"], sure | np.isin(found, entities[facts[:, 0]])))
        sentence, relations = {"text": row["text"], "mentions": mentions}, signed.relation_of(facts[:, 1])
        if (taken[relations] < SENTENCES_A_RELATION).any() and not held_out.touches(sentence):
            seen.add(row["text"])
            taken[relations] += 1
            yield sentence
