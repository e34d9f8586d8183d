"""A stored graph. Everything is memory-mapped, so it opens at once at any size and processes share its pages."""

import unicodedata
from collections.abc import Container, Iterator, Sequence
from functools import cached_property
from itertools import repeat
from pathlib import Path

import numpy as np

from dkplm.core.errors import DkplmError, StrPath
from dkplm.core.fingerprint import StoredArray, fingerprint
from dkplm.core.integrity import is_intact, verify_checksums
from dkplm.data.files import read_json
from dkplm.data.formats import Format
from dkplm.graph import signed
from dkplm.graph.arrays import IndexedStrings, Relation, RelationNames, Strings, open_array

FORMAT = Format(kind="graph", file="graph.json", version=3, made_by="dkplm graph build")

_FINGERPRINTED = (
    *("offsets", "neighbours", "relations"),
    *("entity_ids.offsets", "entity_ids.bytes", "relation_ids.offsets", "relation_ids.bytes"),
)
_TITLE_MARKS = {ord("_"): " "} | dict.fromkeys([0x200E, 0x200F, *range(0x202A, 0x202F)])


def normalise_title(title: str) -> str:
    """A page title as MediaWiki stores it, with spaces for underscores and a capital first letter."""
    title = " ".join(unicodedata.normalize("NFC", title).translate(_TITLE_MARKS).split())
    capital = title[:1].upper()
    # "ß" has a page of its own, apart from "SS".
    return capital + title[1:] if len(capital) == 1 else title


def stored_fingerprint(folder: Path) -> str:
    """The fingerprint of the edges and the ids that are in a graph's folder."""
    return fingerprint(*(StoredArray(folder / f"{name}.npy") for name in _FINGERPRINTED))


class Graph:
    """Entities, relations and edges. Entities and relations are numbered in the order of their ids.

    Entity e's edges are `offsets[e]:offsets[e + 1]` of `neighbours` and `relations`. The self edge is first. The rest
    come in turn from each signed relation, so a cap on neighbours keeps a prefix. `relations` holds the rows that
    `dkplm.graph.signed` defines.
    """

    def __init__(self, path: StrPath) -> None:
        fields = FORMAT.read(path)
        self.path = folder = Path(path).resolve()
        try:
            self.version = int(read_json(folder / FORMAT.file)["version"])
            self.num_entities = int(fields["entities"])
            self.num_relations = int(fields["relations"])
            self.num_triples = int(fields["triples"])
            self.fingerprint = str(fields["fingerprint"])
            self.skipped: dict[str, int] = dict(fields["skipped"])
            """How many input records did not become triples, by cause."""
            self.id_types: list[str] = list(fields.get("id_types", ()))
            """The types that ids start with, if they were read as TYPE:ID."""
            self.checksums = {Path(name).name: value for name, value in dict(fields.get("checksums", {})).items()}
        except (KeyError, TypeError, ValueError) as error:
            raise DkplmError(f"{folder / FORMAT.file}: is damaged ({error!r}). Build the graph again.") from None
        edges = self.num_entities + 2 * self.num_triples
        self.offsets = np.asarray(open_array(folder / "offsets.npy", self.num_entities + 1))
        self.neighbours = np.asarray(open_array(folder / "neighbours.npy", edges))
        self.relations = np.asarray(open_array(folder / "relations.npy", edges))
        self.entity_ids = IndexedStrings(folder, "entity_ids", self.num_entities)
        self.stored_relations = RelationNames(folder, "relation", self.checksums, self.num_relations)
        self.relation_ids = self.stored_relations.ids
        self.labels = Strings(folder, "entity_labels", self.num_entities)
        self.aliases = Strings(folder, "aliases")
        self.alias_entities = np.asarray(open_array(folder / "aliases.entities.npy", len(self.aliases)))
        self.titles = IndexedStrings(folder, "titles")
        self.title_entities = np.asarray(open_array(folder / "titles.entities.npy", len(self.titles)))
        self.num_aliases, self.num_titles = len(self.aliases), len(self.titles)
        self.values = Values(folder, self.checksums, self.num_entities)
        self.verify(recheck=False)

    def verify(self, *, recheck: bool = True) -> None:
        """Raises if a file is damaged. Opening a graph does this too, but skips large files that passed before."""
        remedy = "Copy the graph again, or build it again from its source files."
        if self.checksums:
            verify_checksums(self.path, self.checksums, remedy, recheck=recheck)
            return
        # Version 1 stored no checksums.
        files = [self.path / f"{name}.npy" for name in _FINGERPRINTED]
        if not is_intact(files, self.fingerprint, lambda: stored_fingerprint(self.path), recheck=recheck):
            raise DkplmError(f"{self.path}: is damaged, as its edges and ids no longer match its fingerprint. {remedy}")

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Graph, (self.path,)

    def __repr__(self) -> str:
        return f"Graph({str(self.path)!r})"

    @property
    def size(self) -> str:
        return f"{self.num_entities:,} entities, {self.num_relations:,} relations and {self.num_triples:,} triples"

    @cached_property
    def num_labels(self) -> int:
        return int(np.count_nonzero(self.has_label()))

    def has_label(self) -> np.ndarray:
        """Whether each entity has a label of its own."""
        return np.diff(self.labels.offsets) > 0

    def degrees(self, rows: np.ndarray) -> np.ndarray:
        """How many edges each of these entities has, with its self edge."""
        return self.offsets[rows + 1] - self.offsets[rows]

    def declared(self) -> np.ndarray:
        """The rows of the entities that a file listed for themselves, as an ontology does its terms."""
        return np.flatnonzero(open_array(self.path / "declared.npy") if "declared.npy" in self.checksums else [])

    def find(self, ids: Sequence[str]) -> np.ndarray:
        """Each entity id's row, or -1."""
        return self.entity_ids.find(ids)

    def find_titles(self, titles: Sequence[str]) -> np.ndarray:
        """The row of the entity that each Wikipedia title names, or -1."""
        rows = self.titles.find([normalise_title(title) for title in titles])
        rows[rows >= 0] = self.title_entities[rows[rows >= 0]]
        return rows

    def entity_id(self, row: int) -> str:
        return self.entity_ids[int(row)]

    def entity_label(self, row: int) -> str:
        """The entity's label, or else its first title, or else its id."""
        if label := self.labels[int(row)]:
            return label
        at = int(self.title_entities.searchsorted(np.int32(row)))
        return self.titles[at] if at < self.num_titles and self.title_entities[at] == row else self.entity_id(row)

    def relation_id(self, relation: int) -> str:
        return self.relation_ids[int(relation)]

    def relation_label(self, relation: int) -> str:
        return self.stored_relations.labels[int(relation)] or self.relation_id(relation)

    def relation(self, relation: int) -> Relation:
        return self.stored_relations[int(relation)]

    def names(self) -> Iterator[tuple[str, int, str]]:
        """Every name, its entity's row, and whether it is a "label", an "alias" or a "title"."""
        yield from ((label, row, "label") for row, label in enumerate(self.labels) if label)
        yield from zip(self.aliases, map(int, self.alias_entities), repeat("alias"))
        yield from zip(self.titles, map(int, self.title_entities), repeat("title"))

    def relations_between(self, near: int, far: int) -> np.ndarray:
        """The signed relation of each fact that leads from `near` to `far`. The end with fewer edges is scanned."""
        start, end = sorted((near, far), key=lambda row: self.offsets[row + 1] - self.offsets[row])
        edges = slice(self.offsets[start] + 1, self.offsets[start + 1])
        found = self.relations[edges][self.neighbours[edges] == end]
        return found if start == near or not len(found) else signed.reverse(found)

    def connected(self, heads: Sequence[int] | np.ndarray, tails: Sequence[int] | np.ndarray) -> np.ndarray:
        """Whether a triple joins each pair of rows, in either direction. False where a row is -1."""
        pairs = zip(map(int, heads), map(int, tails), strict=True)
        return np.array([min(pair) >= 0 and len(self.relations_between(*pair)) > 0 for pair in pairs], bool)

    def triples(self) -> np.ndarray:
        """Every (head, relation, tail), as [num_triples, 3] rows."""
        outgoing = signed.is_outgoing(self.relations)
        heads = np.repeat(np.arange(self.num_entities, dtype=np.int32), np.diff(self.offsets))[outgoing]
        return np.stack([heads, signed.relation_of(self.relations[outgoing]), self.neighbours[outgoing]], axis=1)


class Values:
    """Statements of an entity, an attribute and a date, number or short text, which has no edges and no vector.

    Attributes are numbered apart from relations, in the order of their ids, and values in the order of their texts.
    Entity e's statements are `offsets[e]:offsets[e + 1]` of `attributes` and `rows`. Those of value v are
    `holder_offsets[v]:holder_offsets[v + 1]` of `holder_attributes` and `holders`. Both are sorted by attribute.
    """

    def __init__(self, path: Path, files: Container[str], num_entities: int) -> None:
        folder = path if "values.offsets.npy" in files else None

        def array(name: str, length: int) -> np.ndarray:
            return np.asarray(open_array(path / f"values.{name}.npy", length)) if folder else np.zeros(length, np.int32)

        self.texts = IndexedStrings(folder, "value_texts")
        self.stored_attributes = RelationNames(folder, "attribute", files)
        self.count, self.num_attributes = len(self.texts), len(self.stored_attributes)
        self.offsets = array("offsets", num_entities + 1)
        self.holder_offsets = array("holder_offsets", self.count + 1)
        self.num_statements = size = int(self.offsets[-1])
        self.attributes, self.rows = array("attributes", size), array("rows", size)
        self.holder_attributes, self.holders = array("holder_attributes", size), array("holders", size)
