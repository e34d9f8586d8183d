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
from transformers import AutoModel, AutoTokenizer

from benchmarks.quality.data import MINILM
from benchmarks.quality.question_sets import Rows
from dkplm.graph import signed
from dkplm.graph.store import Graph
from dkplm.graph.walks import Level, Walker
from dkplm.text.graph_sentences import relation_phrases

SAMPLED = 32
"""The nodes of a level from which its next steps are found."""
STEM = 4
"""Words match if they begin with the same so many letters."""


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
        [start], question = self.walker.graph.find([row["topic"]]), row["question"]
        if start < 0 or not (paths := self._paths(start, row["hops"])):
            return False
        for mention in row.get("mentions", ()):
            question = question[: mention["start"]] + question[mention["end"] :]
        relations = [[signed.relation_of(step) for step in path] for path in paths]
        best = self.likeness(question.replace(row["topic"], ""), relations).argmax()
        level = self.walker.walk(start, paths[int(best)])[-1]
        return self.walker.node_id(level.nodes[level.chains.argmax()]) in row["answers"]

    def are_right(self, rows: Rows) -> np.ndarray:
        return np.array([self._is_right(row) for row in rows])


def _stems(text: str) -> frozenset[str]:
    return frozenset(word[:STEM] for word in re.findall(r"[^\W_]+", text.casefold()))


class WordOverlap(PathPeer):
    """Each relation goes by its name or alias that shares most with the question. A word of many names counts less."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.stems = [list(map(_stems, names)) for names in self.names]
        counts = Counter(stem for names in self.stems for stem in frozenset().union(*names))
        self.rarity = {stem: np.log1p(len(self.stems) / count) for stem, count in counts.items()}

    def _weight(self, stems: frozenset[str]) -> float:
        return sum(self.rarity[stem] for stem in sorted(stems))

    def likeness(self, question: str, paths: list[list[int]]) -> np.ndarray:
        asked = _stems(question)
        shared = {
            relation: max(self._weight(name & asked) / (1 + self._weight(name)) ** 0.5 for name in self.stems[relation])
            for relation in set().union(*paths)
        }
        # A word of the question counts for a relation once, however often the path takes it.
        return np.array([sum(shared[relation] for relation in set(path)) for path in paths])


class UntrainedEncoder(PathPeer):
    """MiniLM as it was released, by the cosine of mean-pooled states."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.tokenizer, self.encoder = AutoTokenizer.from_pretrained(MINILM), AutoModel.from_pretrained(MINILM).eval()
        self.vectors: dict[str, torch.Tensor] = {}

    @torch.no_grad()
    def _embed(self, texts: list[str]) -> torch.Tensor:
        if new := list({text for text in texts if text not in self.vectors}):
            inputs = self.tokenizer(new, padding=True, return_tensors="pt")
            sums = (self.encoder(**inputs).last_hidden_state * inputs.attention_mask[..., None]).sum(1)
            self.vectors |= zip(new, F.normalize(sums), strict=True)
        return torch.stack([self.vectors[text] for text in texts])

    def likeness(self, question: str, paths: list[list[int]]) -> np.ndarray:
        texts = [" ".join(self.names[relation][0] for relation in reversed(path)) for path in paths]
        return (self._embed(texts) @ self._embed([question])[0]).numpy()


PEERS: dict[str, type[PathPeer]] = {"Word overlap": WordOverlap, "Untrained MiniLM": UntrainedEncoder}
