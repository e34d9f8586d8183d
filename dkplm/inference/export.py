"""Turns a run or a model into a folder that needs nothing else."""

import shutil

from dkplm.core.atomic import new_folder, refuse_existing
from dkplm.core.errors import StrPath
from dkplm.inference.loaded import build_trained
from dkplm.storage.model_folder import METRICS_FILE, write_model
from dkplm.storage.source import ModelSource


def export(model: StrPath, out: StrPath, *, graph: StrPath | None = None) -> None:
    """Writes a model, or a run's newest whole checkpoint, in fp32, with its tokenizer, its graph and a model card."""
    refuse_existing(out)
    source = ModelSource.load_trained(str(model))
    built = build_trained(source, graph)
    with new_folder(out) as folder:
        # The scores were measured with the model's own graph.
        if graph is None and (source.folder / METRICS_FILE).exists():
            shutil.copyfile(source.folder / METRICS_FILE, folder / METRICS_FILE)
        write_model(built, folder)
