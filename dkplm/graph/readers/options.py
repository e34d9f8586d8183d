"""What a user can say about how a graph's files are to be read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from dkplm.data.tables import TableFormat

RdfFormat = Literal["ntriples", "nquads", "turtle", "trig", "n3", "rdfxml", "jsonld"]
GraphFormat = Literal[TableFormat, RdfFormat, "openke", "wikidata", "obo", "obographs", "umls"]
VectorFormat = Literal[TableFormat, "word2vec", "matrix", "numbered"]
Bars = Literal["auto", "lists", "text"]
Synonyms = Literal["exact", "all"]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """See `build_graph` for the meaning of each."""

    format: GraphFormat = "auto"
    columns: Sequence[str] = ()
    relation_columns: Sequence[str] = ()
    bars: Bars = "auto"
    language: str = "en"
    synonyms: Synonyms = "exact"
