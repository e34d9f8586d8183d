"""What one loaded model can do for a request, and for a batch of them.

The Python API takes a string of rows for a path. So a request's fields only ever reach it as a row in a list.
"""

import logging
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cached_property
from random import Random
from typing import TYPE_CHECKING, Any

from starlette.exceptions import HTTPException

from dkplm.core.errors import DkplmError, RecordError
from dkplm.data.tables import memory_records
from dkplm.data.typed_tables import IN_MEMORY
from dkplm.graph.walks import Walker
from dkplm.inference.ask import ask
from dkplm.linker import Linker
from dkplm.questions.spelling import plain_questions
from dkplm.serving.entities import search
from dkplm.serving.schemas import Document, Row
from dkplm.text.document import whole_characters

if TYPE_CHECKING:
    from dkplm.inference.predictor import Predictor

logger = logging.getLogger(__name__)

Fields = dict[str, Any]
_DOCUMENT = ("text", "mentions", "id")
_QUOTE_OR_FLAG = re.compile(r"""\B'.*?'\B|".*?"|(?<= )--([a-z][a-z-]*)""")


def _in_clients_terms(message: str) -> str:
    """A request's field takes the place of its flag. The advice ends before a clause that needs any other flag."""
    said, done = "", 0
    for flag in (one for one in _QUOTE_OR_FLAG.finditer(message) if one[1]):
        said, done, field = said + message[done : flag.start()], flag.end(), flag[1].replace("-", "_")
        if field not in Document.model_fields and (end := max(said.rfind(". "), said.rfind(", or "))) > 0:
            return f"{said[:end]}."
        said += f'"{field}"'
    return said + message[done:]


class Operations:
    """Each public method but `kind` and `run` takes requests of one kind, and gives a result for each."""

    def __init__(self, model: "Predictor") -> None:
        self.predictor, self.task = model, model.task if model.config.task else None
        self.linker = Linker(model.graph) if model.graph else None
        self.numbers = list(self.task.options.numeric_columns) if self.task else []
        self.marks = list(self.task.head.marks) if self.task else []
        self.texts = ["text", "text_pair"][: self.task.learnt.get("texts", 1) if self.task else 1]
        if self.task and self.task.head.gives == "span":
            self.texts = ["question", "text"]
        self._plain_fields = {*Row.model_fields, *self.numbers, *(self.task.text_fields if self.task else ())}
        self.offers = [name for name, fields in self._trials().items() if self._works(name, fields)]
        if not self.offers:
            raise DkplmError(f"{model.name}: has no task and no graph, so nothing to serve. Run `dkplm finetune`.")

    def _trials(self) -> dict[str, Fields]:
        graph = self.predictor.graph
        text = " and ".join(graph.entity_label(row)[:40] for row in (0, graph.num_entities - 1)) if graph else "a b"
        row: Fields = dict.fromkeys(self.texts, text) | dict.fromkeys(self.numbers, 0)
        row |= {"spans": [[0, 1], [len(text) - 1, len(text)]][: len(self.marks)]} if self.marks else {}
        trials = {"ask": {"question": text}, "predict": row, "explain": row}
        trials["extract"] = {"text": text, "threshold": 1}
        return trials | ({"link": {"text": text}, "entities": {"name": ""}} if graph else {})

    def _works(self, name: str, fields: Fields) -> bool:
        """The model itself says what it cannot do. The trial also spares the first request any setting up."""
        try:
            with suppress(RecordError):
                getattr(self, name)([fields])
        except DkplmError as error:
            if not str(error).startswith(f"{self.predictor.name}: "):
                raise
            return False
        return True

    def kind(self, name: str, fields: Fields) -> Hashable:
        """Requests of the same kind may share a batch."""
        if name == "extract":
            return name, repr([item for item in fields.items() if item[0] not in _DOCUMENT])
        if name in ("ask", "link"):
            return name
        # Rows are read as one table. With other keys, one row could change how the rest are read, or become several.
        return (name, *fields) if name == "predict" and self._plain_fields.issuperset(fields) else object()

    def run(self, name: str, batch: Sequence[Fields]) -> list[Any]:
        """A result or a refusal for each request. If the batch fails, its halves are tried, to find the cause."""
        if name not in (*self.offers, "model"):
            return [HTTPException(404, f"The model has changed, and offers no {name}.") for _ in batch]
        try:
            return [result for _, result in zip(batch, getattr(self, name)(batch), strict=True)]
        except Exception as error:
            if len(batch) == 1:
                return [self._refusal(error)]
        return self.run(name, batch[: len(batch) // 2]) + self.run(name, batch[len(batch) // 2 :])

    def _refusal(self, error: Exception) -> HTTPException:
        """Only errors about the request or the model are passed on, as any other may hold a path."""
        if isinstance(error, RecordError) and error.file == IN_MEMORY:
            return HTTPException(422, f"the request: {_in_clients_terms(error.cause)}")
        for subject, words in ((IN_MEMORY, "the request"), (self.predictor.name, "the model")):
            if isinstance(error, DkplmError) and str(error).startswith(f"{subject}: "):
                return HTTPException(422, words + _in_clients_terms(str(error).removeprefix(subject)))
        logger.error("A request failed.", exc_info=error)
        return HTTPException(500, "The request failed. The server's log says why.")

    def ask(self, batch: Sequence[Fields]) -> list[Any]:
        return list(ask(self.predictor, memory_records(list(batch)), strict=True))

    def predict(self, batch: Sequence[Fields]) -> list[Any]:
        predictions = self.predictor.predict_many(list(map(self.predictor.record_of, batch)))
        if len(predictions) != len(batch):
            raise DkplmError(f"{IN_MEMORY}: holds {len(predictions)} rows. Send one a request.")
        return predictions

    def explain(self, batch: Sequence[Fields]) -> list[Any]:
        [fields] = batch
        explanation = self.predictor.explain(**{key: fields[key] for key in fields if key not in ("self", "html")})
        return [explanation.to_json() | ({"html": explanation._repr_html_()} if fields.get("html") else {})]

    def extract(self, batch: Sequence[Fields]) -> list[Any]:
        options = {key: value for key, value in batch[0].items() if key not in _DOCUMENT}
        rows = [{"text": fields["text"], "mentions": fields.get("mentions")} for fields in batch]
        found: list[list[Any]] = [[] for _ in batch]
        for fact in self.predictor.extract(rows, **options):
            found[fact["id"]].append(fact | {"id": batch[fact["id"]].get("id", 0)})
        return found

    def link(self, batch: Sequence[Fields]) -> list[Any]:
        assert self.linker
        texts, keys = [whole_characters(fields["text"]) for fields in batch], ("start", "end", "entity", "score")
        return [
            {"text": text, "mentions": [{key: getattr(mention, key) for key in keys} for mention in mentions]}
            for text, mentions in zip(texts, self.linker.link(texts), strict=True)
        ]

    def entities(self, batch: Sequence[Fields]) -> list[Any]:
        assert self.linker
        return [search(self.linker, fields["name"]) for fields in batch]

    def model(self, batch: Sequence[Fields]) -> list[Any]:
        return [self._description] * len(batch)

    @cached_property
    def _description(self) -> dict[str, Any]:
        graph, hops = self.predictor.graph, min(self.predictor.config.question_hops or 0, 2)
        asked = list(plain_questions(Walker(graph), Random(0), 8, hops)) if graph and "ask" in self.offers else []
        labels = self.task.labels if self.task and self.task.relations else []
        rows = zip(labels, graph.relation_ids.find(labels).tolist(), strict=True) if graph else ()
        names = {label: graph.relation_label(row) for label, row in rows if graph and row >= 0}
        return {
            "offers": self.offers,
            "task": self.task and self.task.options.task,
            "texts": self.texts,
            "numbers": self.numbers,
            "marks": self.marks,
            "relation_names": {label: name for label, name in names.items() if name != label},
            "graph": graph and graph.size,
            "examples": [one for one in asked if not self.predictor.ask(one)["declined"]][:3],
        }
