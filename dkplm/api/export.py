"""Turns a run or a model into a folder that needs nothing else."""

import shutil

from dkplm.api.predictor import load
from dkplm.core.atomic import new_folder, refuse_existing
from dkplm.core.errors import StrPath
from dkplm.storage.model_folder import METRICS_FILE, write_model


def export(model: StrPath, out: StrPath, *, graph: StrPath | None = None) -> None:
    """Writes a model, or a run's newest whole checkpoint, in fp32, with its tokenizer, its graph and a model card."""
    refuse_existing(out)
    loaded = load(model, graph=graph, device="cpu", precision="fp32")
    with new_folder(out) as folder:
        # The scores were measured with the model's own graph.
        if graph is None and (loaded.folder / METRICS_FILE).exists():
            shutil.copyfile(loaded.folder / METRICS_FILE, folder / METRICS_FILE)
        write_model(loaded.model, folder)
