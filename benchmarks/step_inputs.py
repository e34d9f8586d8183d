"""Inputs for the speed benchmarks, made with no network: backbones from a config, and shards of the paper's density."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import RobertaConfig, RobertaForMaskedLM, RobertaTokenizer

from benchmarks.quality.data import write_rows
from benchmarks.sgnn_workloads import Workload, draw_mentions, synthetic_graph
from dkplm.graph.store import Graph
from dkplm.graph.vectors import has_vectors, save_vectors
from dkplm.model.backbones.loading import quietly
from dkplm.shards.writer.build import ShardConfig, build_shards
from dkplm.text.corpus import read_corpus
from dkplm.text.tokenizer import Tokenizer

VOCABULARY, LENGTH, MENTIONS = 50_265, 256, 8
DROPPING = 0.75
"""The share of the steps that drop tokens, in the models "dropping" and "both". The latter is in fp8 too."""
NAMES = {
    "dkplm": "DKPLM",
    "fp8": "`--precision fp8`",
    "dropping": f"`--token-dropping {DROPPING}`",
    "both": "With both",
    "none": "`--knowledge none`",
    "compiled": "Compiled",
    "stock": "Stock",
}
"""The models that are compared, as the tables call them."""
SHAPES: dict[str, dict[str, Any]] = {
    "large": {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096},
    "base": {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072},
    "toy": {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64},
}


class StepInputs:
    """Without `data` the text is made of random words, and without `graph` the graph is synthetic."""

    def __init__(self, work: Path, size: str, data: Path | None, graph: Path | None) -> None:
        self.work, self.random = work, np.random.default_rng(0)
        self.graph = Graph(graph) if graph else synthetic_graph(work, *((20_000, 100) if size == "toy" else ()))
        if not has_vectors(self.graph):
            self.graph = self.graph if graph is None else Graph(shutil.copytree(graph, work / "graph"))
            sizes = (self.graph.num_entities, self.graph.num_relations)
            save_vectors(self.graph, *(self.random.normal(0, 0.1, (rows, 100)) for rows in sizes))
        if data:
            self.articles = [document.text for document in read_corpus([data / "wikiextractor"], self.graph)]
            self.sentences = [document.text for document in read_corpus([data / "fewrel/val_wiki.json.gz"], self.graph)]
        else:
            self.articles, self.sentences = (
                [self._words(*span) for _ in range(n)] for n, span in ((40, (3000, 6000)), (9000, (8, 37)))
            )
        self.backbone = work / "backbone"
        self._write_backbone(size)
        self.tokenizer = Tokenizer.load(self.backbone)

    def _words(self, least: int, most: int) -> str:
        return " ".join(
            f"{rank % 5000:x}".translate(str.maketrans("0123456789", "ghiklmnopr"))
            for rank in self.random.zipf(1.3, self.random.integers(least, most))
        )

    def _write_backbone(self, size: str) -> None:
        """Random weights, and a tokenizer that is learnt from the text. The model has RoBERTa's full vocabulary."""
        tokenizer = RobertaTokenizer().train_new_from_iterator(
            self.articles + self.sentences, VOCABULARY, show_progress=False
        )
        config = RobertaConfig(vocab_size=VOCABULARY, max_position_embeddings=514, type_vocab_size=1, **SHAPES[size])
        torch.manual_seed(0)
        with quietly():
            tokenizer.save_pretrained(self.backbone)
            RobertaForMaskedLM(config).save_pretrained(self.backbone)

    def _rows(self, texts: list[str], count: int, mentions: int) -> list[dict]:
        """`count` rows, each with that many mentions of entities that are drawn as text draws them."""
        texts = [texts[at % len(texts)] for at in range(count)]
        workload = Workload(name="", sequences=1000, mentions=mentions, cap=20)
        drawn = [rows for _ in range(0, count, 1000) for rows in draw_mentions(self.graph, workload, self.random)][
            :count
        ]
        rows = []
        for text, tokens, entities in zip(texts, self.tokenizer.encode(texts), drawn, strict=True):
            words = np.flatnonzero(tokens.ends > tokens.starts + 1)
            places = np.sort(self.random.permutation(words)[:mentions])
            spans = zip(tokens.starts[places].tolist(), tokens.ends[places].tolist(), entities, strict=False)
            rows.append(
                {
                    "text": text,
                    "mentions": [{"start": s, "end": e, "entity": self.graph.entity_id(row)} for s, e, row in spans],
                }
            )
        return rows

    def _shards(self, name: str, rows: list[dict]) -> Path:
        config = ShardConfig(str(self.backbone), valid_share=0, max_length=LENGTH, graph_sentences=0)
        build_shards([write_rows(self.work / f"{name}.jsonl", rows)], self.graph, self.work / name, config)
        return self.work / name

    def full_shards(self, samples: int) -> Path:
        """Every sample has 256 tokens and 8 mentions."""
        size = LENGTH - 2
        pieces = [
            text[tokens.starts[at] : tokens.ends[at + size - 1]]
            for text, tokens in zip(self.articles, self.tokenizer.encode(self.articles), strict=True)
            for at in range(0, len(tokens) - size, size // 4)
        ]
        full = [
            piece for piece, tokens in zip(pieces, self.tokenizer.encode(pieces), strict=True) if len(tokens) == size
        ]
        return self._shards(f"full-{samples}", self._rows(full, samples, MENTIONS))

    def short_shards(self, samples: int) -> Path:
        """A sentence a sample, with two mentions."""
        return self._shards("short", self._rows(self.random.permutation(self.sentences).tolist(), samples, 2))

    def relation_rows(self, count: int) -> Path:
        rows = self._rows(self.random.permutation(self.sentences).tolist(), count, 2)
        for number, row in enumerate(rows):
            row |= {"spans": [[mention["start"], mention["end"]] for mention in row["mentions"]], "label": number % 80}
        return write_rows(self.work / "relation.jsonl", (row for row in rows if len(row["spans"]) == 2))
