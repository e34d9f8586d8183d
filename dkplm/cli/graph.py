"""`dkplm graph build`, `embed`, `info` and `profile`."""

from json import dumps
from pathlib import Path
from typing import Annotated, Any

import tyro

from dkplm.api import graphs
from dkplm.data.tables import TableFormat
from dkplm.graph.readers.options import Bars, GraphFormat, Synonyms, VectorFormat
from dkplm.graph.store import Graph
from dkplm.linker import ProfileChoice, prepare_linker

Files = tyro.conf.UseAppendAction[list[list[Path]]]
"""A flag that takes several files, and may be given several times."""


def build(
    triples: list[Path],
    /,
    *,
    out: Path,
    labels: Files,
    relation_labels: Files,
    titles: Files,
    exclude_pairs: Files,
    format: GraphFormat = "auto",
    columns: tuple[str, ...] = (),
    relation_columns: tuple[str, ...] = (),
    bars: Bars = "auto",
    label_format: Annotated[GraphFormat, tyro.conf.arg(metavar="FORMAT")] = "auto",
    label_columns: tuple[str, ...] = (),
    relation_label_columns: tuple[str, ...] = (),
    title_columns: tuple[str, ...] = (),
    language: str = "en",
    synonyms: Synonyms = "exact",
    linker_profile: ProfileChoice = "auto",
) -> None:
    """Store triples as a memory-mapped graph, and index its names for the linker.

    Columns are given by name, or by number from 1.

    Args:
        triples: Tables (TSV, CSV, Parquet, Excel), OBO or OWL ontologies, RDF, UMLS's MRREL and MRCONSO, OpenKE folders
            or Wikidata JSON dumps, plain or compressed.
        out: The folder to make.
        labels: Tables of entity id, label and any aliases, or other files that hold names.
        relation_labels: The same for relations.
        titles: Tables of Wikipedia title and entity id.
        exclude_pairs: Relation task files. Every edge between a row's head and its tail is left out.
        format: The format of the triples' files, if their names and contents do not settle it.
        columns: The head's, the relation's and the tail's columns, or the tables' order, such as head,tail,relation
            (_ skips one). With --relation-columns, the id's column, and then the label's and any aliases'.
        relation_columns: For a table with a row for each entity, the columns that each list the tails of one relation,
            as COLUMN or COLUMN=RELATION.
        bars: Whether a bar in a cell of ids separates several ids, or is part of one.
        label_format: The format of --labels, --relation-labels and --titles. It takes the values of --format.
        label_columns: The id's column in --labels, and then the label's and any aliases'.
        relation_label_columns: The same for --relation-labels.
        title_columns: The id's column in --titles, and then the title's.
        language: The language of the names to take from files that have several.
        synonyms: Whether an ontology's broader, narrower and related synonyms are aliases too.
        linker_profile: Whether the linker treats the graph as one field's (narrow) or as general knowledge (broad).
    """
    graphs.build(
        triples,
        out,
        labels=_flat(labels),
        relation_labels=_flat(relation_labels),
        titles=_flat(titles),
        exclude_pairs=_flat(exclude_pairs),
        format=format,
        columns=_words(columns),
        relation_columns=_words(relation_columns),
        bars=bars,
        label_format=label_format,
        label_columns=_words(label_columns),
        relation_label_columns=_words(relation_label_columns),
        title_columns=_words(title_columns),
        language=language,
        synonyms=synonyms,
        linker_profile=linker_profile,
    )
    info(out)


def embed(
    graph: Path,
    /,
    *,
    dim: int | None = None,
    epochs: int | None = None,
    seed: int = 0,
    start_from: Annotated[Path | None, tyro.conf.arg(name="from", metavar="OLD")] = None,
    entity_vectors: Path | None = None,
    relation_vectors: Path | None = None,
    entity_ids: Path | None = None,
    relation_ids: Path | None = None,
    format: VectorFormat = "auto",
    id_format: TableFormat = "auto",
    id_columns: tuple[str, ...] = (),
    valid: Path | None = None,
    valid_format: Annotated[GraphFormat, tyro.conf.arg(metavar="FORMAT")] = "auto",
    valid_columns: tuple[str, ...] = (),
    replace: bool = False,
) -> None:
    """Fit TransE vectors for a graph, or import vectors made elsewhere.

    Args:
        graph: The graph's folder, where the vectors go.
        dim: The vectors' width: 100 unless given.
        epochs: Passes over the triples: 20 unless given, or up to 200 for a small graph.
        seed: Fixes the random start, the order and the negatives.
        start_from: An earlier graph, or a model or run, whose vector space to stay in, so that its models fit this
            graph too. What the linker learnt comes along.
        entity_vectors: Vectors to import: word2vec text, a matrix in text or .npy, or a kg_embed folder.
        relation_vectors: The same for relations, or PyTorch-BigGraph's export of them.
        entity_ids: The ids of a matrix's rows, if they are not in an entity2id.txt beside it.
        relation_ids: The same, in place of relation2id.txt.
        format: The separator of the vectors' files, or what their rows start with: the id (word2vec), the id's number
            (numbered), or the first value (matrix).
        id_format: The format of the ids' files.
        id_columns: The id's column in those files, and then its number's, by name or by number from 1.
        valid: Held-out triples, for filtered MRR and Hits@10.
        valid_format: Their format, as --format of `graph build`.
        valid_columns: Their columns, as --columns of `graph build`.
        replace: Discard the graph's present vectors. Saved models keep their own copy, but a run's checkpoints do not.
    """
    report = graphs.embed(
        graph,
        dim=dim,
        epochs=epochs,
        seed=seed,
        start_from=start_from,
        entity_vectors=entity_vectors,
        relation_vectors=relation_vectors,
        entity_ids=entity_ids,
        relation_ids=relation_ids,
        format=format,
        id_format=id_format,
        id_columns=_words(id_columns),
        valid=valid,
        valid_format=valid_format,
        valid_columns=_words(valid_columns),
        replace=replace,
    )
    opened = Graph(graph)
    entities, relations = f"{opened.num_entities:,} entities", f"{opened.num_relations:,} relations"
    if report.epochs:
        print(
            f"Fitted {report.fitted_entities:,} of {entities} and {report.fitted_relations:,} of {relations}: "
            f"{report.dim} dimensions, {report.epochs} epochs, space {report.space}."
        )
    else:
        print(f"Imported {entities} and {relations}: {report.dim} dimensions, space {report.space}.")
    if ranking := report.valid:
        print(
            f"Filtered ranks of {ranking.triples:,} held-out triples: MRR {ranking.mrr:.3f}, "
            f"Hits@1 {ranking.hits_at_1:.3f}, Hits@10 {ranking.hits_at_10:.3f}"
        )


def info(graph: Path, /, *, json: bool = False, verify: bool = False) -> None:
    """Describe a graph.

    Args:
        graph: The graph's folder.
        json: Print one JSON object.
        verify: Check every byte for damage, even if the files passed before and seem unchanged.
    """
    summary = graphs.info(graph, verify=verify)
    if json:
        print(dumps(summary, indent=2))
        return
    linker = summary.pop("linker")
    summary["linker profile"] = f"{linker['profile']} ({linker['profile_reason']})"
    summary["linker learnt"] = f"{linker['learnt_documents']:,} documents"
    for key, value in summary.items():
        print(f"{key:<16}{_shown(value)}")


def profile(graph: Path, choice: ProfileChoice, /) -> None:
    """Set how the linker treats a graph's names, and rebuild its index.

    Args:
        graph: The graph's folder.
        choice: narrow for one field's terms, broad for general knowledge, or auto to choose from the names.
    """
    chosen = prepare_linker(Graph(graph), choice)
    print(f"The linker's profile is {chosen.name} ({chosen.reason}).")


def _flat(groups: list[list[Path]]) -> list[Path]:
    return [path for group in groups for path in group]


def _words(given: tuple[str, ...]) -> list[str]:
    """Columns may be separated by commas or by spaces."""
    return [word.strip() for words in given for word in words.split(",") if word.strip()]


def _shown(value: Any) -> str:
    if isinstance(value, dict) and value:
        return ", ".join(f"{key} {_shown(part)}" for key, part in value.items())
    return f"{value:,}" if isinstance(value, int) else str(value or "none")
