"""The options of `dkplm graph build` and `embed`, which are also the keywords of their functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dkplm.core.errors import DkplmError
from dkplm.data.selection import TableOptions
from dkplm.data.tables import TableFormat

RdfFormat = Literal["ntriples", "nquads", "turtle", "trig", "n3", "rdfxml", "jsonld"]
GraphFormat = Literal[TableFormat, RdfFormat, "openke", "wikidata", "obo", "obographs", "umls", "neo4j"]
VectorFormat = Literal[TableFormat, "word2vec", "matrix", "numbered"]
Bars = Literal["auto", "lists", "text"]
Synonyms = Literal["exact", "all"]
Ids = Literal["auto", "typed", "shared"]
MAX_DIM = 4096


@dataclass(frozen=True, kw_only=True)
class ReadOptions(TableOptions):
    format: GraphFormat = "auto"
    """The format of the triples' files, if their names and contents do not settle it."""
    columns: Sequence[str] = ()
    """The head's, the relation's and the tail's columns, or the tables' order, such as head,tail,relation (_ skips
    one). With --relation-columns, the id's column, and then the label's and any aliases'."""
    relation_columns: Sequence[str] = ()
    """For a table with a row for each entity, the columns that each list the tails of one relation, as COLUMN or
    COLUMN=RELATION."""
    bars: Bars = "auto"
    """Whether a cell such as a|b, or a list in brackets, holds several ids or is one."""
    ids: Ids = "auto"
    """Whether ids of different types are different things, and become TYPE:ID, or all types share one set of ids."""
    language: str = "en"
    """The language of the names to take from files that have several."""
    synonyms: Synonyms = "exact"
    """Whether an ontology's broader, narrower and related synonyms are aliases too."""


@dataclass(frozen=True, kw_only=True)
class BuildOptions(ReadOptions):
    """How the files are read. Columns are given by name, or by number from 1."""

    label_format: GraphFormat = "auto"
    """The format of --labels, --relation-labels and --titles."""
    label_columns: Sequence[str] = ()
    """The id's column in --labels, and then the label's and any aliases'."""
    relation_label_columns: Sequence[str] = ()
    """The same for --relation-labels."""
    title_columns: Sequence[str] = ()
    """The id's column in --titles, and then the title's."""


@dataclass(frozen=True, kw_only=True)
class EmbedOptions(TableOptions):
    """How vectors are fitted or imported, and scored."""

    dim: int | None = None
    """The vectors' width: 100 unless given."""
    epochs: int | None = None
    """Passes over the triples: 20 unless given, or up to 200 for a small graph."""
    seed: int = 0
    """Fixes the random start, the order and the negatives."""
    entity_vectors: Path | None = None
    """Vectors to import: word2vec text, a matrix in text or .npy, or a kg_embed folder."""
    relation_vectors: Path | None = None
    """The same for relations, or PyTorch-BigGraph's export of them."""
    entity_ids: Path | None = None
    """The ids of a matrix's rows, if they are not in an entity2id.txt beside it."""
    relation_ids: Path | None = None
    """The same, in place of relation2id.txt."""
    format: VectorFormat = "auto"
    """The separator of the vectors' files, or what their rows start with: the id (word2vec), the id's number
    (numbered), or the first value (matrix)."""
    id_format: TableFormat = "auto"
    """The format of the ids' files."""
    id_columns: Sequence[str] = ()
    """The id's column in those files, and then its number's, by name or by number from 1."""
    valid: Path | None = None
    """Held-out triples, for filtered MRR and Hits@10. They have no effect on the vectors."""
    valid_format: GraphFormat = "auto"
    """Their format, as --format of `graph build`."""
    valid_columns: Sequence[str] = ()
    """Their columns, as --columns of `graph build`."""
    replace: bool = False
    """Discard the graph's present vectors. Saved models keep their own copy, but a run's checkpoints do not."""

    def __post_init__(self) -> None:
        if self.dim is not None and not 2 <= self.dim <= MAX_DIM:
            raise DkplmError(f"--dim is {self.dim}. Choose from 2 to {MAX_DIM:,}.")
        if self.epochs is not None and self.epochs < 1:
            raise DkplmError(f"--epochs is {self.epochs}. Give 1 or more.")
        if self.seed < 0:
            raise DkplmError(f"--seed is {self.seed}. Give 0 or more.")
        files = [self.entity_vectors, self.relation_vectors, self.entity_ids, self.relation_ids]
        if any(files) and not all(files[:2]):
            raise DkplmError("importing needs both --entity-vectors and --relation-vectors. Give the two.")
