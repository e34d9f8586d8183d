"""Stores one of everything that users keep, with the installed release's own commands.

    python tests/released/make.py tests/released/formats-2.tar.xz

Run it once when a format gets a new version, and never again for that archive.
"""

import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from transformers import BertConfig, BertForPreTraining

import dkplm
from dkplm.demo.sample import write_backbone, write_sample

COMMANDS = [
    "graph build input/triples.tsv --labels input/labels.tsv --linker-profile narrow --out graph",
    "graph embed graph --dim 8",
    "link learnt.jsonl --graph graph --learn",
    "shards build corpus.jsonl --graph graph --backbone backbone --max-length 64 --valid-share 0.2 --out shards",
    "pretrain --shards shards --summary relations --steps 2 --batch-size 4 --precision fp32 --out run",
    "finetune --task typing --init run --train input/train.jsonl --epochs 2 --lr 1e-2 --precision fp32 --out model",
    "compare --task typing --init model --train rows.jsonl --test rows.jsonl --steps 2 --seeds 2 --out comparison",
]


def kept_member(member):
    """Leaves out the linker's cache, and the scripts that DeepSpeed copies beside its checkpoints."""
    return None if "linker-cache" in member.name or member.name.endswith(".py") else member


def main(archive):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_sample(folder / "input")
        write_backbone(folder / "backbone")
        config = BertConfig.from_pretrained(folder / "backbone")
        config.update({"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 64})
        BertForPreTraining(config).save_pretrained(folder / "backbone")
        (folder / "corpus.jsonl").write_text("".join((folder / "input/corpus.jsonl").open().readlines()[:30]))
        nickname = {"text": "Bigtown", "mentions": [{"start": 0, "end": 7, "entity": "paris"}]}
        (folder / "learnt.jsonl").write_text(json.dumps(nickname) + "\n")
        (folder / "rows.jsonl").write_text("".join((folder / "input/train.jsonl").open().readlines()[::32]))
        for command in COMMANDS:
            subprocess.run([sys.executable, "-m", "dkplm", *command.split()], cwd=folder, check=True)

        rows = [json.loads(line) for line in (folder / "input/test.jsonl").open()][::40]
        predictions = dkplm.load(folder / "model").predict_many(rows)
        (folder / "predictions.json").write_text(json.dumps(list(zip(rows, predictions, strict=True))))
        with tarfile.open(archive, "x:xz") as tar:
            for kept in ("graph", "shards", "run", "model", "predictions.json", "rows.jsonl", "comparison"):
                tar.add(folder / kept, kept, filter=kept_member)


if __name__ == "__main__":
    main(sys.argv[1])
