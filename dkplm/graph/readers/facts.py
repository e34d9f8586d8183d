"""What the readers gather from a graph's files, packed as it arrives."""

import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import count

import numpy as np
import pyarrow as pa

Triple = tuple[str, str, str]

PACK_EVERY = 200_000


class NamePairs:
    """(id, name) pairs in the order read. Names are stored composed (NFC), with single spaces."""

    def __init__(self) -> None:
        self._packed: list[pa.Table] = []
        self._ids: list[str] = []
        self._names: list[str] = []

    def add(self, identifier: str, name: str) -> None:
        if name := " ".join(unicodedata.normalize("NFC", name).split()):
            self._ids.append(identifier)
            self._names.append(name)
            if len(self._ids) == PACK_EVERY:
                self._pack()

    def _pack(self) -> None:
        text = pa.large_string()
        self._packed.append(pa.table({"id": pa.array(self._ids, text), "name": pa.array(self._names, text)}))
        self._ids, self._names = [], []

    def table(self) -> pa.Table:
        self._pack()
        return pa.concat_tables(self._packed)


class Names:
    """Names by id. Those whose id turns out not to be in the graph are dropped when it is stored."""

    def __init__(self) -> None:
        self.labels, self.aliases, self.titles = NamePairs(), NamePairs(), NamePairs()
        self.relation_labels, self.relation_aliases = NamePairs(), NamePairs()


class Facts:
    """Triples as numbers, given to ids in the order that they appear."""

    def __init__(self) -> None:
        self.entities: dict[str, int] = defaultdict(count().__next__)
        self.relations: dict[str, int] = defaultdict(count().__next__)
        self.names = Names()
        self.neutral_names = Names()
        """Names in no particular language, which yield to those in the chosen one."""
        self.skipped: Counter[str] = Counter()
        self._numbers = array("i")

    def __len__(self) -> int:
        return len(self._numbers) // 3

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

    def triples(self) -> np.ndarray:
        """An [N, 3] view, which must be dropped before more triples are added."""
        return np.frombuffer(self._numbers, np.int32).reshape(-1, 3)


def _numbers(numbers: dict[str, int], chunks: list[pa.Array]) -> np.ndarray:
    coded = pa.chunked_array(chunks).combine_chunks().dictionary_encode()
    distinct = np.fromiter(map(numbers.__getitem__, coded.dictionary.to_numpy(zero_copy_only=False)), np.int32)
    return distinct[coded.indices.to_numpy()]
