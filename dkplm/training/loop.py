"""The training loop that pre-training and fine-tuning share."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import Any

import torch
from tqdm import tqdm

from dkplm.batching.loader import BatchPlan, MicroBatch, prefetch
from dkplm.core.errors import DkplmError
from dkplm.core.lease import is_locked, lease
from dkplm.core.progress import progress
from dkplm.storage.run_folder import MetricsLog
from dkplm.training.cluster import Cluster, Stopped
from dkplm.training.deepspeed_config import read_settings
from dkplm.training.engine import Engine, StepResult
from dkplm.training.job import Job
from dkplm.training.memory import device_bytes, token_budget
from dkplm.training.saver import Saver
from dkplm.training.self_check import check_device
from dkplm.training.speed import Meter, StepTimer, peak_tflops

logger = logging.getLogger(__name__)


def rate_at(step: int, steps: int, warmup: float) -> float:
    """The fraction of the peak learning rate. Steps count from 1, and neither the first nor the last has rate zero."""
    rising = max(1, round(warmup * steps))
    return min(step / rising, (steps - step + 1) / (steps - rising + 1))


class Loop:
    """Made by `open_loop`. It locks the run's folder and restores the last checkpoint, until `stack` is closed."""

    def __init__(self, job: Job, cluster: Cluster, stack: ExitStack) -> None:
        self.job, self.cluster, self.options, self.run = job, cluster, job.options, job.run
        options, run, config = job.options, job.run, job.model.config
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
            confirm_lease = stack.enter_context(lease(run.path)) if cluster.is_main else lambda: None
        self.step = run.checkpoints.newest_good(self.damage) or 0
        """The last step whose result has been read and found finite."""
        self._rewind(was_killed)
        self.engine = self._start_engine(settings, backend)
        # Without this, DeepSpeed's hooks would keep the engine's device memory alive after the run.
        stack.callback(self.engine.deepspeed.destroy)
        self.saver = stack.enter_context(closing(Saver(self.engine, options, confirm_lease, self.step)))
        peak = options.peak_tflops or peak_tflops(cluster.device)
        self.meter = Meter(config, peak and peak * 1e12 * cluster.ranks)
        if self.step:
            logger.info("Resuming from %s.", run.checkpoints.path(self.step))
            self.engine.restore(run.checkpoints.state(self.step), self.step, job.idle_batch(self.step))

    def damage(self, step: int) -> str | None:
        """What is wrong with a checkpoint. Each rank checks some of the files."""
        problem = self.run.checkpoints.damage(step, self.cluster.rank, self.cluster.ranks)
        return (problem or "a file is missing or altered") if self.cluster.total([problem is not None]).any() else None

    def best_step(self) -> int | None:
        score = self.job.main_score
        return max(self.validations, key=itemgetter(score))["step"] if score and self.validations else None

    def _rewind(self, was_killed: bool) -> None:
        """Makes the run's folder describe this job at this step."""
        job, run, cluster = self.job, self.run, self.cluster
        with cluster.together():
            if self.step > job.steps:
                raise DkplmError(f"{run.path}: is at step {self.step}, past the {job.steps} asked for. Ask for more.")
            self.validations = run.validation.read(self.step) if self.step else []
        with cluster.together():
            if cluster.is_main:
                run.record(job.identity, self.options.schedule(job.steps), job.model.config, job.tokenizer)
                run.rewind(self.step)
                if was_killed and self.step == job.steps:
                    # No later save will remove what the last one was about to.
                    run.checkpoints.prune(self.options.keep, also=self.best_step())
        with cluster.together():
            if not run.exists():
                raise DkplmError(f"{run.path}: rank {cluster.rank} cannot see it. Put --out on a shared file system.")

    def _start_engine(self, settings: dict[str, Any], backend: str) -> Engine:
        job, options, cluster, config = self.job, self.options, self.cluster, self.job.model.config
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
        engine = Engine(job.model, job.sums, settings, options, cluster, plan)
        logger.info(
            "%d steps of %d samples on %d %s rank(s), in micro-batches of up to %s. ZeRO-%d, %s, knowledge %s%s.",
            *(job.steps, plan.batch_size, cluster.ranks, cluster.device.type.upper()),
            f"{plan.most_samples} samples" if plan.most_samples else f"{plan.most_tokens:,} tokens",
            *(settings["zero_optimization"]["stage"], config.precision, config.knowledge),
            (f", {config.hops} hop(s)" if config.subgraph_hops else "") + f", {backend} kernels",
        )
        return engine

    def train(self) -> None:
        """Trains to the last step, or saves and raises Stopped."""
        job, options, cluster = self.job, self.options, self.cluster
        workers = options.workers if options.workers is not None else cluster.loader_workers()
        steps, on_gpu = range(self.step + 1, job.steps + 1), cluster.device.type == "cuda"
        loader = prefetch(partial(job.micro_batches, self.engine.plan), steps, workers, pin_memory=on_gpu)
        feed = self._with_equal_passes(loader, steps)
        queued: list[Callable[[tqdm], list[bool]]] = []
        self._validate()
        with closing(loader), progress("Training", job.steps, "step", initial=self.step, show=cluster.is_main) as bar:
            for step in steps:
                queued.append(self._queue(step, feed))
                validates, every, stop = job.validates_at(step), options.save_every, None
                save = step == job.steps or (validates and job.main_score) or (every and step % every == 0)
                # A step's result is read once the next step is queued, so that the device always has work. But every
                # result is read and checked before the weights are saved or validated.
                while queued and (len(queued) > cluster.runs_ahead or save or stop or validates):
                    save_due, *stop_requests = queued.pop(0)(bar)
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

    def _queue(self, step: int, feed: Iterator[list[MicroBatch]]) -> Callable[[tqdm], list[bool]]:
        """Starts a step. The function that this gives waits for its result, checks and logs it, and gives its flags."""
        timer = StepTimer(self.cluster.device)
        micro_batches = next(feed)
        timer.data_arrived()
        rate = rate_at(step, self.job.steps, self.options.warmup)
        flags = [self.saver.needs_attention(), *self.cluster.stop_requests()]
        wait_for_result = self.engine.step(step, micro_batches, rate, flags)
        timer.stop()

        def read(bar: tqdm) -> list[bool]:
            result = wait_for_result()
            self._refuse_divergence(step, result)
            self.step = step
            self.meter.add(timer, result.counts)
            if step % self.options.log_every == 0 or step in (1, self.job.steps):
                row = {**result.metrics, "lr": rate * self.options.lr, "gradient_norm": result.gradient_norm}
                row |= self.meter.take()
                self._log(self.run.metrics, "train", row)
                mfu = f", MFU {row['mfu']:.1%}" if "mfu" in row else ""
                bar.set_postfix_str(f"loss {row['loss']:.3f}, {row['tokens_per_second']:,.0f} tokens/s{mfu}", False)
            bar.update()
            return result.flags

        return read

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

    def _log(self, log: MetricsLog, prefix: str, row: dict[str, float]) -> None:
        if self.cluster.is_main:
            log.append({"step": self.step, **row})
            self.engine.monitor(prefix, self.step, row)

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
        self._log(self.run.validation, "validation", scores)
        logger.info("Validation at step %d: %s.", self.step, self.job.summarise(scores))

    def _save(self, *, last: bool) -> None:
        self.saver.start(self.step, self.best_step(), last=last)


@contextmanager
def open_loop(job: Job, cluster: Cluster) -> Iterator[Loop]:
    with ExitStack() as stack:
        loop = Loop(job, cluster, stack)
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
