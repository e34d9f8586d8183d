"""Times prediction on one CPU thread beside stock transformers, and scores ONNX exports in int8 and in fp32.

python -m benchmarks.prediction speed RELATION_MODEL METAQA_MODEL DATA WORK
python -m benchmarks.prediction int8 WORK MODEL DEV [MODEL DEV ...]
"""

import compileall
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
import tyro
from tokenizers import Tokenizer
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import dkplm
from benchmarks.quality.peers import spell_facts
from benchmarks.quality.question_sets import metaqa, sample
from benchmarks.tables import ROOT, report
from dkplm.cli.flags import joined
from dkplm.core.atomic import write_json
from dkplm.core.logits import softmax
from dkplm.data.files import read_json
from dkplm.graph.store import Graph
from dkplm.model.backbones.loading import quietly

Row = dict[str, Any]
Side = Callable[[Any], object]
ROUNDS = 5
STOCK_BATCH, ONNX_BATCH = 32, 8
"""The rows in a batch of each peer, which sorts them by length."""

STOCK_COMMAND = """
import sys, torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer
backbone, text = sys.argv[1:]
model = AutoModelForSequenceClassification.from_pretrained(backbone, dtype="bfloat16")
with torch.no_grad():
    print(model(**AutoTokenizer.from_pretrained(backbone)(text, return_tensors="pt")).logits.softmax(1).tolist())
"""


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def median_seconds(sides: Sequence[Side], inputs: Sequence[Any], rounds: int = ROUNDS) -> list[float]:
    """Each side's CPU seconds for an input. The sides take turns, after the first input has warmed them up."""
    seconds: list[list[float]] = [[] for _ in sides]
    for turn in range(rounds):
        for side, own in zip(sides, seconds, strict=True):
            for one in [inputs[0]] * (not turn) + list(inputs[1:][turn::rounds]):
                start = _cpu_seconds()
                side(one)
                own.append(_cpu_seconds() - start)
    return [median(own[1:]) for own in seconds]


def _python(*arguments: object) -> Side:
    variables = {"PYTHONPATH": f"{ROOT}:{ROOT / 'kernels'}", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, *map(str, arguments)]
    return lambda _: subprocess.run(command, env=os.environ | variables, check=True, capture_output=True)


def _backbone(backbone: str, **options: Any) -> Any:
    with quietly():
        return AutoModelForSequenceClassification.from_pretrained(backbone, num_labels=80, **options).eval()


def _stock(backbone: str) -> Side:
    tokenizer, model = AutoTokenizer.from_pretrained(backbone), _backbone(backbone, dtype=torch.bfloat16)

    @torch.inference_mode()
    def predict(rows: list[Row]) -> object:
        ids = sorted(tokenizer([row["text"] for row in rows], truncation=True)["input_ids"], key=len)
        batches = (ids[start : start + STOCK_BATCH] for start in range(0, len(ids), STOCK_BATCH))
        padded = (tokenizer.pad({"input_ids": batch}, return_tensors="pt") for batch in batches)
        return [model(**batch).logits.float().softmax(1).tolist() for batch in padded]

    return predict


def _stock_with_facts(backbone: str, graph: Graph, work: Path) -> Side:
    """On ONNX Runtime, with its own dynamic quantisation, and with each entity's facts written after the text."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    names, ids = ["input_ids", "attention_mask"], torch.ones(2, 8, dtype=torch.int64)
    if not (file := work / "stock-int8.onnx").exists():
        model, axes = _backbone(backbone, attn_implementation="eager"), {name: [0, 1] for name in names}
        torch.onnx.export(
            model, (ids, ids.tril(4)), work / "stock.onnx", input_names=names, dynamic_axes=axes, dynamo=False
        )
        quantize_dynamic(work / "stock.onnx", file, op_types_to_quantize=["MatMul"])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, tokenizer = onnxruntime.InferenceSession(file, options), Tokenizer.from_pretrained(backbone)
    tokenizer.no_padding()
    tokenizer.no_truncation()

    def predict(rows: list[Row]) -> object:
        facts = (
            " # ".join(spell_facts(graph, at) for at in graph.find([one[0] for one in row["ents"]])) for row in rows
        )
        encoded = tokenizer.encode_batch_fast(list(zip((row["text"] for row in rows), facts, strict=True)))
        texts, found = sorted((one.ids for one in encoded), key=len), []
        for batch in (texts[start : start + ONNX_BATCH] for start in range(0, len(texts), ONNX_BATCH)):
            ids = np.array([one + [0] * (len(batch[-1]) - len(one)) for one in batch])
            found += softmax(session.run(None, {"input_ids": ids, "attention_mask": np.sign(ids)})[0]).tolist()
        return found

    return predict


def _exported(model: Path, work: Path, **options: Any) -> Path:
    if not (out := work / model.name).exists():
        dkplm.export(model, out, onnx=True, **options)
    return out


def speed(relations: Path, asker: Path, data: Path, work: Path, /, save: bool = False) -> None:
    """Times both runtimes and their peers, from text to the result.

    Args:
        relations: A classifier of FewRel's relations.
        asker: A model that was taught MetaQA's graph.
        data: The folder of public data sets.
        work: A folder for the exports, which are made with the defaults.
        save: Store the table in benchmarks/results/.
    """
    exports = [_exported(model, work) for model in (relations, asker)]
    models = [dkplm.load(model, device="cpu") for model in (exports[0], relations, exports[1], asker)]
    backbone, rows = models[0].config.backbone, read_json(data / "fewrel-ernie-layout/dev.json")
    stock, with_facts = _stock(backbone), _stock_with_facts(backbone, models[0].graph_of_facts(), work)
    ours, many = [model.predict_many for model in models[:2]], [rows[at : at + 200] for at in range(0, 800, 200)]
    bare = [{"text": row["text"], "spans": [one[1:3] for one in row["ents"]]} for row in rows[:201]]
    questions = [row["question"] for hops in (1, 2, 3) for row in sample(metaqa(data, hops, "dev"), 67)]
    write_json(row := work / "row.json", rows[:1])
    # An installed package has its bytecode.
    for package in ("dkplm", "kernels"):
        compileall.compile_dir(ROOT / package, quiet=1)
    predict = [_python("-m", "dkplm", "predict", model, row) for model in (exports[0], relations)]
    ask = [_python("-m", "dkplm", "ask", model, questions[0]) for model in (exports[1], asker)]
    starts = median_seconds([*predict, _python("-c", STOCK_COMMAND, backbone, rows[0]["text"]), *ask], range(4), 3)
    in_ms = {
        "One row": median_seconds([*ours, stock, with_facts], [[row] for row in rows[:201]]),
        "One row, with linking": median_seconds([*ours, stock], [[row] for row in bare]),
        "A row among 200": [one / 200 for one in median_seconds([*ours, stock, with_facts], many, 3)],
        "One `ask`": median_seconds([model.ask for model in models[2:]], questions),
        "`dkplm predict`, cold": starts[:3],
        "`dkplm ask`, cold": starts[3:],
    }
    columns = "ONNX", "PyTorch", "Stock", "Stock in int8, with facts"
    table = [
        {"CPU ms": name} | {column: 1e3 * one for column, one in zip(columns, seconds, strict=False)}
        for name, seconds in in_ms.items()
    ]
    report("prediction-speed", table, save=save, threads=1, backbone=backbone)


def int8(work: Path, pairs: list[Path], /, save: bool = False) -> None:
    """Scores each model's export in both precisions, beside the noise that chooses one where there are no dev rows.

    Args:
        work: A folder for the exports.
        pairs: Each model, and then its dev file.
        save: Store the table in benchmarks/results/.
    """
    table = []
    for model, dev in zip(pairs[::2], pairs[1::2], strict=True):
        measured = read_json(_exported(model, work, dev=dev) / "onnx.json")["measured"]
        task = read_json(model / "config.json")["task"]
        own, name = (measured["task"], task["options"]["task"]) if "task" in measured else (measured["ask"], "ask")
        table.append({"Task": f"`{name}`", "fp32": 100 * own["fp32"], "int8": 100 * own["int8"], "Noise": own["noise"]})
    formats = {"fp32": "{:.2f}", "int8": "{:.2f}", "Noise": "{:.1%}"}
    report("prediction-int8", table, formats, save=save, files=[dev.name for dev in pairs[1::2]])


if __name__ == "__main__":
    # Stock would otherwise share our smaller caches of kernels. These are its own defaults.
    os.environ |= {"OMP_NUM_THREADS": "1", "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "1024", "LRU_CACHE_CAPACITY": "1024"}
    torch.set_num_threads(1)
    tyro.extras.subcommand_cli_from_dict({"speed": speed, "int8": int8}, args=joined(sys.argv[1:], speed, int8))
