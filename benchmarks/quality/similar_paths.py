"""The simple peer for questions: an untrained sentence encoder picks the path whose relations' names are most like it.

It is told the question's entity and its number of hops, and it never declines.
"""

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


class SimilarPaths:
    def __init__(self, graph: Graph) -> None:
        self.walker, self.vectors = Walker(graph), dict[str, torch.Tensor]()
        self.names = [relation_phrases(self.walker, relation)[0] for relation in range(self.walker.relations)]
        self.tokenizer, self.encoder = AutoTokenizer.from_pretrained(MINILM), AutoModel.from_pretrained(MINILM).eval()

    @torch.no_grad()
    def _embed(self, texts: list[str]) -> torch.Tensor:
        if new := list({text for text in texts if text not in self.vectors}):
            inputs = self.tokenizer(new, padding=True, return_tensors="pt")
            sums = (self.encoder(**inputs).last_hidden_state * inputs.attention_mask[..., None]).sum(1)
            self.vectors |= zip(new, F.normalize(sums), strict=True)
        return torch.stack([self.vectors[text] for text in texts])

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
        texts = [" ".join(self.names[signed.relation_of(step)] for step in reversed(path)) for path in paths]
        best = (self._embed(texts) @ self._embed([question.replace(row["topic"], "")])[0]).argmax()
        level = self.walker.walk(start, paths[int(best)])[-1]
        return self.walker.node_id(level.nodes[level.chains.argmax()]) in row["answers"]

    def hits(self, rows: Rows) -> float:
        return 100 * float(np.mean([self._is_right(row) for row in rows]))
