"""The training loop that pre-training and fine-tuning share."""

import logging
import math
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import torch

from dkplm.batching.loader import BatchPlan, prefetch
from dkplm.core.errors import DkplmError, first_line
from dkplm.core.lease import lease
from dkplm.core.progress import progress
from dkplm.storage.metrics_log import MetricsLog
from dkplm.storage.run_folder import RunFolder
from dkplm.training.cluster import Cluster, Stopped
from dkplm.training.deepspeed_config import read_settings
from dkplm.training.engine import Engine, StepResult
from dkplm.training.job import Job
from dkplm.training.options import TrainingOptions
from dkplm.training.self_check import check_device
from dkplm.training.speed import Meter, peak_tflops

logger = logging.getLogger(__name__)


def rate_at(step: int, steps: int, warmup: float) -> float:
    """The share of the peak learning rate. Steps count from 1, and neither the first nor the last is wasted."""
    rising = max(1, round(warmup * steps))
    return min(step / rising, (steps - step + 1) / (steps - rising + 1))


class Loop:
    """Made by `open_loop`."""

    def __init__(self, job: Job, options: TrainingOptions, cluster: Cluster) -> None:
        self.job, self.options, self.cluster = job, options, cluster
        self.run = RunFolder(options.out)
        self.metrics = MetricsLog(options.out / "metrics.jsonl")
        self.validation = MetricsLog(options.out / "validation.jsonl")
        self.validations: list[dict[str, Any]] = []
        self.step = self.saved = 0
        self.confirm_lease: Callable[[], None] = lambda: None

    def prepare(self, stack: ExitStack) -> None:
        job, options, cluster, run = self.job, self.options, self.cluster, self.run
        config = job.model.config
        with cluster.together():
            saved = run.checkpoints.steps()
            settings = read_settings(options, cluster.device, run.checkpoints.precision(saved[-1]) if saved else "auto")
            dtype = torch.bfloat16 if settings["bf16"]["enabled"] else torch.float32
            config.update({"precision": "bf16" if dtype == torch.bfloat16 else "fp32"})
            backend = check_device(config, cluster.device, dtype)
            if cluster.is_main:
                run.path.mkdir(parents=True, exist_ok=True)
                self.confirm_lease = stack.enter_context(lease(run.path))
        self.step = self.saved = run.checkpoints.newest_good(self.damage) or 0
        with cluster.together():
            if self.step > job.steps:
                raise DkplmError(f"{run.path}: is at step {self.step}, past the {job.steps} asked for. Ask for more.")
            self.validations = self.validation.read(self.step) if self.step else []
        with cluster.together():
            if cluster.is_main:
                self._record()
        with cluster.together():
            if not run.exists():
                raise DkplmError(f"{run.path}: rank {cluster.rank} cannot see it. Put --out on a shared file system.")

        tokens = 8192 if cluster.device.type == "cuda" else 4096
        micro_batch_size = options.micro_batch_size or max(1, tokens // job.sample_tokens)
        plan = BatchPlan.for_rank(cluster.rank, cluster.ranks, options.batch_size, micro_batch_size)
        if options.activation_checkpointing:
            job.model.encoder.gradient_checkpointing = True
        self.engine = Engine(job.model, job.sums, settings, options, cluster, plan)
        logger.info(
            "%d steps of %d samples on %d %s rank(s), in %d micro-batch(es) each. ZeRO-%d, %s, knowledge %s%s.",
            *(job.steps, options.batch_size, cluster.ranks, cluster.device.type.upper(), plan.accumulation),
            *(settings["zero_optimization"]["stage"], config.precision, config.knowledge),
            f", {config.hops} hop(s), {backend} kernel" if backend else "",
        )
        if self.step:
            logger.info("Resuming from %s.", run.checkpoints.path(self.step))
            self.engine.restore(run.checkpoints.state(self.step), self.step, job.micro_batches(plan, self.step))

    def damage(self, step: int) -> str | None:
        """What is wrong with a checkpoint. Each rank checks some of the files."""
        sign = self.run.checkpoints.damage(step, self.cluster.rank, self.cluster.ranks)
        damaged = self.cluster.sum(self.cluster.tensor([sign is not None])).item()
        return (sign or "a file is missing or altered") if damaged else None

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
        workers = options.workers if options.workers is not None else 2 * on_gpu
        steps = range(self.step + 1, job.steps + 1)
        peak = options.peak_tflops or peak_tflops(cluster.device)
        meter = Meter(job.model.config, peak and peak * 1e12 * cluster.ranks)
        feed = prefetch(partial(job.micro_batches, self.engine.plan), steps, workers, pin_memory=on_gpu)
        self._validate()
        with closing(feed), progress("Training", job.steps, "step", initial=self.step, show=cluster.is_main) as bar:
            for step in steps:
                meter.start_step()
                micro_batches = next(feed)
                meter.data_arrived()
                rate = rate_at(step, job.steps, options.warmup)
                result = self.engine.step(step, micro_batches, rate)
                meter.end_step(result.counts)
                self._refuse_divergence(step, result)
                self.step = step
                if step % options.log_every == 0 or step in (1, job.steps):
                    bar.set_postfix_str(self._log(result, rate, meter.take()), refresh=False)
                bar.update()
                if result.stop or step % options.save_every == 0 or step == job.steps or job.saves_at(step):
                    self._save()
                if result.stop:
                    raise result.stop
                self._validate()

    def _refuse_divergence(self, step: int, result: StepResult) -> None:
        # DeepSpeed reports a norm that is not finite as -1 or infinity.
        loss_is_finite = math.isfinite(result.metrics["loss"])
        if not (loss_is_finite and 0 <= result.gradient_norm < math.inf):
            kept = f"The last checkpoint is step {self.saved}." if self.saved else "Nothing was saved."
            with self.cluster.together():
                raise DkplmError(
                    f"The {'gradient' if loss_is_finite else 'loss'} is not finite at step {step}. {kept} "
                    "Run again with a lower --lr."
                )

    def _log(self, result: StepResult, rate: float, speed: dict[str, float]) -> str:
        """Writes the step's line, and gives its gist."""
        row = {**result.metrics, "lr": rate * self.options.lr, "gradient_norm": result.gradient_norm, **speed}
        if self.cluster.is_main:
            self.metrics.append({"step": self.step, **row})
        self.engine.monitor("train", self.step, row)
        mfu = f", MFU {speed['mfu']:.1%}" if "mfu" in speed else ""
        return f"loss {row['loss']:.3f}, {speed['tokens_per_second']:,.0f} tokens/s{mfu}"

    def _validate(self) -> None:
        """It follows the step's checkpoint, so a run that stops in it does it again on resuming."""
        if not self.job.validates_at(self.step) or any(row["step"] == self.step for row in self.validations):
            return
        try:
            scores = self.job.validate(self.engine)
        except Stopped:
            self._save()
            raise
        self.validations.append({"step": self.step, **scores})
        if self.cluster.is_main:
            self.validation.append(self.validations[-1])
        self.engine.monitor("validation", self.step, scores)
        logger.info("Validation at step %d: %s.", self.step, self.job.summarise(scores))

    def _save(self) -> None:
        if self.step == self.saved:
            return
        cluster, checkpoints = self.cluster, self.run.checkpoints
        with cluster.together():
            self.confirm_lease()
        try:
            self.engine.write(checkpoints.stage(self.step))
            checkpoints.seal(self.step, cluster.rank)
        except (OSError, RuntimeError) as error:
            # The other ranks may be inside DeepSpeed's barrier, so this one leaves alone and they follow.
            free = shutil.disk_usage(self.run.path).free
            shutil.rmtree(checkpoints.stage(self.step), ignore_errors=True)
            raise DkplmError(
                f"{checkpoints.folder}: could not save step {self.step} ({first_line(error)}), with "
                f"{free / 1e9:.1f} GB free on the disk. Earlier checkpoints are whole. Make room, and run again."
            ) from None
        cluster.wait()
        with cluster.together():
            if cluster.is_main:
                checkpoints.commit(self.step, cluster.ranks)
                checkpoints.prune(self.options.keep, also=self.job.protected_steps(self.validations))
        self.saved = self.step


@contextmanager
def open_loop(job: Job, options: TrainingOptions, cluster: Cluster) -> Iterator[Loop]:
    """Takes the run's folder, and puts the engine where the run last saved."""
    loop = Loop(job, options, cluster)
    with ExitStack() as stack:
        loop.prepare(stack)
        try:
            with cluster.deferring_signals():
                yield loop
        except Stopped:
            logger.info("Stopped at step %d of %d. Run the same command again to go on.", loop.saved, job.steps)
            raise
