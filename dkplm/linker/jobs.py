"""A corpus in jobs for worker processes. Only cutting it into records is left to the main one."""

from collections.abc import Iterable, Iterator

from dkplm.core.progress import progress
from dkplm.text.corpus import CorpusFiles, RawDocument

JOB = 500_000
"""Characters of records in one job."""


def records(corpus: CorpusFiles, doing: str) -> Iterator[RawDocument]:
    """The corpus's records, which must be text, under a progress bar."""
    corpus.refuse_token_ids()
    with progress(doing, corpus.size, "B") as bar:
        for record in corpus.records():
            bar.update(corpus.position() - bar.n)
            yield record


def jobs(source: Iterable[RawDocument]) -> Iterator[list[RawDocument]]:
    job: list[RawDocument] = []
    size = 0
    for record in source:
        job.append(record)
        if (size := size + len(record.raw) + 20) >= JOB:
            yield job
            job, size = [], 0
    yield job
