"""Writes a finished model: all that `save_pretrained` writes, and a model card."""

from pathlib import Path

from torch import Tensor

from dkplm.core.atomic import staged
from dkplm.data.files import read_json
from dkplm.model.encoder import DkplmPreTrainedModel
from dkplm.storage.model_card import model_card

METRICS_FILE = "metrics.json"


def write_model(
    model: DkplmPreTrainedModel, folder: Path, weights: dict[str, Tensor] | None, pipeline: str | None
) -> None:
    """`weights` stand in for the model's own, which under DeepSpeed may be in bf16 or spread over ranks.

    The card shows the scores that the folder holds, and any `pipeline` that serves plain text. The weights are the
    last file to appear, so a folder that has them is complete.
    """
    metrics = read_json(folder / METRICS_FILE) if (folder / METRICS_FILE).exists() else {}
    card = model_card(model.config, model.resources.graph if model.resources else None, metrics, pipeline)
    with staged(folder / "README.md") as stage:
        stage.write_text(card, encoding="utf-8")
    model.save_pretrained(folder, state_dict=weights)
