"""The options that say how a corpus's files are read."""

from dataclasses import dataclass
from typing import Literal

from dkplm.data.selection import TableOptions
from dkplm.data.tables import TableFormat

FixedLayout = Literal["pubtator", "brat", "mediawiki", "wikiextractor", "wikidata5m", "fewrel", "ernie"]
CorpusFormat = Literal[TableFormat, "text", "jsonl", "json", FixedLayout]


@dataclass(frozen=True, kw_only=True)
class CorpusOptions(TableOptions):
    """How the corpus's files are read."""

    format: CorpusFormat = "auto"
    """The format of every file. auto tells it from each file's name and first lines. text is plain text, and lines is
    plain text with a document a line."""
    text_columns: tuple[str, ...] = ()
    """The columns or JSON keys that hold the text, by name or by number from 1. Several are joined by an empty line."""
    id_column: str | None = None
    """The column or JSON key that holds each document's id."""
    plain_text: Literal["auto", "lines", "paragraphs", "files"] = "auto"
    """What one document of a plain text file is. auto chooses lines or paragraphs for each file."""
