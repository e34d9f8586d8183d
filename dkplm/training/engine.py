"""The DeepSpeed engine: one optimizer step, and its state into and out of checkpoints."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import deepspeed
import torch
import torch.nn.functional as F
from deepspeed import utils as zero
from deepspeed.runtime.checkpoint_engine.torch_checkpoint_engine import TorchCheckpointEngine
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from dkplm.batching.loader import BatchPlan, MicroBatch
from dkplm.batching.order import seed_of
from dkplm.model.backbones.loading import is_backbone_parameter
from dkplm.storage.zero_files import MOMENTS, ZeroState
from dkplm.training.cluster import Cluster
from dkplm.training.deepspeed_config import complete
from dkplm.training.gradients import Fp32Accumulator, clip_in_update, squared_norm
from dkplm.training.options import TrainingOptions

Sums = Callable[[Any, MicroBatch], dict[str, Tensor]]
"""The numerators in a model's output. Those whose names end in `loss` are trained on."""


@dataclass(frozen=True, kw_only=True)
class StepResult:
    """A step's figures over the global batch."""

    metrics: dict[str, float]
    counts: dict[str, float]
    gradient_norm: float
    flags: list[bool]
    """For each flag that was given to the step, whether any rank set it."""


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


class _Snapshot(TorchCheckpointEngine):
    """Keeps in host memory what DeepSpeed would write to each file."""

    def __init__(self, copy: bool) -> None:
        super().__init__()
        self.copy = copy
        self.files: dict[Path, Any] = {}

    def save(self, state_dict: Any, path: str) -> None:
        self.files[Path(path)] = tree_map_only(
            Tensor,
            lambda tensor: tensor.detach().to("cpu", copy=self.copy),
            state_dict,
            is_leaf=lambda value: isinstance(value, torch.Size),
        )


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
        self._max_norm = settings["gradient_clipping"]
        self.optimizer = _optimizer(model, options)
        parameters = sum(parameter.numel() for parameter in model.parameters())
        config, self._we_clip, we_accumulate = complete(settings, plan, parameters)
        self.deepspeed = deepspeed.initialize(model=model, optimizer=self.optimizer, config=config)[0]
        cluster.apply_timeout()
        self._accumulator = Fp32Accumulator(self.deepspeed.optimizer) if we_accumulate else None
        if we_accumulate and plan.ranks == 1:
            # There is nothing to reduce, and DeepSpeed's hook on each parameter would only cost the host time.
            self.deepspeed.enable_backward_allreduce = False
            for hook in self.deepspeed.optimizer._grad_acc_hooks:
                hook.remove()
        if self._we_clip:
            # After each update DeepSpeed points every parameter at its flat buffer again, where it already is.
            self.deepspeed.optimizer._update_model_bit16_weights = lambda _group: None
        self.deepspeed.train()

    def step(
        self, step: int, micro_batches: list[MicroBatch], rate: float, flags: Sequence[bool] = ()
    ) -> Callable[[], StepResult]:
        """Queues the training on this rank's part of a global batch, at that fraction of the peak learning rates.

        Every rank must be given as many micro-batches. The host does not wait for the device until
        the function that this returns is called.
        """
        cluster, plan = self.cluster, self.plan
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["peak_lr"]
        names = list(micro_batches[0].counts)
        counts = cluster.sum(cluster.tensor([sum(micro.counts[name] for micro in micro_batches) for name in names]))
        # DeepSpeed takes the mean over the ranks, where we need the sum.
        weights = dict(zip(names, (plan.ranks / counts.clamp(min=1)).float(), strict=True))
        if not self.deepspeed.module.training:
            self.deepspeed.train()
        rows, passes = [], len(micro_batches)
        for number, micro in enumerate(micro_batches):
            self.deepspeed.set_gradient_accumulation_boundary(number == passes - 1)
            cluster.seed(seed_of(self.seed, step, plan.rank * passes + number, 0))
            sums = self._sums(self.deepspeed(**micro.to(cluster.device).inputs), micro)
            losses = [value * weights[name] for name, value in sums.items() if name.endswith("loss")]
            self._backward(torch.stack(losses).sum(), number, passes)
            reported = [name for name in names if name in sums]
            rows.append(torch.stack([sums[name].detach() for name in reported]))
        totals, norm = self._update(torch.cat([torch.stack(rows).double().sum(0), cluster.tensor(flags)]))
        read = cluster.read_later(torch.cat([norm.reshape(1), counts, totals]))

        def result() -> StepResult:
            values = iter(read())
            gradient_norm = next(values)
            count_of = {name: next(values) for name in names}
            metrics = means({name: next(values) for name in reported}, count_of)
            return StepResult(metrics=metrics, counts=count_of, gradient_norm=gradient_norm, flags=[*map(bool, values)])

        return result

    def _backward(self, loss: Tensor, number: int, passes: int) -> None:
        """The backward pass of this rank's micro-batch `number`, counting from 0."""
        accumulator, last = self._accumulator, number == passes - 1
        reduces = last and self.plan.ranks > 1
        if accumulator and reduces and number:
            accumulator.give_to_backward()
        self.deepspeed.backward(loss, scale_wrt_gas=False)
        # With a monitor, DeepSpeed would wait for this loss to log it. The loop logs the losses itself.
        self.deepspeed.losses = None
        if accumulator and not reduces:
            accumulator.collect(first=number == 0)
            if last:
                accumulator.give_to_optimizer()
        if not last:
            # This only tells DeepSpeed that the micro-batch is over.
            self.deepspeed.step()

    def _update(self, totals: Tensor) -> tuple[Tensor, Tensor]:
        """Clips the gradients and updates the weights. Gives `totals` summed over the ranks, and the gradient norm."""
        if not self._we_clip:
            self.deepspeed.step()
            norm = self.deepspeed.get_global_grad_norm()
            norm = norm.to(totals) if isinstance(norm, Tensor) else self.cluster.tensor(norm or 0)
            return self.cluster.sum(totals), norm
        summed = self.cluster.sum(torch.cat([totals, squared_norm(self.deepspeed.optimizer).reshape(1)]))
        norm = summed[-1].sqrt()
        clip_in_update(self.optimizer, norm, self._max_norm)
        self.deepspeed.step()
        return summed[:-1], norm

    @torch.no_grad()
    def infer(self, micro: MicroBatch) -> Any:
        """Every rank must call this equally often. Raises Stopped if the run is to stop."""
        self.cluster.stop_if_asked()
        if self.deepspeed.module.training:
            self.deepspeed.eval()
        return self.deepspeed(**micro.to(self.cluster.device).inputs)

    def snapshot(self, folder: Path, *, copy: bool) -> dict[Path, Any]:
        """This rank's checkpoint files, for `torch.save`. Without `copy`, the next step may change their tensors."""
        writer, snapshot = self.deepspeed.checkpoint_engine, _Snapshot(copy)
        self.deepspeed.checkpoint_engine = snapshot
        try:
            self.deepspeed.save_checkpoint(folder.parent, tag=folder.name, save_latest=False)
        finally:
            self.deepspeed.checkpoint_engine = writer
        return snapshot.files

    def restore(self, state: ZeroState, step: int, any_batch: MicroBatch) -> None:
        """Loads a checkpoint, whatever its number of ranks and its stage were."""
        # DeepSpeed can address AdamW's state only after a first step, which changes no weight at a rate of zero.
        # Stages 1 and 2 look for that state once the first group has stepped, so the others' must be there already.
        for flat in (flat for group in self.optimizer.param_groups for flat in group["params"]):
            self.optimizer.state[flat] = {"step": flat.new_zeros(())} | {key: torch.zeros_like(flat) for key in MOMENTS}
        self.step(step, [any_batch], rate=0.0)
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
        self.deepspeed.global_steps, self.deepspeed.global_samples = step, step * self.plan.batch_size

    @torch.no_grad()
    def set_weights(self, state: ZeroState) -> None:
        """Sets both the fp32 weights that AdamW updates and the ones that the model computes with."""
        if self.deepspeed.zero_optimization_partition_weights():
            # Drops the gathered copies that stage 3 keeps of small parameters.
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
        """Sends metrics to TensorBoard or Weights & Biases, against samples seen, as DeepSpeed sends its own."""
        if self.deepspeed.monitor.enabled:
            events = [(f"{prefix}/{name}", value, step * self.plan.batch_size) for name, value in metrics.items()]
            self.deepspeed.monitor.write_events(events)


def means(sums: dict[str, float], counts: dict[str, float]) -> dict[str, float]:
    """`loss` and its parts, which are zero where there is nothing to predict, and each accuracy that is defined."""
    losses = {name: total / max(counts[name], 1) for name, total in sums.items() if name.endswith("loss")}
    others = {name: total / counts[name] for name, total in sums.items() if name not in losses and counts.get(name)}
    return {"loss": sum(losses.values()), **losses, **others}
