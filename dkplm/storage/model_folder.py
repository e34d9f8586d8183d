"""Writes a finished model, with a card in the Hugging Face Hub's layout, and copies one with another graph."""

import json
import re
import shutil
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dkplm.core.atomic import write_json, write_text
from dkplm.core.errors import DkplmError
from dkplm.data.files import read_json
from dkplm.graph.store import Graph
from dkplm.linker.stored import describe_linker, linking_inputs
from dkplm.saved.files import CONFIG_FILE, GRAPH_FOLDER, MANIFEST, remove_paths, write_manifest
from dkplm.saved.settings import Settings
from dkplm.storage.origin import local_folder, read_config
from dkplm.storage.run_folder import RunFolder

if TYPE_CHECKING:
    from torch import Tensor

    from dkplm.model.encoder import DkplmPreTrainedModel

METRICS_FILE, CARD_FILE = "metrics.json", "README.md"
SHOWN_LABELS = 30
USES = {
    "ask": ('dkplm ask MODEL "QUESTION"', 'print(model.ask("QUESTION"))'),
    "predict": (
        "dkplm predict MODEL rows.jsonl",
        "print(model.predict_many(rows))  # texts, or dicts in the task's layout",
    ),
    "embed": (
        "dkplm finetune --init MODEL --task classify --train train.csv --out new",
        'print(model.embed("Some text.").tokens.shape)',
    ),
}


def _code(value: object) -> str:
    """A user's text as a Markdown code span, which no character of the text can end or add markup to."""
    text = json.dumps(str(value), ensure_ascii=False)[1:-1]
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _facts(config: Settings, graph: Graph | None, learnt_names: bool) -> list[str]:
    from dkplm.model.backbones.loading import public_name

    backbone = public_name(config.backbone)
    facts = [f"Backbone: {_code(backbone)}, {config.num_hidden_layers} layers of width {config.hidden_size}."]
    if config.task:
        facts.append(f"Task: {_code(config.task['options']['task'])}.")
        if labels := config.task["learnt"].get("labels"):
            more = f" and {len(labels) - SHOWN_LABELS:,} more" if len(labels) > SHOWN_LABELS else ""
            facts.append(f"Labels: {', '.join(map(_code, labels[:SHOWN_LABELS]))}{more}.")
    if graph is None:
        return [*facts, "Graph: none. This is a plain text model."]
    linker = describe_linker(graph)
    learnt = f", with anchors learnt from {count:,} documents" if (count := linker["learnt_documents"]) else ""
    return [
        *facts,
        f"Graph: {graph.size}, with vectors of width {config.entity_size}. It is in `graph/`.",
        f"Knowledge: {config.knowledge}, {config.subgraph_hops} hop(s), "
        f"{f'at most {config.max_neighbours}' if config.max_neighbours else 'all'} neighbours an entity.",
        f"Linker: the {linker['profile']} profile{learnt * learnt_names}.",
    ]


def _scores(metrics: dict[str, Any]) -> list[str]:
    if not (splits := [split for split in ("dev", "test") if split in metrics]):
        return []
    names = [name for name, value in metrics[splits[0]].items() if isinstance(value, float)]
    rows = [
        ["Score", *splits],
        ["---"] * (1 + len(splits)),
        *(
            [name, *(f"{metrics[split][name]:.4f}" if name in metrics[split] else "" for split in splits)]
            for name in names
        ),
    ]
    note = "These are from one run, on the files that it was given. `metrics.json` has the settings and the row counts."
    return ["## Scores", "\n".join(f"| {' | '.join(row)} |" for row in rows), note]


def _card(model: "DkplmPreTrainedModel", metrics: dict[str, Any], pipeline: str | None, learnt_names: bool) -> str:
    import yaml

    config, graph = model.config, model.resources.graph if model.resources else None
    task = config.task
    header = {"library_name": "dkplm", "tags": ["dkplm"] + ["knowledge-graph"] * bool(graph)}
    if pipeline:
        header["pipeline_tag"] = pipeline
    command, call = USES["ask" if hasattr(model, "ask_head") else "predict" if task else "embed"]
    blocks = [
        f"---\n{yaml.safe_dump(header)}---",
        f"# A {'fine-tuned' if task else 'pre-trained'} DKPLM model",
        f"DKPLM (CokeBERT) reads text together with the facts that a knowledge graph holds about its entities. "
        f"This folder has all that the model needs. It was written by dkplm {version('dkplm')}.",
        "\n".join(f"- {fact}" for fact in _facts(config, graph, learnt_names)),
        *_scores(metrics),
        "## Use",
        "`MODEL` is this folder's path, or its id on the Hub.",
        f"```sh\n{command}\n```",
        f'```python\nimport dkplm\n\nmodel = dkplm.load("MODEL")\n{call}\n```',
        "## Terms",
        "The terms of the backbone, of the training data and of the graph's sources apply to this model.",
    ]
    return "\n\n".join(blocks) + "\n"


def write_model(
    model: "DkplmPreTrainedModel",
    folder: Path,
    weights: "dict[str, Tensor] | None",
    pipeline: str | None,
    learnt_names: bool,
) -> None:
    """`weights` stand in for the model's own, which under DeepSpeed may be in bf16 or spread over ranks.

    The card shows the scores that the folder holds, and any `pipeline` that serves plain text. The weights are the
    last file to appear, so a folder that has them is complete.
    """
    metrics = read_json(folder / METRICS_FILE) if (folder / METRICS_FILE).exists() else {}
    write_text(folder / CARD_FILE, _card(model, metrics, pipeline, learnt_names))
    model.save_pretrained(folder, state_dict=weights, learnt_names=learnt_names, keep_paths=RunFolder(folder).exists())


def write_updated_model(name: str, out: Path, update: Callable[[Graph, Path], Graph]) -> None:
    """`update` writes the new graph from the model's own, in the same vector space. The weights are not loaded."""
    has_no_config = Path(name).exists() and not Path(name, CONFIG_FILE).exists()
    folder = Path(name) if has_no_config else local_folder(name)
    if not ((folder / MANIFEST.file).exists() and (folder / GRAPH_FOLDER).exists()):
        raise DkplmError(
            f"{name}: is neither a graph nor a model that holds one. For an unfinished run, or a model of format "
            "version 1, run `dkplm export` first."
        )
    graph, manifest = update(Graph(folder / GRAPH_FOLDER), out / GRAPH_FOLDER), MANIFEST.read(folder)
    for file in map(Path, (*manifest["checksums"], *manifest["editable"])):
        if file.parts[0] != GRAPH_FOLDER:
            (out / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder / file, out / file)
    config = read_config(folder, Settings)
    config.graph = {"fingerprint": graph.fingerprint, "linking": linking_inputs(graph)}
    remove_paths(config)
    graphs = {key: getattr(config, key) for key in ("graph", "pretraining_graph", "earlier_graphs")}
    write_json(out / CONFIG_FILE, read_json(folder / CONFIG_FILE) | graphs)
    write_manifest(out)
    if (folder / CARD_FILE).exists():
        # The scores were measured with the old graph.
        card = re.sub(r"(?ms)^## Scores$.*?(?=^## |\Z)", "", (folder / CARD_FILE).read_text(encoding="utf-8"))
        card = re.sub(r"[\d,]+ entities, [\d,]+ relations and [\d,]+ triples", graph.size, card, count=1)
        (out / CARD_FILE).write_text(card, encoding="utf-8")
