"""A trained model, ready for text."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from dkplm.batching.batch import Array
from dkplm.core.errors import StrPath
from dkplm.core.hub import take_hub_options
from dkplm.core.precision import Precision
from dkplm.core.progress import progress, tracked
from dkplm.data.chunks import in_chunks
from dkplm.data.records import Record
from dkplm.data.tables import RowSource, memory_records
from dkplm.inference.ask import ask, fill, score_answers
from dkplm.inference.explain.explanation import TOP_FACTS, Explanation, SideBySide
from dkplm.inference.explain.trace import explain
from dkplm.inference.extraction.options import ExtractOptions
from dkplm.inference.pointing import Filler
from dkplm.questions.answers import Answer
from dkplm.saved.files import is_onnx
from dkplm.tasks.features.links import warn_of_unknown
from dkplm.tasks.features.windows import EncodedRow, Window
from dkplm.tasks.featuriser import CHUNK_ROWS, chunked
from dkplm.tasks.loaded_model import LoadedModel, Network
from dkplm.tasks.rows import Row, Span
from dkplm.tasks.task import Prediction
from dkplm.text.document import Mention
from dkplm.text.readers.options import CorpusOptions

if TYPE_CHECKING:
    import torch

    from dkplm.inference.extraction.extractor import Statement
    from dkplm.model.encoder import DkplmPreTrainedModel

logger = logging.getLogger(__name__)

GivenMentions = Sequence[Mapping[str, Any]] | Mapping[str, str] | None


@dataclass(frozen=True, kw_only=True)
class Embeddings:
    """The states are tensors, or numpy arrays from an ONNX export."""

    tokens: Array
    """[tokens, hidden], without the special tokens."""
    offsets: list[Span]
    """Each token's characters."""
    entities: Array
    """[mentions, entity]."""
    mentions: list[Mention]
    """The mentions that the model read: they are in the graph, and do not overlap."""


class Predictor(LoadedModel):
    """Made by `dkplm.load`.

    Rows are a file, a list of texts or dicts, a data frame, an Arrow table or a `datasets` object. `reading` may set
    their `format`, `sheet`, `where`, `text_columns` and `label_column`.
    """

    def __init__(self, model: "DkplmPreTrainedModel | Network", name: str) -> None:
        if not isinstance(model, Network):
            from dkplm.inference.loading import make_ready

            make_ready(model)
        super().__init__(model, name)

    def predict(self, text: str | None = None, **fields: Any) -> Prediction:
        """One prediction. The other arguments are the fields of a JSON Lines row, such as `spans` and `mentions`."""
        return self.predict_many([self.record_of({"text": text, **fields})])[0]

    def predict_many(self, records: RowSource, **reading: Any) -> list[Prediction]:
        """A prediction for each row, in order, with the row's `id` if it has one."""
        return list(self.predict_stream(records, **reading))

    def predict_stream(self, records: RowSource, **reading: Any) -> Iterator[Prediction]:
        """As `predict_many`, but only a chunk of the rows is in memory at a time."""
        return self.predict_rows(self.rows(records, **reading))

    def predict_rows(self, rows: Iterable[Row]) -> Iterator[Prediction]:
        cut, done, has_warned, bar = 0, 0, False, None
        with ExitStack() as stack:
            for chunk in chunked(rows):
                if done and bar is None:
                    # Making one takes a twentieth of a short text's time.
                    bar = stack.enter_context(progress("Predicting", unit="row", initial=done))
                items = self.encode(chunk, Counter())
                if not has_warned:
                    warn_of_unknown(id for item in items for id in item.unknown)
                for item, prediction in zip(items, self.predictions(items, self.linker), strict=True):
                    if item.unknown:
                        prediction["not_in_graph"], has_warned = item.unknown, True
                    yield prediction if item.row.id is None else {"id": item.row.id, **prediction}
                cut, done = cut + sum(item.is_cut for item in items), done + len(chunk)
                if bar is not None:
                    bar.update(len(chunk))
        if cut:
            logger.warning("%d row(s) were cut to the model's %d tokens.", cut, self.shape.max_length)

    def evaluate(self, path: RowSource, *, keep_asked_facts: bool = False, **reading: Any) -> dict[str, Any]:
        """The task's scores on labelled rows, with the settings and the counts behind them."""
        if self.can_ask and not self.config.task:
            return score_answers(self, path, **reading)
        from dkplm.tasks.preparation import Preparation

        preparation = Preparation(self, scored=True, keep_asked_facts=keep_asked_facts, **reading)
        (file, coverage), tallies = preparation.open(path), []
        with progress("Scoring", file.num_rows, "row") as bar:
            for items in in_chunks(map(file.item, range(file.num_rows)), CHUNK_ROWS):
                tallies.append(np.array(self.tallies(items), np.float64))
                bar.update(len(items))
        settings = self.settings() | {"keep_asked_facts": preparation.keep_asked_facts}
        return {**self.task.scores(np.concatenate(tallies)), "data": coverage.report(), "settings": settings}

    def explain(self, text: str | None = None, *, top: int = TOP_FACTS, **fields: Any) -> Explanation:
        """The `top` facts of each mention, and the prediction if the model has a task. The rest is as for `predict`."""
        return explain(self, self.record_of({"text": text, **fields}), top)

    def explain_many(self, rows: Iterable[str | Mapping[str, Any]], top: int = TOP_FACTS) -> SideBySide:
        """The explanations of several texts, or dicts of the arguments of `predict`, side by side."""
        return SideBySide([explain(self, self.record_of(record.raw), top) for record in memory_records(rows)])

    def compare(self, *texts: str) -> SideBySide:
        """`explain_many` of these texts. It is unrelated to `dkplm.compare`."""
        return self.explain_many(texts)

    def ask(self, question: str, mentions: GivenMentions = None) -> Answer:
        """All the answers that the graph has, each with its chain of facts, or the reason that there are none."""
        return next(ask(self, memory_records([{"question": question, "mentions": mentions}]), strict=True))

    def ask_many(self, rows: RowSource, **reading: Any) -> list[Answer]:
        """`ask` for each question, or row of `question` and perhaps `mentions`. A bad row is declined."""
        return list(self.ask_stream(rows, **reading))

    def ask_stream(self, rows: RowSource, **reading: Any) -> Iterator[Answer]:
        """As `ask_many`, but only a chunk of the rows is in memory at a time."""
        records = self.asking.reading(**reading).records(rows, labelled=False)
        return tracked(ask(self, records, strict=False), "Asking", "questions")

    def fill(self, text: str, mentions: GivenMentions = None, top: int = 5) -> list[Filler]:
        """The entities that may stand at the text's [MASK], each with its probability and its fact. It may be none."""
        return self.fill_many([{"text": text, "mentions": mentions}], top)[0]

    def fill_many(self, records: Iterable[Any], top: int = 5) -> list[list[Filler]]:
        """`fill` for each text, or dict of `text` and perhaps `mentions`, in batches."""
        return [answers for answers, _ in fill(self, memory_records(records), top)]

    def extract(
        self, texts: Any, *, tagger: LoadedModel | None = None, graph: StrPath | None = None, **options: Any
    ) -> Iterator["Statement"]:
        """Streams the facts of one text, or of texts or rows in memory. `dkplm.extract` does so for files."""
        from dkplm.inference.extraction.documents import memory_texts
        from dkplm.inference.extraction.extractor import Extractor

        extractor = Extractor(self, graph, tagger, ExtractOptions(**options))
        rows = [texts] if isinstance(texts, str | dict) else texts
        return extractor.facts(memory_texts(rows, extractor.link_threshold))

    def embed(self, text: str, spans: Sequence[Span] = (), mentions: GivenMentions = None) -> Embeddings:
        """The last layer's states. A text longer than the backbone's positions is read in consecutive windows."""
        [(item, states)] = self.window_states(memory_records([{"text": text, "spans": spans, "mentions": mentions}]))
        [encoded] = item.texts
        return Embeddings(
            tokens=self.network.native(np.concatenate([tokens[1:-1] for tokens, _ in states])),
            offsets=list(zip(encoded.tokens.starts.tolist(), encoded.tokens.ends.tolist(), strict=True)),
            entities=self.network.native(np.concatenate([entities for _, entities in states])),
            mentions=list(encoded.token_links().values()),
        )

    def window_states(self, records: Iterable[Record]) -> Iterator[tuple[EncodedRow, list[tuple[Array, Array]]]]:
        """Each record as plain text, and for each of its windows the states of the tokens and of the mentions."""

        def forward(windows: list[Window]) -> Iterator[tuple[Array, Array]]:
            batch = self.collator.batch(windows)
            tokens, *mentions = self.network.run("states", {"batch": batch})
            [entities] = mentions or [np.zeros((0, self.config.entity_size), np.float32)]
            by_token, by_mention = batch.token_layout.offsets[1:-1], batch.mention_layout.offsets[1:-1]
            return zip(np.split(tokens, by_token), np.split(entities, by_mention), strict=True)

        most, items = self.network.batch_tokens, self.encode_plain(records)
        for chunk in in_chunks(items, size=most, size_of=lambda item: sum(window.size for window in item.windows)):
            yield from self.in_batches(chunk, forward)


def load(
    model: StrPath,
    *,
    graph: StrPath | None = None,
    device: "torch.device | str | None" = None,
    precision: Precision = "auto",
    **hub: Any,
) -> Predictor:
    """Opens a model's folder or hub id, or a run. By default it uses its own graph, and a GPU if there is one.

    The precision `auto` is bf16 if the model was trained in bf16 and the device has instructions for it, else fp32.
    An ONNX export runs on the CPU, in the precision that it was exported in.
    `hub` has `revision` and the other fields of `HubOptions`.
    """
    if is_onnx(str(model), **hub):
        from dkplm.inference.onnx_network import open_export

        return Predictor(open_export(str(model), graph, device, precision, **hub), str(model))
    from dkplm.inference.loading import open_weights

    return Predictor(*open_weights(str(model), graph, device, precision, **hub))


def extract(
    model: StrPath | Predictor,
    files: StrPath | Sequence[StrPath],
    *,
    tagger: StrPath | Predictor | None = None,
    graph: StrPath | None = None,
    **options: Any,
) -> Iterator["Statement"]:
    """Streams the facts that the files state. The arguments are those of `dkplm extract`."""
    from dkplm.inference.extraction.documents import file_texts
    from dkplm.inference.extraction.extractor import Extractor

    placing = {name: options.pop(name) for name in ("device", "precision") if name in options}
    hub = take_hub_options(options)
    reading = CorpusOptions(**{f.name: options.pop(f.name) for f in fields(CorpusOptions) if f.name in options})
    settings = ExtractOptions(**options)
    if not isinstance(model, Predictor):
        model = load(model, graph=graph, **placing, **hub)
        graph = None if model.graph else graph
    if tagger is not None and not isinstance(tagger, Predictor):
        hub |= dict.fromkeys(("revision", "subfolder"))
        tagger = load(tagger, **placing, **hub)
    extractor = Extractor(model, graph, tagger, settings)
    paths = [files] if isinstance(files, str | PathLike) else files
    return extractor.facts(file_texts(paths, extractor.graph, reading, extractor.link_threshold))
