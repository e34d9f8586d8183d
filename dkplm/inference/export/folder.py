"""Writes a model's folder for others to use."""

import shutil
from typing import Any, get_args

from dkplm.core.atomic import new_folder, refuse_existing
from dkplm.core.errors import DkplmError, StrPath
from dkplm.core.precision import ExportPrecision
from dkplm.data.files import check_readable
from dkplm.inference.loading import build_trained
from dkplm.inference.predictor import Predictor
from dkplm.linker.index.anchors import count_folders
from dkplm.storage.model_folder import METRICS_FILE
from dkplm.storage.source import ModelSource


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
            from dkplm.inference.export.conversion import convert

            convert(loaded, folder, precision, dev)
