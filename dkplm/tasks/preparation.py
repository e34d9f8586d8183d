"""Parses, links and tokenises a source's labelled rows in worker processes, and writes them to a `WindowFile`."""

import gc
import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from dkplm.core.atomic import writing
from dkplm.core.errors import StrPath
from dkplm.core.progress import progress
from dkplm.core.workers import Workers, is_only_thread, usable_cores
from dkplm.data.chunks import in_chunks
from dkplm.data.readings import collect_readings
from dkplm.data.records import Record
from dkplm.data.tables import RowSource, source_name
from dkplm.graph.store import Graph
from dkplm.storage.origin import recorded_graph
from dkplm.tasks.asked_facts import count_answered, refuse_answered
from dkplm.tasks.coverage import Coverage
from dkplm.tasks.featuriser import CHUNK_CHARACTERS, CHUNK_ROWS, chunked
from dkplm.tasks.loaded_model import LoadedModel
from dkplm.tasks.rows import required_label
from dkplm.tasks.store import WindowFile, record_batch
from dkplm.tasks.task import no_rows

logger = logging.getLogger(__name__)

_MOST_WORKERS = 16
"""One process reads the file for all of them, and cannot keep more busy."""
_JOBS_A_WORKER = 2


def _characters(record: Record) -> int:
    return sum(len(value) for value in record.raw.values() if isinstance(value, str))


def _taught_graphs(loaded: LoadedModel) -> Iterator[Graph]:
    """The graphs of the model's pre-training."""
    for record in filter(None, [loaded.config.pretraining_graph, *(loaded.config.earlier_graphs or ())]):
        if loaded.graph and loaded.graph.fingerprint == record["fingerprint"]:
            yield loaded.graph
        elif "path" in record and (graph := recorded_graph(record, Path(loaded.network.name_or_path))):
            yield graph
        else:
            place = record.get("path", record["fingerprint"])
            logger.warning("A graph of pre-training (%s) is gone, so rows cannot be checked for its facts.", place)


class Preparation:
    """Rows that are to be `scored` are kept whole, and checked for asked facts. `reading` is as for `Task.reading`."""

    def __init__(self, loaded: LoadedModel, *, scored: bool, keep_asked_facts: bool = False, **reading: Any) -> None:
        self.loaded, self.scored, self.task = loaded, scored, loaded.task.reading(**reading)
        self.keep_asked_facts = keep_asked_facts or self.task.options.keep_asked_facts
        self.taught = list(_taught_graphs(loaded)) if scored and self.task.relations else []

    def prepare(self, records: list[Record]) -> tuple[list[pa.RecordBatch], Coverage]:
        batches, coverage, task, graph = [], Coverage(), self.task, self.loaded.graph
        for rows in chunked(row for record in records for row in task.parse(record)):
            labelled = [row for row in rows if not task.is_unlabelled(required_label(row))]
            items = self.loaded.encode(labelled, coverage.counts)
            coverage.counts["unlabelled"] += len(rows) - len(items)
            coverage.unknown_labels.update(name for item in items for name in task.label(item))
            coverage.count(items, has_graph=graph is not None)
            if asking := [item for item in items if task.relations and item.row.label != task.relations.negative]:
                count_answered(asking, graph, [self.loaded.linker_for(one) for one in self.taught], coverage)
            if items:
                batches.append(record_batch(items, keep_rows=self.scored))
        # `Workers` all but stops the collector, and each chunk's tokenising leaves a megabyte in a reference cycle.
        gc.collect(0)
        return batches, coverage

    def write(self, source: RowSource, path: Path, coverage: Coverage) -> Iterator[None]:
        """Writes the file and adds to `coverage` while it is iterated over, pausing after each job."""
        with collect_readings() as readings, ExitStack() as stack:
            records = self.task.records(source, labelled=True)
            jobs = in_chunks(records, CHUNK_ROWS, size=CHUNK_CHARACTERS, size_of=_characters)
            ahead = list(islice(jobs, _JOBS_A_WORKER * min(usable_cores(), _MOST_WORKERS)))
            count = max(len(ahead) // _JOBS_A_WORKER, 1) if is_only_thread() else 1
            if count > 1 and self.loaded.linker:
                # The linker opens when it is first used. Opened before the fork, its index is built only once.
                self.loaded.linker.link(list(islice(self.task.parse(ahead[0][0]), 1)))
            workers, writer = stack.enter_context(Workers(self.prepare, count)), None
            bar = stack.enter_context(progress("Preparing rows", unit="row"))
            for batches, counted in workers.map(chain(ahead, jobs)):
                for batch in batches:
                    writer = writer or stack.enter_context(pa.ipc.new_file(str(path), batch.schema))
                    writer.write_batch(batch)
                coverage.add(counted)
                bar.update(counted.counts["rows"])
                yield
        coverage.read_as = readings.get(source_name(source))
        if not coverage.counts["rows"]:
            raise no_rows(source)

    def check(self, coverage: Coverage, files: Sequence[StrPath]) -> None:
        """Raises if it is unfair to score the rows. The message tells the user to exclude the pairs of `files`."""
        if self.scored and not self.keep_asked_facts:
            refuse_answered(coverage, files, self.loaded.graph, self.taught)

    def open(self, source: RowSource) -> tuple[WindowFile, Coverage]:
        """Prepares and checks the rows, in a temporary file."""
        coverage = Coverage()
        with tempfile.TemporaryDirectory(prefix="dkplm-rows-") as folder, writing(folder):
            for _ in self.write(source, Path(folder, "rows.arrow"), coverage):
                pass
            file = WindowFile(Path(folder, "rows.arrow"))
        logger.info("%s: %s.", source_name(source), coverage.summary())
        self.check(coverage, [source_name(source)])
        return file, coverage
