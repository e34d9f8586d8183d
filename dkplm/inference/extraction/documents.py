"""The documents that facts are extracted from, out of files or out of memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dkplm.core.errors import DkplmError, StrPath
from dkplm.data.records import Place
from dkplm.data.tables import memory_records
from dkplm.graph.store import Graph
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
