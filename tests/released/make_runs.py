"""Stores work that was interrupted, beside what the same command gave unbroken, with release 0.3.0 on the path.

python tests/released/make_runs.py tests/released/runs-2.tar.xz
"""

import json
import os
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

from transformers import BertConfig, BertForPreTraining

import dkplm
from dkplm.cli.main import main
from dkplm.demo.sample import write_backbone, write_sample
from dkplm.graph.store import Graph
from dkplm.text.linker import linker_fingerprint
from tests.launch import Launch, succeed
from tests.world import read_rows, write_rows

PLACES = [("Lyon", "France", "country"), ("Osaka", "Japanese", "language"), ("Lima", "Kenya", "Other")] * 2
TASKS = {
    "classify": [{"text": f"{a} {'or ' * 20 * (at % 2)}{b}", "label": c} for at, (a, b, c) in enumerate(PLACES)],
    "score": [{"text": a, "text_pair": b, "label": at + 0.5} for at, (a, b, _) in enumerate(PLACES)],
    "typing": [{"text": f"{a} is far.", "spans": [[0, len(a)]], "labels": [c]} for a, _, c in PLACES],
    "relation": [
        {"text": f"{a} or {b}", "spans": [[0, len(a)], [len(a) + 4, len(a + b) + 4]], "label": c} for a, b, c in PLACES
    ],
    "tag": [{"tokens": [a, "and", "South", "America"], "tags": [f"B-{c}", "O", "B-x", "I-x"]} for a, _, c in PLACES],
    "qa": [
        {"question": f"Where is {a}?", "context": f"In {b} now.", "answers": [{"text": b, "answer_start": 3}]}
        for a, b, _ in PLACES
    ],
}
TRAINING = {"graph": "graph", "steps": 4, "lr": 1e-2, "dropout": 0, "log_every": 1}
SHARDS = "--graph graph --backbone backbone --max-length 64 --valid-share 0.2 --shard-size 0.002 --graph-sentences 16"


def store(archive):
    write_sample(Path("input"))
    write_backbone(Path("backbone"))
    config = BertConfig.from_pretrained("backbone")
    config.update({"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 64})
    BertForPreTraining(config).save_pretrained("backbone")
    graph = "graph build input/triples.tsv --labels input/labels.tsv --linker-profile broad --out graph"
    for command in (graph, "graph embed graph --dim 8"):
        main(command.split())

    rows = read_rows(Path("input/corpus.jsonl"))[:30]
    rows = [row if at % 2 else {"text": row["text"]} for at, row in enumerate(rows)]
    write_rows(Path("corpus.jsonl"), [*rows, {"text": None}])
    with suppress(SystemExit):
        main(f"shards build corpus.jsonl {SHARDS} --out shards-stopped".split())
    write_rows(Path("corpus.jsonl"), rows)
    main(f"shards build corpus.jsonl {SHARDS} --out shards".split())

    # With a validation before its first step, the run would stop there, and have no checkpoint.
    options = {"shards": "shards", "backbone": "backbone", "batch_size": 8, "valid_samples": 0}
    commands = {"pretrain": ("pretrain", TRAINING | options)}
    for name, rows in TASKS.items():
        train = write_rows(Path(f"{name}.jsonl"), rows).name
        # Relation rows whose facts pre-training saw cannot be scored.
        dev = None if name == "relation" else train
        options = {"task": name.replace("score", "classify"), "train": train, "dev": dev, "init": "pretrained"}
        commands[name] = "finetune", TRAINING | options | {"batch_size": 2, "max_length": 32}
    commands["compare"] = "compare", commands["typing"][1] | {"seeds": 2}
    for name, (command, options) in commands.items():
        succeed(command, out=name, **options)
        Launch(command, out=f"{name}-stopped", max_minutes=0, **options).wait()
        if name == "pretrain":
            dkplm.export(name, "pretrained")

    model, text = dkplm.load("pretrained"), "Lyon is a city in [MASK]."
    expected = {
        "commands": commands,
        "shard_options": SHARDS,
        "linker": linker_fingerprint(Graph("graph")),
        "text": text,
        "fill": {answer["entity"]: answer["probability"] for answer in model.fill(text)},
        "states": model.embed(text).tokens.tolist(),
        "predictions": {name: dkplm.load(name).predict_many(f"{name}.jsonl") for name in TASKS},
    }
    Path("expected.json").write_text(json.dumps(expected))
    # The report is all that a test reads of the finished comparison.
    left_out = ("linker-cache", "input", "compare/graph", "compare/none", "compare/shuffled", "pretrain/checkpoints")

    def kept(file):
        return None if any(part in file.name for part in left_out) or file.name.endswith(".py") else file

    with tarfile.open(archive, "x:xz") as tar:
        for path in sorted(Path().iterdir()):
            tar.add(path, filter=kept)


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        store(target)
