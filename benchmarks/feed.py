"""The loader's speed, and what start-up, a resume and memory cost as the corpus grows: `python -m benchmarks.feed`."""

import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.commands import CONTEXT
from benchmarks.step_inputs import StepInputs
from benchmarks.tables import report
from dkplm.batching.loader import BatchPlan, prefetch
from dkplm.batching.order import Order
from dkplm.cli.flags import run_with_flags
from dkplm.graph.store import Graph
from dkplm.model.config import DkplmConfig
from dkplm.pretraining.batches import PretrainingBatches
from dkplm.pretraining.data import PretrainingData
from dkplm.pretraining.objectives import choose_objectives
from dkplm.questions.meaning import DEFAULT_HOPS
from dkplm.shards.manifest import read_manifest, write_manifest
from dkplm.shards.reader import ShardFolder
from dkplm.text.tokenizer import Tokenizer

SAMPLES, BATCH, STEPS = 12_000, 128, 100
COPIES = (1, 10, 1500)
"""The last has the paper's 4.5 billion tokens."""


def repeat(shards: Path, copies: int) -> Path:
    """A corpus that many times as large, with a real index, whose tars are hard links to the same few."""
    out, manifest = shards.with_name(f"{shards.name}-times-{copies}"), read_manifest(shards)
    out.mkdir()
    split = manifest.splits["train"]
    tars = [replace(shard, name=f"{copy}-{shard.name}") for copy in range(copies) for shard in split.shards]
    for tar in tars:
        (out / tar.name).hardlink_to(shards / tar.name.partition("-")[2])
    (out / manifest.entity_counts).hardlink_to(shards / manifest.entity_counts)
    index = np.tile(np.load(shards / split.index), (copies, 1))
    index["shard"] += (len(split.shards) * np.arange(copies, dtype=np.uint32))[:, None]
    np.save(out / split.index, index.ravel())
    larger = replace(split, samples=split.samples * copies, tokens=split.tokens * copies, shards=tars)
    write_manifest(out, replace(manifest, splits=manifest.splits | {"train": larger}))
    return out


def _measure(shards: Path, tokenizer: Tokenizer) -> dict[str, Any]:
    """One worker feeds a rank that does nothing else. It starts half-way through the tenth epoch, as a resume would."""
    started = time.process_time()
    folder = ShardFolder(str(shards))
    folder.check_sizes()
    config = DkplmConfig(vocab_size=tokenizer.vocab_size)
    config.question_hops = DEFAULT_HOPS
    choose_objectives(config, None)
    data = PretrainingData([folder], Graph(folder.manifest.graph_path), tokenizer, config)
    batches = PretrainingBatches(data, seed=0)
    order = Order(samples=len(batches.train), batch_size=BATCH, seed=0)
    first = 19 * order.steps_per_epoch // 2
    make = partial(batches.training, order, BatchPlan(batch_size=BATCH))
    with closing(prefetch(make, range(first, first + STEPS + 2), workers=1, pin_memory=False)) as feed:
        next(feed)
        [worker] = psutil.Process().children()
        rank_ready, worker_ready = time.process_time(), sum(worker.cpu_times()[:2])
        tokens = sum(next(feed)[0].to("cpu").counts["tokens"] for _ in range(STEPS))
        # The two work side by side, so the slower one sets the speed.
        seconds = max(time.process_time() - rank_ready, sum(worker.cpu_times()[:2]) - worker_ready)
        own_memory = worker.memory_full_info().uss
    split = folder.manifest.splits["train"]
    return {
        "corpus_tokens": split.tokens,
        "bytes_per_token": folder.manifest.size / split.tokens,
        "seconds_to_first_batch": rank_ready - started + worker_ready,
        "tokens_per_second": tokens / seconds,
        "worker_private_bytes": own_memory,
        "rank_peak_bytes": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    }


def run(inputs: StepInputs) -> list[dict[str, Any]]:
    shards, rows = inputs.full_shards(SAMPLES), []
    for copies in COPIES:
        with ProcessPoolExecutor(1, CONTEXT) as pool:
            rows.append(pool.submit(_measure, repeat(shards, copies), inputs.tokenizer).result())
    return rows


def main(data: Path | None = None, graph: Path | None = None, save: bool = False) -> None:
    """Times one loader worker on corpora of three sizes, by CPU time.

    Args:
        data: A folder with wikiextractor/ and fewrel/, for real text. Without it, the words are random.
        graph: A graph, for real degrees and relations. Without it, a synthetic one stands in.
        save: Store the table in benchmarks/results/.
    """
    with tempfile.TemporaryDirectory() as work:
        rows = run(StepInputs(Path(work), "toy", data, graph))
    table = [
        {
            "Corpus, million tokens": row["corpus_tokens"] / 1e6,
            "Bytes a token": row["bytes_per_token"],
            "Tokens a second": row["tokens_per_second"],
            "Seconds to the first batch": row["seconds_to_first_batch"],
            "Worker's private MB": row["worker_private_bytes"] / 1e6,
            "Rank's peak MB, with no model": row["rank_peak_bytes"] / 1e6,
        }
        for row in rows
    ]
    report("loader", table, save=save)


if __name__ == "__main__":
    run_with_flags(main)
