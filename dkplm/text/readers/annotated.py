"""PubTator and BRAT files with all their annotations, for the tasks that train on spans and relations."""

from collections.abc import Iterator
from pathlib import Path

from dkplm.core.errors import StrPath
from dkplm.data.files import check_readable, files_in
from dkplm.data.opening import Opening
from dkplm.data.records import Place
from dkplm.text.annotations import AnnotatedText
from dkplm.text.readers.brat import Brat, annotation_file
from dkplm.text.readers.pubtator import PubTator, is_pubtator

NAMES = {"pubtator": PubTator.name, "brat": Brat.name}


class _TypedPubTator(PubTator):
    needs_types = True


def annotated_format(path: StrPath) -> str | None:
    """The format of a file, or "brat" for a folder that holds .ann files. None for anything else."""
    if any(map(annotation_file, files_in(path := Path(path)))):
        return "brat"
    return "pubtator" if path.is_file() and is_pubtator(Opening(path).top) else None


def read_annotated(path: StrPath, format: str) -> Iterator[tuple[Place, AnnotatedText]]:
    """Each document of a PubTator file, of a BRAT pair named by either of its files, or of a folder of pairs."""
    check_readable(path := Path(path))
    pairs = dict.fromkeys(filter(None, map(annotation_file, files_in(path)))) if format == "brat" else {}
    for reader in list(map(Brat, pairs or [path])) if format == "brat" else [_TypedPubTator(path)]:
        for place, raw in reader.records():
            reader.check_utf8(place, raw)
            yield Place(str(reader.path), place), reader.parse(place, raw)
