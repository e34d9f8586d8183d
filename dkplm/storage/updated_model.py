"""Copies a saved model with another graph in the same vector space. Its weights are not loaded."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path

from dkplm.core.atomic import write_json
from dkplm.core.errors import DkplmError
from dkplm.data.files import read_json
from dkplm.graph.store import Graph
from dkplm.linker.stored import linking_inputs
from dkplm.saved.files import CONFIG_FILE, GRAPH_FOLDER, MANIFEST, fetch_model, opening, remove_paths, write_manifest
from dkplm.saved.settings import Settings
from dkplm.storage.graph_link import read_config
from dkplm.storage.model_folder import CARD_FILE
from dkplm.storage.run_folder import RunFolder


def write_updated_model(name: str, out: Path, update: Callable[[Graph, Path], Graph]) -> None:
    """`update` writes the new graph from the model's own."""
    if not Path(name).exists() or (Path(name, CONFIG_FILE).exists() and not RunFolder(Path(name)).is_unfinished()):
        with opening(name):
            folder = fetch_model(name)
    else:
        folder = Path(name)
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
