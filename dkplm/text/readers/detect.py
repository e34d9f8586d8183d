"""Tells a corpus file's format from its name and its first lines, as many files have no telling suffix."""

import re
from pathlib import Path

from dkplm.core.errors import DkplmError
from dkplm.data.files import content_suffix
from dkplm.data.json_files import json_layout
from dkplm.data.tables import typed_format
from dkplm.text.readers.brat import annotation_file
from dkplm.text.readers.ernie import is_ernie
from dkplm.text.readers.fewrel import is_fewrel
from dkplm.text.readers.files import START_BYTES, as_text, first_lines
from dkplm.text.readers.mediawiki import xml_root
from dkplm.text.readers.not_prose import looks_like_table, refuse_annotations, refuse_span_markers
from dkplm.text.readers.pubtator import is_pubtator
from dkplm.text.readers.wikidata5m import is_wikidata5m

_DOCUMENTS = (".pdf", ".rtf", ".doc", ".docx", ".odt", ".epub", ".html", ".htm")
_GRAPHS = (".nt", ".ttl", ".obo", ".owl", ".rdf")
_SAVE_AS_TEXT = 'Save its text as plain text, or as JSON Lines with a "text" key.'
_LINES_EXAMINED = 200


def detect_format(path: Path, start: bytes) -> str:
    """One of `CorpusFormat`, or "table" for delimited text whose separator is yet to be found."""
    if annotation_file(path):
        return "brat"
    if typed := typed_format(path):
        return typed
    suffix, root = content_suffix(path), xml_root(start)
    if root == "mediawiki":
        return "mediawiki"
    if suffix in _DOCUMENTS or root == "html":
        raise DkplmError(f"{path}: {suffix if suffix in _DOCUMENTS else 'HTML'} files are not read. {_SAVE_AS_TEXT}")
    if suffix in _GRAPHS:
        raise DkplmError(f"{path}: is a graph's file, not a corpus. Give it to `dkplm graph build`.")

    head, top = as_text(start), first_lines(start)
    if re.search(r"^<doc .*>", top, re.MULTILINE):
        return "wikiextractor"
    if root and (suffix == ".xml" or head.startswith("<?xml")):
        raise DkplmError(f"{path}: is XML of <{root}>, and only MediaWiki's dumps are read. {_SAVE_AS_TEXT}")
    # A text may have a stray NUL. UTF-16 has many, and compressed data has them among bytes that do not decode.
    if "\0" in head and 8 * (head.count("\0") + head.count("\ufffd")) > len(head):
        raise DkplmError(f"{path}: is not UTF-8 text. Save it as UTF-8, or if it is compressed, add the suffix.")
    if not head:
        return "text"
    # The XML parser says what is wrong with a dump that does not begin as one.
    if suffix == ".xml" or re.search(r"^(<\?xml|\s*<mediawiki\b)", top, re.MULTILINE):
        return "mediawiki"
    if is_ernie(path, top):
        return "ernie"
    if is_pubtator(top):
        return "pubtator"
    if is_fewrel(head):
        return "fewrel"

    lines = [line for line in head.split("\n") if line.strip()]
    lines = lines[: min(_LINES_EXAMINED, max(len(lines) - (len(start) == START_BYTES), 1))]
    if layout := json_layout(path):
        refuse_span_markers(path, lines, format := "jsonl" if layout == "lines" else "json")
        return format
    if is_wikidata5m(top.split("\n")):
        return "wikidata5m"
    refuse_annotations(path, lines)
    return "table" if suffix in (".csv", ".tsv") or looks_like_table(lines) else "text"
