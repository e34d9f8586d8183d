"""The simple peers for questions. Each picks the path whose relations' names are most like the question.

They are told the question's entity and its number of hops, and they never decline.
"""

import re
from abc import ABC, abstractmethod
from collections import Counter
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from transformers import AutoModel, AutoTokenizer

from benchmarks.quality.data import MINILM
from benchmarks.quality.question_sets import Rows
from dkplm.data.chunks import in_chunks
from dkplm.graph import signed
from dkplm.graph.store import Graph
from dkplm.graph.walks import Level, Walker
from dkplm.text.graph_sentences import relation_phrases

SAMPLED = 32
"""The nodes of a level from which its next steps are found."""
STEM = 4
"""Words match if they begin with the same so many letters."""


def _without_topic(row: dict[str, Any]) -> str:
    question = row["question"]
    for mention in row.get("mentions", ()):
        question = question[: mention["start"]] + question[mention["end"] :]
    return question.replace(row["topic"], "")


class PathPeer(ABC):
    def __init__(self, graph: Graph) -> None:
        self.walker = Walker(graph)
        self.names = [relation_phrases(self.walker, relation) for relation in range(self.walker.relations)]

    @abstractmethod
    def likeness(self, question: str, paths: list[list[int]]) -> np.ndarray:
        """A score for each path of relations."""

    def _paths(self, start: int, hops: int) -> list[tuple[int, ...]]:
        """Those that lead somewhere. Outgoing steps come first, and so win a tie."""
        paths: dict[tuple[int, ...], list[Level]] = {(): [Level.start(start)]}
        for _ in range(hops):
            longer = {}
            for path, levels in paths.items():
                edges = self.walker.edges(levels[-1].nodes[:SAMPLED], 256)
                for step in sorted(set(edges.step.tolist()), key=lambda step: step % 2):
                    if len((level := self.walker.advance((*path, step), levels, edges)).nodes):
                        longer[*path, step] = [*levels, level]
            paths = longer
        return list(paths)

    def _is_right(self, row: dict[str, Any]) -> bool:
        [start] = self.walker.graph.find([row["topic"]])
        if start < 0 or not (paths := self._paths(start, row["hops"])):
            return False
        relations = [[signed.relation_of(step) for step in path] for path in paths]
        best = self.likeness(_without_topic(row), relations).argmax()
        level = self.walker.walk(start, paths[int(best)])[-1]
        return self.walker.node_id(level.nodes[level.chains.argmax()]) in row["answers"]

    def are_right(self, rows: Rows) -> np.ndarray:
        return np.array([self._is_right(row) for row in rows])


def _stems(text: str) -> list[str]:
    return [word[:STEM] for word in re.findall(r"[^\W_]+", text.casefold()) if word not in ENGLISH_STOP_WORDS]


class WordOverlap(PathPeer):
    """Each relation goes by its name or alias that shares most with the question. A word of many names counts less."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.stems = [[set(_stems(name)) for name in names] for names in self.names]
        counts = Counter(stem for names in self.stems for stem in set().union(*names))
        self.rarity = {stem: np.log1p(len(self.stems) / count) for stem, count in counts.items()}

    def _weight(self, stems: set[str]) -> float:
        return sum(self.rarity[stem] for stem in sorted(stems))

    def _match(self, relation: int, asked: list[str]) -> tuple[float, int]:
        """How much it shares with the question, and where in the question."""
        return max(
            (self._weight(shared) / (1 + self._weight(name)) ** 0.5, min(map(asked.index, shared), default=0))
            for name in self.stems[relation]
            for shared in [name.intersection(asked)]
        )

    def likeness(self, question: str, paths: list[list[int]]) -> np.ndarray:
        asked = _stems(question)
        matches = {relation: self._match(relation, asked) for relation in set().union(*paths)}

        def score(path: list[int]) -> float:
            """Ties go to the path with fewer relations, and then to the one whose last step is named first."""
            shared, place = matches[path[-1]]
            total = sum(matches[relation][0] for relation in sorted(set(path)))
            return total - 1e-3 * len(set(path)) + 1e-4 * bool(shared) / (1 + place)

        return np.array(list(map(score, paths)))


class UntrainedEncoder(PathPeer):
    """MiniLM as it was released, by the cosine of mean-pooled states."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.tokenizer, self.encoder = AutoTokenizer.from_pretrained(MINILM), AutoModel.from_pretrained(MINILM).eval()
        self.vectors: dict[str, torch.Tensor] = {}

    @torch.no_grad()
    def _embed(self, texts: list[str]) -> torch.Tensor:
        for new in in_chunks(sorted({text for text in texts if text not in self.vectors}, key=len), 64):
            inputs = self.tokenizer(new, padding=True, return_tensors="pt")
            sums = (self.encoder(**inputs).last_hidden_state * inputs.attention_mask[..., None]).sum(1)
            self.vectors |= zip(new, F.normalize(sums), strict=True)
        return torch.stack([self.vectors[text] for text in texts])

    def likeness(self, question: str, paths: list[list[int]]) -> np.ndarray:
        """A single relation goes by the best of its aliases, and a longer path by its labels."""
        [asked] = self._embed([question])
        if len(paths[0]) == 1:
            return np.array([(self._embed(self.names[relation]) @ asked).max() for [relation] in paths])
        texts = [" ".join(self.names[relation][0] for relation in reversed(path)) for path in paths]
        return (self._embed(texts) @ asked).numpy()

    def are_right(self, rows: Rows) -> np.ndarray:
        self._embed(list(map(_without_topic, rows)))
        return super().are_right(rows)


PEERS: dict[str, type[PathPeer]] = {"Word overlap": WordOverlap, "Untrained MiniLM": UntrainedEncoder}
