"""Times prediction on one CPU thread beside stock transformers, and compares the labels of bf16 with those of fp32.

python -m benchmarks.prediction speed|agreement MODEL ROWS
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
import tyro
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import dkplm
from benchmarks.tables import report
from dkplm.cli.flags import joined
from dkplm.core.atomic import write_json
from dkplm.core.precision import Precision, choose_dtype
from dkplm.data.files import read_json
from dkplm.model.backbones.loading import quietly

Row = dict[str, Any]
PRECISIONS: tuple[Precision, ...] = ("bf16", "fp32")
SINGLE_ROWS, STOCK_BATCH = 50, 32

STOCK_COMMAND = """
import sys, torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer
backbone, text, dtype = sys.argv[1:]
model = AutoModelForSequenceClassification.from_pretrained(backbone, dtype=dtype)
with torch.no_grad():
    print(model(**AutoTokenizer.from_pretrained(backbone)(text, return_tensors="pt")).logits.softmax(1).tolist())
"""


def _seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def _command_seconds(*arguments: object) -> float:
    """The CPU time of a new Python process, from its imports to its exit. It is the median of three."""

    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    def once() -> float:
        before, environment = spent(), os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
        subprocess.run([sys.executable, *map(str, arguments)], env=environment, check=True, capture_output=True)
        return spent() - before

    return median(once() for _ in range(3))


def _stock(backbone: str, labels: int, dtype: torch.dtype) -> Callable[[list[Row]], object]:
    """The backbone with a new head. It sorts the rows by length, so that its batches have little padding."""
    with quietly():
        tokenizer = AutoTokenizer.from_pretrained(backbone)
        model = AutoModelForSequenceClassification.from_pretrained(backbone, num_labels=labels, dtype=dtype).eval()

    @torch.inference_mode()
    def predict(rows: list[Row]) -> object:
        ids = sorted(tokenizer([row["text"] for row in rows], truncation=True)["input_ids"], key=len)
        batches = (ids[start : start + STOCK_BATCH] for start in range(0, len(ids), STOCK_BATCH))
        padded = (tokenizer.pad({"input_ids": batch}, return_tensors="pt") for batch in batches)
        return [model(**batch).logits.float().softmax(1).tolist() for batch in padded]

    return predict


def time_prediction(model: Path, rows: list[Row], precision: Precision) -> list[Row]:
    ours, dtype = dkplm.load(model, device="cpu", precision=precision), choose_dtype(precision, torch.device("cpu"))
    backbone = ours.config.backbone
    sides = (ours.predict_many, _stock(backbone, len(ours.config.id2label or ()), dtype))
    with tempfile.TemporaryDirectory() as folder:
        write_json(Path(folder, "row.json"), rows[:1])
        commands = (
            ("-m", "dkplm", "predict", model, Path(folder, "row.json"), "--precision", precision),
            ("-c", STOCK_COMMAND, backbone, rows[0]["text"], str(dtype).removeprefix("torch.")),
        )
        times = {
            "One sentence, ms": [
                1e3 * median(_seconds(partial(predict, [row])) for row in rows[:SINGLE_ROWS]) for predict in sides
            ],
            f"{len(rows):,} rows, s": [_seconds(partial(predict, rows)) for predict in sides],
            "One sentence in a new process, s": [_command_seconds(*command) for command in commands],
        }
    return [
        {"Input": name, "Precision": precision, "DKPLM": own, "Stock": stock, "Times stock's speed": stock / own}
        for name, (own, stock) in times.items()
    ]


def speed(model: Path, rows: Path, /, count: int = 1000, save: bool = False) -> None:
    """Times a model beside its backbone.

    Args:
        model: A fine-tuned model that classifies a text or its spans.
        rows: A JSON list of rows for it, each with a `text`.
        count: How many of them make the large input.
        save: Store the table in benchmarks/results/.
    """
    records = read_json(rows)
    records = records[:: max(1, len(records) // count)][:count]
    table = [row for precision in PRECISIONS for row in time_prediction(model, records, precision)]
    formats = {"Times stock's speed": "{:.2f}"}
    report("prediction-speed", table, formats, save=save, threads=1)


def agreement(model: Path, files: list[Path], /, save: bool = False) -> None:
    """Counts the rows whose label is the same in bf16 and in fp32.

    Args:
        model: A fine-tuned model that gives each row one label.
        files: Rows in any layout of its task.
        save: Store the table in benchmarks/results/.
    """
    predictors = [dkplm.load(model, precision=precision) for precision in PRECISIONS]
    table = []
    for file in files:
        rows = list(predictors[0].task.read(file))
        fast, exact = ([found["label"] for found in predictor.predict_rows(rows)] for predictor in predictors)
        changed = sum(one != other for one, other in zip(fast, exact, strict=True))
        table.append({"File": f"`{file.name}`", "Rows": len(rows), "Changed": changed, "Same": 1 - changed / len(rows)})
    report("prediction-agreement", table, {"Same": "{:.2%}"}, save=save, backbone=predictors[0].config.backbone)


if __name__ == "__main__":
    torch.set_num_threads(1)
    tyro.extras.subcommand_cli_from_dict(
        {"speed": speed, "agreement": agreement}, args=joined(sys.argv[1:], speed, agreement)
    )
