"""Finds a corpus's files, opens a reader for each, and says how each is read."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from dkplm.core.errors import DkplmError, StrPath
from dkplm.data.compression import is_zip, plain_suffix
from dkplm.data.readings import report_reading
from dkplm.data.tables import TableFormat
from dkplm.text.readers.base import Reader
from dkplm.text.readers.brat import Brat, annotation_file
from dkplm.text.readers.detect import detect_format
from dkplm.text.readers.ernie import Ernie
from dkplm.text.readers.fewrel import FewRel
from dkplm.text.readers.files import as_text, files_in, read_start
from dkplm.text.readers.mediawiki import MediaWiki
from dkplm.text.readers.options import CorpusOptions
from dkplm.text.readers.plain import PlainText, guess_layout
from dkplm.text.readers.pubtator import PubTator
from dkplm.text.readers.rows import JsonLines, JsonList, Parquet
from dkplm.text.readers.tables import TableRows
from dkplm.text.readers.wikidata5m import Wikidata5m
from dkplm.text.readers.wikiextractor import WikiExtractor

log = logging.getLogger(__name__)

_IN_FOLDERS = re.compile(r"(|\.(txt|text|md|json|jsonl|ndjson|parquet|ann|pubtator|xml|xml-.*|\d+))")
_TABLES = (".csv", ".tsv", ".xlsx")
_ABOUT_THE_CORPUS = re.compile(r"(readme|licen[cs]e|copying|notice|dataset_infos?)(\.\w+)?|_success", re.IGNORECASE)
_FIXED_LAYOUTS: dict[str, type[Reader]] = {
    "pubtator": PubTator,
    "mediawiki": MediaWiki,
    "wikiextractor": WikiExtractor,
    "wikidata5m": Wikidata5m,
    "fewrel": FewRel,
    "ernie": Ernie,
}
_NAMED_FIELDS = {"jsonl": JsonLines, "json": JsonList, "parquet": Parquet}
_TABLE_FORMATS = ("csv", "tsv", "semicolons", "bars", "xlsx")
_FILES_NAMED = 5


def _corpus_files(folder: Path, format: str) -> list[Path]:
    """A folder's tables count only if it has no other corpus file, as beside those they usually describe the corpus."""
    files = list(files_in(folder))
    # Unpacking a zip leaves it beside its files.
    usable = [path for path in files if not is_zip(path) and not _ABOUT_THE_CORPUS.fullmatch(path.name)]
    texts = [path for path in usable if _IN_FOLDERS.fullmatch(plain_suffix(path))]
    tables = [path for path in usable if plain_suffix(path) in _TABLES]
    if format == "brat":
        taken = list(filter(annotation_file, texts))
    elif format in ("text", "lines"):
        taken = [path for path in texts if plain_suffix(path) != ".ann"] or tables
    else:
        taken = (tables or texts) if format in _TABLE_FORMATS else (texts or tables)
    if left := sorted(set(files) - set(taken)):
        names = ", ".join(str(path.relative_to(folder)) for path in left[:_FILES_NAMED])
        more = ", ..." if left[_FILES_NAMED:] else ""
        log.info("%s: left out %d file(s): %s%s. To read one, name it.", folder, len(left), names, more)
    if not taken:
        raise DkplmError(f"{folder}: has no corpus file. Name the files themselves, or another folder.")
    return taken


def _reader(path: Path, options: CorpusOptions) -> Reader:
    if path.exists() and not path.is_file():
        raise DkplmError(f"{path}: is a pipe or a device, and a corpus is read more than once. Save it as a file.")
    start = read_start(path)
    format: str = options.format
    if format == "auto":
        format = detect_format(path, start)
        if format in ("text", "wikidata5m") and options.text_columns and start.strip():
            format = "table"
    if format == "brat":
        if not (annotations := annotation_file(path)):
            raise DkplmError(f"{path}: has no .ann file, which BRAT keeps beside each .txt file. Check --format.")
        return Brat(annotations)
    if format in _FIXED_LAYOUTS:
        return _FIXED_LAYOUTS[format](path)
    if format in _NAMED_FIELDS:
        return _NAMED_FIELDS[format](path, options)
    if format in ("text", "lines"):
        unit = "lines" if format == "lines" else options.plain_text
        return PlainText(path, guess_layout(as_text(start)) if unit == "auto" else unit)
    return TableRows(path, cast(TableFormat, "auto" if format == "table" else format), options)


def open_readers(paths: Sequence[StrPath], options: CorpusOptions) -> list[Reader]:
    """A reader for each file, and for each file in a folder. A file that is named twice is read once."""
    readers: dict[Path, Reader] = {}
    for path in map(Path, paths):
        for file in _corpus_files(path, options.format) if path.is_dir() else [path]:
            reader = _reader(file, options)
            readers.setdefault(reader.path.resolve(), reader)
    alike: dict[str, list[Path]] = {}
    for reader in readers.values():
        alike.setdefault(reader.reading(), []).append(reader.path)
    for reading, files in alike.items():
        for subject in [f"{files[0]} and {len(files) - 1:,} more"] if files[_FILES_NAMED:] else map(str, files):
            report_reading(subject, reading)
    return list(readers.values())
