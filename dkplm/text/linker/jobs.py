"""A corpus in jobs for worker processes. Only cutting it into records is left to the main one."""

from collections.abc import Iterable, Iterator

from dkplm.core.errors import DkplmError
from dkplm.core.progress import progress
from dkplm.text.corpus import Corpus, Record
from dkplm.text.document import Document

JOB = 500_000
"""Characters of records in one job."""


def records(corpus: Corpus, doing: str) -> Iterator[Record]:
    """The corpus's records, under a progress bar."""
    with progress(doing, corpus.size, "B") as bar:
        for record in corpus.records():
            bar.update(corpus.position() - bar.n)
            yield record


def jobs(source: Iterable[Record]) -> Iterator[list[Record]]:
    job: list[Record] = []
    size = 0
    for record in source:
        job.append(record)
        if (size := size + len(record.raw) + 20) >= JOB:
            yield job
            job, size = [], 0
    yield job


def documents(corpus: Corpus, job: Iterable[Record]) -> Iterator[Document]:
    for record in job:
        document = corpus.document(record)
        if document.pieces is not None:
            path = corpus.readers[record.file].path
            raise DkplmError(f"{path}: holds token ids, not text. Only `dkplm shards build` reads it.")
        yield document
