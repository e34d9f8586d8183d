"""Fine-tuning: train, keep the best epoch on dev, score test once, and leave a model in the run's folder."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from dkplm.batching.loader import BatchPlan, MicroBatch
from dkplm.batching.order import Order, seed_of
from dkplm.core.atomic import remove, remove_leftovers, save_array, staged, write_json
from dkplm.core.errors import DkplmError
from dkplm.core.lease import is_locked, lease
from dkplm.data.files import read_json
from dkplm.data.readings import collect_readings
from dkplm.finetuning.identity import BRAT_MARKS, LINKER, check_rerun, command_identity, files_identity
from dkplm.finetuning.options import FinetuneOptions
from dkplm.finetuning.setup import learn_task, new_task_model
from dkplm.finetuning.splits import prepare_split, remove_splits
from dkplm.saved.files import WEIGHTS_FILE
from dkplm.storage.model_folder import METRICS_FILE
from dkplm.storage.source import ModelSource
from dkplm.tasks.features.windows import Window
from dkplm.tasks.preparation import Preparation
from dkplm.tasks.registry import make_task
from dkplm.tasks.rows import required_label
from dkplm.tasks.store import WindowFile
from dkplm.training.cluster import Cluster, join
from dkplm.training.engine import Engine
from dkplm.training.job import Job
from dkplm.training.loop import Loop, open_loop

logger = logging.getLogger(__name__)

DEFAULT_EPOCHS = 5


def _present_start(options: FinetuneOptions) -> ModelSource | None:
    """What --init holds now. A run that has begun does not need it, so it may be gone."""
    if Path(options.init).resolve() == options.out.resolve():
        return None
    try:
        return ModelSource.load(options.init)
    except DkplmError:
        return None


class Finetuning(Job):
    """Call `prepare` before training."""

    options: FinetuneOptions

    def __init__(self, options: FinetuneOptions) -> None:
        super().__init__(options)
        run, identity = self.run, files_identity(options)
        last_file = METRICS_FILE if options.shuffle_entities else WEIGHTS_FILE
        self.is_finished = run.exists() and any((run.path / name).exists() for name in (last_file, WEIGHTS_FILE))
        if has_begun := self.is_finished or run.has_weights():
            run.refuse_changes(identity | {"--task": options.task})
            source, start = ModelSource.of_folder(run.path), _present_start(options)
            learnt = (source.config.task or {})["learnt"]
        else:
            learnt = learn_task(options, options.train)
            for path in filter(None, (options.dev, options.test)):
                # Most faults of a file show in its first row, and finding them needs no model.
                required_label(next(make_task(options.task_settings(), learnt).rows(path)))
            source = start = ModelSource.load(options.init)
        self.task_model = new_task_model(source, options, learnt)
        self.model, self.tokenizer, self.task = self.task_model.model, source.tokenizer, self.task_model.task
        self.main_score = self.task.main_score
        # The saved model does not keep these.
        self.task.options.sheet, self.task.options.where = options.sheet, options.where
        identity |= command_identity(options, start, self.task_model)
        self.identity = check_rerun(run, identity, options, self.is_finished) if has_begun else identity
        self.splits: dict[str, WindowFile] = {}
        self.data: dict[str, dict[str, Any]] = {}

    def prepare(self, cluster: Cluster) -> None:
        """Rows that are to be scored come first, so that a fault in them is found before the longer work."""
        options, files = self.options, self.options.files()
        for number, (name, path) in reversed(list(enumerate(files.items()))):
            preparation = Preparation(self.task_model, scored=name != "train", format=options.format)
            inputs = [self.identity[key] for key in (f"--{name} file", BRAT_MARKS, "graph", LINKER)]
            inputs += [name, options.task_settings(), self.model.config.task, self.tokenizer.fingerprint]
            inputs += [graph.fingerprint for graph in preparation.taught]
            self.splits[name], coverage = prepare_split(cluster, preparation, path, options.out, inputs)
            self.data[name] = coverage.report()
            logger.info("%s: %s.", name, coverage.summary())
            with cluster.together():
                preparation.check(coverage, list(files.values()))
            if options.shuffle_entities:
                self.splits[name].shuffle_entities(seed_of(options.seed, number))
        self.windows = self.splits["train"]
        self.count_steps(len(self.windows))

    def count_steps(self, samples: int) -> None:
        if self.options.steps is None and self.options.epochs is None:
            samples *= max(-(-self.task.fewest_samples // samples), 1)
        self.order = Order(samples=samples, batch_size=self.options.batch_size, seed=self.options.seed, block=1)
        self.steps = self.options.total_steps(self.order.steps_per_epoch, DEFAULT_EPOCHS)

    def _micro_batch(self, windows: list[Window]) -> MicroBatch:
        """A rank that has no window left runs one with nothing to predict, to keep in step with the others."""
        inputs = self.task_model.collator(windows or self.windows[:1])
        batch = inputs.pop("batch")
        inputs = inputs if windows else {name: tensor[:0] for name, tensor in inputs.items()}
        micro = MicroBatch.of(batch, real=bool(windows), **inputs)
        micro.counts["loss"] = len(inputs["labels"])
        return micro

    def micro_batches(self, plan: BatchPlan, step: int) -> list[MicroBatch]:
        windows = []
        for at in plan.share(self.order.batch(step)).tolist():
            window, seed = self.windows[at % len(self.windows)], seed_of(self.options.seed, step, at)
            windows += self.task.augmented(window, self.task_model.shape, seed)
        return [self._micro_batch(windows[part]) for part in plan.cut([window.size for window in windows])]

    def idle_batch(self, step: int) -> MicroBatch:
        return self._micro_batch([])

    def sums(self, output: Any, micro: MicroBatch) -> dict[str, Tensor]:
        return {"loss": output.loss * micro.counts["loss"]}

    def validates_at(self, step: int) -> bool:
        return "dev" in self.splits and step > 0 and (step % self.order.steps_per_epoch == 0 or step == self.steps)

    def validate(self, engine: Engine) -> dict[str, float]:
        return self.task.scores(self.tally(engine, "dev"))

    def tally(self, engine: Engine, split: str) -> np.ndarray:
        """Each rank fills in the tallies of its own rows, so their sum has every row once."""
        file = self.splits[split]
        own: dict[int, list[float]] = {}
        for part in engine.plan.passes(np.arange(file.num_rows), file.row_tokens()):
            items = [file.item(at) for at in part]
            output = engine.infer(self._micro_batch([window for item in items for window in item.windows]))
            own |= zip(part.tolist(), self.task_model.tallies(items, output.logits), strict=True)
        # A rank may have no row, so the one that has the first says how long a tally is.
        width = engine.cluster.total([len(own.get(0, ()))]).item()
        tallies = np.zeros((file.num_rows, int(width)))
        for at, tally in own.items():
            tallies[at] = tally
        return engine.cluster.total(tallies)

    def summarise(self, scores: dict[str, float]) -> str:
        return f"{self.task.main_score} {scores[self.task.main_score]:.4f}"

    def finish(self, loop: Loop) -> dict[str, Any]:
        """Scores the best epoch, and turns the run's folder into its model."""
        options, checkpoints, step = self.options, self.run.checkpoints, loop.best_step() or self.steps
        damage = loop.damage(step)
        with loop.cluster.together():
            if damage:
                raise DkplmError(f"{checkpoints.path(step)}: the best epoch is damaged: {damage}. Train again.")
        state = checkpoints.state(step)
        if scored := [name for name in options.files() if name != "train"]:
            loop.engine.set_weights(state)
        tallies = {name: self.tally(loop.engine, name) for name in scored}
        data = {name: self.data[name] for name in options.files()}
        data["train"]["samples"] = len(self.windows)
        settings = self.task_model.settings()
        settings |= {"steps": self.steps, "batch_size": options.batch_size, "lr": options.lr, "seed": options.seed}
        settings |= {"new_lr": options.lr_of_new_weights, "dropout": self.model.config.hidden_dropout_prob}
        settings |= {"format": options.format, "shuffle_entities": options.shuffle_entities}
        metrics: dict[str, Any] = {name: self.task.scores(tallies[name]) for name in scored}
        metrics |= {"best_epoch": self.order.epoch(step) + 1, "data": data, "settings": settings}
        with loop.cluster.together():
            if loop.cluster.is_main:
                for name in scored:
                    file = self.splits[name]
                    arrays = {"tallies": tallies[name], "linked": file.linked_rows(), "documents": file.documents()}
                    for kind, array in arrays.items():
                        with staged(options.out / f"{kind}-{name}.npy") as stage:
                            save_array(stage, array)
                write_json(options.out / METRICS_FILE, metrics)
                if not options.shuffle_entities:
                    self.task_model.write(options.out, state.weights())
                remove(checkpoints.folder)
        self.is_finished = True
        return metrics

    def stored_metrics(self, cluster: Cluster) -> dict[str, Any]:
        """The figures of a run that has ended. Its test rows are not scored twice."""
        out = self.run.path
        with cluster.together():
            metrics = read_json(out / METRICS_FILE)
        if "samples" in metrics["data"]["train"]:
            self.count_steps(metrics["data"]["train"]["samples"])
        else:
            self.prepare(cluster)
        with cluster.together():
            if self.run.read()["schedule"] != self.options.schedule(self.steps):
                raise DkplmError(f"{out}: holds a finished model with another length or rate. Name another --out.")
            # A kill just after the model was written leaves these behind.
            if cluster.is_main and (is_locked(out) or self.run.checkpoints.folder.exists()):
                with suppress(OSError), lease(out):
                    remove(self.run.checkpoints.folder)
                    remove_leftovers(out)
        logger.info("%s is finished already.", out)
        return metrics


def finetune(options: FinetuneOptions) -> dict[str, Any] | None:
    """Runs or resumes fine-tuning on every rank. Rank 0 gets the metrics. Raises Stopped if it ends early."""
    # Collecting makes a file that is read twice be reported once.
    with join(options.timeout_minutes, options.max_minutes) as cluster, collect_readings():
        with cluster.together():
            job = Finetuning(options)
        try:
            if job.is_finished:
                metrics = job.stored_metrics(cluster)
            else:
                job.prepare(cluster)
                with open_loop(job, cluster) as loop:
                    loop.train()
                    metrics = job.finish(loop)
        finally:
            # A run that can be resumed keeps its prepared rows.
            if cluster.is_main and (job.is_finished or not job.run.exists()):
                remove_splits(options.out)
        return metrics if cluster.is_main else None
