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
from benchmarks.step_stock import LABELS, MASKED, MaskedOnly
from dkplm.batching.collate import collate
from dkplm.batching.loader import BatchPlan, MicroBatch
from dkplm.batching.order import Order
from dkplm.graph.vectors import load_vectors, save_vectors
from dkplm.model import DkplmConfig, DkplmForClassification, DkplmPreTrainedModel
from dkplm.model.backbones.loading import config_for
from dkplm.pretraining.batches import PretrainingBatches
from dkplm.pretraining.data import Example, PretrainingData
from dkplm.pretraining.model import DkplmForPreTraining
from dkplm.pretraining.objectives import choose_objectives
from dkplm.questions.meaning import DEFAULT_HOPS
from dkplm.shards.reader import ShardFolder
from dkplm.shards.writer.build import ShardConfig, build_shards
from dkplm.text.tokenizer import Tokenizer

NARROW: dict[str, Any] = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "vocab_size": 264}

Case = tuple[nn.Module, MicroBatch]


class CountInputs:
    """Shards of samples with 256 tokens and 8 mentions, from a synthetic graph with as many relations as Wikidata's.

    The size "narrow" has that many `layers`, and next to nothing of all else.
    """

    def __init__(self, work: Path, size: str, samples: int, layers: int = 24) -> None:
        narrow = size == "narrow"
        shape: dict[str, Any] = (
            NARROW | {"num_hidden_layers": layers} if narrow else SHAPES[size] | {"vocab_size": VOCABULARY}
        )
        self.backbone = RobertaConfig(max_position_embeddings=514, type_vocab_size=1, **shape)
        self.length, self.mentions, self.width = (8, 2, 12) if narrow else (LENGTH, MENTIONS, WIDTH)
        work.mkdir(exist_ok=True)
        self.graph = synthetic_graph(work, 8, 2) if narrow else synthetic_graph(work, 20_000, 6_666)
        sizes = self.graph.num_entities, self.graph.num_relations
        save_vectors(self.graph, *(np.ones((rows, self.width)) for rows in sizes))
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
        rows, gap = [], 2 * (self.length // self.mentions // 2 - 1)
        for heads in draw_mentions(
            graph, Workload(name="", sequences=count, mentions=self.mentions // 2, cap=20), random
        ):
            tails = graph.neighbours[random.integers(graph.offsets[heads] + 1, graph.offsets[heads + 1])]
            mentions = [
                {"start": gap * at + 2, "end": gap * at + 3, "entity": graph.entity_id(int(entity))}
                for at, entity in enumerate([*heads, *tails])
            ]
            letters = random.choice(list("abcdefgh"), self.length // 2 - 1)
            rows.append({"text": " ".join(letters) + ".", "mentions": mentions})
        return rows

    def stock(self, job: str, batch_size: int, device: str, *, masked_only: bool = False) -> Case:
        pretraining, shape = job == "pre-training", (batch_size, self.length)
        config = RobertaConfig.from_dict(self.backbone.to_dict(), attn_implementation="sdpa")
        config.num_labels = LABELS
        with torch.device(device):
            model: Any = (RobertaForMaskedLM if pretraining else RobertaForSequenceClassification)(config)
            inputs = {"input_ids": torch.zeros(shape, dtype=torch.int64)}
            if pretraining and masked_only:
                masked = torch.arange(round(MASKED * batch_size * self.length))
                model, inputs = MaskedOnly(model), inputs | {"masked": masked, "labels": masked}
            elif job != "prediction":
                inputs["labels"] = torch.zeros(shape if pretraining else batch_size, dtype=torch.int64)
        return model.to(torch.bfloat16), MicroBatch(inputs=inputs, counts={"loss": 1})

    def config(self, name: str, job: str, paper: bool = False) -> DkplmConfig:
        config = config_for(self.backbone, "counted")
        config.update({"knowledge": "none" if name == "none" else "attention", "scorer": "paper" if paper else "named"})
        config.update({"kernel": "triton", "num_labels": LABELS, "entity_size": self.width})
        config.summary = "none" if paper else "relations"
        if job == "pre-training":
            config.question_hops = DEFAULT_HOPS
            choose_objectives(config, ["paper"] if paper else None)
        return config

    def dkplm(self, job: str, batch_size: int, name: str, device: str, *, paper: bool, drops_tokens: bool) -> Case:
        """`name` is one of our models in `NAMES`."""
        config = self.config(name, job, paper)
        data = PretrainingData([self.folder], self.graph, self.tokenizer, config)
        if job == "pre-training":
            order = Order(samples=len(data.train), batch_size=batch_size, seed=0)
            [micro] = PretrainingBatches(data, 0).training(order, BatchPlan(batch_size=batch_size), 1, drops_tokens)
        else:
            items = [Example(sample, data.finder).item() for sample in data.train.take(np.arange(batch_size))]
            batch = collate(items, config.subgraph_hops, summaries=config.has_summaries).to("cpu")
            micro = MicroBatch(
                inputs={"batch": batch, "readouts": batch.first_tokens[:, None].long()}, counts={"loss": 1}
            )
            if job != "prediction":
                micro.inputs["labels"] = torch.zeros(batch_size, dtype=torch.int64)
        with torch.device(device):
            model = (DkplmForPreTraining if job == "pre-training" else DkplmForClassification)(config)
        if name in ("fp8", "both"):
            model.encoder.train_in_fp8()
        if name != "none":
            model.attach(self.tokenizer, self.graph, load_vectors(self.graph))
        return placed(model, device), micro.to(device)


def placed(model: DkplmPreTrainedModel, device: str) -> DkplmPreTrainedModel:
    """In bf16. The vectors move to the GPU once, before the first step."""
    nn.Module.to(model, device, torch.bfloat16)
    if model.encoder.vectors is not None:
        model.encoder.tables_like(next(model.parameters())).directions  # noqa: B018
    return model
