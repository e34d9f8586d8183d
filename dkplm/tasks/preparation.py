"""Parses, links and tokenises a source's rows in worker processes, and writes them to an `ExampleFile`."""

import gc
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa

from dkplm.core.progress import progress
from dkplm.core.workers import Workers, usable_cores
from dkplm.graph.store import Graph
from dkplm.tasks.coverage import Coverage
from dkplm.tasks.examples import CHUNK_CHARACTERS, CHUNK_ROWS, Featuriser, chunked
from dkplm.tasks.readers.records import Record
from dkplm.tasks.readers.sources import RowSource
from dkplm.tasks.store import record_batch
from dkplm.tasks.task import Task, no_rows

_MOST_WORKERS = 16
"""One process reads the file for all of them, and cannot keep more busy."""
_JOBS_A_WORKER = 2


def _jobs(records: Iterator[Record]) -> Iterator[list[Record]]:
    job: list[Record] = []
    characters = 0
    for record in records:
        job.append(record)
        characters += sum(len(value) for value in record.raw.values() if isinstance(value, str))
        if len(job) == CHUNK_ROWS or characters >= CHUNK_CHARACTERS:
            yield job
            job, characters = [], 0
    if job:
        yield job


@dataclass(frozen=True, kw_only=True)
class Preparation:
    task: Task
    """The featuriser's task, with any other options for reading."""
    featuriser: Featuriser
    keep_rows: bool
    """Whether the rows will be scored."""
    taught: list[Graph]
    """The graphs of pre-training that the rows are to be checked against."""

    def prepare(self, records: list[Record]) -> tuple[list[pa.RecordBatch], Coverage]:
        batches, coverage = [], Coverage()
        for rows in chunked(row for record in records for row in self.task.parse(record)):
            examples = self.featuriser(rows, labelled=True)
            coverage.add(examples.coverage)
            if self.taught:
                self.featuriser.count_taught(rows, self.taught, coverage)
            if examples.items:
                batches.append(record_batch(examples.items, keep_rows=self.keep_rows))
        # `Workers` all but stops the collector, and each chunk's tokenising leaves a megabyte in a reference cycle.
        gc.collect(0)
        return batches, coverage

    def write(self, source: RowSource, path: Path, coverage: Coverage) -> Iterator[None]:
        """Writes the file and adds to `coverage` while it is iterated over, pausing after each job."""
        jobs = _jobs(self.task.records(source, labelled=True))
        ahead = list(islice(jobs, _JOBS_A_WORKER * min(usable_cores(), _MOST_WORKERS)))
        count = max(len(ahead) // _JOBS_A_WORKER, 1)
        if count > 1 and (linker := self.featuriser.linker):
            # The linker opens when it is first used. Opened before the fork, its index is built only once.
            linker.link(list(islice(self.task.parse(ahead[0][0]), 1)), Coverage().counts)
        with ExitStack() as stack:
            workers, writer = stack.enter_context(Workers(self, count)), None
            bar = stack.enter_context(progress("Preparing rows", unit="row"))
            for batches, counted in workers.map("prepare", chain(ahead, jobs)):
                for batch in batches:
                    writer = writer or stack.enter_context(pa.ipc.new_file(str(path), batch.schema))
                    writer.write_batch(batch)
                coverage.add(counted)
                bar.update(counted.counts["rows"])
                yield
        if not coverage.counts["rows"]:
            raise no_rows(source)
