"""Linking a corpus into a file of JSON Lines, and learning from one."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import fsspec

from dkplm.core.atomic import staged
from dkplm.core.errors import DkplmError, StrPath
from dkplm.core.progress import progress
from dkplm.core.workers import Workers
from dkplm.text.corpus import Corpus
from dkplm.text.document import Document
from dkplm.text.linker.linker import BATCH, Linker


def documents(corpus: Corpus, doing: str) -> Iterator[Document]:
    """The corpus's documents, under a progress bar."""
    with progress(doing, corpus.size, "B") as bar:
        for record in corpus.records():
            document = corpus.document(record)
            if document.pieces is not None:
                path = corpus.readers[record.file].path
                raise DkplmError(f"{path}: holds token ids, not text. Only `dkplm shards build` reads it.")
            bar.update(corpus.position() - bar.n)
            yield document


def refuse_output(out: StrPath) -> None:
    if Path(out).exists() or Path(out).is_symlink():
        raise DkplmError(f"{out}: already exists. Name another output, or remove this one.")


def _jobs(corpus: Corpus, relink: bool) -> Iterator[list[Document]]:
    job: list[Document] = []
    size = 0
    for document in documents(corpus, "Linking"):
        job.append(replace(document, mentions=None) if relink else document)
        if (size := size + len(document.text) + 20) >= 2 * BATCH:
            yield job
            job, size = [], 0
    yield job


@dataclass
class _Writer:
    linker: Linker

    def lines(self, job: Sequence[Document]) -> tuple[bytes, Counter[str]]:
        found = iter(self.linker.link([document.text for document in job if document.mentions is None]))
        lines: list[str] = []
        counts = Counter(documents=len(job), already_linked=sum(document.mentions is not None for document in job))
        for document in job:
            mentions = [
                {"start": mention.start, "end": mention.end, "entity": mention.entity, "score": mention.score}
                for mention in (next(found) if document.mentions is None else document.mentions)
            ]
            row = ({} if document.id is None else {"id": document.id}) | {"text": document.text, "mentions": mentions}
            lines.append(json.dumps(row, ensure_ascii=False) + "\n")
            counts["mentions"] += len(mentions)
        return "".join(lines).encode(errors="backslashreplace"), counts


def link_corpus(
    corpus: Corpus, linker: Linker, out: StrPath, *, relink: bool = False, workers: int = 1
) -> Counter[str]:
    """Writes each document with its mentions, in order. Counts "documents", "already_linked" and "mentions".

    Args:
        corpus: Its redirects must have been found.
        linker: Links the documents that have no links of their own.
        out: A new file, compressed as its suffix says.
        relink: Replace the documents' own links too.
        workers: Processes.
    """
    refuse_output(out)
    totals: Counter[str] = Counter()
    with (
        Workers(_Writer(linker), workers) as pool,
        staged(out) as stage,
        stage.open("wb") as raw,
        fsspec.compression.compr[fsspec.utils.infer_compression(str(out))](raw, mode="w") as stream,
    ):
        for lines, counts in pool.map("lines", _jobs(corpus, relink)):
            stream.write(lines)
            totals.update(counts)
        refuse_output(out)
    return totals
