"""Small inputs that tests share. Nothing here needs the network."""

import json
from functools import cached_property

import numpy as np
import torch
from tokenizers import pre_tokenizers
from transformers import RobertaConfig, RobertaForMaskedLM, RobertaTokenizer

from dkplm.batching.loader import BatchPlan
from dkplm.demo.sample import write_backbone, write_sample
from dkplm.graph.embedding.transe import embed_graph
from dkplm.graph.vectors import load_vectors
from dkplm.graph.writer.build import build_graph
from dkplm.pretraining.batches import PretrainingBatches
from dkplm.pretraining.data import PretrainingData
from dkplm.pretraining.model import DkplmForPreTraining
from dkplm.pretraining.objectives import choose_objectives
from dkplm.shards.reader import ShardFolder
from dkplm.shards.writer.build import ShardConfig, build_shards
from dkplm.storage.origin import adopt_vectors, remember_graph
from dkplm.storage.source import ModelSource
from dkplm.tasks.loaded_model import LoadedModel
from dkplm.text.tokenizer import Tokenizer

ALONE = BatchPlan(batch_size=64)


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def read_rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def write_roberta(folder):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *sorted(pre_tokenizers.ByteLevel.alphabet()), "in", "Ġin", "<mask>"]
    RobertaTokenizer(
        vocab={piece: at for at, piece in enumerate(pieces)}, merges=[("i", "n"), ("Ġ", "in")]
    ).save_pretrained(folder)
    shape = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 45}
    torch.manual_seed(0)
    config = RobertaConfig(vocab_size=len(pieces), max_position_embeddings=130, type_vocab_size=1, **shape)
    RobertaForMaskedLM(config).save_pretrained(folder)


def randomise_knowledge(model):
    """At its first values the graph has no effect, so a broken S-GNN would pass any comparison."""
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "sgnn.scorer" in name or ".summary." in name:
                parameter.normal_(std=0.05)
            elif "entity_intermediate" in name or ".scorer." in name:
                parameter.normal_(std=0.3)


class World:
    def __init__(self, folder):
        self.folder, self.sample = folder, folder / "sample"
        write_sample(self.sample)
        self.graph = build_graph([self.sample / "triples.tsv"], folder / "graph", labels=[self.sample / "labels.tsv"])
        embed_graph(self.graph, dim=20)
        self.backbones = {"bert": str(folder / "bert"), "roberta": str(folder / "roberta")}
        write_backbone(folder / "bert")
        write_roberta(folder / "roberta")

    def build_shards(self, out, family="bert", corpus=None, **settings):
        config = ShardConfig(
            **{"backbone": self.backbones[family], "valid_share": 0.1, "workers": 1, "graph_sentences": 0} | settings
        )
        build_shards([corpus or self.sample / "corpus.jsonl"], self.graph, out, config)
        return out

    def shards(self, family="bert"):
        out = self.folder / f"{family}-shards"
        return out if out.exists() else self.build_shards(out, family, max_length=128, graph_sentences=64, questions=0)

    def question_shards(self, family="bert"):
        out = self.folder / f"{family}-questions"
        return out if out.exists() else self.build_shards(out, family, max_length=128, graph_sentences=200)

    def model(self, family="bert", *, randomised=True, objectives=None, shards=None, **changes):
        """A pre-training model in evaluation mode, and its batches."""
        source = ModelSource.load(self.backbones[family])
        folder = ShardFolder(str(shards or self.shards(family)))
        source.config.update({"question_hops": folder.manifest.question_hops, "summary": "relations"} | changes)
        choose_objectives(source.config, objectives)
        adopt_vectors(source.config, self.graph, source.name)
        torch.manual_seed(0)
        model = source.build(DkplmForPreTraining, source.config).eval()
        model.attach(source.tokenizer, self.graph, load_vectors(self.graph))
        if randomised:
            randomise_knowledge(model)
        data = PretrainingData([folder], self.graph, source.tokenizer, source.config)
        return model, PretrainingBatches(data, seed=0)

    def tokenizer(self, family="bert"):
        return Tokenizer.load(self.backbones[family])

    def typing_options(self):
        files = {split: self.sample / f"{split}.jsonl" for split in ("train", "dev", "test")}
        return {"task": "typing", "epochs": 6, "lr": 3e-3, "new_lr": 3e-3, "at_least_one_label": True, **files}

    def export(self, family):
        model, _ = self.model(family)
        out = self.folder / f"{family}-model"
        out.mkdir()
        remember_graph(model.config, self.graph, out)
        LoadedModel(model, family).write(out)
        return out

    @cached_property
    def bert_model(self):
        """An exported model in which the graph has an effect."""
        return self.export("bert")

    @cached_property
    def roberta_model(self):
        return self.export("roberta")


def inputs_of(batches, *numbers):
    """Held-out samples, as the model's arguments."""
    return batches.validation(np.array(numbers, np.int64)).inputs
