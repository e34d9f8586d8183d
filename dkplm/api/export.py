"""Turns a run into a model folder."""

from pathlib import Path

from dkplm.api.predictor import load
from dkplm.core.atomic import new_folder, refuse_existing
from dkplm.core.errors import StrPath
from dkplm.storage.graph_link import remember_graph
from dkplm.storage.model_folder import write_model


def export(run: StrPath, out: StrPath, *, graph: StrPath | None = None) -> None:
    """The run's newest whole checkpoint, in fp32, with its tokenizer and its graph's vectors."""
    refuse_existing(out)
    loaded = load(run, graph=graph, device="cpu", precision="fp32")
    if loaded.graph:
        remember_graph(loaded.config, loaded.graph, Path(out))
    with new_folder(out) as folder:
        write_model(loaded.model, loaded.tokenizer, folder)
