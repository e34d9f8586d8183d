"""`dkplm link`."""

from pathlib import Path

from dkplm.core.errors import DkplmError
from dkplm.core.workers import workers_for
from dkplm.graph.store import Graph
from dkplm.linker import Linker
from dkplm.linker.files import link_corpus, refuse_output
from dkplm.linker.learn import learn as learn_from
from dkplm.text.corpus import Corpus
from dkplm.text.readers.options import CorpusOptions

_DEFAULTS = CorpusOptions()


def link(
    textfiles: list[Path],
    /,
    *,
    graph: Path,
    out: Path | None = None,
    learn: bool = False,
    relink: bool = False,
    link_threshold: float | None = None,
    workers: int | None = None,
    reading: CorpusOptions = _DEFAULTS,
) -> None:
    """Find a graph's entities in text, and write each document with its mentions as JSON Lines.

    Args:
        textfiles: Files or folders, plain or compressed: plain text, JSON Lines, CSV, TSV, Parquet, PubTator, BRAT,
            MediaWiki XML dumps or WikiExtractor output.
        graph: The graph folder.
        out: The file to write. It must not exist.
        learn: Learn from the files' own links which names are worth linking, and to what. The counts are kept in the
            graph folder, and all later linking uses them. This needs no --out.
        relink: Replace the links that documents already have. By default they are kept.
        link_threshold: The lowest score to keep, from 0 to 1. The default suits the graph.
        workers: Worker processes. The default is one a core.
    """
    if out:
        refuse_output(out)
    elif not learn:
        raise DkplmError("there is no --out. Name the file to write, or give --learn to learn from the files' links.")
    if not textfiles:
        raise DkplmError("there is no file to read. Name at least one file or folder.")
    if workers is not None and workers < 1:
        raise DkplmError(f"--workers is {workers}. Give 1 or more.")
    corpus = Corpus(textfiles, Graph(graph), reading)
    workers = workers or workers_for(corpus.size)
    corpus.find_redirects(workers=workers)
    if learn:
        new, repeats = learn_from(corpus, workers)
        print(f"{graph}: learnt from {new:,} documents" + (f"; {repeats:,} were already counted." if repeats else "."))
    if out:
        coverage = link_corpus(corpus, Linker(corpus.graph, link_threshold), out, relink=relink, workers=workers)
        print(f"{out}: {coverage.links:,} links in {coverage.documents:,} documents; {coverage}.")
