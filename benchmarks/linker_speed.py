"""The time that the linker takes to open and to link.

The stored figures are for 1.9 MB of WikiExtractor's output: text-excellent/AA/wiki_00 in ag-gipp/wikiextractor at
ba3a530, and text/AA/wiki_00 in yunan4nlp/Wikipedia_Json2conll.
"""

import re
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.tables import report
from dkplm.cli.flags import run_with_flags
from dkplm.core.ragged import starts_of
from dkplm.graph.store import Graph
from dkplm.graph.writer.build import build_graph
from dkplm.linker import Linker
from dkplm.linker.stored import INDEX_FOLDER
from dkplm.text.corpus import read_corpus


def _generated_graph(entities: int, words: Sequence[str], folder: Path) -> Graph:
    """Each entity has a label of one to four of these words, by their frequency, and five facts with skewed tails."""
    random = np.random.default_rng(0)
    rare = [f"{word}{number}" for number, word in enumerate(random.choice(sorted(set(words)), entities // 10))]
    pool = pa.array([word.capitalize() for word in (*words, *rare)])
    sizes = random.choice([1, 2, 3, 4], entities, p=[0.1, 0.5, 0.25, 0.15])
    parts = pa.LargeListArray.from_arrays(starts_of(sizes), pool.take(random.integers(len(pool), size=sizes.sum())))
    ids = pa.array([f"E{row}" for row in range(entities)])
    labels = zip(ids.to_pylist(), pc.binary_join(parts, " ").to_pylist(), strict=True)
    (folder / "labels.tsv").write_text("".join(f"{row}\t{label}\n" for row, label in labels), encoding="utf-8")
    triples = {
        "head": ids.take(np.arange(5 * entities) % entities),
        "relation": pa.array([f"R{row}" for row in range(900)]).take(random.integers(900, size=5 * entities)),
        "tail": ids.take((entities * random.random(5 * entities) ** 4).astype(int)),
    }
    pq.write_table(pa.table(triples), folder / "triples.parquet")
    return build_graph([folder / "triples.parquet"], folder / "graph", labels=[folder / "labels.tsv"])


def _time(graph: Graph, texts: Sequence[str]) -> dict[str, float]:
    def seconds(work: Callable[[], object]) -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    shutil.rmtree(graph.path / INDEX_FOLDER, ignore_errors=True)
    figures = {"Making the index, s": seconds(lambda: Linker(graph)), "Opening, s": seconds(lambda: Linker(graph))}
    linker, megabytes = Linker(graph), sum(len(text.encode()) for text in texts) / 1e6
    sentences = [sentence for text in texts for sentence in text.split(". ")]
    for name, batch in {"Articles": texts, "Single sentences": sentences}.items():
        figures[f"{name}, MB/s"] = megabytes / median(seconds(partial(linker.link, batch)) for _ in range(3))
    figures["Index, MB"] = sum(path.stat().st_size for path in (graph.path / INDEX_FOLDER).rglob("*.npy")) / 1e6
    figures["Peak memory, GB"] = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e6
    return figures


def main(graph: Path, corpus: list[Path], /, generated_entities: int = 0, save: bool = False) -> None:
    """Prints the CPU time to open the linker and to link a corpus, on this graph and on a generated one."""
    texts = [document.text for document in read_corpus(corpus, Graph(graph))]
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        graphs = {"Given": Graph(graph)}
        if generated_entities:
            graphs["Generated"] = _generated_graph(
                generated_entities, re.findall(r"\w{4,}", " ".join(texts)), Path(folder)
            )
        for name, timed in graphs.items():
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh_process:
                figures = fresh_process.submit(_time, timed, texts).result()
            rows.append({"Graph": name, "Entities": timed.num_entities, **figures})
    formats = dict.fromkeys(figures, "{:.2g}") | {"Index, MB": "{:.0f}"}
    report("linker-speed", rows, formats, save=save)


if __name__ == "__main__":
    run_with_flags(main)
