"""The pre-training job: its checks on the shards, its model, and its validation."""

import logging
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dkplm.batching.loader import BatchPlan, MicroBatch
from dkplm.batching.order import Order
from dkplm.core.errors import DkplmError
from dkplm.graph.store import Graph
from dkplm.model.config import DkplmConfig
from dkplm.pretraining.batches import PretrainingBatches
from dkplm.pretraining.data import PretrainingData, spread_over
from dkplm.pretraining.model import DkplmForPreTraining
from dkplm.pretraining.objectives import choose_objectives
from dkplm.pretraining.options import PretrainOptions, default_batch_size
from dkplm.shards.manifest import attributes_fingerprint
from dkplm.shards.reader import ShardFolder
from dkplm.storage.origin import remember_graph
from dkplm.storage.source import ModelSource
from dkplm.training.cluster import join
from dkplm.training.engine import Engine, means
from dkplm.training.job import Job, configure, run_identity
from dkplm.training.loop import open_loop

logger = logging.getLogger(__name__)

NO_TASK = {"task": None, "pair_head": False, "readout_tokens": 1, "numbers": 0, "problem_type": None}


class Pretraining(Job):
    options: PretrainOptions

    def __init__(self, options: PretrainOptions, gpus: int = 0) -> None:
        """`gpus` is the number of ranks, or 0 if they are CPUs."""
        super().__init__(options)
        self.folders = [ShardFolder(location) for location in options.shards]
        run, manifests = self.run, [folder.manifest for folder in self.folders]
        graph = Graph(options.graph or manifests[0].graph_path)
        name = options.init or options.backbone or manifests[0].backbone
        self.identity = {"job": "pre-training", "graph": graph.fingerprint, "tokenizer": manifests[0].tokenizer}
        self.identity["set of shards"] = [manifest.fingerprint for manifest in manifests]
        started = run.read()["identity"] if run.has_weights() else {}
        if started:
            run.refuse_changes(self.identity)
        self._check_graph(graph)

        source = ModelSource.of_folder(run.path) if started else ModelSource.load(name)
        self.tokenizer, config = source.tokenizer, self._configure(source, graph, resuming=bool(started))
        self._check_model(name, config.subgraph_hops)
        torch.manual_seed(options.seed)
        self.model = source.build(DkplmForPreTraining, config, None if config.knowledge == "none" else graph)

        # A run keeps the batch size and the token dropping that it began with, unless they are given.
        train = [manifest.splits["train"] for manifest in manifests]
        usual = default_batch_size(sum(split.samples for split in train), sum(split.tokens for split in train), gpus)
        batch_size = options.batch_size or started.get("--batch-size", usual)
        dropping = started.get("--token-dropping") if options.token_dropping is None else options.token_dropping
        self.identity |= run_identity(name, self.model, options)
        self.identity |= {"--batch-size": batch_size, "--token-dropping": dropping or None}
        if started:
            run.refuse_changes(self.identity)

        self.token_dropping = dropping or 0.0
        self.batches = PretrainingBatches(PretrainingData(self.folders, graph, self.tokenizer, config), options.seed)
        self.order = Order(samples=len(self.batches.train), batch_size=batch_size, seed=options.seed)
        self.steps = options.total_steps(self.order.steps_per_epoch, default_epochs=1)
        self.valid_numbers = spread_over(len(self.batches.valid), options.valid_samples)
        if options.valid_samples and not len(self.valid_numbers):
            logger.info("The shards hold no held-out samples, so there is no validation.")

    def _configure(self, source: ModelSource, graph: Graph, resuming: bool) -> DkplmConfig:
        options, manifests = self.options, [folder.manifest for folder in self.folders]
        inherited = {} if source.config.vector_space else {"hops": min(manifest.hops for manifest in manifests)}
        inherited["question_hops"] = max(manifest.question_hops for manifest in manifests)
        config = configure(source, options, **NO_TASK, **inherited, max_neighbours=manifests[0].max_neighbours)
        before = source.config.objectives
        choose_objectives(config, before if resuming and not options.objectives else options.objectives)
        if resuming and config.objectives != before:
            raise DkplmError(
                f"{options.out}: this run was started with --objectives {' '.join(before or ())}. "
                "Give the same to resume it, or start a new run from its weights with --init and another --out."
            )
        remember_graph(config, graph, options.out)
        if config.knowledge != "none":
            if (earlier := config.pretraining_graph) and earlier["fingerprint"] != graph.fingerprint:
                config.earlier_graphs = [*(config.earlier_graphs or ()), earlier]
            config.pretraining_graph = config.graph
        return config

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
            if manifest.question_hops and manifest.attributes != attributes_fingerprint(graph):
                raise DkplmError(
                    f"{folder.location}: has questions about other literal values than those of {graph.path}. "
                    "Run `dkplm shards build` with this graph."
                )
            if len({one.manifest.question_hops for one in self.folders} - {0}) > 1:
                raise DkplmError(f"{folder.location}: the shards differ in --question-hops. Build all with the same.")
            folder.check_sizes()

    def _check_model(self, name: str, hops: int) -> None:
        for folder in self.folders:
            manifest, remedy = folder.manifest, f"Run `dkplm shards build` again with --backbone {name}"
            if manifest.tokenizer != self.tokenizer.fingerprint:
                raise DkplmError(
                    f"{folder.location}: was built with another tokenizer ({manifest.backbone}) than {name}'s. "
                    f"{remedy}."
                )
            if manifest.max_length > self.tokenizer.max_length:
                raise DkplmError(
                    f"{folder.location}: has samples of up to {manifest.max_length} tokens, and {name} reads "
                    f"{self.tokenizer.max_length}. {remedy} and a lower --max-length."
                )
            if manifest.hops < hops:
                raise DkplmError(
                    f"{folder.location}: has subgraphs of {manifest.hops} hop(s), and the model needs {hops}. "
                    f"Pass --hops {manifest.hops}, or build the shards again with --hops {hops}."
                )

    def micro_batches(self, plan: BatchPlan, step: int) -> list[MicroBatch]:
        return self.batches.training(self.order, plan, step, self._drops_tokens(step))

    def idle_batch(self, step: int) -> MicroBatch:
        return self.batches.idle(self._drops_tokens(step))

    def _drops_tokens(self, step: int) -> bool:
        return step <= self.token_dropping * self.steps

    def sums(self, output: Any, micro: MicroBatch) -> dict[str, Tensor]:
        return output.sums

    def validates_at(self, step: int) -> bool:
        return len(self.valid_numbers) > 0 and (step % self.options.validate_every == 0 or step == self.steps)

    def validate(self, engine: Engine) -> dict[str, float]:
        """An objective that rewrites texts is scored in a pass of its own, and the others on the stored texts."""
        sums: dict[str, float] = defaultdict(float)
        counts: dict[str, float] = defaultdict(float)
        plain = [name for name, objective in self.batches.objectives.items() if not objective.rewrite_share]
        passes = [(None, plain), *((rewriter, [rewriter.name]) for rewriter in self.batches.rewriters)]
        lengths = np.full(len(self.valid_numbers), max(folder.manifest.max_length for folder in self.folders))
        for (rewriter, names), numbers in product(passes, engine.plan.passes(self.valid_numbers, lengths)):
            micro = self.batches.validation(numbers, rewriter)
            found = engine.infer(micro).sums
            for labels in (micro.inputs["labels"][name] for name in names):
                for name, value in ({name: found.get(name) for name in labels.counts} | labels.baselines).items():
                    sums[name] += float(value)
                    counts[name] += labels.counts.get(name, 0)
        totals = engine.cluster.total([list(sums.values()), list(counts.values())]).tolist()
        sums, counts = (dict(zip(sums, row, strict=True)) for row in totals)
        return means(sums, counts) | {name: int(sums[name]) for name in sums if name.endswith("_mentions")}

    def summarise(self, scores: dict[str, float]) -> str:
        summaries = (objective.summarise(scores) for objective in self.batches.objectives.values())
        return ", ".join(filter(None, summaries)) or f"loss {scores['loss']:.3f}"


def pretrain(options: PretrainOptions) -> Path:
    """Runs or resumes pre-training on every rank, and gives the last checkpoint. Raises Stopped if it ends early."""
    with join(options.timeout_minutes, options.max_minutes) as cluster:
        with cluster.together():
            job = Pretraining(options, gpus=cluster.ranks * (cluster.device.type == "cuda"))
        with open_loop(job, cluster) as loop:
            loop.train()
        checkpoint = job.run.checkpoints.path(job.steps)
        logger.info("Finished. The weights are in %s.", checkpoint)
        return checkpoint
