"""Shard building against the tokenizer alone, and its memory at ten times the corpus."""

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
import tyro

from dkplm.core.files import open_text
from dkplm.core.workers import usable_cores
from dkplm.graph.store import Graph
from dkplm.shards.manifest import read_manifest
from dkplm.text.corpus import read_corpus
from dkplm.text.tokenizer import Tokenizer

# A word with its punctuation, which is no part of XML, JSON or wikitext markup.
_WORD = re.compile(r"""(?<=[ "])([^\W\d_]{3}[\w'’-]*[.,;:)]*)(?=[\s"])""")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float = 0.0


def write_copies(file: Path, copies: int, folder: Path) -> None:
    """Each copy gets its own spelling of the words that occur once, which stand for the new words of further text.

    Plain copies would flatter the build, which remembers the words that it has tokenized.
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


def tokenize(folder: Path, texts: list[str]) -> Cost:
    """The library alone, on all cores, with the text already in memory and its results thrown away."""
    backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    size = max(len(texts) * 2_000_000 // sum(map(len, texts)), 1)
    start, cpu = time.perf_counter(), time.process_time()
    for first in range(0, len(texts), size):
        backend.encode_batch(texts[first : first + size], add_special_tokens=False)
    return Cost(time.perf_counter() - start, time.process_time() - cpu)


def build(corpus: Path, graph: Path, backbone: Path, out: Path) -> Cost:
    """The whole command. Memory is the peak over time of all its processes, with shared pages counted once."""
    command = [sys.executable, "-m", "dkplm", "shards", "build", str(corpus)]
    command += ["--graph", str(graph), "--backbone", str(backbone), "--out", str(out)]
    before, start, peak = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log, psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=log) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(member.memory_full_info().pss for member in (process, *process.children())))
            time.sleep(0.1)
        if process.returncode:
            log.seek(0)
            raise SystemExit(log.read())
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Cost(time.perf_counter() - start, cpu, peak / 1e6)


def main(
    files: list[Path],
    /,
    *,
    graph: Path,
    backbone: str = "FacebookAI/roberta-base",
    megabytes: float = 3,
    rounds: int = 3,
) -> None:
    """Builds shards from copies of each file, and from ten times as many.

    Args:
        files: Corpus files of text, each measured apart.
        graph: The graph folder.
        backbone: The checkpoint whose tokenizer to use.
        megabytes: About how much text the smaller corpus holds.
        rounds: How often the tokenizer and the build are timed, in turn.
    """
    logging.disable(logging.INFO)
    os.environ.pop("RAYON_NUM_THREADS", None)
    print(f"{backbone}, {usable_cores()} cores. Ratios are the build's speed over the tokenizer's.\n")
    print("| File | Tokens | Tokens/s | Ratio | Ratio by CPU time | Peak MB | Bytes a token | Edges a token |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as name:
        tokenizer, corpus, out = (Path(name, part) for part in ("tokenizer", "corpus", "shards"))
        Tokenizer.load(backbone).save(tokenizer)
        for file in files:
            characters = sum(len(document.text) for document in read_corpus([file], Graph(graph)))
            least = max(round(megabytes * 1e6 / characters), 1)
            for copies in (least, 10 * least):
                corpus.mkdir()
                write_copies(file, copies, corpus)
                texts = [document.text for document in read_corpus([corpus], Graph(graph))]
                pairs = []
                for _ in range(rounds):
                    shutil.rmtree(out, ignore_errors=True)
                    pairs.append((tokenize(tokenizer, texts), build(corpus, graph, tokenizer, out)))
                manifest = read_manifest(out)
                tokens, edges = manifest.counts["tokens"], manifest.counts["edges"]
                ratios = sorted(alone.seconds / whole.seconds for alone, whole in pairs)
                print(
                    f"| {file.name[:20]} x {copies} | {tokens:,} "
                    f"| {tokens / median(whole.seconds for _, whole in pairs):,.0f} "
                    f"| {median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f}) "
                    f"| {median(alone.cpu_seconds / whole.cpu_seconds for alone, whole in pairs):.2f} "
                    f"| {max(whole.megabytes for _, whole in pairs):.0f} "
                    f"| {manifest.size / tokens:.1f} | {edges / tokens:.1f} |",
                    flush=True,
                )
                shutil.rmtree(corpus)


if __name__ == "__main__":
    tyro.cli(main)
