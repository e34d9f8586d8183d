"""Finds a corpus's files, and tells each one's format from its first lines, as many have no telling suffix."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from dkplm.core.compression import is_zip, plain_suffix
from dkplm.core.errors import DkplmError, StrPath
from dkplm.core.files import content_suffix
from dkplm.text.readers.base import Reader
from dkplm.text.readers.brat import Brat, annotation_file
from dkplm.text.readers.ernie import Ernie, partner
from dkplm.text.readers.fewrel import FewRel
from dkplm.text.readers.files import START_BYTES, as_text, files_in, first_lines, read_start
from dkplm.text.readers.mediawiki import MediaWiki
from dkplm.text.readers.plain import DocumentUnit, PlainText, guess_layout
from dkplm.text.readers.pubtator import PubTator, is_pubtator
from dkplm.text.readers.rows import JsonLines, JsonList, Parquet
from dkplm.text.readers.wikidata5m import Wikidata5m, is_wikidata5m
from dkplm.text.readers.wikiextractor import WikiExtractor

log = logging.getLogger(__name__)

_JSON = (".json", ".jsonl", ".ndjson")
_IN_FOLDERS = re.compile(r"(|\.(txt|text|md|json|jsonl|ndjson|parquet|ann|pubtator|xml|xml-.*|\d+))")
_ABOUT_THE_CORPUS = re.compile(r"(readme|licen[cs]e|copying|notice|dataset_infos?)(\.\w+)?|_success", re.IGNORECASE)
_ERNIE_NAME = re.compile(r".*_(token|entity)(\.\w+)*")


def _corpus_files(folder: Path) -> list[Path]:
    taken: list[Path] = []
    left: list[Path] = []
    for path in files_in(folder):
        # Unpacking a zip leaves it beside its files.
        is_other = is_zip(path) or _ABOUT_THE_CORPUS.fullmatch(path.name)
        wanted = _IN_FOLDERS.fullmatch(plain_suffix(path)) and not is_other
        (taken if wanted else left).append(path)
    if left:
        names = ", ".join(str(path.relative_to(folder)) for path in left[:5]) + (", ..." if left[5:] else "")
        log.info("%s: left out %d file(s) whose names are not those of a corpus: %s", folder, len(left), names)
    if not taken:
        raise DkplmError(f"{folder}: has no corpus file. Name the files themselves, or another folder.")
    return taken


def _reader(path: Path, layout: DocumentUnit) -> Reader:
    if path.exists() and not path.is_file():
        raise DkplmError(f"{path}: is a pipe or a device, and a corpus is read more than once. Save it as a file.")
    start = read_start(path)
    if annotations := annotation_file(path):
        return Brat(annotations)
    suffix = content_suffix(path)
    if suffix == ".parquet" or (start.startswith(b"PAR1") and b"\0" in start):
        return Parquet(path)
    head, top = as_text(start), first_lines(start)
    # A text may have a stray NUL. UTF-16 has many, and compressed data has them among bytes that do not decode.
    if "\0" in head and 8 * (head.count("\0") + head.count("\ufffd")) > len(head):
        raise DkplmError(f"{path}: is not UTF-8 text. Save it as UTF-8, or if it is compressed, add the suffix.")
    if not head and len(start) < START_BYTES:
        return JsonLines(path)

    if (ernie := _ERNIE_NAME.fullmatch(path.name)) and re.search(r'^"?\d+\s+\d+\s+\S+', top, re.MULTILINE):
        return Ernie(path if ernie[1] == "token" else partner(path, "_entity", "_token"))
    if re.search(r"^(<\?xml[^>]*>)?\s*<mediawiki\b", top, re.MULTILINE):
        return MediaWiki(path, head)
    if is_pubtator(top):
        return PubTator(path)
    if re.search(r"^<doc .*>", top, re.MULTILINE):
        return WikiExtractor(path)
    if re.match(r'\{(\s*"[^"]*"\s*:\s*\[\s*\]\s*,)*\s*"[^"]*"\s*:\s*\[\s*\{\s*"(tokens|h|t)"', head):
        return FewRel(path)
    if re.match(r'\[\s*(\{\s*"|\]\s*$)|\{[ \t]*\n\s*"', head) or (suffix == ".json" and head.startswith("[")):
        return JsonList(path)
    if suffix in _JSON or re.search(r'^\s*\{\s*"[^"\n]*"\s*:', top, re.MULTILINE):
        return JsonLines(path)
    # Read as plain text, these would teach the model their markup.
    if suffix in (".csv", ".tsv", ".xml", ".html", ".htm", ".rtf", ".pdf") or head.startswith("<?xml"):
        raise DkplmError(f'{path}: is in no corpus format. Save its text as plain text, or as JSON Lines of "text".')
    if is_wikidata5m(top.split("\n")):
        return Wikidata5m(path)
    return PlainText(path, guess_layout(head) if layout == "auto" else layout)


def open_readers(paths: Sequence[StrPath], layout: DocumentUnit) -> list[Reader]:
    """A reader for each file, and for each file in a folder. A file that is named twice is read once."""
    readers: dict[Path, Reader] = {}
    for path in map(Path, paths):
        for file in _corpus_files(path) if path.is_dir() else [path]:
            reader = _reader(file, layout)
            readers.setdefault(reader.path.resolve(), reader)
    plain = [reader for reader in readers.values() if isinstance(reader, PlainText)]
    for guessed in ("lines", "paragraphs") if layout == "auto" else ():
        if files := [reader.path for reader in plain if reader.layout == guessed]:
            others = f" and {len(files) - 1:,} more" if files[1:] else ""
            log.info("%s%s: plain text, whose %s are taken as the documents.", files[0], others, guessed)
    return list(readers.values())
