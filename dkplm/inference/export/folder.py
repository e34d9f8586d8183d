"""Writes a model's folder for others to use. For ONNX, it checks the export and chooses its precision."""

import logging
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

import numpy as np
from torch import Tensor

from dkplm.batching.tables import table_arrays
from dkplm.core.atomic import new_folder, refuse_existing
from dkplm.core.errors import DkplmError, StrPath
from dkplm.core.precision import ExportPrecision
from dkplm.data.files import check_readable
from dkplm.graph.store import Graph
from dkplm.inference.export.probes import Probes
from dkplm.inference.export.tracing import trace
from dkplm.inference.export.weights import is_quantised, overflow_graph, write_graphs
from dkplm.inference.loading import build_trained
from dkplm.inference.onnx_network import KEYS, OVERFLOW, OnnxNetwork
from dkplm.inference.predictor import Predictor
from dkplm.linker.index.anchors import count_folders
from dkplm.linker.stored import carry_index
from dkplm.saved.files import GRAPH_FOLDER, ONNX, WEIGHTS_FILE, write_manifest
from dkplm.storage.model_folder import CARD_FILE, METRICS_FILE
from dkplm.storage.source import ModelSource
from dkplm.tasks import passes

logger = logging.getLogger(__name__)

TOLERANCE = 1e-3
"""The most that an output in fp32 may differ from the model's, as a share of the largest."""
MOST_LOSS = 0.005
"""Of the task's main score on dev rows, in int8."""
FEWEST_ROWS = round(3 / MOST_LOSS)
"""By the rule of three, fewer dev rows could show no loss where there is more than that."""
MOST_NOISE = 0.05
"""Of the outputs' spread on probes, in int8. `benchmarks.prediction int8` sets this beside the loss on dev rows."""
DECIDING = {"task": "predictions", "ask": "questions", "pair": "extraction"}


def _keys(model: Any) -> list[Tensor]:
    return [model.encoder.relation_keys(model.encoder.embeddings.word.weight)]


def _trace_all(original: Predictor, probes: Probes) -> dict[str, Any]:
    model, constants = original.model, dict[str, Any]()
    if original.graph and original.vectors:
        tables = table_arrays(original.vectors, original.graph, original.tokenizer)
        constants = {"tables": tables, KEYS: _keys(model)[0].numpy()}
    graphs = {
        name: trace(model, function, probes.to_trace(name) | constants)
        for name, function in passes.passes_of(model).items()
    }
    if any(one.name == KEYS for traced in graphs.values() for one in traced.graph.input):
        graphs[KEYS] = trace(model, _keys, {"tables": constants["tables"]})
    return graphs


def _check(original: Predictor, network: OnnxNetwork, probes: Probes, names: Iterable[str], share: float) -> None:
    for name in names:
        for case, inputs in probes.to_check(name).items():
            for wanted, found in zip(original.network.run(name, inputs), network.run(name, inputs), strict=True):
                limit = share * np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-3)
                if wanted.shape != found.shape or not np.allclose(found, wanted, rtol=0, atol=limit):
                    raise DkplmError(
                        f"{original.name}: its ONNX export gives other results than the model, in the pass {name!r} "
                        f"on {case}. Use the model without --onnx."
                    )


def _noise(exact: OnnxNetwork, rounded: OnnxNetwork, name: str, probes: Probes) -> float:
    """The error of a pass, as a share of how much its outputs vary between rows."""
    batches = probes.to_measure(name)

    def outputs(network: OnnxNetwork) -> np.ndarray:
        found = [network.run(name, inputs)[0] for inputs in batches]
        rows = np.concatenate([one.reshape(-1, one.shape[-1]) for one in found], dtype=float)
        # Most of a question's steps are never likely, and their logits do not matter.
        return np.exp(rows) if name == "ask" else rows[np.isfinite(rows).all(1)]

    wanted = outputs(exact)
    return float(np.sqrt(np.mean((outputs(rounded) - wanted) ** 2) / max(wanted.var(0).mean(), 1e-30)))


def _score(network: OnnxNetwork, name: str, dev: StrPath) -> tuple[float, int]:
    """The main score, and the number of rows."""
    loaded = Predictor(network, name)
    scores = loaded.evaluate(dev, keep_asked_facts=True)
    return scores[(loaded.task if loaded.config.task else loaded.asking).main_score], scores["data"]["rows"]


def _measure(exact: OnnxNetwork, rounded: OnnxNetwork, probes: Probes, dev: StrPath | None) -> dict[str, Any]:
    """What int8 does to each pass that makes decisions. No score would cover the others, such as `embed`'s."""
    measured: dict[str, Any] = {}
    for name in [name for name in DECIDING if name in exact.passes]:
        noise = _noise(exact, rounded, name, probes)
        own = measured[name] = {"noise": noise, "is_safe": probes.are_sentences and noise <= MOST_NOISE}
        found = f"outputs on made-up text move by {noise:.1%} of their spread"
        if dev and name != "pair":
            (before, rows), (after, _) = (_score(network, probes.loaded.name, dev) for network in (exact, rounded))
            is_safe = before - after <= MOST_LOSS + 1e-9 and (rows >= FEWEST_ROWS or own["is_safe"])
            own |= {"fp32": before, "int8": after, "is_safe": is_safe}
            too_few = f", but it takes {FEWEST_ROWS} rows to rule out a loss, and {found}" * (rows < FEWEST_ROWS)
            found = f"the score on {rows:,} dev rows goes from {before:.2%} to {after:.2%}{too_few}"
        logger.info("For %s in int8, %s.", DECIDING[name], found)
    return measured


def _convert(original: Predictor, folder: Path, precision: ExportPrecision, dev: StrPath | None) -> None:
    """`folder` holds the model as it is saved for PyTorch."""
    probes = Probes(original)
    graphs = _trace_all(original, probes)
    weights = {f"model.{name}": tensor.numpy() for name, tensor in original.model.state_dict().items()}
    int8, measured = list[str](), dict[str, Any]()

    def write(int8: list[str]) -> OnnxNetwork:
        write_graphs(folder, graphs, weights, int8)
        ONNX.write(folder, {"graphs": list(graphs), "int8": int8, "measured": measured})
        return OnnxNetwork(folder, original.config, original.tokenizer, original.graph, original.vectors)

    (folder / WEIGHTS_FILE).unlink()
    exact = write([])
    _check(original, exact, probes, exact.passes, TOLERANCE)
    if precision != "fp32" and any(is_quantised(*item) for item in weights.items()):
        graphs[OVERFLOW] = overflow_graph()
        measured = _measure(exact, write(sorted(exact.passes)), probes, dev)
        int8 = sorted(exact.passes) if precision == "int8" else [name for name in measured if measured[name]["is_safe"]]
        # Its noise is measured already. This finds a shape that it cannot take.
        _check(original, write(int8), probes, int8, 1)
    uses = "int8" if int8 else "fp32"
    if int8 and precision == "auto":
        uses = f"int8 for {' and '.join(DECIDING[name] for name in int8)}, and otherwise in fp32"
    logger.info("The export matches the model, and runs in %s.", uses)
    if measured and not (int8 or dev):
        logger.info("For int8, give %d labelled rows or more with --dev, or pass --precision int8.", FEWEST_ROWS)
    scores = " The scores above are the original's." * (folder / METRICS_FILE).exists()
    # Pipelines and fine-tuning need PyTorch's weights.
    card = re.sub(
        r"(?m)^(pipeline_tag: .*|```sh\ndkplm finetune .*\n```\n)\n", "", (folder / CARD_FILE).read_text("utf-8")
    )
    card += f"\n## ONNX\n\nThis export runs on ONNX Runtime, in {uses}. It cannot be trained.{scores}\n"
    (folder / CARD_FILE).write_text(card, "utf-8")
    write_manifest(folder, without=(CARD_FILE, METRICS_FILE))
    if original.graph:
        # Otherwise the first text would wait for it.
        carry_index(original.graph, Graph(folder / GRAPH_FOLDER))


def export(
    model: StrPath,
    out: StrPath,
    *,
    graph: StrPath | None = None,
    learnt_names: bool = False,
    onnx: bool = False,
    precision: ExportPrecision = "auto",
    dev: StrPath | None = None,
    **hub: Any,
) -> None:
    """Writes a model, or a run's newest whole checkpoint, with its tokenizer, its graph and a model card.

    An export is for sharing, so it holds what the linker learnt from a corpus only with `learnt_names`. The next
    three arguments are the flags of `dkplm export`, and `hub` is as for `load`.
    """
    refuse_existing(out)
    if precision not in get_args(ExportPrecision):
        raise DkplmError(f"The precision {precision!r} is unknown. Use auto, fp32 or int8.")
    if (dev or precision == "int8") and (not onnx or precision == "fp32"):
        raise DkplmError("--dev and --precision int8 are for an export with --onnx that may be in int8.")
    if dev:
        check_readable(dev)
    source = ModelSource.load_trained(str(model), **hub)
    loaded = Predictor(build_trained(source, graph).eval(), source.name)
    if dev and not {"task", "ask"} & set(loaded.network.passes):
        raise DkplmError(f"{source.name}: has no task and answers no questions, so it has no score. Leave out --dev.")
    with new_folder(out) as folder:
        # The scores were measured with the model's own graph, and its own links.
        links_alike = learnt_names or not (loaded.graph and count_folders(loaded.graph))
        if graph is None and links_alike and (source.folder / METRICS_FILE).exists():
            shutil.copyfile(source.folder / METRICS_FILE, folder / METRICS_FILE)
        loaded.write(folder, learnt_names=learnt_names)
        if onnx:
            _convert(loaded, folder, precision, dev)
