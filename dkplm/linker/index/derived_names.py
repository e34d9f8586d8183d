"""Names that a graph does not list, but that text uses for its entities."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkplm.core.ragged import ranges
from dkplm.graph.store import Graph
from dkplm.linker.index.names import LABEL, PLURAL, SHORTENED, VARIANT, EntityNames
from dkplm.linker.matching.lexicon import read_pairs

_IN_BRACKETS = r"^(.*\S)[ _]\([^()]+\)$|^(.+)（[^（）]+）$"
_WITH_COMMA = r"^([^,]*\pL), (\p{Lu}[^,]*)$"
_EDGES_READ = 64
_QUALIFIED_SHARE = 1 / 3
"""A comma is taken to introduce a qualifier if this share of a kind of names have a neighbour's label after theirs."""


def _first_labels(graph: Graph, exact: Sequence[EntityNames]) -> pa.Array:
    """Each entity's label, readable id or first title, or null."""
    given = EntityNames.joined([names for names in exact if names.source == LABEL])
    entities, first = np.unique(given.entities, return_index=True)
    rows = np.full(graph.num_entities, -1)
    rows[entities] = first
    return given.texts.take(pa.array(rows, mask=rows < 0))


def _ends_with_a_neighbour(graph: Graph, names: EntityNames, labels: pa.Array) -> np.ndarray:
    """Whether what follows each name's comma is the label of a neighbour of its entity."""
    first = graph.offsets[names.entities] + 1
    sizes = np.minimum(graph.offsets[names.entities + 1] - first, _EDGES_READ)
    owner = np.repeat(np.arange(len(sizes)), sizes)
    qualifiers = pc.replace_substring_regex(names.texts, _WITH_COMMA, r"\2").take(owner)
    same = pc.equal(qualifiers, labels.take(graph.neighbours[ranges(first, sizes)])).fill_null(False)
    return np.bincount(owner, same.to_numpy(zero_copy_only=False), len(sizes)) > 0


def shortened(graph: Graph, exact: Sequence[EntityNames]) -> Iterator[EntityNames]:
    """Each name without its article or its qualifier: "Mercury" for "Mercury (planet)".

    "Springfield, Illinois" has a qualifier too, but "Pain, Abdominal" is inverted, and "Pain" is another entity.
    """
    labels = _first_labels(graph, exact)
    for names in exact:
        yield names.rewritten("^The ", "", SHORTENED)
        yield names.rewritten(_IN_BRACKETS, r"\1\2", SHORTENED)
        with_comma = names.where(pc.match_substring_regex(names.texts, _WITH_COMMA))
        is_qualified = _ends_with_a_neighbour(graph, with_comma, labels)
        if is_qualified.sum() >= _QUALIFIED_SHARE * len(is_qualified):
            yield with_comma.where(pa.array(is_qualified)).rewritten(_WITH_COMMA, r"\1", SHORTENED)


def term_variants(names: EntityNames) -> Iterator[EntityNames]:
    """The other forms of a field's terms: their natural word order, and English inflections and spellings."""
    inverted = names.rewritten(_WITH_COMMA, r"\2 \1", VARIANT)
    yield inverted
    names = EntityNames.joined([names, inverted])
    for rules, source in (("plurals", PLURAL), ("variants", VARIANT)):
        for pattern, replacement in read_pairs(rules):
            yield names.rewritten(pattern, replacement, source)
