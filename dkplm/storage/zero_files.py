"""Reads whole tensors from a ZeRO checkpoint of any stage and any number of ranks, without DeepSpeed.

DeepSpeed's own loaders unpickle freely, and need a conversion before the ranks or the stage can change.
"""

import pickle
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dkplm.core.errors import DkplmError

MOMENTS = ("exp_avg", "exp_avg_sq")
WEIGHT = "weight"

_STOOD_IN_FOR = (
    "deepspeed.runtime.fp16.loss_scaler.LossScaler",
    "deepspeed.runtime.zero.config.ZeroStageEnum",
    "deepspeed.utils.tensor_fragment.fragment_address",
    # Early releases of Python 3.11 pickle an enum's member as a lookup by name.
    "builtins.getattr",
)


class _Inert:
    """Stands in for whatever a checkpoint names besides tensors. It keeps their fields and does nothing."""

    def __init__(self, *_: object) -> None:
        pass


def _load(file: Path) -> dict[str, Any]:
    try:
        with torch.serialization.safe_globals([(_Inert, name) for name in _STOOD_IN_FOR]):
            return torch.load(file, map_location="cpu", weights_only=True, mmap=True)
    except (pickle.UnpicklingError, RuntimeError):
        raise DkplmError(f"{file}: holds more than tensors and settings, so it was not loaded. Use another.") from None


def rank_of(file: Path) -> int:
    """The rank that wrote a file of the checkpoint."""
    match = re.search(r"zero_pp_rank_(\d+)_", file.name)
    return int(match[1]) if match else 0


class ZeroState:
    """The fp32 weights and AdamW's state, by parameter name. The files are memory-mapped."""

    def __init__(self, folder: Path) -> None:
        groups = _load(min(folder.glob("*_model_states.pt"), key=rank_of))["param_shapes"]
        self.shapes: dict[str, torch.Size] = {name: shape for group in groups for name, shape in group.items()}
        self._pieces: dict[tuple[str, str], list[Tensor]] = defaultdict(list)
        files = sorted(folder.glob("*_optim_states.pt"), key=rank_of)
        for file in files:
            state = _load(file)["optimizer_state_dict"]
            if "fp32_flat_groups" in state:
                flats, optimizer = state["fp32_flat_groups"], state["optimizer_state_dict"]
                places = self._stage3_places(flats, len(files))
            else:
                flats, optimizer = state["single_partition_of_fp32_groups"], state["base_optimizer_state"]
                places = [
                    (name, group, address.start, address.numel)
                    for group, addresses in enumerate(state["param_slice_mappings"])
                    for name, address in addresses.items()
                ]
            for name, group, start, size in places:
                self._pieces[name, WEIGHT].append(flats[group].detach()[start : start + size])
                for moment in MOMENTS:
                    self._pieces[name, moment].append(optimizer["state"][group][moment][start : start + size])
            self.adam_step = float(optimizer["state"][0]["step"])

    def _stage3_places(self, flats: list[Tensor], ranks: int) -> list[tuple[str, int, int, int]]:
        """Stage 3 gives every rank an equal, padded slice of each parameter, in order."""
        places, group, start = [], 0, 0
        for name, shape in self.shapes.items():
            if start == len(flats[group]):
                group, start = group + 1, 0
            size = -(-shape.numel() // ranks)
            places.append((name, group, start, size))
            start += size
        return places

    def tensor(self, name: str, kind: str = WEIGHT) -> Tensor:
        shape = self.shapes[name]
        return torch.cat(self._pieces[name, kind])[: shape.numel()].view(shape)

    def weights(self) -> dict[str, Tensor]:
        return {name: self.tensor(name) for name in self.shapes}
