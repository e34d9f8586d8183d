"""Makes the model that fine-tuning starts with: earlier weights, a new head, and a graph."""

import dataclasses
import logging

import torch

from dkplm.core.errors import DkplmError
from dkplm.finetuning.options import FinetuneOptions
from dkplm.finetuning.pair_head import match_relations, start_classifier
from dkplm.graph.store import Graph
from dkplm.model.config import DkplmConfig
from dkplm.storage.graph_choice import choose_graph
from dkplm.storage.graph_link import remember_graph
from dkplm.storage.source import ModelSource
from dkplm.tasks.registry import make_task
from dkplm.tasks.rows import Row
from dkplm.tasks.task_model import TaskModel
from dkplm.training.setup import configure

logger = logging.getLogger(__name__)

USUAL_LENGTH, SHORTEST_LENGTH = 256, 16
MARKERS = "dkplm.embeddings.marker.weight"


def new_task_model(source: ModelSource, options: FinetuneOptions) -> tuple[TaskModel, list[Row]]:
    """A model with a new head for the labels of `options.train`, and that file's rows."""
    max_length = options.max_length or min(USUAL_LENGTH, source.config.max_tokens)
    if not SHORTEST_LENGTH <= max_length <= source.config.max_tokens:
        raise DkplmError(f"--max-length is {max_length}. Give from {SHORTEST_LENGTH} to {source.config.max_tokens}.")
    settings = options.task_settings() | {"max_length": max_length}
    task = make_task(settings)
    rows = task.read(options.train)
    task.learn(rows)

    config = configure(
        source,
        options,
        task={"options": settings, "learnt": task.learnt},
        problem_type=task.problem_type,
        id2label=dict(enumerate(task.labels or ("start", "end"))),
        label2id=task.label_ids,
        markers=2 * task.marked_spans,
        readout_tokens=max(task.marked_spans, 1),
        numbers=len(rows[0].numbers),
        max_neighbours=source.config.max_neighbours if options.max_neighbours is None else options.max_neighbours,
    )
    graph = _choose_graph(source, config, options)
    weights = source.weights and {name: w for name, w in source.weights.items() if not name.startswith("classifier.")}
    matches = {}
    if weights is not None:
        if MARKERS in weights:
            weights[MARKERS] = weights[MARKERS][: config.markers]
        if graph and task.marked_spans == 2 and "pair_head.query.weight" in weights:
            matches = match_relations(task, graph)
        config.pair_head = bool(matches)
    torch.manual_seed(options.seed)
    task_model = TaskModel(dataclasses.replace(source, weights=weights), config, graph)
    if matches:
        start_classifier(task_model.model, task, matches)
    return task_model, rows


def _choose_graph(source: ModelSource, config: DkplmConfig, options: FinetuneOptions) -> Graph | None:
    graph = None
    if config.knowledge != "none":
        graph = choose_graph(source, options.graph)
        if graph is None and options.knowledge:
            raise DkplmError(f"--knowledge {options.knowledge} needs a graph. Name one with --graph.")
    if graph is None:
        if not options.knowledge:
            logger.info(
                "%s has no knowledge of a graph, so this is a plain model. See --graph and --knowledge.", source.name
            )
        config.update({"knowledge": "none", "graph": None, "vector_space": None})
    else:
        remember_graph(config, graph, options.out)
    return graph
