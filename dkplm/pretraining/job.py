"""Pre-training: MLM and dEA, and NSP for BERT, on shards."""

import logging
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dkplm.batching.loader import BatchPlan, MicroBatch
from dkplm.batching.order import BLOCK, Order, permute
from dkplm.core.errors import DkplmError
from dkplm.graph.store import Graph
from dkplm.model.pretraining import DkplmForPreTraining
from dkplm.pretraining.batches import PretrainingBatches
from dkplm.pretraining.options import PretrainOptions
from dkplm.shards.reader import ShardFolder
from dkplm.storage.graph_link import adopt_vectors, remember_graph, tables_of
from dkplm.storage.run_folder import RunFolder
from dkplm.storage.source import ModelSource
from dkplm.training.cluster import join
from dkplm.training.engine import Engine, means
from dkplm.training.job import Job
from dkplm.training.loop import open_loop
from dkplm.training.setup import configure, run_identity

logger = logging.getLogger(__name__)

NO_TASK = {"task": None, "markers": 0, "readout_tokens": 1, "numbers": 0, "problem_type": None}


class Pretraining(Job):
    def __init__(self, options: PretrainOptions) -> None:
        self.options = options
        run = RunFolder(options.out)
        run.refuse_foreign()
        self.folders = [ShardFolder(location) for location in options.shards]
        manifests = [folder.manifest for folder in self.folders]
        graph = Graph(options.graph or manifests[0].graph_path)
        name = options.init or options.backbone or manifests[0].backbone
        if resuming := run.has_weights():
            run.refuse_changes({"job": "pre-training", **self._inputs(graph)})
        self._check_graph(graph)

        source = ModelSource.of_run(run, None) if resuming else ModelSource.load(name)
        self.tokenizer = source.tokenizer
        inherited = {} if source.config.vector_space else {"hops": min(manifest.hops for manifest in manifests)}
        config = configure(source, options, **NO_TASK, **inherited, max_neighbours=manifests[0].max_neighbours)
        config.selection_loss = options.selection_loss
        if config.selection_loss and config.knowledge != "attention":
            raise DkplmError(f"--selection-loss needs --knowledge attention, not {config.knowledge}. Drop one.")
        self._check_model(name, config.subgraph_hops)
        vectors = None if config.knowledge == "none" else adopt_vectors(config, graph, source.name)
        remember_graph(config, graph, options.out)
        self.identity = {
            "job": "pre-training",
            **self._inputs(graph),
            "--selection-loss": options.selection_loss or None,
            **run_identity(name, config, vectors, options),
        }
        if resuming:
            run.refuse_changes(self.identity)

        torch.manual_seed(options.seed)
        self.model = source.build(DkplmForPreTraining, config)
        if vectors is not None:
            self.model.set_vectors(tables_of(vectors))
        self.batches = PretrainingBatches(self.folders, self.tokenizer, config, options.seed)
        self.order = Order(samples=len(self.batches.train), batch_size=options.batch_size, seed=options.seed)
        self.steps = options.total_steps(self.order.steps_per_epoch, default_epochs=1)
        self.sample_tokens = max(manifest.max_length for manifest in manifests)
        self.valid_numbers = self._choose_validation_samples()

    def _inputs(self, graph: Graph) -> dict[str, Any]:
        return {
            "graph": graph.fingerprint,
            "tokenizer": self.folders[0].manifest.tokenizer,
            "set of shards": [folder.manifest.fingerprint for folder in self.folders],
        }

    def _check_graph(self, graph: Graph) -> None:
        first = self.folders[0]
        for folder in self.folders:
            manifest = folder.manifest
            if manifest.graph != graph.fingerprint:
                raise DkplmError(
                    f"{folder.location}: was built for another graph ({manifest.graph_path}, {manifest.graph}) than "
                    f"{graph.path} ({graph.fingerprint}). Name that graph, or run `dkplm shards build` with this one."
                )
            if manifest.max_neighbours != first.manifest.max_neighbours:
                raise DkplmError(
                    f"{folder.location}: has --max-neighbours {manifest.max_neighbours}, and {first.location} has "
                    f"{first.manifest.max_neighbours}. Build both with the same."
                )
            folder.check_sizes()

    def _check_model(self, name: str, hops: int) -> None:
        for folder in self.folders:
            manifest, cure = folder.manifest, f"Run `dkplm shards build` again with --backbone {name}"
            if manifest.tokenizer != self.tokenizer.fingerprint:
                raise DkplmError(
                    f"{folder.location}: was built with another tokenizer ({manifest.backbone}) than {name}'s. {cure}."
                )
            if manifest.max_length > self.tokenizer.max_length:
                raise DkplmError(
                    f"{folder.location}: has samples of up to {manifest.max_length} tokens, and {name} reads "
                    f"{self.tokenizer.max_length}. {cure} and a lower --max-length."
                )
            if manifest.hops < hops:
                raise DkplmError(
                    f"{folder.location}: has subgraphs of {manifest.hops} hop(s), and the model needs {hops}. "
                    f"Pass --hops {manifest.hops}, or build the shards again with --hops {hops}."
                )

    def _choose_validation_samples(self) -> np.ndarray:
        """Whole blocks from all over the held-out split, as those are what is read."""
        size, most = len(self.batches.valid), self.options.valid_samples
        if most and not size:
            logger.info("The shards hold no held-out samples, so there is no validation.")
        blocks = -(-size // BLOCK)
        chosen = permute(np.arange(min(blocks, most // BLOCK + 2)), blocks, seed=0)
        numbers = (chosen[:, None] * BLOCK + np.arange(BLOCK)).ravel()
        return np.sort(numbers[numbers < size][:most])

    def micro_batches(self, plan: BatchPlan, step: int) -> list[MicroBatch]:
        return self.batches.training(self.order, plan, step)

    def sums(self, output: Any, micro: MicroBatch) -> dict[str, Tensor]:
        return output.sums

    def validates_at(self, step: int) -> bool:
        return len(self.valid_numbers) > 0 and (step % self.options.validate_every == 0 or step == self.steps)

    def validate(self, engine: Engine) -> dict[str, float]:
        sums: dict[str, float] = defaultdict(float)
        counts: dict[str, float] = defaultdict(float)
        for numbers in engine.plan.passes(self.valid_numbers):
            micro = self.batches.validation(numbers)
            for name, value in (engine.infer(micro).sums | micro.sums).items():
                sums[name] += float(value)
                counts[name] += micro.counts[name]
        totals = engine.cluster.sum(engine.cluster.tensor([list(sums.values()), list(counts.values())])).tolist()
        sums, counts = (dict(zip(sums, row, strict=True)) for row in totals)
        sizes = {f"{group}_mentions": counts.get(f"dea_accuracy_{group}") for group in ("dropped", "unseen")}
        return means(sums, counts) | {name: int(size) for name, size in sizes.items() if size is not None}

    def summarise(self, scores: dict[str, float]) -> str:
        summary = f"MLM loss {scores['mlm_loss']:.3f}"
        if "dea_accuracy_dropped" in scores:
            summary += (
                f", dEA accuracy on dropped mentions {scores['dea_accuracy_dropped']:.1%} (chance "
                f"{scores['dea_chance_dropped']:.1%}, most frequent {scores['dea_most_frequent_dropped']:.1%})"
            )
        return summary


def pretrain(options: PretrainOptions) -> Path:
    """Runs or resumes pre-training on every rank, and gives the last checkpoint. Raises Stopped if it ends early."""
    with join(options.timeout_minutes, options.max_minutes) as cluster:
        with cluster.together():
            job = Pretraining(options)
        with open_loop(job, options, cluster) as loop:
            loop.train()
        checkpoint = loop.run.checkpoints.path(job.steps)
        logger.info("Finished. The weights are in %s.", checkpoint)
        return checkpoint
