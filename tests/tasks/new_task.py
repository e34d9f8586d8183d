"""A task that the package does not have: the continent of a marked place, which a row gives by its words."""

from dkplm.tasks.features.windows import mark
from dkplm.tasks.one_class import OneClassTask
from dkplm.tasks.readers.sources import Fields
from dkplm.tasks.rows import Row
from dkplm.tasks.task import Head
from dkplm.text.document import Document


class Continent(OneClassTask):
    fields = Fields(texts=("text",), label="continent")
    head = Head("class", marks=("place",))
    main_score = "accuracy"

    def parse(self, record):
        text, place = record.text("text"), record.text("place")
        span = text.index(place), text.index(place) + len(place)
        yield Row(place=record.place, texts=(Document(text, None),), spans=(span,), label=record.get("continent"))

    def windows(self, row, texts, shape):
        return [mark(texts[0], row.spans, shape)]
