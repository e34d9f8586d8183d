"""`dkplm graph build`, `embed` and `info`."""

from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from dkplm.core.errors import DkplmError

if TYPE_CHECKING:
    from dkplm.graph.embedding.ranking import Ranking
    from dkplm.graph.store import Graph


def build(
    triples: list[Path],
    /,
    *,
    out: Path,
    labels: tyro.conf.UseAppendAction[list[list[Path]]],
    relation_labels: tyro.conf.UseAppendAction[list[list[Path]]],
    titles: tyro.conf.UseAppendAction[list[list[Path]]],
    exclude_pairs: tyro.conf.UseAppendAction[list[list[Path]]],
    columns: tuple[str, ...] = (),
    language: str = "en",
) -> None:
    """Store triples as a memory-mapped graph, and index its names for the linker.

    Args:
        triples: TSV, CSV or Parquet tables, OpenKE folders, Wikidata JSON dumps or N-Triples, plain or compressed.
        out: The folder to make.
        labels: Tables of entity id, label and any aliases, or of name and id.
        relation_labels: Tables of relation id and label.
        titles: Tables of Wikipedia title and entity id.
        exclude_pairs: Relation task files. Every edge between a row's head and its tail is left out.
        columns: The tables' column order, such as head,tail,relation (_ skips one), or else the names or numbers of
            the head, relation and tail columns.
        language: The language of the labels, aliases and Wikipedia titles to take from dumps.
    """
    from dkplm.graph.writer.build import build_graph
    from dkplm.text.linker import prepare_linker

    def make(folder: Path, pairs: list[tuple[str, str]]) -> "Graph":
        return build_graph(
            triples,
            folder,
            labels=_flat(labels),
            relation_labels=_flat(relation_labels),
            titles=_flat(titles),
            exclude_pairs=pairs,
            columns=[word.strip() for given in columns for word in given.split(",") if word.strip()],
            language=language,
        )

    if task_files := _flat(exclude_pairs):
        from dkplm.tasks.asked_facts import build_without_asked_facts

        graph = build_without_asked_facts(make, out, task_files)
    else:
        graph = make(out, [])
    # Made now, the linker opens at once in every later job, and wherever the folder is copied or mounted read-only.
    prepare_linker(graph)
    info(graph.path)


def embed(
    graph: Path,
    /,
    *,
    dim: int | None = None,
    epochs: int | None = None,
    valid: Path | None = None,
    start_from: Annotated[Path | None, tyro.conf.arg(name="from", metavar="OLDGRAPH")] = None,
    entity_vectors: Path | None = None,
    relation_vectors: Path | None = None,
    entity_ids: Path | None = None,
    relation_ids: Path | None = None,
    seed: int = 0,
    replace: bool = False,
) -> None:
    """Fit TransE vectors for a graph, or import vectors made elsewhere.

    Args:
        graph: The graph's folder, where the vectors go.
        dim: The vectors' width: 100 unless given.
        epochs: Passes over the triples: 20 unless given, or up to 200 for a small graph.
        valid: Held-out triples, for filtered MRR and Hits@10.
        start_from: An earlier graph whose vector space to stay in, so that its models fit this graph too.
        entity_vectors: Vectors to import: word2vec text, a matrix in text or .npy, or a kg_embed folder.
        relation_vectors: The same for relations.
        entity_ids: The ids of a matrix's rows, if they are not in an entity2id.txt beside it.
        relation_ids: The same, in place of relation2id.txt.
        seed: Fixes the random start, the order and the negatives.
        replace: Discard the graph's present vectors. Models trained with them will no longer fit it.
    """
    from dkplm.graph.store import Graph

    opened = Graph(graph)
    if not any((entity_vectors, relation_vectors, entity_ids, relation_ids)):
        from dkplm.graph.embedding.transe import embed_graph

        report = embed_graph(
            opened, dim=dim, epochs=epochs, valid=valid, start_from=start_from, seed=seed, replace=replace
        )
        print(
            f"Fitted {report.fitted_entities:,} of {opened.num_entities:,} entities and {report.fitted_relations:,} "
            f"of {opened.num_relations:,} relations: {report.dim} dimensions, {report.epochs} epochs, "
            f"space {report.space}."
        )
        if report.valid:
            _print_ranking(report.valid)
        return

    if entity_vectors is None or relation_vectors is None:
        raise DkplmError("importing needs both --entity-vectors and --relation-vectors. Give the two.")
    if (dim, epochs, start_from) != (None, None, None):
        raise DkplmError("--dim, --epochs and --from are for fitting. Leave them out when importing vectors.")
    from dkplm.graph.embedding.imported import import_vectors
    from dkplm.graph.embedding.ranking import rank_held_out, read_held_out

    held_out = None if valid is None else read_held_out(opened, valid)
    vectors = import_vectors(
        opened, entity_vectors, relation_vectors, entity_ids=entity_ids, relation_ids=relation_ids, replace=replace
    )
    print(
        f"Imported {opened.num_entities:,} entities and {opened.num_relations:,} relations: "
        f"{vectors.entity.shape[1]} dimensions, space {vectors.space}."
    )
    if held_out is not None:
        _print_ranking(rank_held_out(opened, vectors, held_out))


def info(graph: Path, /, *, json: bool = False) -> None:
    """Describe a graph.

    Args:
        graph: The graph's folder.
        json: Print one JSON object.
    """
    from dkplm.graph.store import Graph
    from dkplm.graph.summary import summarise

    summary = summarise(Graph(graph))
    if json:
        print(dumps(summary, indent=2))
        return
    for key, value in summary.items():
        print(f"{key.replace('_', ' '):<16}{_shown(value)}")


def _flat(groups: list[list[Path]]) -> list[Path]:
    """A flag may take several files, and may be given several times."""
    return [path for group in groups for path in group]


def _shown(value: Any) -> str:
    if isinstance(value, dict) and value:
        return ", ".join(f"{key} {_shown(part)}" for key, part in value.items())
    return f"{value:,}" if isinstance(value, int) else str(value or "none")


def _print_ranking(ranking: "Ranking") -> None:
    print(
        f"Filtered ranks of {ranking.triples:,} held-out triples: MRR {ranking.mrr:.3f}, "
        f"Hits@1 {ranking.hits_at_1:.3f}, Hits@10 {ranking.hits_at_10:.3f}"
    )
