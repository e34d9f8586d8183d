"""Stores shards that hold questions, and a model that was trained on them, with the installed release.

    python -m tests.released.make_questions tests/released/shards-2.tar.xz

Run it once when the shards' format gets a new version, and never again for that archive.
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import torch
from transformers import BertConfig, BertForPreTraining

import dkplm
from dkplm.cli.main import main
from dkplm.data.tables import memory_records
from dkplm.demo.sample import write_backbone
from tests.launch import succeed
from tests.released.make_graph import COMMAND, FILES
from tests.world import read_rows

TRAINING = {"shards": "shards", "graph": "graph", "objectives": "ask", "steps": 2, "lr": 1e-2, "dropout": 0}


def path_scores(model):
    """The head's own, which later settings of the search leave as they are."""
    [item] = model.encode_plain(memory_records([{"text": "How big is Paris?", "mentions": {"Paris": "paris"}}]))
    batch = model.collator.batch(item.windows)
    readouts = torch.tensor([[int(batch.mention_token[0]), 0, 0, 0, *range(len(batch.tokens))]])
    return model.model.ask_head.read_batch(model.encoder, batch, readouts).scores()[0].tolist()


def store(archive):
    for name, text in FILES.items():
        Path(name).write_text(text, encoding="utf-8")
    write_backbone(Path("backbone"))
    config = BertConfig.from_pretrained("backbone")
    config.update({"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 256})
    BertForPreTraining(config).save_pretrained("backbone")
    shards = "shards build --graph graph --backbone backbone --graph-sentences 4 --questions 40 --out shards"
    for command in (COMMAND, "graph embed graph --dim 8", shards):
        main(command.split())
    succeed("pretrain", out="run", **TRAINING)
    dkplm.export("run", "model")
    succeed("pretrain", out="again", init="model", **TRAINING)
    expected = {"scores": path_scores(dkplm.load("model")), "loss": read_rows(Path("again/metrics.jsonl"))[0]["loss"]}
    Path("expected.json").write_text(json.dumps(expected))
    with tarfile.open(archive, "x:xz") as tar:
        for name in ("graph", "shards", "model", "expected.json"):
            tar.add(name, filter=lambda one: None if one.name.startswith("graph/linker-cache") else one)


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        store(target)
