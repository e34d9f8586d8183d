"""The documents that facts are extracted from, and their mentions: a tagger's, their own or the linker's."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

from dkplm.core.errors import DkplmError, StrPath
from dkplm.data.records import Place
from dkplm.data.tables import memory_records
from dkplm.graph.store import Graph
from dkplm.inference.extraction.entity_types import EntityTypes
from dkplm.tasks.features.links import RowLinker, warn_of_unknown
from dkplm.tasks.featuriser import chunked
from dkplm.tasks.loaded_model import LoadedModel
from dkplm.tasks.pairs import TypePairs
from dkplm.tasks.readers.annotated import tagged_rows
from dkplm.tasks.relation_labels import RelationLabels
from dkplm.text.annotations import AnnotatedText, TypedSpan
from dkplm.text.corpus import Corpus, CorpusFiles
from dkplm.text.document import Document, mentions_in, whole_characters
from dkplm.text.readers.options import CorpusOptions
from dkplm.text.sentences import unwrapped


@dataclass(kw_only=True, slots=True)
class Text:
    id: object
    text: str
    """With spaces for the line breaks of wrapped prose, which the linker and a tokenizer would read otherwise."""
    stored: str
    spans: list[TypedSpan] | None
    """Its mentions, or None if they have yet to be found. A type that is not known is empty."""
    place: Place


def _text(document: Document | AnnotatedText, place: Place, default_id: object, link_threshold: float) -> Text:
    if isinstance(document, AnnotatedText):
        spans = document.spans or None
    elif document.mentions is None:
        spans = None
    else:
        kept = (link for link in document.mentions if link.score > link_threshold)
        spans = [TypedSpan(link.start, link.end, "", (link.entity,)) for link in kept]
    id = default_id if document.id is None else document.id
    return Text(id=id, text=unwrapped(document.text), stored=document.text, spans=spans, place=place)


def file_texts(
    paths: Sequence[StrPath], graph: Graph | None, options: CorpusOptions, link_threshold: float
) -> Iterator[Text]:
    """A document with no id is named by its file and its place there."""
    if not paths:
        raise DkplmError("there is no file to read. Name at least one file or folder.")
    corpus = Corpus(paths, graph, options) if graph else CorpusFiles(paths, options)
    if isinstance(corpus, Corpus):
        corpus.find_redirects()
    for record in corpus.texts("Extracting"):
        document, place = corpus.parse(record), Place(str(corpus.readers[record.file].path), record.place)
        yield _text(document, place, ", ".join(place), link_threshold)


def memory_texts(rows: Any, link_threshold: float) -> Iterator[Text]:
    """Strings, or rows with a `text` and perhaps an `id` and `mentions`. One with no id gets its index."""
    for index, record in enumerate(memory_records(rows)):
        text = whole_characters(record.text("text"))
        yield _text(Document(text, mentions_in(record, text), record.get("id")), record.place, index, link_threshold)


class MentionFinder:
    """`relations` has the pairs of types that the relation model takes, and entity ids of each type."""

    def __init__(
        self, graph: Graph | None, tagger: LoadedModel | None, relations: RelationLabels, relink: bool
    ) -> None:
        self.graph, self.tagger, self.examples, self.relink = graph, tagger, relations.typed_entities, relink
        self.types = {kind.casefold(): kind for pair in relations.types or () for kind in pair}
        self.linker = RowLinker(graph, threshold=0, marks_spans=True) if graph else None
        self.counts: Counter[str] = Counter()
        if tagger:
            self._check_tagger(tagger, relations.types)

    def _check_tagger(self, tagger: LoadedModel, types: TypePairs | None) -> None:
        if not (tagger.config.task and tagger.task.head.gives == "tags"):
            raise DkplmError(f"{tagger.name}: is not a tagger. Give --tagger a model from `dkplm finetune --task tag`.")
        tagged = {self._spelt(label[2:]) for label in tagger.task.labels if label != "O"}
        if types and not any(tagged.issuperset(pair) for pair in types):
            pairs = ", ".join(f"{head}-{tail}" for head, tail in sorted(types))
            raise DkplmError(
                f"{tagger.name}: finds the types {', '.join(sorted(tagged))}, but the relation model was trained on "
                f"pairs of {pairs}. Train both with the same types, or pass --ignore-types."
            )

    def _spelt(self, kind: str) -> str:
        return self.types.get(kind.casefold(), kind)

    def __call__(self, texts: Sequence[Text]) -> list[list[TypedSpan]]:
        """A span has at most one entity, so a mention of several entities, or of several types, is repeated."""
        if self.tagger:
            found = self._tagged(texts, self.tagger)
        else:
            linked = iter(self._linked([text for text in texts if text.spans is None or self.relink]))
            found = [next(linked) if t.spans is None or self.relink else self._own(t.text, t.spans) for t in texts]
        self.counts["mentions"] += sum(map(len, found))
        return [
            list({replace(one, type=kind): None for one in spans for kind in self._types_of(one)}) for spans in found
        ]

    def _tagged(self, texts: Sequence[Text], tagger: LoadedModel) -> list[list[TypedSpan]]:
        """The spans are linked to our graph, which need not be the tagger's."""
        found: list[list[TypedSpan]] = [[] for _ in texts]
        bare = (AnnotatedText(id=str(at), text=text.text) for at, text in enumerate(texts))
        for rows in chunked(row for one, text in zip(bare, texts, strict=True) for row in tagged_rows(one, text.place)):
            predictions = tagger.predictions(tagger.encode(rows), self.linker)
            for row, prediction in zip(rows, predictions, strict=True):
                assert isinstance(row.id, dict)
                for span in prediction["spans"]:
                    start, end = (row.id["offset"] + span[key] for key in ("start", "end"))
                    entities = (span["entity"],) if span.get("entity") else ()
                    found[int(row.id["document"])].append(TypedSpan(start, end, span["type"], entities))
        return found

    def _linked(self, texts: Sequence[Text]) -> list[list[TypedSpan]]:
        if not texts:
            return []
        if self.linker is None:
            raise texts[0].place.error(
                "its mentions must be found, and the model has no graph to link to. Give --graph or --tagger."
            )
        linked = self.linker.linker.link([text.text for text in texts])
        return [[TypedSpan(link.start, link.end, "", (link.entity,)) for link in links] for links in linked]

    def _own(self, text: str, spans: Sequence[TypedSpan]) -> list[TypedSpan]:
        """Ids are spelt as the graph spells them. Where a text's spans have none at all, they are looked up."""
        if self.linker and not any(span.entities for span in spans):
            links = self.linker.linker.link_spans([(text, span.start, span.end, ()) for span in spans])
            pairs = zip(spans, links, strict=True)
            return [replace(span, entities=(link.entity,)) if link else span for span, link in pairs]
        ids = list({entity for span in spans for entity in span.entities})
        spelt = dict(zip(ids, self.linker.ids.match(ids) if self.linker else ids, strict=True))
        if self.graph and not self.counts["unknown"]:
            unknown = list(compress(ids, self.graph.find(list(spelt.values())) < 0))
            self.counts["unknown"] += len(unknown)
            warn_of_unknown(sorted(unknown))
        linked = [replace(span, entities=(spelt[entity],)) for span in spans for entity in span.entities]
        return linked + [span for span in spans if not span.entities]

    def _types_of(self, span: TypedSpan) -> list[str]:
        if span.type or not self.types:
            return [self._spelt(span.type) if self.types else ""]
        inferred = self._entity_types
        kinds = [kind for row in inferred.graph.find(span.entities) if row >= 0 for kind in inferred.types_of(row)]
        self.counts["untyped"] += not kinds
        return kinds

    @cached_property
    def _entity_types(self) -> EntityTypes:
        found = {kind: self.linker.graph_rows(ids) for kind, ids in self.examples.items() if self.linker}
        known = {kind: rows[rows >= 0].tolist() for kind, rows in found.items() if (rows >= 0).any()}
        if self.graph is None or not known.keys() >= set(self.types.values()):
            missing = ", ".join(sorted(set(self.types.values()) - known.keys()))
            raise DkplmError(
                f"the model relates mentions of the types {missing}, and these mentions have no types. They cannot be "
                "inferred, since no training row gave an id of the graph for them. Pass --ignore-types, or give "
                "--tagger or a --graph with the training rows' ids."
            )
        return EntityTypes(self.graph, known)
