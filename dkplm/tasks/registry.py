"""The tasks by name."""

from typing import Any

from dkplm.tasks.classify import Classify
from dkplm.tasks.entity_typing import Typing
from dkplm.tasks.options import TaskOptions
from dkplm.tasks.qa import QuestionAnswering
from dkplm.tasks.relation import Relation
from dkplm.tasks.tag import Tag
from dkplm.tasks.task import Task

TASKS: dict[str, type[Task]] = {
    "typing": Typing,
    "relation": Relation,
    "classify": Classify,
    "qa": QuestionAnswering,
    "tag": Tag,
}


def make_task(options: dict[str, Any], learnt: dict[str, Any] | None = None) -> Task:
    """Takes the two fields of a fine-tuned model's `config.task`."""
    return TASKS[options["task"]](TaskOptions(**options), learnt)
