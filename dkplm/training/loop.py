"""The training loop that pre-training and fine-tuning share."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import torch

from dkplm.batching.loader import BatchPlan, MicroBatch, prefetch
from dkplm.core.errors import DkplmError
from dkplm.core.lease import is_locked, lease
from dkplm.core.progress import progress
from dkplm.storage.metrics_log import MetricsLog
from dkplm.storage.run_folder import RunFolder
from dkplm.training.cluster import Cluster, Stopped
from dkplm.training.deepspeed_config import read_settings
from dkplm.training.engine import Engine, StepResult
from dkplm.training.job import Job
from dkplm.training.memory import device_bytes, token_budget
from dkplm.training.options import TrainingOptions
from dkplm.training.saver import Saver
from dkplm.training.self_check import check_device
from dkplm.training.speed import Meter, StepTimer, peak_tflops

logger = logging.getLogger(__name__)


def rate_at(step: int, steps: int, warmup: float) -> float:
    """The fraction of the peak learning rate. Steps count from 1, and neither the first nor the last has rate zero."""
    rising = max(1, round(warmup * steps))
    return min(step / rising, (steps - step + 1) / (steps - rising + 1))


@dataclass(frozen=True, kw_only=True)
class _QueuedStep:
    """A step that the device may still be computing."""

    step: int
    rate: float
    timer: StepTimer
    result: Callable[[], StepResult]


class Loop:
    """Made by `open_loop`."""

    def __init__(self, job: Job, options: TrainingOptions, cluster: Cluster) -> None:
        self.job, self.options, self.cluster = job, options, cluster
        self.run = RunFolder(options.out)
        self.metrics = MetricsLog(options.out / "metrics.jsonl")
        self.validation = MetricsLog(options.out / "validation.jsonl")
        self.validations: list[dict[str, Any]] = []
        self.step = 0
        """The last step whose result has been read and found finite."""
        self.confirm_lease: Callable[[], None] = lambda: None

    def prepare(self, stack: ExitStack) -> None:
        job, options, cluster, run = self.job, self.options, self.cluster, self.run
        config = job.model.config
        with cluster.together():
            saved = run.checkpoints.steps()
            settings = read_settings(options, cluster.device, run.checkpoints.precision(saved[-1]) if saved else "auto")
            dtype = torch.bfloat16 if settings["bf16"]["enabled"] else torch.float32
            # A job that resumes has its run's config.
            asked = config.precision if saved and options.precision == "auto" else options.precision
            config.update({"precision": "fp32" if dtype == torch.float32 else "fp8" if asked == "fp8" else "bf16"})
            backend = check_device(config, cluster.device, dtype, fp8=config.precision == "fp8")
            was_killed = is_locked(run.path)
            if cluster.is_main:
                # Preparing a job can take long enough for something else to appear there.
                run.refuse_foreign()
                run.path.mkdir(parents=True, exist_ok=True)
                self.confirm_lease = stack.enter_context(lease(run.path))
        self.step = run.checkpoints.newest_good(self.damage) or 0
        with cluster.together():
            if self.step > job.steps:
                raise DkplmError(f"{run.path}: is at step {self.step}, past the {job.steps} asked for. Ask for more.")
            self.validations = self.validation.read(self.step) if self.step else []
        with cluster.together():
            if cluster.is_main:
                self._record()
                if was_killed and self.step == job.steps:
                    # No later save will remove what the last one was about to.
                    run.checkpoints.prune(options.keep, also=job.protected_steps(self.validations))
        with cluster.together():
            if not run.exists():
                raise DkplmError(f"{run.path}: rank {cluster.rank} cannot see it. Put --out on a shared file system.")

        job.model.encoder.gradient_checkpointing |= options.activation_checkpointing
        if config.precision == "fp8":
            job.model.encoder.train_in_fp8()
        plan = BatchPlan(
            rank=cluster.rank,
            ranks=cluster.ranks,
            batch_size=job.order.batch_size,
            most_tokens=token_budget(job.model, settings, cluster.ranks, device_bytes(cluster.device)),
            most_samples=options.micro_batch_size,
        )
        self.engine = Engine(job.model, job.sums, settings, options, cluster, plan)
        # Without this, DeepSpeed's hooks would keep the engine's device memory alive after the run.
        stack.callback(self.engine.deepspeed.destroy)
        self.saver = Saver(run.checkpoints, options, cluster, self.confirm_lease, self.step)
        stack.enter_context(closing(self.saver))
        logger.info(
            "%d steps of %d samples on %d %s rank(s), in micro-batches of up to %s. ZeRO-%d, %s, knowledge %s%s.",
            *(job.steps, plan.batch_size, cluster.ranks, cluster.device.type.upper()),
            f"{plan.most_samples} samples" if plan.most_samples else f"{plan.most_tokens:,} tokens",
            *(settings["zero_optimization"]["stage"], config.precision, config.knowledge),
            (f", {config.hops} hop(s)" if config.subgraph_hops else "") + f", {backend} kernels",
        )
        if self.step:
            logger.info("Resuming from %s.", run.checkpoints.path(self.step))
            self.engine.restore(run.checkpoints.state(self.step), self.step, job.idle_batch(self.step))

    def damage(self, step: int) -> str | None:
        """What is wrong with a checkpoint. Each rank checks some of the files."""
        problem = self.run.checkpoints.damage(step, self.cluster.rank, self.cluster.ranks)
        damaged = self.cluster.sum(self.cluster.tensor([problem is not None])).item()
        return (problem or "a file is missing or altered") if damaged else None

    def _record(self) -> None:
        job = self.job
        self.run.record(job.identity, self.options.schedule(job.steps), job.model.config, job.tokenizer)
        self.run.checkpoints.remove_partial()
        self.run.checkpoints.set_aside_after(self.step)
        self.metrics.rewrite(self.metrics.read(self.step))
        self.validation.rewrite(self.validations)

    def train(self) -> None:
        """Trains to the last step, or saves and raises Stopped."""
        job, options, cluster = self.job, self.options, self.cluster
        on_gpu = cluster.device.type == "cuda"
        workers = options.workers if options.workers is not None else cluster.loader_workers()
        steps = range(self.step + 1, job.steps + 1)
        peak = options.peak_tflops or peak_tflops(cluster.device)
        meter = Meter(job.model.config, peak and peak * 1e12 * cluster.ranks)
        loader = prefetch(partial(job.micro_batches, self.engine.plan), steps, workers, pin_memory=on_gpu)
        feed = self._with_equal_passes(loader, steps)
        queued: list[_QueuedStep] = []
        self._validate()
        with closing(loader), progress("Training", job.steps, "step", initial=self.step, show=cluster.is_main) as bar:
            for step in steps:
                queued.append(self._queue(step, feed))
                every = options.save_every
                save = step == job.steps or job.saves_at(step) or (every is not None and step % every == 0)
                stop = None
                # A step's result is read once the next step is queued, so that the device always has work. But every
                # result is read and checked before the weights are saved or validated.
                while queued and (len(queued) > cluster.runs_ahead or save or stop or job.validates_at(step)):
                    save_due, *stop_requests = self._read(queued.pop(0), meter, bar).flags
                    save, stop = save or save_due, stop or cluster.agreed_stop(stop_requests)
                if stop:
                    self._save(last=True)
                    raise stop
                if save:
                    self._save(last=step == job.steps)
                if not queued:
                    self._validate()

    def _with_equal_passes(self, loader: Iterator[list[MicroBatch]], steps: range) -> Iterator[list[MicroBatch]]:
        """Adds idle batches until each rank has as many as any, since ZeRO needs every rank in every pass.

        The ranks exchange their numbers a step ahead, so the answer has arrived by the time that it is read.
        """
        cluster = self.cluster

        def announce(micro_batches: list[MicroBatch]) -> tuple[list[MicroBatch], Callable[[], list[float]]]:
            own = [len(micro_batches) * (rank == cluster.rank) for rank in range(cluster.ranks)]
            return micro_batches, cluster.read_later(cluster.sum(cluster.tensor(own)))

        if cluster.ranks == 1:
            yield from loader
            return
        announced = map(announce, loader)
        waiting = list(islice(announced, 1))
        for step in steps:
            waiting += islice(announced, 1)
            micro_batches, counts = waiting.pop(0)
            missing = int(max(counts())) - len(micro_batches)
            yield micro_batches + [self.job.idle_batch(step) for _ in range(missing)]

    def _queue(self, step: int, feed: Iterator[list[MicroBatch]]) -> _QueuedStep:
        timer = StepTimer(self.cluster.device)
        micro_batches = next(feed)
        timer.data_arrived()
        rate = rate_at(step, self.job.steps, self.options.warmup)
        flags = [self.saver.needs_attention(), *self.cluster.stop_requests()]
        result = self.engine.step(step, micro_batches, rate, flags)
        timer.stop()
        return _QueuedStep(step=step, rate=rate, timer=timer, result=result)

    def _read(self, queued: _QueuedStep, meter: Meter, bar: Any) -> StepResult:
        """Waits for a step's result, checks it and logs it."""
        result = queued.result()
        self._refuse_divergence(queued.step, result)
        self.step = queued.step
        meter.add(queued.timer, result.counts)
        if self.step % self.options.log_every == 0 or self.step in (1, self.job.steps):
            bar.set_postfix_str(self._log(result, queued.rate, meter.take()), refresh=False)
        bar.update()
        return result

    def _refuse_divergence(self, step: int, result: StepResult) -> None:
        # DeepSpeed reports a norm that is not finite as -1 or infinity.
        loss_is_finite = math.isfinite(result.metrics["loss"])
        if not (loss_is_finite and 0 <= result.gradient_norm < math.inf):
            self.saver.finish()
            kept = f"The last checkpoint is step {self.saver.step}." if self.saver.step else "Nothing was saved."
            with self.cluster.together():
                raise DkplmError(
                    f"The {'gradient' if loss_is_finite else 'loss'} is not finite at step {step}. {kept} "
                    "Run again with a lower --lr."
                )

    def _log(self, result: StepResult, rate: float, speed: dict[str, float]) -> str:
        """Writes the step's line, and gives a summary for the progress bar."""
        row = {**result.metrics, "lr": rate * self.options.lr, "gradient_norm": result.gradient_norm, **speed}
        if self.cluster.is_main:
            self.metrics.append({"step": self.step, **row})
        self.engine.monitor("train", self.step, row)
        mfu = f", MFU {speed['mfu']:.1%}" if "mfu" in speed else ""
        return f"loss {row['loss']:.3f}, {speed['tokens_per_second']:,.0f} tokens/s{mfu}"

    def _validate(self) -> None:
        """Validation follows the step's checkpoint, so a run that stops during it repeats it on resuming."""
        if not self.job.validates_at(self.step) or any(row["step"] == self.step for row in self.validations):
            return
        try:
            scores = self.job.validate(self.engine)
        except Stopped:
            self._save(last=True)
            raise
        self.validations.append({"step": self.step, **scores})
        if self.cluster.is_main:
            self.validation.append(self.validations[-1])
        self.engine.monitor("validation", self.step, scores)
        logger.info("Validation at step %d: %s.", self.step, self.job.summarise(scores))

    def _save(self, *, last: bool) -> None:
        self.saver.start(self.engine, self.step, self.job.protected_steps(self.validations), last=last)


@contextmanager
def open_loop(job: Job, options: TrainingOptions, cluster: Cluster) -> Iterator[Loop]:
    """Locks the run's folder, and restores the engine from the run's last checkpoint."""
    loop = Loop(job, options, cluster)
    with ExitStack() as stack:
        loop.prepare(stack)
        try:
            with cluster.deferring_signals():
                yield loop
        except Stopped:
            logger.info("Stopped at step %d of %d. Run the same command again to continue.", loop.step, job.steps)
            raise
        except torch.OutOfMemoryError:
            raise DkplmError(
                "The GPU ran out of memory. Micro-batches are sized for a GPU that nothing else uses. "
                "Run again with a low --micro-batch-size, or with --activation-checkpointing."
            ) from None
