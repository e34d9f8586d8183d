"""Stores a finished and a stopped fine-tuning run of two tasks, with release 0.2.0 on the path.

python tests/released/make_finetuning.py tests/released/finetuning-1.tar.xz
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from transformers import BertConfig, BertForPreTraining

import dkplm
from dkplm.api.sample import write_backbone, write_sample
from dkplm.cli.main import main

FACTS = [("Lyon", "France", "in"), ("Osaka", "Japan", "in"), ("Lima", "Kenya", "Other")]
CLASSIFY = "text,category,sentiment\n" + "".join(f"{a} {'or ' * 20}{b},{label},x\n" for a, b, label in FACTS)
RELATION = [
    {"text": f"{a} or {b}", "spans": [[0, len(a)], [len(a) + 4, len(a + b) + 4]], "label": label}
    for a, b, label in FACTS
]
OPTIONS = "--init backbone --graph graph --steps 4 --batch-size 2 --lr 1e-2 --max-length 16 --dropout 0"


def store(archive):
    write_sample(Path("input"))
    write_backbone(Path("backbone"))
    config = BertConfig.from_pretrained("backbone")
    config.update({"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "max_position_embeddings": 64})
    BertForPreTraining(config).save_pretrained("backbone")
    main(["graph", "build", "input/triples.tsv", "--labels", "input/labels.tsv", "--out", "graph"])
    main(["graph", "embed", "graph", "--dim", "8"])
    Path("classify.txt").write_text(CLASSIFY)
    Path("relation.txt").write_text("".join(json.dumps(row) + "\n" for row in RELATION))
    kept = ["graph", "backbone"]
    for task in ("classify", "relation"):
        for out, stop in ((f"{task}-finished", ""), (f"{task}-stopped", "--max-minutes 0")):
            command = f"finetune --task {task} --train {task}.txt --out {out} {OPTIONS} {stop}"
            subprocess.run([sys.executable, "-m", "dkplm", *command.split()], check=True)
        model = dkplm.load(f"{task}-finished")
        Path(f"{task}.json").write_text(json.dumps(list(model.predict_rows(model.parts.task.read(f"{task}.txt")))))
        kept += [f"{task}{end}" for end in (".txt", ".json", "-finished", "-stopped")]
    with tarfile.open(archive, "x:xz") as tar:
        for name in kept:
            tar.add(
                name, filter=lambda file: None if "linker-cache" in file.name or file.name.endswith(".py") else file
            )


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        store(target)
