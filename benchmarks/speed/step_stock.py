"""The baselines: transformers' own RoBERTa, with SDPA, under our DeepSpeed settings and optimizer, on our text."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForMaskedLM, AutoModelForSequenceClassification

from dkplm.batching.loader import BatchPlan, MicroBatch
from dkplm.finetuning.job import Finetuning
from dkplm.finetuning.options import FinetuneOptions
from dkplm.model.backbones.loading import quietly
from dkplm.pretraining.job import Pretraining
from dkplm.pretraining.options import PretrainOptions
from dkplm.training.cluster import join
from dkplm.training.deepspeed_config import read_settings
from dkplm.training.engine import Engine

IGNORED = -100


def _padded(micro: MicroBatch, vocabulary: int, pad: int) -> MicroBatch:
    """Padded to the batch's longest. A batch with no padding has no mask, so that SDPA can use flash attention."""
    batch, labels = micro.inputs["batch"], micro.inputs["labels"]
    lengths = batch.token_layout.offsets.diff().tolist()
    inputs = {"input_ids": pad_sequence(batch.tokens.clamp(max=vocabulary - 1).split(lengths), True, pad)}
    if min(lengths) < max(lengths):
        inputs["attention_mask"] = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    if not isinstance(labels, torch.Tensor):
        targets = torch.full_like(batch.tokens, IGNORED).index_copy(0, labels["mlm"].tokens, labels["mlm"].words)
        labels = pad_sequence(targets.split(lengths), True, IGNORED)
    return MicroBatch(inputs=inputs | {"labels": labels}, counts={"tokens": micro.counts["tokens"], "loss": 1})


def _grouped_by_length(job: Pretraining) -> Iterator[MicroBatch]:
    """The samples of all the steps, sorted by length, in batches that come in a random order."""
    numbers = np.concatenate([job.order.batch(step) for step in range(1, job.steps + 1)])
    lengths = [len(sample.tokens) for sample in job.batches.train.take(numbers)]
    groups = np.array_split(numbers[np.argsort(lengths, kind="stable")], job.steps)
    job.batches.valid = job.batches.train
    return (job.batches.validation(groups[at]) for at in np.random.default_rng(0).permutation(job.steps))


def train(options: PretrainOptions | FinetuneOptions, compiled: bool) -> list[dict[str, Any]]:
    """A row a step, as in metrics.jsonl. The batches are ready beforehand, so the baseline never waits for data."""
    with join(options.timeout_minutes, None) as cluster, quietly():
        plan = BatchPlan.for_rank(0, 1, options.batch_size, options.batch_size)
        if isinstance(options, PretrainOptions):
            batches = list(_grouped_by_length(Pretraining(options)))
            model = AutoModelForMaskedLM.from_pretrained(options.backbone, attn_implementation="sdpa")
        else:
            job = Finetuning(options)
            batches = [job.micro_batches(plan, step)[0] for step in range(1, job.steps + 1)]
            model = AutoModelForSequenceClassification.from_pretrained(
                options.init, num_labels=80, attn_implementation="sdpa"
            )
            del job
        batches = [_padded(micro, model.config.vocab_size, model.config.pad_token_id) for micro in batches]
        if cluster.device.type == "cuda":
            batches = [micro.pin_memory() for micro in batches]
        settings = read_settings(options, cluster.device)
        engine = Engine(model, lambda output, _: {"loss": output.loss}, settings, options, cluster, plan)
        if compiled:
            engine.deepspeed.compile()
        rows = []
        for step, micro in enumerate(batches, 1):
            start = time.perf_counter()
            tokens = engine.step(step, [micro], rate=1.0)().counts["tokens"]
            rows.append({"tokens_per_second": tokens / (time.perf_counter() - start)})
        return rows
