"""A model together with its task, tokenizer and graph: all that it takes to go from rows to predictions."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from dkplm.core.errors import StrPath
from dkplm.graph.store import Graph
from dkplm.model.config import DkplmConfig
from dkplm.model.encoder import DkplmPreTrainedModel
from dkplm.model.task_heads import DkplmForClassification, DkplmForQuestionAnswering
from dkplm.storage.graph_link import adopt_vectors
from dkplm.storage.source import ModelSource
from dkplm.tasks.asked_facts import refuse_answered
from dkplm.tasks.examples import Example, Examples, Featuriser
from dkplm.tasks.features.collator import Collator
from dkplm.tasks.features.windows import Shape
from dkplm.tasks.registry import make_task
from dkplm.tasks.task import Prediction


def head_for(config: DkplmConfig) -> type[DkplmPreTrainedModel]:
    return DkplmForClassification if config.problem_type else DkplmForQuestionAnswering


class TaskModel:
    def __init__(self, source: ModelSource, config: DkplmConfig, graph: Graph | None) -> None:
        """`config.task` names the task. Weights that `source` lacks are new."""
        assert config.task is not None
        self.task, self.tokenizer, self.graph = make_task(**config.task), source.tokenizer, graph
        self.vectors = adopt_vectors(config, graph, source.name) if graph else None
        self.model = source.build(head_for(config), config)
        self.model.attach(source.tokenizer, graph, self.vectors)
        max_length = config.task["options"]["max_length"]
        shape = Shape(tokenizer=source.tokenizer, first_marker=config.vocab_size, max_length=max_length)
        self.featuriser, self.collator = Featuriser(self.task, shape, graph), Collator(config, graph)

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
        sizes = [sum(len(window.readouts) for window in item.windows) for item in items]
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
