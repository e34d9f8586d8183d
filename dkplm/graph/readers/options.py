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
    format: GraphFormat = "auto"
    """The format of the triples' files, if their names and contents do not settle it."""
    columns: Sequence[str] = ()
    """The head's, the relation's and the tail's columns, or the tables' order, such as head,tail,relation (_ skips
    one). With --relation-columns, the id's column, and then the label's and any aliases'."""
    relation_columns: Sequence[str] = ()
    """For a table with a row for each entity, the columns that each list the tails of one relation, as COLUMN or
    COLUMN=RELATION."""
    bars: Bars = "auto"
    """Whether a bar in a cell of ids separates several ids, or is part of one."""
    language: str = "en"
    """The language of the names to take from files that have several."""
    synonyms: Synonyms = "exact"
    """Whether an ontology's broader, narrower and related synonyms are aliases too."""
