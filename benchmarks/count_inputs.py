"""The models and batches that `benchmarks.counts` traces. Both come from the product's own code, with its defaults."""

from pathlib import Path
from typing import Any

import numpy as np
import orjson
import torch
from tokenizers import pre_tokenizers
from torch import nn
from transformers import RobertaConfig, RobertaForMaskedLM, RobertaForSequenceClassification, RobertaTokenizer

from benchmarks.sgnn_workloads import WIDTH, Workload, draw_mentions, synthetic_graph
from benchmarks.step_inputs import LENGTH, MENTIONS, SHAPES, VOCABULARY
from dkplm.batching.collate import collate
from dkplm.batching.loader import BatchPlan
from dkplm.batching.order import Order
from dkplm.graph.vectors import load_vectors, save_vectors
from dkplm.model import DkplmForClassification
from dkplm.model.backbones.loading import config_for
from dkplm.pretraining.batches import PretrainingBatches
from dkplm.pretraining.data import PretrainingData
from dkplm.pretraining.example import Example
from dkplm.pretraining.model import DkplmForPreTraining
from dkplm.pretraining.objectives import choose_objectives
from dkplm.shards.reader import ShardFolder
from dkplm.shards.writer.build import ShardConfig, build_shards
from dkplm.text.tokenizer import Tokenizer

LABELS = 80

Case = tuple[nn.Module, dict[str, Any]]
"""A model on the meta device, and its arguments."""


class CountInputs:
    """Shards of samples with 256 tokens and 8 mentions, from a synthetic graph with as many relations as Wikidata's."""

    def __init__(self, work: Path, size: str, samples: int, entities: int = 20_000) -> None:
        self.backbone = RobertaConfig(
            vocab_size=VOCABULARY, max_position_embeddings=514, type_vocab_size=1, **SHAPES[size]
        )
        self.graph = synthetic_graph(work, entities, entities // 3)
        save_vectors(
            self.graph, *(np.ones((rows, WIDTH)) for rows in (self.graph.num_entities, self.graph.num_relations))
        )
        # With no merges, each character is one token.
        pieces = ["<s>", "<pad>", "</s>", "<unk>", *sorted(pre_tokenizers.ByteLevel.alphabet()), "<mask>"]
        for part in (self.backbone, RobertaTokenizer(vocab={piece: at for at, piece in enumerate(pieces)}, merges=[])):
            part.save_pretrained(work / "backbone")
        self.tokenizer = Tokenizer.load(work / "backbone")
        (work / "corpus.jsonl").write_bytes(b"\n".join(map(orjson.dumps, self._rows(samples))))
        settings = ShardConfig(str(work / "backbone"), valid_share=0, max_length=LENGTH, graph_sentences=0, workers=1)
        build_shards([work / "corpus.jsonl"], self.graph, work / "shards", settings)
        self.folder = ShardFolder(str(work / "shards"))

    def _rows(self, count: int) -> list[dict[str, Any]]:
        """Half of the mentions are neighbours of the other half, so that every objective has facts to work on."""
        graph, random = self.graph, np.random.default_rng(0)
        rows = []
        for heads in draw_mentions(graph, Workload(name="", sequences=count, mentions=MENTIONS // 2, cap=20), random):
            tails = graph.neighbours[random.integers(graph.offsets[heads] + 1, graph.offsets[heads + 1])]
            mentions = [
                {"start": 30 * at + 2, "end": 30 * at + 3, "entity": graph.entity_id(int(entity))}
                for at, entity in enumerate([*heads, *tails])
            ]
            letters = random.choice(list("abcdefgh"), LENGTH // 2 - 1)
            rows.append({"text": " ".join(letters) + ".", "mentions": mentions})
        return rows

    def stock(self, job: str, batch_size: int) -> Case:
        pretraining = job == "pre-training"
        config = RobertaConfig.from_dict(self.backbone.to_dict(), num_labels=LABELS, attn_implementation="sdpa")
        with torch.device("meta"):
            model = (RobertaForMaskedLM if pretraining else RobertaForSequenceClassification)(config)
            inputs = {"input_ids": torch.zeros(batch_size, LENGTH, dtype=torch.int64)}
            if job != "prediction":
                inputs["labels"] = torch.zeros((batch_size, LENGTH) if pretraining else batch_size, dtype=torch.int64)
        return model.to(torch.bfloat16), inputs

    def dkplm(self, job: str, batch_size: int, knowledge: str) -> Case:
        config = config_for(self.backbone, "counted")
        config.update({"knowledge": knowledge, "kernel": "triton", "num_labels": LABELS})
        data = PretrainingData([self.folder], self.graph, self.tokenizer, config)
        if job == "pre-training":
            choose_objectives(config, None)
            order = Order(samples=len(data.train), batch_size=batch_size, seed=0)
            plan = BatchPlan.for_rank(0, 1, batch_size, batch_size)
            inputs = PretrainingBatches(data, seed=0).training(order, plan, 1)[0].to("meta").inputs
        else:
            items = [Example(sample, data.finder).item() for sample in data.train.take(np.arange(batch_size))]
            batch = collate(items, config.subgraph_hops).to("meta")
            inputs = {"batch": batch, "readouts": batch.first_tokens[:, None].long()}
            if job != "prediction":
                inputs["labels"] = torch.zeros(batch_size, dtype=torch.int64, device="meta")
        with torch.device("meta"):
            model = (DkplmForPreTraining if job == "pre-training" else DkplmForClassification)(config)
        model.to(torch.bfloat16)
        if knowledge != "none":
            model.attach(self.tokenizer, self.graph, load_vectors(self.graph))
            # The vectors move to the GPU once, before the first step.
            model.encoder.tables_like(next(model.parameters())).directions  # noqa: B018
        return model, inputs
