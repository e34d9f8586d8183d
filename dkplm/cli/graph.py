"""`dkplm graph build`, `embed`, `update`, `info` and `profile`."""

from dataclasses import dataclass
from json import dumps
from pathlib import Path
from typing import Annotated, Any

import tyro

from dkplm.api import graphs
from dkplm.graph.options import BuildOptions, EmbedOptions
from dkplm.graph.store import Graph
from dkplm.linker.index.profile import ProfileChoice
from dkplm.linker.stored import prepare_linker


@dataclass(frozen=True, kw_only=True)
class Names:
    """Files that name the entities and relations. They take precedence over the names that these have otherwise."""

    labels: tuple[Path, ...] = ()
    """Tables of entity id, label and any aliases, or other files that hold names."""
    relation_labels: tuple[Path, ...] = ()
    """The same for relations."""
    titles: tuple[Path, ...] = ()
    """Tables of Wikipedia title and entity id."""


def build(
    triples: list[Path],
    /,
    *,
    out: Path,
    exclude_pairs: tuple[Path, ...] = (),
    linker_profile: ProfileChoice = "auto",
    names: Names,
    reading: BuildOptions,
) -> None:
    """Store triples as a memory-mapped graph, and index its names for the linker.

    Args:
        triples: Tables (TSV, CSV, Parquet, Excel), OBO or OWL ontologies, RDF, UMLS's MRREL and MRCONSO, OpenKE folders
            or Wikidata JSON dumps, plain or compressed.
        out: The folder to make.
        exclude_pairs: Relation task files. Every edge between a row's head and its tail is left out.
        linker_profile: Whether the linker treats the graph as one field's (narrow) or as general knowledge (broad).
    """
    graphs.build(triples, out, exclude_pairs=exclude_pairs, linker_profile=linker_profile, **keywords(names, reading))
    info(out)


def embed(
    graph: Path,
    /,
    *,
    start_from: Annotated[Path | None, tyro.conf.arg(name="from", metavar="OLD")] = None,
    embedding: EmbedOptions,
) -> None:
    """Fit TransE vectors for a graph, or import vectors made elsewhere.

    Args:
        graph: The graph's folder, where the vectors go.
        start_from: An earlier graph, or a model or run, whose vector space to stay in, so that its models fit this
            graph too. What the linker learnt comes along.
    """
    report = graphs.embed(graph, start_from=start_from, **keywords(embedding))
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


def update(
    graph: str,
    /,
    *,
    out: Path,
    add: tuple[Path, ...] = (),
    remove: tuple[Path, ...] = (),
    names: Names,
    reading: BuildOptions,
) -> None:
    """Write a copy of a graph or a model with facts added and removed. Nothing is trained again.

    Args:
        graph: A graph's folder, or a model, which gives a model.
        out: The folder to make.
        add: Files that `graph build` reads. An unambiguous name may stand for an id.
        remove: The same, or lists of entities, one a line. These go first.
    """
    print(f"Wrote {out}, with {graphs.update(graph, out, add=add, remove=remove, **keywords(names, reading)).size}.")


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


def keywords(*groups: Any) -> dict[str, Any]:
    """The options of these groups. On the command line, a graph's columns may be separated by commas or by spaces."""
    values = {name: value for group in groups for name, value in vars(group).items()}
    columns = {name: ",".join(words).split(",") for name, words in values.items() if name.endswith("columns")}
    return values | {name: tuple(filter(None, map(str.strip, words))) for name, words in columns.items()}


def _shown(value: Any) -> str:
    if isinstance(value, dict) and value:
        return ", ".join(f"{key} {_shown(part)}" for key, part in value.items())
    return f"{value:,}" if isinstance(value, int) else str(value or "none")
