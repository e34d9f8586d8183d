"""What every batch reads of a graph: the arrays of the model's `Tables`."""

import numpy as np

from dkplm.core.ragged import starts_of
from dkplm.graph.store import Graph
from dkplm.graph.vectors import Vectors
from dkplm.graph.walks import Walker
from dkplm.text.graph_sentences import relation_phrases
from dkplm.text.tokenizer import Tokenizer

NAME_TOKENS = 64
"""The most tokens of a relation's label and aliases that its key holds."""


def table_arrays(vectors: Vectors, graph: Graph, tokenizer: Tokenizer) -> dict[str, np.ndarray]:
    walker = Walker(graph)
    texts = [" ".join(relation_phrases(walker, relation)) for relation in range(walker.relations)]
    names = [tokens.ids[:NAME_TOKENS] for tokens in tokenizer.encode([f" {text}" for text in texts])]
    return {
        "entity": vectors.entity,
        "relation": vectors.signed_relations(),
        "name_tokens": np.concatenate(names, dtype=np.int64),
        "name_starts": starts_of(np.array([len(ids) for ids in names]))[:-1],
    }
