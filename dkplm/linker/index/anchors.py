"""Counts learnt from linked corpora. Each run of learning adds one folder to GRAPH/anchors, which never changes."""

import logging
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from dkplm.core.atomic import new_folder, save_array
from dkplm.core.errors import DkplmError, first_line
from dkplm.core.fingerprint import fingerprint
from dkplm.core.integrity import checksums_of, verify_checksums
from dkplm.data.formats import Format
from dkplm.graph.arrays import open_array
from dkplm.graph.store import Graph

log = logging.getLogger(__name__)

FOLDER = "anchors"
FORMAT = Format(kind="anchors", file="anchors.json", version=1, made_by="dkplm link --learn")
SCHEMA = pa.schema([("name", pa.large_string()), ("entity", pa.large_string()), ("documents", pa.int64())])
"""In how many documents a name links to an entity or, where the entity is null, occurs at all."""
_COUNTS, _DOCUMENTS = "counts.parquet", "documents.npy"


def count_folders(graph: Graph) -> list[Path]:
    """The folder of each run of learning, which is named by the fingerprint of what it holds."""
    return sorted(path for path in (graph.path / FOLDER).glob("[!.]*") if path.is_dir())


def read_counts(graph: Graph) -> pa.Table:
    import pyarrow.parquet as pq

    tables = [SCHEMA.empty_table()]
    for folder in count_folders(graph):
        # Release 0.2.0 stored no checksums.
        verify_checksums(folder, FORMAT.read(folder).get("checksums", {}), f"Remove {folder}, and learn again.")
        try:
            tables.append(pq.read_table(folder / _COUNTS).cast(SCHEMA))
        except (OSError, ValueError, pa.ArrowException) as error:
            raise DkplmError(f"{folder}: is damaged ({first_line(error)}). Remove it, and learn again.") from None
    return pa.concat_tables(tables)


def count_documents(graph: Graph) -> int:
    return sum(len(open_array(folder / _DOCUMENTS)) for folder in count_folders(graph))


def learnt_documents(graph: Graph) -> set[int]:
    """The digests of the documents that have been counted."""
    return {digest for folder in count_folders(graph) for digest in open_array(folder / _DOCUMENTS).tolist()}


def write_counts(graph: Graph, counts: Mapping[tuple[str, str | None], int], documents: set[int]) -> None:
    import pyarrow.parquet as pq

    columns = [[name for name, _ in counts], [entity for _, entity in counts], list(counts.values())]
    digests = np.sort(np.fromiter(documents, np.uint64, len(documents)))
    with new_folder(graph.path / FOLDER / fingerprint(digests, np.sort(np.array(columns[2], np.int64)))) as folder:
        pq.write_table(pa.table(columns, schema=SCHEMA), folder / _COUNTS, compression="zstd")
        save_array(folder / _DOCUMENTS, digests)
        FORMAT.write(folder, {"documents": len(digests), "checksums": checksums_of(folder, [_COUNTS, _DOCUMENTS])})


def copy_counts(old: Graph, new: Graph) -> int:
    """Copies each folder of counts whose documents the new graph has not learnt, and returns how many they hold."""
    known, copied = learnt_documents(new), 0
    for folder in count_folders(old):
        documents = open_array(folder / _DOCUMENTS).tolist()
        if known.isdisjoint(documents):
            with new_folder(new.path / FOLDER / folder.name) as copy:
                for file in folder.iterdir():
                    shutil.copyfile(file, copy / file.name)
            copied += len(documents)
        elif not known.issuperset(documents):
            remedy = "To add the rest, run `dkplm link --learn` on their corpus."
            log.warning("%s: not copied, as %s has learnt some of its documents already. %s", folder, new.path, remedy)
    return copied
