"""Stores an ONNX export in int8, and what it gives, with the installed release.

    python -m tests.released.make_onnx tests/released/onnx-1.tar.xz

Run it once when the export's format gets a new version, and never again for that archive.
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import torch

import dkplm
from dkplm.inference.export import weights

ROW = {"text": "Paris is far from Lyon.", "spans": [[0, 5], [18, 22]]}


def results(model):
    """Numbers from each of its graphs."""
    mentions = {"Paris": "paris", "Lyon": "lyon"}
    [first, _] = model.explain(**ROW, mentions=mentions).mentions
    return [
        model.predict(**ROW, mentions=mentions)["probability"],
        *(group.weight for group in first.choice.groups),
        *model.embed(ROW["text"], mentions=mentions).tokens[0].tolist(),
        *(one["probability"] for one in model.fill("Paris is in [MASK].", {"Paris": "paris"})),
    ]


def store(archive):
    with tarfile.open(Path(__file__).with_name("shards-2.tar.xz")) as tar:
        tar.extractall(filter="data")
    prepared = dkplm.prepare(
        "relation", init="model", train=[ROW | {"label": one} for one in "ab"], summary="relations"
    )
    with torch.no_grad():
        for parameter in prepared.model.parameters():
            parameter.normal_(std=0.5)
    prepared.save("tuned")
    # The model is tiny. Its summaries' projection is then quantised.
    weights.SMALLEST_QUANTISED = 600
    dkplm.export("tuned", "export", onnx=True, precision="int8")
    Path("expected.json").write_text(json.dumps(results(dkplm.load("export"))))
    with tarfile.open(archive, "x:xz") as tar:
        for name in ("export", "expected.json"):
            tar.add(name, filter=lambda one: None if "linker-cache" in one.name else one)


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        store(target)
