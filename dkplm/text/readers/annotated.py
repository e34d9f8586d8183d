"""PubTator and BRAT files with all their annotations, for the tasks that train on spans and relations."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from dkplm.core.errors import DkplmError, StrPath
from dkplm.text.annotations import AnnotatedText
from dkplm.text.readers.brat import Brat, annotation_file
from dkplm.text.readers.files import files_in, first_lines, read_start
from dkplm.text.readers.pubtator import PubTator, is_pubtator

AnnotatedFormat = Literal["pubtator", "brat"]


class AnnotatedRecord(NamedTuple):
    file: Path
    place: str
    annotated: AnnotatedText


def annotated_format(path: StrPath) -> AnnotatedFormat | None:
    """The format of a file, or "brat" for a folder that holds .ann files. None for anything else."""
    path = Path(path)
    if any(map(annotation_file, files_in(path) if path.is_dir() else [path])):
        return "brat"
    return "pubtator" if path.is_file() and is_pubtator(first_lines(read_start(path))) else None


def read_annotated(path: StrPath, format: AnnotatedFormat) -> Iterator[AnnotatedRecord]:
    """Each document of a PubTator file, of a BRAT pair named by either of its files, or of a folder of pairs."""
    path = Path(path)
    if not path.exists():
        raise DkplmError(f"{path}: no such file. Check the path.")
    readers: list[PubTator | Brat] = [PubTator(path)] if format == "pubtator" else []
    if format == "brat":
        pairs = dict.fromkeys(map(annotation_file, files_in(path) if path.is_dir() else [path]))
        if not (readers := [Brat(file) for file in pairs if file]):
            raise DkplmError(f"{path}: has no .ann file, which BRAT keeps beside each .txt file. Check --format.")
    for reader in readers:
        for place, raw in reader.records():
            reader.check_utf8(place, raw)
            yield AnnotatedRecord(reader.path, place, reader.parse(place, raw))
