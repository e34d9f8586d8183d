"""Finds a corpus's files, opens a reader for each, and says how each is read."""

import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from dkplm.core.errors import DkplmError, StrPath, excerpt
from dkplm.data.delimited import looks_like_table
from dkplm.data.files import check_readable, files_in, is_zip, plain_suffix
from dkplm.data.opening import Opening
from dkplm.data.readings import report_reading
from dkplm.data.rows import SAMPLE_ROWS
from dkplm.data.selection import refuse_unused
from dkplm.text.readers.annotated import Brat, PubTator, annotation_file, is_pubtator
from dkplm.text.readers.base import Reader
from dkplm.text.readers.options import CorpusOptions
from dkplm.text.readers.plain import PlainText
from dkplm.text.readers.published import Ernie, FewRel, Wikidata5m, is_ernie, is_fewrel, is_wikidata5m
from dkplm.text.readers.tables import HEADER_WORDS, TableReader
from dkplm.text.readers.wikis import MediaWiki, WikiExtractor

log = logging.getLogger(__name__)

_IN_FOLDERS = re.compile(r"(|\.(txt|text|md|json|jsonl|ndjson|parquet|ann|pubtator|xml|xml-.*|\d+))")
_TABLES = (".csv", ".tsv", ".xlsx")
_ABOUT_THE_CORPUS = re.compile(r"(readme|licen[cs]e|copying|notice|dataset_infos?)(\.\w+)?|_success", re.IGNORECASE)
_DOCUMENTS = (".pdf", ".rtf", ".doc", ".docx", ".odt", ".epub", ".html", ".htm")
_GRAPHS = (".nt", ".ttl", ".obo", ".owl", ".rdf")
_SAVE_AS_TEXT = 'Save its text as plain text, or as JSON Lines with a "text" key.'
_FIXED_LAYOUTS: dict[str, Callable[[Path], Reader]] = {
    "pubtator": PubTator,
    "brat": Brat,
    "mediawiki": MediaWiki,
    "wikiextractor": WikiExtractor,
    "wikidata5m": Wikidata5m,
    "fewrel": FewRel,
    "ernie": Ernie,
}
_TABLE_FORMATS = ("csv", "tsv", "semicolons", "bars", "xlsx")
_FILES_NAMED = 5

_WORD_A_LINE = "a word and its tag on each line, as in CoNLL"
_ANNOTATED_LINES = {
    _WORD_A_LINE: re.compile(r"^(\S+[ \t]+){1,10}(O|[BIMESLU]([-_]\S+)?)$|^[^\s,;]+[,;](O|[BIMESLU]-\S+)$"),
    "CoNLL-U annotations": re.compile(r"^[\d.-]+(\t[^\t]+){9}$"),
    "a tag after each word": re.compile(r"^(?>\S+[/_|][A-Z$.,:-]\S* ){3}"),
    "fastText's labels": re.compile(r"__label__\S"),
    "RDF triples": re.compile(r"^<\S+> +<\S+> +[<\"_]|^@prefix "),
}
_SPAN_MARKERS = re.compile(r"<e[12]>.*</e[12]>|\[E[12]\].*\[/E[12]\]|<< .* >>.*\[\[ |\[\[ .* \]\].*<< ")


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


def _detect_format(path: Path) -> str:
    """Many files have no telling suffix, so their first lines count too. "auto" is left to `TableReader`."""
    if annotation_file(path):
        return "brat"
    opening = Opening(path)
    suffix, root, top, lines = opening.suffix, opening.xml_root, opening.top, opening.lines[:SAMPLE_ROWS]
    if format := opening.typed_format or (root if root == "mediawiki" else None):
        return format
    if suffix in _DOCUMENTS or root == "html":
        raise DkplmError(f"{path}: {suffix if suffix in _DOCUMENTS else 'HTML'} files are not read. {_SAVE_AS_TEXT}")
    if suffix in _GRAPHS:
        raise DkplmError(f"{path}: is a graph's file, not a corpus. Give it to `dkplm graph build`.")
    if re.search(r"^<doc .*>", top, re.MULTILINE):
        return "wikiextractor"
    if root and (suffix == ".xml" or top.startswith("<?xml")):
        raise DkplmError(f"{path}: is XML of <{root}>, and only MediaWiki's dumps are read. {_SAVE_AS_TEXT}")
    # Most lines of UTF-16 are valid UTF-8, so skipping the bad ones would let the rest through.
    if opening.is_binary:
        raise DkplmError(f"{path}: is not UTF-8 text. Save it as UTF-8, or if it is compressed, add the suffix.")
    signs = {
        "text": not top,
        # The XML parser says what is wrong with a dump that does not begin as one.
        "mediawiki": suffix == ".xml" or re.search(r"^(<\?xml|\s*<mediawiki\b)", top, re.MULTILINE),
        "ernie": is_ernie(path, top),
        "pubtator": is_pubtator(top),
        "fewrel": is_fewrel(opening.text),
    }
    if format := next(filter(signs.get, signs), None):
        return format
    if format := opening.json_format:
        _refuse_annotations(path, lines, "jsonl" if format == "jsonl" else "json")
        return format
    if is_wikidata5m(top):
        return "wikidata5m"
    _refuse_annotations(path, lines, "text")
    return "auto" if suffix in (".csv", ".tsv") or looks_like_table(lines, HEADER_WORDS) else "text"


def _reader(path: Path, options: CorpusOptions) -> Reader:
    check_readable(path)
    format = _detect_format(path) if options.format == "auto" else options.format
    if options.format == "auto" and format in ("text", "wikidata5m") and options.text_columns:
        format = "auto"
    if format in ("text", "lines"):
        return PlainText(path, "lines" if format == "lines" else options.plain_text)
    return _FIXED_LAYOUTS[format](path) if format in _FIXED_LAYOUTS else TableReader(path, format, options)


def open_readers(paths: Sequence[StrPath], options: CorpusOptions) -> list[Reader]:
    """A reader for each file, and for each file in a folder. A file that is named twice is read once."""
    readers: dict[Path, Reader] = {}
    for path in map(Path, paths):
        for file in _corpus_files(path, options.format) if path.is_dir() else [path]:
            reader = _reader(file, options)
            readers.setdefault(reader.path.resolve(), reader)
    refuse_unused(options, {cause for one in readers.values() for cause in one.left_out}, "the corpus")
    alike: dict[str, list[Path]] = {}
    for reader in readers.values():
        alike.setdefault(reader.name, []).append(reader.path)
    for reading, files in alike.items():
        for subject in [f"{files[0]} and {len(files) - 1:,} more"] if files[_FILES_NAMED:] else map(str, files):
            report_reading(subject, reading)
    return list(readers.values())


def _refuse_annotations(path: Path, lines: list[str], format: str) -> None:
    """Raises if these lines are annotated. Read as prose in this `format`, they would teach a model their markup."""
    marked = [line for line in lines if _SPAN_MARKERS.search(line[:2000])]
    signs = {"markers around spans": marked if 4 * len(marked) >= len(lines) else []}
    rows = [line.strip() for line in lines if format == "text" and not line.startswith(("# ", "-DOCSTART-"))]
    for what, layout in _ANNOTATED_LINES.items():
        found = [row for row in rows if layout.search(row[:2000])]
        if 3 * len(found) > 2 * len(rows) and (len(found) > 1 or what != _WORD_A_LINE):
            signs[what] = found
    if sign := next(filter(signs.get, signs), None):
        raise DkplmError(
            f"{path}: is an annotated file, not running text: it has {sign} ({excerpt(signs[sign][0])}). "
            f"Give the text itself, or use --format {format} to read the annotations as part of it."
        )
