"""Linking a corpus into a file of JSON Lines."""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path

from dkplm.core.errors import DkplmError, StrPath
from dkplm.core.workers import Workers
from dkplm.data.files import staged_stream
from dkplm.linker.linker import Linker
from dkplm.text.corpus import Corpus, RawDocument, jobs
from dkplm.text.coverage import LinkCoverage
from dkplm.text.spacing import split_words

log = logging.getLogger(__name__)


def refuse_output(out: StrPath) -> None:
    if Path(out).exists() or Path(out).is_symlink():
        raise DkplmError(f"{out}: already exists. Name another output, or remove this one.")


def _lines(corpus: Corpus, linker: Linker, relink: bool, raw: Sequence[RawDocument]) -> tuple[bytes, Counter[str]]:
    job = [replace(one, mentions=None) if relink else one for one in map(corpus.document, raw)]
    found = iter(linker.link([document.text for document in job if document.mentions is None]))
    lines: list[str] = []
    counts = Counter(documents=len(job), already_linked=sum(document.mentions is not None for document in job))
    # A document's own links may lead outside the graph, and such links are written but not counted.
    own = list({mention.entity for document in job for mention in document.mentions or ()})
    absent = set(compress(own, corpus.graph.find(own) < 0))
    for document in job:
        mentions = [
            {"start": mention.start, "end": mention.end, "entity": mention.entity, "score": mention.score}
            for mention in (next(found) if document.mentions is None else document.mentions)
        ]
        links = sum(mention["entity"] not in absent for mention in mentions)
        row = ({} if document.id is None else {"id": document.id}) | {"text": document.text, "mentions": mentions}
        lines.append(json.dumps(row, ensure_ascii=False) + "\n")
        counts.update(links=links, documents_with_link=int(links > 0), words=len(split_words(document.text)))
    return "".join(lines).encode(errors="backslashreplace"), counts


def link_corpus(
    corpus: Corpus, linker: Linker, out: StrPath, *, relink: bool = False, workers: int = 1
) -> LinkCoverage:
    """Writes each document with its mentions, in order, to a new file. The corpus's redirects must have been found.

    Documents keep their own links, unless `relink` is set.
    """
    totals: Counter[str] = Counter()
    with Workers(partial(_lines, corpus, linker, relink), workers) as pool, staged_stream(out) as stream:
        for lines, counts in pool.map(jobs(corpus.texts("Linking"))):
            stream.write(lines)
            totals.update(counts)
    if kept := totals["already_linked"]:
        log.info("%s document(s) kept their own links. --relink replaces them.", f"{kept:,}")
    return LinkCoverage(*(totals[key] for key in LinkCoverage._fields))
