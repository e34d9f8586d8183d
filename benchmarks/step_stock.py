"""The baselines: transformers' own RoBERTa, with SDPA, in our engine and with our optimizer, on our text."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForMaskedLM, AutoModelForSequenceClassification, PreTrainedModel
from transformers.modeling_outputs import MaskedLMOutput

from dkplm.batching.loader import BatchPlan, MicroBatch
from dkplm.finetuning.options import FinetuneOptions
from dkplm.model.backbones.loading import quietly
from dkplm.pretraining.options import PretrainOptions
from dkplm.training.cluster import Cluster
from dkplm.training.deepspeed_config import read_settings
from dkplm.training.engine import Engine
from dkplm.training.job import Job
from dkplm.training.speed import StepTimer

LABELS, MASKED, IGNORED = 80, 0.15, -100


class MaskedOnly(nn.Module):
    """RoBERTa's MLM, with the vocabulary projected for the masked tokens alone, as a careful user would have it."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.base_model, self.head = model.base_model, model.get_submodule("lm_head")

    def forward(self, masked: Tensor, labels: Tensor, **inputs: Tensor) -> MaskedLMOutput:
        hidden = self.base_model(**inputs).last_hidden_state.flatten(0, 1).index_select(0, masked)
        loss: Any = F.cross_entropy(self.head(hidden), labels)
        return MaskedLMOutput(loss=loss)


def _sequences(job: Job, plan: BatchPlan, step: int, vocabulary: int) -> list[Tensor]:
    """The token ids that DKPLM trains on in that step. Its markers, which stock lacks, become an ordinary token."""
    batch = job.micro_batches(plan, step)[0].inputs["batch"]
    return list(batch.tokens.long().clamp(max=vocabulary - 1).split(batch.token_layout.offsets.diff().tolist()))


def _grouped_by_length(batches: list[list[Tensor]]) -> list[list[Tensor]]:
    """The same sequences sorted by length, in batches that come in a random order."""
    sequences = sorted((sequence for batch in batches for sequence in batch), key=len)
    groups = np.array_split(np.arange(len(sequences)), len(batches))
    return [[sequences[at] for at in groups[number]] for number in np.random.default_rng(0).permutation(len(groups))]


def _padded(sequences: list[Tensor], pad: int, masked_lm: bool, masked_only: bool) -> MicroBatch:
    """Padded to the batch's longest. A batch with no padding has no mask, so that SDPA can use flash attention."""
    tokens = pad_sequence(sequences, True, pad)
    real = torch.arange(tokens.shape[1]) < torch.tensor([len(sequence) for sequence in sequences])[:, None]
    labels = torch.arange(len(tokens)) % LABELS
    if masked_lm:
        labels = tokens.where(real & (torch.rand(tokens.shape) < MASKED), IGNORED)
    inputs = {"input_ids": tokens, "labels": labels} | ({} if real.all() else {"attention_mask": real})
    if masked_lm and masked_only:
        masked = (labels.flatten() != IGNORED).nonzero()[:, 0]
        inputs |= {"masked": masked, "labels": labels.flatten()[masked]}
    return MicroBatch(inputs=inputs, counts={"tokens": int(real.sum()), "loss": 1})


def _compile(model: nn.Module, on_gpu: bool) -> None:
    """Compiles region by region, so that the identical layers share one compilation. A CPU only traces them."""
    torch.compiler.reset()
    # Past that limit, torch would run the layers eagerly without saying so.
    torch._dynamo.config.fail_on_recompile_limit_hit = True
    backend = "inductor" if on_gpu else "eager"
    base: Any = model.base_model
    for region in (base.embeddings, *base.encoder.layer):
        region.compile(backend=backend)
    # What is left for the outer compilation is the head and the loss.
    base.forward = torch.compiler.disable(base.forward)
    model.compile(backend=backend)


def train(
    job: Job, options: PretrainOptions | FinetuneOptions, cluster: Cluster, *, compiled: bool, cudnn: bool
) -> list[dict[str, Any]]:
    """A row a step, as in metrics.jsonl. The batches are ready beforehand, so the baseline never waits for data."""
    plan, on_gpu = BatchPlan(batch_size=job.order.batch_size), cluster.device.type == "cuda"
    torch.backends.cuda.enable_cudnn_sdp(cudnn)
    with quietly():
        if isinstance(options, PretrainOptions):
            model = AutoModelForMaskedLM.from_pretrained(options.backbone, attn_implementation="sdpa")
        else:
            model = AutoModelForSequenceClassification.from_pretrained(
                options.init, num_labels=LABELS, attn_implementation="sdpa"
            )
    config, masked_lm = model.config, isinstance(options, PretrainOptions)
    steps = [_sequences(job, plan, step, config.vocab_size) for step in range(1, job.steps + 1)]
    steps = _grouped_by_length(steps) if masked_lm else steps
    batches = [_padded(sequences, config.pad_token_id, masked_lm, compiled) for sequences in steps]
    batches = [micro.pin_memory() if on_gpu else micro for micro in batches]
    settings = read_settings(options, cluster.device)
    model = MaskedOnly(model) if compiled and masked_lm else model
    engine = Engine(model, lambda output, _: {"loss": output.loss}, settings, options, cluster, plan)
    if compiled:
        _compile(model, on_gpu)
    timers = []
    for step, micro in enumerate(batches, 1):
        timers.append(StepTimer(cluster.device))
        engine.step(step, [micro], rate=1.0)
        timers[-1].stop()
    engine.deepspeed.destroy()
    return [
        {"tokens_per_second": micro.counts["tokens"] / timer.seconds()}
        for micro, timer in zip(batches, timers, strict=True)
    ]
