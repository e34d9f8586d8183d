"""What the model holds of its graph, outside its parameters: the frozen TransE vectors and the relations' names."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from dkplm.batching.tables import table_arrays
from dkplm.graph import signed
from dkplm.graph.store import Graph
from dkplm.graph.vectors import Vectors
from dkplm.saved.files import VECTORS_FILE
from dkplm.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Tables:
    entity: Tensor
    """[entities, entity]."""
    relation: Tensor
    """[signed relations, entity]."""
    name_tokens: Tensor
    """The token ids of each relation's names, end to end."""
    name_starts: Tensor
    """[relations + attributes]: where each one's token ids start."""

    @classmethod
    def from_numpy(cls, arrays: dict[str, np.ndarray]) -> Self:
        """Shares the arrays' memory, so ranks on a node share the pages of a memory-mapped table."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            return cls(**{name: torch.from_numpy(array) for name, array in arrays.items()})

    @classmethod
    def load(cls, file: str) -> Self:
        """A model of format version 1 stores no names, and its scorer reads none."""
        tensors = load_file(file)
        relations = signed.relation_of(len(tensors["relation"]) - 1) + 1
        nameless = {"name_tokens": torch.zeros(0).long(), "name_starts": torch.zeros(relations).long()}
        return cls(**nameless | tensors)

    def tensors(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def save(self, folder: Path) -> None:
        save_file(self.tensors(), folder / VECTORS_FILE)

    def like(self, tensor: Tensor) -> Self:
        """On that tensor's device, and with the vectors in its precision."""
        moved = (one.to(tensor if one.is_floating_point() else tensor.device) for one in self.tensors().values())
        return type(self)(*moved)

    @cached_property
    def directions(self) -> tuple[Tensor, Tensor]:
        """Each step's relation or attribute, and [steps, 2], which is one if it is incoming or outgoing."""
        rows = torch.arange(signed.count(len(self.name_starts)), device=self.relation.device)
        outgoing = signed.is_outgoing(rows)
        sides = torch.stack([(rows != signed.SELF) & ~outgoing, outgoing], dim=1)
        return signed.relation_of(rows).clamp(min=0), sides.to(self.relation.dtype)


def tables_of(vectors: Vectors, graph: Graph, tokenizer: Tokenizer) -> Tables:
    return Tables.from_numpy(table_arrays(vectors, graph, tokenizer))
