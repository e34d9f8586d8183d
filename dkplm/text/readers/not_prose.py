"""Signs that a text file holds annotations. Read as prose, it would teach a model its markup."""

import re
from pathlib import Path

from dkplm.core.errors import DkplmError, excerpt

_WORD_A_LINE = "a word and its tag on each line, as in CoNLL"
_ANNOTATED_LINES = {
    _WORD_A_LINE: re.compile(r"^(\S+[ \t]+){1,10}(O|[BIMESLU]([-_]\S+)?)$|^[^\s,;]+[,;](O|[BIMESLU]-\S+)$"),
    "CoNLL-U annotations": re.compile(r"^[\d.-]+(\t[^\t]+){9}$"),
    "a tag after each word": re.compile(r"^(?>\S+[/_|][A-Z$.,:-]\S* ){3}"),
    "fastText's labels": re.compile(r"__label__\S"),
    "RDF triples": re.compile(r"^<\S+> +<\S+> +[<\"_]|^@prefix "),
}
_SPAN_MARKERS = re.compile(r"<e[12]>.*</e[12]>|\[E[12]\].*\[/E[12]\]|<< .* >>.*\[\[ |\[\[ .* \]\].*<< ")


def _refuse(path: Path, what: str, line: str, format: str) -> DkplmError:
    return DkplmError(
        f"{path}: is an annotated file, not running text: it has {what} ({excerpt(line)}). "
        f"Give the text itself, or use --format {format} to read the annotations as part of it."
    )


def refuse_span_markers(path: Path, lines: list[str], format: str) -> None:
    """Raises for the rows of a relation task that marks its spans inside the text."""
    marked = [line for line in lines if _SPAN_MARKERS.search(line[:2000])]
    if marked and 4 * len(marked) >= len(lines):
        raise _refuse(path, "markers around spans", marked[0], format)


def refuse_annotations(path: Path, lines: list[str]) -> None:
    """Raises if most of these lines, which are not empty, are in a layout for annotations."""
    refuse_span_markers(path, lines, "text")
    rows = [line.strip() for line in lines if not line.startswith(("# ", "-DOCSTART-"))]
    for what, layout in _ANNOTATED_LINES.items():
        found = [row for row in rows if layout.search(row[:2000])]
        if 3 * len(found) > 2 * len(rows) and (len(found) > 1 or what != _WORD_A_LINE):
            raise _refuse(path, what, found[0], "text")
