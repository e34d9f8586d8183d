"""The frozen TransE vectors, which the model holds outside its parameters."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

VECTORS_FILE = "vectors.safetensors"


@dataclass(frozen=True)
class Tables:
    entity: Tensor
    """[entities, entity]."""
    relation: Tensor
    """[signed relations, entity]."""

    @classmethod
    def from_numpy(cls, entity: np.ndarray, relation: np.ndarray) -> Self:
        """Shares the arrays' memory, so ranks on a node share the pages of a memory-mapped table."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            return cls(torch.from_numpy(entity), torch.from_numpy(relation))

    @classmethod
    def load(cls, file: str) -> Self:
        return cls(**load_file(file))

    def save(self, folder: Path) -> None:
        save_file({"entity": self.entity, "relation": self.relation}, folder / VECTORS_FILE)

    def like(self, tensor: Tensor) -> Self:
        return type(self)(self.entity.to(tensor), self.relation.to(tensor))
