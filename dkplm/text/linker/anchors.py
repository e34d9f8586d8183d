"""Counts learnt from linked corpora. Each lesson is one folder in GRAPH/anchors, and none is ever rewritten."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from dkplm.core.atomic import new_folder
from dkplm.core.errors import DkplmError, first_line
from dkplm.core.fingerprint import fingerprint
from dkplm.core.formats import Format
from dkplm.graph.arrays import open_array
from dkplm.graph.store import Graph

FOLDER = "anchors"
FORMAT = Format(kind="anchors", file="anchors.json", version=1, made_by="dkplm link --learn")
SCHEMA = pa.schema([("name", pa.large_string()), ("entity", pa.large_string()), ("documents", pa.int64())])
"""In how many documents a name links to an entity or, where the entity is null, occurs at all."""


def lessons(graph: Graph) -> list[Path]:
    """Each lesson's folder, which is named by the fingerprint of what it holds."""
    return sorted(path for path in (graph.path / FOLDER).glob("[!.]*") if path.is_dir())


def read_counts(graph: Graph) -> pa.Table:
    import pyarrow.parquet as pq

    tables = [SCHEMA.empty_table()]
    for folder in lessons(graph):
        FORMAT.read(folder)
        try:
            tables.append(pq.read_table(folder / "counts.parquet").cast(SCHEMA))
        except (OSError, ValueError, pa.ArrowException) as error:
            raise DkplmError(f"{folder}: is damaged ({first_line(error)}). Remove it, and learn again.") from None
    return pa.concat_tables(tables)


def learnt_documents(graph: Graph) -> set[int]:
    """The digests of the documents that have been counted."""
    return {digest for folder in lessons(graph) for digest in open_array(folder / "documents.npy").tolist()}


def write_lesson(graph: Graph, counts: Mapping[tuple[str, str | None], int], documents: set[int]) -> Path:
    import pyarrow.parquet as pq

    columns = [[name for name, _ in counts], [entity for _, entity in counts], list(counts.values())]
    digests = np.sort(np.fromiter(documents, np.uint64, len(documents)))
    path = graph.path / FOLDER / fingerprint(digests, np.sort(np.array(columns[2], np.int64)))
    with new_folder(path) as folder:
        pq.write_table(pa.table(columns, schema=SCHEMA), folder / "counts.parquet", compression="zstd")
        np.save(folder / "documents.npy", digests)
        FORMAT.write(folder, {"documents": len(digests)})
    return path
