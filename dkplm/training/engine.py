"""The DeepSpeed engine: its config, one optimizer step, and its state into and out of checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import deepspeed
import torch
import torch.nn.functional as F
from deepspeed import utils as zero
from torch import Tensor, nn

from dkplm.batching.loader import BatchPlan, MicroBatch
from dkplm.batching.order import seed_of
from dkplm.model.backbone import is_backbone_parameter
from dkplm.storage.zero_files import MOMENTS, ZeroState
from dkplm.training.cluster import Cluster, Stopped
from dkplm.training.deepspeed_config import complete
from dkplm.training.options import TrainingOptions

Sums = Callable[[Any, MicroBatch], dict[str, Tensor]]
"""The numerators in a model's output. Those whose names end in `loss` are trained on."""


@dataclass(frozen=True, kw_only=True)
class StepResult:
    """Over the global batch."""

    metrics: dict[str, float]
    counts: dict[str, float]
    gradient_norm: float
    stop: Stopped | None


def _optimizer(model: nn.Module, options: TrainingOptions) -> torch.optim.AdamW:
    groups: dict[tuple[bool, bool], list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        groups.setdefault((is_backbone_parameter(name), parameter.ndim > 1), []).append(parameter)
    settings = [
        {
            "params": parameters,
            "peak_lr": options.lr if is_backbone else options.lr_of_new_weights,
            "weight_decay": options.weight_decay if is_matrix else 0.0,
        }
        for (is_backbone, is_matrix), parameters in groups.items()
    ]
    return torch.optim.AdamW(settings, lr=options.lr, betas=(0.9, 0.999), eps=1e-6, fused=True)


class Engine:
    def __init__(
        self,
        model: nn.Module,
        sums: Sums,
        settings: dict[str, Any],
        options: TrainingOptions,
        cluster: Cluster,
        plan: BatchPlan,
    ) -> None:
        self.cluster, self.plan, self.seed, self._sums = cluster, plan, options.seed, sums
        self._batch_size = options.batch_size
        self.optimizer = _optimizer(model, options)
        config = complete(settings, plan, sum(parameter.numel() for parameter in model.parameters()))
        self.deepspeed = deepspeed.initialize(model=model, optimizer=self.optimizer, config=config)[0]

    def step(self, step: int, micro_batches: list[MicroBatch], rate: float) -> StepResult:
        """Trains on this rank's part of a global batch, at that share of the peak rates.

        The host reads from the device once, after the update.
        """
        cluster, plan = self.cluster, self.plan
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["peak_lr"]
        names = list(micro_batches[0].counts)
        counts = cluster.sum(cluster.tensor([sum(micro.counts[name] for micro in micro_batches) for name in names]))
        # DeepSpeed takes the mean over ranks and micro-batches, where we need the sum.
        weights = (plan.ranks * plan.accumulation / counts.clamp(min=1)).float()
        self.deepspeed.train()
        totals: dict[str, Tensor] = {}
        for place, micro in enumerate(micro_batches, plan.rank * plan.accumulation):
            torch.manual_seed(seed_of(self.seed, step, place, 0))
            sums = self._sums(self.deepspeed(**micro.to(cluster.device).inputs), micro)
            losses = [value * weights[names.index(name)] for name, value in sums.items() if name.endswith("loss")]
            self.deepspeed.backward(torch.stack(losses).sum())
            self.deepspeed.step()
            totals |= {name: totals.get(name, 0) + sums[name].detach().double() for name in names if name in sums}
        summed = cluster.sum(torch.cat([torch.stack(list(totals.values())), cluster.tensor(cluster.wishes_to_stop())]))
        values = torch.cat([counts, summed]).tolist()
        count_of = dict(zip(names, values, strict=False))
        return StepResult(
            metrics=means(dict(zip(totals, values[len(names) :], strict=False)), count_of),
            counts=count_of,
            gradient_norm=float(self.deepspeed.get_global_grad_norm() or 0),
            stop=cluster.agreed_stop(values[-2:]),
        )

    @torch.no_grad()
    def infer(self, micro: MicroBatch) -> Any:
        """Every rank must call this equally often. Raises Stopped if the run is to stop."""
        self.cluster.stop_if_asked()
        self.deepspeed.eval()
        return self.deepspeed(**micro.to(self.cluster.device).inputs)

    def write(self, stage: Path) -> None:
        self.deepspeed.save_checkpoint(stage.parent, tag=stage.name, save_latest=False)

    def restore(self, state: ZeroState, step: int, any_batch: list[MicroBatch]) -> None:
        """Takes up a checkpoint, whatever its ranks and stage were."""
        # DeepSpeed can address AdamW's state only after a first step, which changes no weight at a rate of zero.
        # Stages 1 and 2 look for that state once the first group has stepped, so the others' must be there already.
        for flat in (flat for group in self.optimizer.param_groups for flat in group["params"]):
            self.optimizer.state[flat] = {"step": flat.new_zeros(())} | {key: torch.zeros_like(flat) for key in MOMENTS}
        self.step(step, any_batch, rate=0.0)
        for adam in self.optimizer.state.values():
            adam["step"].fill_(state.adam_step)
        for name, parameter in self.deepspeed.module.named_parameters():
            for moment in MOMENTS:
                values = state.tensor(name, moment)
                if hasattr(parameter, "ds_tensor"):
                    zero.safe_set_local_optimizer_state(parameter, self._slice(values), moment)
                else:
                    zero.safe_set_full_optimizer_state(parameter, values, moment)
        self.set_weights(state)
        self.deepspeed.global_steps, self.deepspeed.global_samples = step, step * self._batch_size

    @torch.no_grad()
    def set_weights(self, state: ZeroState) -> None:
        """Sets both the fp32 weights that AdamW updates and the ones that the model computes with."""
        if self.deepspeed.zero_optimization_partition_weights():
            # Drops the whole copies that stage 3 keeps of small parameters.
            self.deepspeed.empty_partition_cache()
        for name, parameter in self.deepspeed.module.named_parameters():
            values = state.tensor(name)
            if hasattr(parameter, "ds_tensor"):
                zero.safe_set_local_fp32_param(parameter, self._slice(values))
                parameter.ds_tensor.copy_(self._slice(values))
            else:
                zero.safe_set_full_fp32_param(parameter, values)
                parameter.copy_(values)

    def _slice(self, values: Tensor) -> Tensor:
        """This rank's part under stage 3. DeepSpeed's setters for whole tensors fail where the ranks do not divide."""
        padded = F.pad(values.flatten(), (0, -values.numel() % self.plan.ranks))
        return padded.view(self.plan.ranks, -1)[self.plan.rank]

    def monitor(self, prefix: str, step: int, metrics: dict[str, Any]) -> None:
        """Sends figures to TensorBoard or Weights & Biases, against samples seen, as DeepSpeed sends its own."""
        if self.deepspeed.monitor.enabled and self.cluster.is_main:
            events = [(f"{prefix}/{name}", value, step * self._batch_size) for name, value in metrics.items()]
            self.deepspeed.monitor.write_events(events)


def means(sums: dict[str, float], counts: dict[str, float]) -> dict[str, float]:
    """`loss` and its parts, which are zero where there is nothing to predict, and each accuracy that is defined."""
    losses = {name: total / max(counts[name], 1) for name, total in sums.items() if name.endswith("loss")}
    others = {name: total / counts[name] for name, total in sums.items() if name not in losses and counts.get(name)}
    return {"loss": sum(losses.values()), **losses, **others}
