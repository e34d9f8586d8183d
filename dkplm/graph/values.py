"""The dates, numbers and short texts that a graph gives its entities. They have no edges and no vectors."""

from collections.abc import Container, Sequence
from pathlib import Path

import numpy as np

from dkplm.graph.arrays import IndexedStrings, RelationNames, open_array


class Values:
    """Statements of an entity, an attribute and a value. Attributes are numbered apart from relations, in the order
    of their ids, and values in the order of their texts.

    Entity e's statements are `offsets[e]:offsets[e + 1]` of `attributes` and `rows`. Those of value v are
    `holder_offsets[v]:holder_offsets[v + 1]` of `holder_attributes` and `holders`. Both are sorted by attribute.
    """

    def __init__(self, path: Path, files: Container[str], num_entities: int) -> None:
        folder = path if "values.offsets.npy" in files else None

        def array(name: str, length: int) -> np.ndarray:
            return np.asarray(open_array(path / f"values.{name}.npy", length)) if folder else np.zeros(length, np.int32)

        self.texts = IndexedStrings(folder, "value_texts")
        self.stored_attributes = RelationNames(folder, "attribute", files)
        self.count, self.num_attributes = len(self.texts), len(self.stored_attributes.ids)
        self.offsets = array("offsets", num_entities + 1)
        self.holder_offsets = array("holder_offsets", self.count + 1)
        self.num_statements = size = int(self.offsets[-1])
        self.attributes, self.rows = array("attributes", size), array("rows", size)
        self.holder_attributes, self.holders = array("holder_attributes", size), array("holders", size)

    def find(self, texts: Sequence[str]) -> np.ndarray:
        """Each text's row, or -1."""
        return self.texts.find(texts)

    def attribute_id(self, attribute: int) -> str:
        return self.stored_attributes.ids[int(attribute)]

    def attribute_names(self, attribute: int) -> list[str]:
        """The attribute's label, or else its id, and then its aliases."""
        return self.stored_attributes.names(attribute)

    def attribute_description(self, attribute: int) -> str:
        return self.stored_attributes.description(attribute)
