"""Makes the model that fine-tuning starts with: earlier weights, a new head, and a graph."""

import dataclasses
import logging
from typing import Any

import torch

from dkplm.core.errors import DkplmError
from dkplm.data.tables import RowSource
from dkplm.finetuning.options import FinetuneOptions
from dkplm.graph.store import Graph
from dkplm.model.config import DkplmConfig
from dkplm.questions.meaning import DEFAULT_HOPS
from dkplm.storage.origin import graph_record, recorded_graph, remember_graph
from dkplm.storage.source import ModelSource
from dkplm.tasks.loaded_model import LoadedModel
from dkplm.tasks.options import SELECTING_OPTIONS
from dkplm.tasks.registry import make_task
from dkplm.training.job import configure

logger = logging.getLogger(__name__)

USUAL_LENGTH, SHORTEST_LENGTH = 256, 16
MARKERS = "dkplm.embeddings.marker.weight"


def learn_task(options: FinetuneOptions, train: RowSource) -> dict[str, Any]:
    """What the training rows decide, such as the labels. It reads them all, and needs no model."""
    task = make_task(options.task_settings())
    task.learn(task.rows(train))
    return task.learnt


def new_task_model(source: ModelSource, options: FinetuneOptions, learnt: dict[str, Any]) -> LoadedModel:
    """A model with a new head for what `learn_task` gave. A source without weights is a run that resumes."""
    max_length = options.max_length or min(USUAL_LENGTH, source.config.max_tokens)
    if not SHORTEST_LENGTH <= max_length <= source.config.max_tokens:
        raise DkplmError(f"--max-length is {max_length}. Give from {SHORTEST_LENGTH} to {source.config.max_tokens}.")
    settings = options.task_settings() | {"max_length": max_length, "format": "auto"}
    settings = {name: value for name, value in settings.items() if name not in SELECTING_OPTIONS}
    task = make_task(settings, learnt)
    config = configure(
        source,
        options,
        task={"options": settings, "learnt": learnt},
        max_neighbours=source.config.max_neighbours if options.max_neighbours is None else options.max_neighbours,
    )
    graph = _choose_graph(source, config, options)
    if task.head.gives == "path":
        if not config.has_named_scorer:
            raise DkplmError(
                "--task ask needs a graph, --knowledge attention and --scorer named. Start from `dkplm teach`."
            )
        config.question_hops = config.question_hops or DEFAULT_HOPS
    # The source's record of that graph counts from the source's folder, and the new model will be elsewhere.
    if taught := recorded_graph(config.pretraining_graph, source.folder):
        config.pretraining_graph = graph_record(taught, options.out)
    weights = source.weights and {name: w for name, w in source.weights.items() if not name.startswith("classifier.")}
    matches = {}
    if weights is not None:
        config.update(task.head.config_fields(config, task.labels))
        if MARKERS in weights:
            weights[MARKERS] = weights[MARKERS][: config.markers]
        if graph and task.relations and "pair_head.query.weight" in weights:
            matches = task.relations.in_graph(graph)
        config.pair_head = bool(matches)
    torch.manual_seed(options.seed)
    model = dataclasses.replace(source, weights=weights).build(task.head.model_class(), config, graph)
    if matches:
        # Each matched label's row becomes its relation's key, so the model starts with the pair head's own logits.
        weight = model.get_parameter("classifier.weight").detach()
        keys = model.encoder.relation_keys(weight).detach()
        weight[[task.label_ids[label] for label in matches]] = keys[list(matches.values())]
        logger.info("%d of the %d labels start from the pre-trained pair head.", len(matches), len(task.labels))
    return LoadedModel(model, source.name)


def _choose_graph(source: ModelSource, config: DkplmConfig, options: FinetuneOptions) -> Graph | None:
    graph = None
    if config.knowledge != "none":
        graph = source.choose_graph(options.graph)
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
