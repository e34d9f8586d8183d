"""The tasks by name. A task's module is imported when it is first used, so that help appears at once."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from dkplm.core.errors import DkplmError, excerpt
from dkplm.tasks.options import TaskOptions

if TYPE_CHECKING:
    from dkplm.questions.reading import QuestionReader
    from dkplm.tasks.task import Task

TASKS = {
    "typing": "dkplm.tasks.entity_typing:Typing",
    "relation": "dkplm.tasks.relation:Relation",
    "classify": "dkplm.tasks.classify:Classify",
    "qa": "dkplm.tasks.qa:QuestionAnswering",
    "tag": "dkplm.tasks.tag:Tag",
    "ask": "dkplm.tasks.ask:Ask",
}


def make_task(
    options: dict[str, Any], learnt: dict[str, Any] | None = None, questions: "QuestionReader | None" = None
) -> "Task":
    """Takes the two fields of a fine-tuned model's `config.task`."""
    if options["task"] not in TASKS:
        raise DkplmError(f"There is no task {excerpt(options['task'])}. Choose from {', '.join(TASKS)}.")
    return resolve_name(TASKS[options["task"]])(TaskOptions(**options), learnt, questions)
