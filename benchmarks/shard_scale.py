"""Shard building against the tokenizer alone, and its memory at ten times the corpus.

The stored figures are for text-excellent/AA/wiki_00 in ag-gipp/wikiextractor at ba3a530, and FewRel's val_wiki.json.
"""

import logging
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import median
from string import ascii_lowercase
from typing import NamedTuple

import fsspec
import psutil
import tokenizers

from benchmarks.tables import report
from dkplm.cli.flags import run_with_flags
from dkplm.data.files import open_text
from dkplm.graph.store import Graph
from dkplm.shards.manifest import read_manifest
from dkplm.text.corpus import Corpus, read_corpus
from dkplm.text.tokenizer import Tokenizer

# A word with its punctuation, which is no part of XML, JSON or wikitext markup.
_WORD = re.compile(r"""(?<=[ "])([^\W\d_]{3}[\w'’-]*[.,;:)]*)(?=[\s"])""")


_COMMAND = "from dkplm.cli.main import main; main()"
_NO_CACHE = "import dkplm.text.tokenizer as t; t.words_are_independent = lambda _: False; "


class Cost(NamedTuple):
    cpu_seconds: float
    megabytes: float


def write_copies(file: Path, copies: int, folder: Path) -> None:
    """Each copy gets its own spelling of the words that occur once, which stand for the new words of further text.

    Plain copies would flatter the build, which caches the words that it has tokenized.
    """
    with open_text(file) as stream:
        parts = _WORD.split(stream.read())
    counts = Counter(parts[1::2])
    rare = [at for at in range(1, len(parts), 2) if counts[parts[at]] == 1]
    for copy in range(copies):
        letters, changed = ascii_lowercase[copy // 26 % 26] + ascii_lowercase[copy % 26], parts.copy()
        for at in rare:
            changed[at] = parts[at][:1] + letters + parts[at][3:]
        with fsspec.open(str(folder / f"{copy}-{file.name}"), "wt", compression="infer", encoding="utf-8") as stream:
            stream.write("".join(changed))


def tokenize(folder: Path, texts: list[str]) -> float:
    """The CPU time of the library alone, with the text already in memory and its results thrown away."""
    backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    size = max(len(texts) * 2_000_000 // sum(map(len, texts)), 1)
    start = time.process_time()
    for first in range(0, len(texts), size):
        backend.encode_batch(texts[first : first + size], add_special_tokens=False)
    return time.process_time() - start


def build(corpus: Path, graph: Path, backbone: Path, out: Path, *, cached: bool = True) -> Cost:
    """The whole command. Memory is the peak over time of all its processes, with shared pages counted once."""
    shutil.rmtree(out, ignore_errors=True)
    command = [sys.executable, "-c", _COMMAND if cached else _NO_CACHE + _COMMAND, "shards", "build", str(corpus)]
    command += ["--graph", str(graph), "--backbone", str(backbone), "--out", str(out), "--graph-sentences", "0"]
    before, peak = resource.getrusage(resource.RUSAGE_CHILDREN), 0
    with tempfile.TemporaryFile("w+") as log, psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=log) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(member.memory_full_info().pss for member in (process, *process.children())))
            time.sleep(0.5)
        if process.returncode:
            log.seek(0)
            raise SystemExit(log.read())
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Cost(cpu, peak / 1e6)


def main(
    files: list[Path],
    /,
    *,
    graph: Path,
    backbone: str = "FacebookAI/roberta-base",
    megabytes: float = 3,
    rounds: int = 3,
    save: bool = False,
) -> None:
    """Builds shards from copies of each file, and from ten times as many.

    Args:
        files: Corpus files of text, each measured apart.
        graph: The graph folder.
        backbone: The checkpoint whose tokenizer to use.
        megabytes: About how much text the smaller corpus holds.
        rounds: How often the tokenizer and the build are timed, in turn.
        save: Store the table for the docs.
    """
    logging.disable(logging.INFO)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    rows = []
    with tempfile.TemporaryDirectory() as name:
        tokenizer, corpus, out = (Path(name, part) for part in ("tokenizer", "corpus", "shards"))
        Tokenizer.load(backbone).save(tokenizer)
        for file in files:
            characters = sum(len(document.text) for document in read_corpus([file], Graph(graph)))
            [reader] = Corpus([file], Graph(graph)).readers
            reading = reader.name.partition(";")[0]
            least = max(round(megabytes * 1e6 / characters), 1)
            for copies in (least, 10 * least):
                corpus.mkdir()
                write_copies(file, copies, corpus)
                texts = [document.text for document in read_corpus([corpus], Graph(graph))]
                pairs = [(tokenize(tokenizer, texts), build(corpus, graph, tokenizer, out)) for _ in range(rounds)]
                alone, whole = median(pair[0] for pair in pairs), median(pair[1].cpu_seconds for pair in pairs)
                manifest = read_manifest(out)
                tokens = manifest.counts["tokens"]
                uncached = build(corpus, graph, tokenizer, out, cached=False) if copies > least else None
                rows.append(
                    {
                        "Corpus": f"{reading} × {copies}",
                        "Million tokens": tokens / 1e6,
                        "Tokens a CPU-second": tokens / whole,
                        "Speed against the tokenizer": alone / whole,
                        "Without the word cache": uncached and alone / uncached.cpu_seconds,
                        "Peak MB": max(cost.megabytes for _, cost in pairs),
                        "Bytes a token": manifest.size / tokens,
                        "Edges a token": manifest.counts["edges"] / tokens,
                    }
                )
                shutil.rmtree(corpus)
    formats = dict.fromkeys(["Speed against the tokenizer", "Without the word cache"], "{:.2f}")
    formats |= dict.fromkeys(["Million tokens", "Bytes a token", "Edges a token"], "{:.1f}")
    report("shards-speed", rows, formats, save=save, backbone=backbone, rounds=rounds)


if __name__ == "__main__":
    run_with_flags(main)
