"""All that prediction asks of a model's weights, whichever runtime holds them."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

import numpy as np

from dkplm.graph.store import Graph
from dkplm.graph.vectors import Vectors
from dkplm.saved.settings import Settings
from dkplm.text.tokenizer import Tokenizer


class Network(ABC):
    config: Settings
    tokenizer: Tokenizer
    graph: Graph | None
    vectors: Vectors | None
    name_or_path: str
    passes: Collection[str]
    """The functions of `dkplm.tasks.passes` that it can run."""
    batch_tokens = 4096
    """The most in a batch, if all its sequences were as long as the longest."""

    @abstractmethod
    def run(self, name: str, inputs: dict[str, Any]) -> list[np.ndarray]:
        """A pass's outputs in fp32, for collated arrays. Threads may call it at once."""

    def native(self, array: np.ndarray) -> Any:
        """The array in the type that users of this runtime expect."""
        return array
