"""What the readers gather from a graph's files, packed as it arrives."""

import re
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from itertools import count

import numpy as np
import pyarrow as pa

from dkplm.data.cells import ERROR_TEXTS
from dkplm.graph.options import Ids

Triple = tuple[str, str, str]

PACK_EVERY = 200_000
MAX_VALUE_LENGTH, MAX_DESCRIPTION_LENGTH = 200, 500
"""Characters. A longer text is prose, and not an answer. A longer description is cut."""
NEGATED = "negated"
"""The cause under which we count what a file marks as untrue."""


class NamePairs:
    """(id, name) pairs in the order read. Names are stored composed (NFC), with single spaces."""

    def __init__(self, *tables: pa.Table) -> None:
        self._packed = list(tables)
        self._ids: list[str] = []
        self._names: list[str] = []

    def add(self, identifier: str, name: str) -> None:
        if (name := " ".join(unicodedata.normalize("NFC", name).split())) and name not in ERROR_TEXTS:
            self._ids.append(identifier)
            self._names.append(name)
            if len(self._ids) == PACK_EVERY:
                self._pack()

    def __len__(self) -> int:
        return len(self._ids) + sum(map(len, self._packed))

    def extend(self, other: "NamePairs") -> None:
        self._pack()
        self._packed.append(other.table())

    def has_any(self, ids: Container[str]) -> bool:
        return any(one in ids for chunk in self.table()["id"].chunks for one in chunk.to_pylist())

    def _pack(self) -> None:
        text = pa.large_string()
        self._packed.append(pa.table({"id": pa.array(self._ids, text), "name": pa.array(self._names, text)}))
        self._ids, self._names = [], []

    def table(self) -> pa.Table:
        if self._ids or not self._packed:
            self._pack()
        return pa.concat_tables(self._packed)


class ValueRows:
    """Statements of an entity's id, an attribute's id and a value. Those of an id that is no entity are not stored."""

    def __init__(self) -> None:
        self.attributes: set[str] = set()
        self.units: set[str] = set()
        """The ids that end quantities such as "8848 Q11573". Their labels take their place once all are read."""
        self._packed: list[pa.Table] = []
        self._rows: list[Triple] = []

    def __len__(self) -> int:
        return len(self._rows) + sum(map(len, self._packed))

    def add(self, entity: str, attribute: str, text: str) -> bool:
        """Says whether the text can be a value."""
        if is_value := 0 < len(text := " ".join(unicodedata.normalize("NFC", text).split())) <= MAX_VALUE_LENGTH:
            self.attributes.add(attribute)
            self._rows.append((entity, attribute, text))
            if len(self._rows) == PACK_EVERY:
                self._pack()
        return is_value

    def extend(self, other: "ValueRows") -> None:
        self.attributes |= other.attributes
        self.units |= other.units
        self._packed.append(other.table())

    def _pack(self) -> None:
        # Ids and attributes repeat from row to row, so each is held once a block.
        columns = [pa.array([row[at] for row in self._rows], pa.large_string()).dictionary_encode() for at in range(3)]
        self._packed.append(pa.table(columns, ["id", "attribute", "text"]))
        self._rows = []

    def table(self) -> pa.Table:
        self._pack()
        return pa.concat_tables(self._packed)


class Names:
    """Names by id. Those whose id turns out not to be in the graph are dropped when it is stored."""

    def __init__(self) -> None:
        self.labels, self.aliases, self.titles = NamePairs(), NamePairs(), NamePairs()
        self.relation_labels, self.relation_aliases = NamePairs(), NamePairs()
        self.relation_descriptions = NamePairs()
        """These three also serve attributes."""

    def add(self, identifier: str, name: str, *, is_label: bool) -> None:
        """Names an id, for formats that do not say whether it is an entity's or a relation's."""
        for pairs in (self.labels, self.relation_labels) if is_label else (self.aliases, self.relation_aliases):
            pairs.add(identifier, name)


class Facts:
    """Triples as numbers, given to ids in the order that they appear."""

    def __init__(self, ids: Ids = "auto") -> None:
        self.ids = ids
        self.types: dict[str, str] = {}
        """How tables first spell each type of id, by its casefolded form."""
        self.first_types: dict[str, str] = {}
        """The type that each id first has, by the id as the tables spell it."""
        self.first_names: dict[tuple[str, str], tuple[object, str]] = {}
        """Where a kind of table first names an id that is a small number, and that name."""
        self.entities: dict[str, int] = defaultdict(count().__next__)
        self.relations: dict[str, int] = defaultdict(count().__next__)
        self.declared = array("i")
        """The numbers of the entities that need no triple."""
        self.names = Names()
        self.neutral_names = Names()
        """Names in no particular language, which yield to those in the chosen one."""
        self.fallback_names = Names()
        """Labels that are made from ids, for what no file names."""
        self.values = ValueRows()
        self.skipped: Counter[str] = Counter()
        self._numbers = array("i")

    def __len__(self) -> int:
        return len(self._numbers) // 3

    def count_records(self) -> int:
        """Grows with whatever is read."""
        names = sum(len(pairs) for names in (self.names, self.neutral_names) for pairs in vars(names).values())
        return len(self) + len(self.entities) + len(self.values) + self.skipped.total() + names

    def add_value(self, entity: str, attribute: str, text: str, unit: str = "") -> None:
        """A reader gives no text for a literal that is no value, which is then counted."""
        if not self.values.add(entity, attribute, f"{text} {unit}" if unit else text):
            self.skipped["literals"] += 1
        elif unit:
            self.values.units.add(unit)

    def describe(self, thing: str, text: str, *, in_language: bool = False) -> None:
        """Keeps a description, unless it is plainly an entity's. Those can be most of a file."""
        if thing in self.relations or not (thing in self.entities or re.fullmatch(r"Q\d+", thing)):
            names = self.names if in_language else self.neutral_names
            names.relation_descriptions.add(thing, text[:MAX_DESCRIPTION_LENGTH])

    def add_entity(self, identifier: str) -> int:
        """Makes this an entity, even if no triple uses it, and gives its number."""
        self.declared.append(number := self.entities[identifier])
        return number

    def add(self, triples: Iterable[Triple]) -> None:
        entities, relations, extend = self.entities, self.relations, self._numbers.extend
        for head, relation, tail in triples:
            extend((entities[head], relations[relation], entities[tail]))

    def add_columns(self, heads: pa.ChunkedArray, relations: pa.ChunkedArray, tails: pa.ChunkedArray) -> None:
        """Adds many triples much faster than `add`, as each distinct id is looked up once."""
        ends = _numbers(self.entities, [*heads.chunks, *tails.chunks])
        kinds = _numbers(self.relations, relations.chunks)
        self.add_numbered(np.stack([ends[: len(heads)], kinds, ends[len(heads) :]], axis=1))

    def add_numbered(self, triples: np.ndarray) -> None:
        """Adds [N, 3] triples that already hold this object's numbers."""
        self._numbers.frombytes(triples.astype(np.int32).tobytes())

    def add_renumbered(self, triples: np.ndarray, entity_ids: list[str], relation_ids: list[str]) -> None:
        """Adds [N, 3] triples of places in these lists. Only the ids that they use join the graph."""
        renumbered = np.empty_like(triples)
        for columns, ids, numbers in [([0, 2], entity_ids, self.entities), ([1], relation_ids, self.relations)]:
            used, places = np.unique(triples[:, columns], return_inverse=True)
            renumbered[:, columns] = np.array([numbers[ids[at]] for at in used.tolist()], np.int32)[places]
        self.add_numbered(renumbered)

    def triples(self) -> np.ndarray:
        """An [N, 3] view, which must be dropped before more triples are added."""
        return np.frombuffer(self._numbers, np.int32).reshape(-1, 3)


def _numbers(numbers: dict[str, int], chunks: list[pa.Array]) -> np.ndarray:
    coded = pa.chunked_array(chunks).combine_chunks().dictionary_encode()
    distinct = np.fromiter(map(numbers.__getitem__, coded.dictionary.to_numpy(zero_copy_only=False)), np.int32)
    return distinct[coded.indices.to_numpy()]
