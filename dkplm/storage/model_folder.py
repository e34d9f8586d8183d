"""Writes a model folder, which `from_pretrained` loads with nothing else."""

import shutil
import tempfile
from pathlib import Path

from torch import Tensor

from dkplm.core.atomic import flush
from dkplm.model.backbones.loading import quietly
from dkplm.model.encoder import DkplmPreTrainedModel
from dkplm.text.tokenizer import Tokenizer

WEIGHTS_FILE = "model.safetensors"


def write_model(
    model: DkplmPreTrainedModel, tokenizer: Tokenizer, folder: Path, weights: dict[str, Tensor] | None = None
) -> None:
    """`weights` stand in for the model's own, which under DeepSpeed may be in bf16 or spread over ranks.

    The weights file is the last to appear, so a folder that has it is whole.
    """
    tokenizer.save(folder)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".model.", suffix=".partial") as name, quietly():
        stage = Path(name)
        model.save_pretrained(stage, state_dict=weights and dict(weights))
        if weights:
            model.config.dtype = next(iter(weights.values())).dtype
            model.config.save_pretrained(stage)
        for file in sorted(stage.iterdir(), key=lambda file: file.name == WEIGHTS_FILE):
            # safetensors makes files that only their owner can read, whatever the umask allows.
            shutil.copymode(folder / "tokenizer.json", file)
            flush(file)
            file.replace(folder / file.name)
