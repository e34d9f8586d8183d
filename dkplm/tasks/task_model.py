"""A model together with its task, tokenizer and graph: all that it takes to go from rows to predictions."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from dkplm.core.errors import DkplmError, StrPath
from dkplm.graph.store import Graph
from dkplm.model.config import DkplmConfig
from dkplm.model.encoder import DkplmPreTrainedModel
from dkplm.model.task_heads import DkplmForClassification, DkplmForQuestionAnswering
from dkplm.tasks.asked_facts import refuse_answered
from dkplm.tasks.collator import Collator
from dkplm.tasks.examples import Example, Examples, Featuriser
from dkplm.tasks.options import FinetuneOptions
from dkplm.tasks.registry import make_task
from dkplm.tasks.rows import Row
from dkplm.tasks.task import Prediction
from dkplm.tasks.windows import Shape
from dkplm.training.graph_link import adopt_vectors, remember_graph, remembered_graph, tables_of
from dkplm.training.start import Start

logger = logging.getLogger(__name__)

USUAL_LENGTH, SHORTEST_LENGTH = 256, 16


def head_for(config: DkplmConfig) -> type[DkplmPreTrainedModel]:
    return DkplmForClassification if config.problem_type else DkplmForQuestionAnswering


class TaskModel:
    def __init__(self, start: Start, config: DkplmConfig, graph: Graph | None) -> None:
        """`config.task` names the task. Weights that `start` lacks are new."""
        assert config.task is not None
        self.task, self.tokenizer, self.graph = make_task(**config.task), start.tokenizer, graph
        self.vectors = adopt_vectors(config, graph, start.name) if graph else None
        self.model = start.build(head_for(config), config)
        if self.vectors:
            self.model.set_vectors(tables_of(self.vectors))
        max_length = config.task["options"]["max_length"]
        shape = Shape(tokenizer=start.tokenizer, first_marker=config.vocab_size, max_length=max_length)
        self.featuriser, self.collator = Featuriser(self.task, shape, graph), Collator(config, graph)

    @classmethod
    def for_training(cls, start: Start, options: FinetuneOptions) -> tuple[Self, list[Row]]:
        """A model with a new head for the labels of `options.train`, and that file's rows."""
        max_length = options.max_length or min(USUAL_LENGTH, start.config.max_tokens)
        if not SHORTEST_LENGTH <= max_length <= start.config.max_tokens:
            raise DkplmError(f"--max-length is {max_length}. Give from {SHORTEST_LENGTH} to {start.config.max_tokens}.")
        settings = options.task_settings() | {"max_length": max_length}
        task = make_task(settings)
        rows = task.read(options.train)
        task.learn(rows)

        config = start.configure(
            options,
            task={"options": settings, "learnt": task.learnt},
            problem_type=task.problem_type,
            id2label=dict(enumerate(task.labels or ("start", "end"))),
            label2id=task.label_ids,
            markers=2 * task.marked_spans,
            anchors=max(task.marked_spans, 1),
            numbers=len(rows[0].numbers),
            max_neighbours=start.config.max_neighbours if options.max_neighbours is None else options.max_neighbours,
        )
        graph = _choose_graph(start, config, options)
        weights = start.weights and {name: w for name, w in start.weights.items() if not name.startswith("classifier.")}
        torch.manual_seed(options.seed)
        return cls(dataclasses.replace(start, weights=weights), config, graph), rows

    def to_score(self, path: StrPath, related: Sequence[StrPath] = (), *, keep_asked_facts: bool = False) -> Examples:
        """A file's rows, if it is fair to score them. `related` files are named in the cure where it is not."""
        rows = self.task.read(path)
        self.task.check(rows)
        examples = self.featuriser(rows)
        if self.graph and self.task.marked_spans == 2 and not (keep_asked_facts or self.task.options.keep_asked_facts):
            refuse_answered(self.graph, rows, examples.marked_entities(), related or [path])
        return examples

    def predictions(self, items: Sequence[Example], logits: Tensor) -> list[Prediction]:
        """From the logits of the items' windows, batched in order."""
        sizes = [sum(len(window.anchors) for window in item.windows) for item in items]
        parts = logits.double().cpu().split(sizes) if items else ()
        return [
            self.task.predict(item.row, item.texts, item.windows, part.numpy())
            for item, part in zip(items, parts, strict=True)
        ]

    def settings(self) -> dict[str, Any]:
        """What a reader of the scores should know about how they came about."""
        config = self.model.config
        described = {
            "knowledge": config.knowledge,
            "hops": config.subgraph_hops,
            "max_neighbours": config.max_neighbours,
        }
        negative = {"negative_label": self.task.learnt.get("negative_label")}
        return (
            self.task.options.task_settings() | negative | described | {"graph": self.graph and self.graph.fingerprint}
        )


def _choose_graph(start: Start, config: DkplmConfig, options: FinetuneOptions) -> Graph | None:
    graph = None
    if config.knowledge != "none":
        graph = Graph(options.graph) if options.graph else remembered_graph(config, Path(start.name))
        if graph is None and options.knowledge:
            raise DkplmError(f"--knowledge {options.knowledge} needs a graph. Name one with --graph.")
    if graph is None:
        if not options.knowledge:
            logger.info(
                "%s has no knowledge of a graph, so this is a plain model. See --graph and --knowledge.", start.name
            )
        config.update({"knowledge": "none", "graph": None, "vector_space": None})
    else:
        remember_graph(config, graph, options.out)
    return graph
