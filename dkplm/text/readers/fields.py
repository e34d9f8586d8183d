"""Which columns of a table, or keys of a JSON row, hold a document."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dkplm.core.errors import RecordError, StrPath, excerpt
from dkplm.data.columns import Columns
from dkplm.data.files import parse_json
from dkplm.text.document import Document, parse_mentions, whole_characters
from dkplm.text.readers.options import CorpusOptions
from dkplm.text.readers.wikiextractor import parse_extracted
from dkplm.text.wikilinks import Article

TEXT_WORDS = (
    *("abstract", "answer", "article", "body", "comment", "content", "contents", "context", "description", "document"),
    *("headline", "hypothesis", "message", "paragraph", "passage", "premise", "question", "review", "summary", "title"),
    *("sentence", "sentence1", "sentence2", "text_a", "text_b", "tweet"),
)
"""Headers that could be the text's where no column is called "text". If a file has two of them, the user chooses."""
ID_WORDS = ("id", "doc_id", "document_id", "pmid")


@dataclass(frozen=True, kw_only=True)
class Fields:
    """Columns are counted from 0."""

    text: list[int]
    id: int | None
    mentions: int | None

    @classmethod
    def named(cls, columns: Columns, options: CorpusOptions) -> "Fields":
        """The columns that the options or the header name. `text` is empty if neither names one."""
        text = [columns.resolve(asked, "--text-columns") for asked in options.text_columns]
        if not text and (found := columns.find("text", ["text"], TEXT_WORDS, option="--text-columns")) is not None:
            text = [found]
        id = columns.resolve(options.id_column, "--id-column") if options.id_column else columns.column(*ID_WORDS)
        return cls(text=text, id=id, mentions=columns.column("mentions"))

    def describe(self, columns: Columns) -> str:
        return columns.describe(text=self.text, id=self.id, mentions=self.mentions)

    def document(self, value: Callable[[int], Any], file: StrPath, place: str, *, is_wiki: bool) -> Document | Article:
        """The document of one row, given the value of each column. `is_wiki` says that the text may hold links."""
        texts = [value(at) for at in self.text]
        for text in texts:
            # Where several columns are joined, such as a title and an abstract, some may be null.
            if not isinstance(text, str) and (text is not None or len(texts) == 1):
                raise RecordError(file, place, f"its text is {excerpt(text)}. Give a string.")
        text = whole_characters("\n\n".join(filter(None, texts)))
        id, mentions = (None if at is None else value(at) for at in (self.id, self.mentions))
        # Tables that came from a spreadsheet or a database hold their lists as JSON strings.
        if isinstance(mentions, str):
            try:
                mentions = parse_json(mentions or "null", file)
            except RecordError as error:
                raise RecordError(file, place, f'its "mentions" are {error.cause}') from None
        if mentions is not None:
            return Document(text, parse_mentions(mentions, text, file, place), id)
        return parse_extracted(text, id) if is_wiki else Document(text, None, id)
