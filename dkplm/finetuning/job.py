"""Fine-tuning: train, keep the best epoch on dev, score test once, and leave a model in the run's folder."""

import logging
import shutil
from typing import Any

import numpy as np
from torch import Tensor

from dkplm.batching.loader import BatchPlan, MicroBatch
from dkplm.batching.order import Order
from dkplm.core.atomic import write_json
from dkplm.core.errors import DkplmError
from dkplm.core.files import open_bytes, read_json
from dkplm.core.fingerprint import fingerprint
from dkplm.finetuning.options import FinetuneOptions
from dkplm.finetuning.setup import new_task_model
from dkplm.model.folder import WEIGHTS_FILE
from dkplm.storage.model_folder import METRICS_FILE, write_model
from dkplm.storage.run_folder import RunFolder
from dkplm.storage.source import ModelSource
from dkplm.tasks.asked_facts import answered
from dkplm.tasks.examples import Examples
from dkplm.tasks.features.windows import Window
from dkplm.training.cluster import join
from dkplm.training.engine import Engine
from dkplm.training.job import Job
from dkplm.training.loop import Loop, open_loop
from dkplm.training.options import TrainingOptions
from dkplm.training.setup import run_identity

logger = logging.getLogger(__name__)


def _digest(path: Any) -> str | None:
    if path is None:
        return None
    with open_bytes(path) as stream:
        return fingerprint(stream.read())


class Finetuning(Job):
    def __init__(self, options: FinetuneOptions) -> None:
        run = RunFolder(options.out)
        run.refuse_foreign()
        files = {"train": options.train, "dev": options.dev, "test": options.test}
        self.identity = {"job": "fine-tuning", **{f"--{name} file": _digest(path) for name, path in files.items()}}
        if resuming := run.has_weights():
            run.refuse_changes(self.identity)
        source = ModelSource.of_run(run, None) if resuming else ModelSource.load(options.init)
        self.task_model, rows = new_task_model(source, options)
        self.model, self.tokenizer, graph = self.task_model.model, source.tokenizer, self.task_model.graph
        self.identity |= {f"--{name.replace('_', '-')}": value for name, value in options.task_settings().items()}
        self.identity |= {"graph": graph and graph.fingerprint, "--max-neighbours": self.model.config.max_neighbours}
        self.identity |= run_identity(options.init, self.model.config, self.task_model.vectors, options)
        if resuming:
            run.refuse_changes(self.identity)

        given = {name: path for name, path in files.items() if path is not None}
        self.splits = {
            name: self.task_model.to_score(path, list(given.values()))
            for name, path in given.items()
            if name != "train"
        }
        train = self.task_model.featuriser(rows, labelled=True)
        self.reports = {
            name: self._report(name, examples) for name, examples in {"train": train, **self.splits}.items()
        }
        self.windows = train.windows
        self.order = Order(samples=len(self.windows), batch_size=options.batch_size, seed=options.seed, block=1)
        self.steps = options.total_steps(self.order.steps_per_epoch, default_epochs=5)
        self.sample_tokens = int(np.percentile([len(window.tokens) for window in self.windows], 90))

    def _report(self, name: str, examples: Examples) -> dict[str, Any]:
        graph, report = self.task_model.graph, self.task_model.featuriser.report(examples)
        line = f"{name}: {report['rows']:,} rows, {report['rows_cut_to_fit']:,} of them cut to fit"
        if graph:
            line += f". {report['share_of_mentions_in_graph']:.1%} of {report['mentions']:,} mentions are in the graph"
            if self.task_model.task.marked_spans == 2:
                report["rows_answered_by_graph"] = len(answered(graph, examples.marked_entities()))
                line += f", which has an edge between head and tail for {report['rows_answered_by_graph']:,} rows"
        logger.info("%s.", line)
        return report

    def _micro_batch(self, windows: list[Window]) -> MicroBatch:
        """A rank with no window left runs another, with nothing to predict, to keep in step."""
        inputs = self.task_model.collator(windows or self.windows[:1])
        batch = inputs.pop("batch")
        inputs = inputs if windows else {name: tensor[:0] for name, tensor in inputs.items()}
        micro = MicroBatch.of(batch, real=bool(windows), **inputs)
        micro.counts["loss"] = len(inputs["readouts"])
        return micro

    def micro_batches(self, plan: BatchPlan, step: int) -> list[MicroBatch]:
        return [
            self._micro_batch([self.windows[at] for at in part]) for part in plan.micro_batches(self.order.batch(step))
        ]

    def sums(self, output: Any, micro: MicroBatch) -> dict[str, Tensor]:
        return {"loss": output.loss * micro.counts["loss"]}

    def validates_at(self, step: int) -> bool:
        return "dev" in self.splits and step > 0 and (step % self.order.steps_per_epoch == 0 or step == self.steps)

    def saves_at(self, step: int) -> bool:
        return self.validates_at(step)

    def best(self, validations: list[dict[str, Any]]) -> dict[str, Any] | None:
        return max(validations, key=lambda scores: scores[self.task_model.task.main_score], default=None)

    def protected_steps(self, validations: list[dict[str, Any]]) -> list[int]:
        return [best["step"]] if (best := self.best(validations)) else []

    def validate(self, engine: Engine) -> dict[str, float]:
        return self.score(engine, "dev")

    def score(self, engine: Engine, split: str) -> dict[str, float]:
        """Each rank fills in the tallies of its own rows, so their sum has every row once."""
        task, items = self.task_model.task, self.splits[split].items
        tallies = np.zeros((len(items), task.tally_size))
        for part in engine.plan.passes(np.arange(len(items))):
            mine = [items[at] for at in part]
            output = engine.infer(self._micro_batch([window for item in mine for window in item.windows]))
            for at, prediction in zip(part, self.task_model.predictions(mine, output.logits), strict=True):
                tallies[at] = task.tally(items[at].row, prediction)
        return task.scores(engine.cluster.sum(engine.cluster.tensor(tallies)).cpu().numpy())

    def summarise(self, scores: dict[str, float]) -> str:
        return f"{self.task_model.task.main_score} {scores[self.task_model.task.main_score]:.4f}"


def _finish(job: Finetuning, loop: Loop, options: TrainingOptions) -> dict[str, Any]:
    best = job.best(loop.validations)
    step = best["step"] if best else job.steps
    sign = loop.damage(step)
    with loop.cluster.together():
        if sign:
            raise DkplmError(f"{loop.run.checkpoints.path(step)}: the best epoch is damaged: {sign}. Train again.")
    state = loop.run.checkpoints.state(step)
    metrics: dict[str, Any] = {"dev": {name: best[name] for name in best if name != "step"}} if best else {}
    if "test" in job.splits:
        loop.engine.set_weights(state)
        metrics["test"] = job.score(loop.engine, "test")
    training = {"steps": job.steps, "batch_size": options.batch_size, "lr": options.lr, "seed": options.seed}
    metrics |= {
        "best_epoch": job.order.epoch(step) + 1,
        "data": job.reports,
        "settings": job.task_model.settings() | training | {"new_lr": options.lr_of_new_weights},
    }
    with loop.cluster.together():
        if loop.cluster.is_main:
            write_json(options.out / METRICS_FILE, metrics)
            write_model(job.model, options.out, state.weights())
            shutil.rmtree(loop.run.checkpoints.folder, ignore_errors=True)
    return metrics


def _finished_metrics(job: Finetuning, options: TrainingOptions) -> dict[str, Any] | None:
    """The figures of a run that has ended. Its test rows are not scored twice."""
    if not (options.out / WEIGHTS_FILE).exists():
        return None
    if RunFolder(options.out).read()["schedule"] != options.schedule(job.steps):
        raise DkplmError(f"{options.out}: holds a finished model with another length or rate. Name another --out.")
    logger.info("%s is finished already.", options.out)
    return read_json(options.out / METRICS_FILE)


def finetune(options: FinetuneOptions) -> dict[str, Any] | None:
    """Runs or resumes fine-tuning on every rank. Rank 0 gets the metrics. Raises Stopped if it ends early."""
    with join(options.timeout_minutes, options.max_minutes) as cluster:
        with cluster.together():
            job = Finetuning(options)
            metrics = _finished_metrics(job, options)
        if metrics is None:
            with open_loop(job, options, cluster) as loop:
                loop.train()
                metrics = _finish(job, loop, options)
        return metrics if cluster.is_main else None
