"""Shard building against the tokenizer alone, and its memory at ten times the corpus."""

import logging
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import tokenizers
import tyro

from dkplm.graph.store import Graph
from dkplm.shards.manifest import read_manifest
from dkplm.shards.workers import usable_cores
from dkplm.text.corpus import read_corpus
from dkplm.text.tokenizer import Tokenizer


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float = 0.0


def tokenize(folder: Path, texts: list[str], copies: int) -> Cost:
    """The library alone, on all cores, with the text already in memory and its results thrown away."""
    backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    start, cpu = time.perf_counter(), time.process_time()
    for _ in range(copies):
        backend.encode_batch(texts, add_special_tokens=False)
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


def main(files: list[Path], /, *, graph: Path, backbone: str = "FacebookAI/roberta-base", megabytes: float = 3) -> None:
    """Builds shards from copies of each file, and from ten times as many.

    Args:
        files: Corpus files, each measured apart.
        graph: The graph folder.
        backbone: The checkpoint whose tokenizer to use.
        megabytes: About how much text the smaller corpus holds.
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
            texts = [document.text for document in read_corpus([file], Graph(graph))]
            least = max(round(megabytes * 1e6 / sum(map(len, texts))), 1)
            for copies in (least, 10 * least):
                corpus.mkdir()
                for copy in range(copies):
                    shutil.copy(file, corpus / f"{copy}-{file.name}")
                alone, whole = tokenize(tokenizer, texts, copies), build(corpus, graph, tokenizer, out)
                manifest = read_manifest(out)
                tokens, edges = manifest.counts["tokens"], manifest.counts["edges"]
                print(
                    f"| {file.name[:20]} x {copies} | {tokens:,} | {tokens / whole.seconds:,.0f} "
                    f"| {alone.seconds / whole.seconds:.2f} | {alone.cpu_seconds / whole.cpu_seconds:.2f} "
                    f"| {whole.megabytes:.0f} | {manifest.size / tokens:.1f} | {edges / tokens:.1f} |",
                    flush=True,
                )
                shutil.rmtree(corpus)
                shutil.rmtree(out)


if __name__ == "__main__":
    tyro.cli(main)
