"""Extracts facts from files."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from os import PathLike
from typing import Any

import torch

from dkplm.core.errors import StrPath
from dkplm.core.precision import Precision
from dkplm.inference.extraction.documents import file_texts
from dkplm.inference.extraction.extractor import Extractor, Fact
from dkplm.inference.extraction.options import ExtractOptions
from dkplm.inference.predictor import Predictor, load
from dkplm.text.readers.options import CorpusOptions


def extract(
    model: StrPath | Predictor,
    files: StrPath | Sequence[StrPath],
    *,
    tagger: StrPath | Predictor | None = None,
    graph: StrPath | None = None,
    device: torch.device | str | None = None,
    precision: Precision = "auto",
    **options: Any,
) -> Iterator[Fact]:
    """Streams the facts that the files state. The arguments are those of `dkplm extract`."""
    reading = CorpusOptions(**{f.name: options.pop(f.name) for f in fields(CorpusOptions) if f.name in options})
    settings = ExtractOptions(**options)
    if not isinstance(model, Predictor):
        model = load(model, graph=graph, device=device, precision=precision)
        graph = None if model.graph else graph
    if tagger is not None and not isinstance(tagger, Predictor):
        tagger = load(tagger, device=device, precision=precision)
    extractor = Extractor(model, graph, tagger, settings)
    paths = [files] if isinstance(files, str | PathLike) else files
    return extractor.facts(file_texts(paths, extractor.graph, reading, extractor.link_threshold))
