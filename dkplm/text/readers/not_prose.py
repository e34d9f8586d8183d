"""Signs that a text file holds annotations or a table. Read as prose, it would teach a model its markup."""

import re
from pathlib import Path

from dkplm.core.errors import DkplmError, excerpt
from dkplm.data.delimited import is_tabbed
from dkplm.data.records import header_key
from dkplm.text.readers.tables import HEADER_WORDS

_WORD_A_LINE = "a word and its tag on each line, as in CoNLL"
_ANNOTATED_LINES = {
    _WORD_A_LINE: re.compile(r"^(\S+[ \t]+){1,10}(O|[BIMESLU]([-_]\S+)?)$|^[^\s,;]+[,;](O|[BIMESLU]-\S+)$"),
    "CoNLL-U annotations": re.compile(r"^[\d.-]+(\t[^\t]+){9}$"),
    "a tag after each word": re.compile(r"^(?>\S+[/_|][A-Z$.,:-]\S* ){3}"),
    "fastText's labels": re.compile(r"__label__\S"),
    "RDF triples": re.compile(r"^<\S+> +<\S+> +[<\"_]|^@prefix "),
}
_SPAN_MARKERS = re.compile(r"<e[12]>.*</e[12]>|\[E[12]\].*\[/E[12]\]|<< .* >>.*\[\[ |\[\[ .* \]\].*<< ")
_HEADER_KEYS = frozenset(map(header_key, HEADER_WORDS))
_LINES_WITH_HEADER = 5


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


def looks_like_table(lines: list[str]) -> bool:
    """Whether these lines have tabs between cells, a header, or a label at one end."""
    if is_tabbed(lines):
        return True
    for separator in "\t,;|":
        rows = [[cell.strip(' "') for cell in line.split(separator)] for line in lines]
        for at, cells in enumerate(rows[:_LINES_WITH_HEADER]):
            are_names = len(cells) > 1 and all(re.fullmatch(r"(\w+( \w+)?)?", cell) for cell in cells)
            below = [len(row) >= len(cells) for row in rows[at + 1 :]]
            if are_names and _HEADER_KEYS.intersection(map(header_key, cells)) and 2 * sum(below) > len(below):
                return True
        # In prose a space follows the mark, as in "Yes, it is".
        for at_an_end in (rf"^([\w-]+)[{separator}]\S", rf"[{separator}]([\w-]+)\s*$"):
            labels = [found and found[1] for found in (re.search(at_an_end, line) for line in lines)]
            if all(labels) and 1 < len(set(labels)) <= len(lines) / 2:
                return True
    return False
