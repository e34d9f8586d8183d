"""`dkplm extract`."""

import sys
from dataclasses import asdict
from pathlib import Path

from tyro.conf import OmitArgPrefixes

from dkplm.core.precision import Precision
from dkplm.inference.extraction.options import ExtractOptions
from dkplm.inference.extraction.output import check_output, write_facts, write_lines
from dkplm.text.readers.options import CorpusOptions

_EXTRACTING, _READING = ExtractOptions(), CorpusOptions()


def extract(
    model: str,
    files: list[Path],
    /,
    *,
    out: Path | None = None,
    tagger: str | None = None,
    graph: Path | None = None,
    new_entities: bool = False,
    device: str | None = None,
    precision: Precision = "auto",
    extracting: OmitArgPrefixes[ExtractOptions] = _EXTRACTING,
    reading: OmitArgPrefixes[CorpusOptions] = _READING,
) -> None:
    """Write the facts that raw text states, each with its spans, entities and probability.

    Args:
        model: A model that was fine-tuned with --task relation, or a pre-trained model or run.
        files: Files or folders of text, in any format that `dkplm link` reads.
        out: The file to make. A .tsv or .csv file merges repeated facts into a table that `dkplm graph build` reads.
            A .jsonl file has a row each time that a sentence states a fact, as has standard output, the default.
        tagger: A model that was fine-tuned with --task tag, to find the mentions. By default they are the documents'
            own, or else the linker's.
        graph: A graph in the same vector space, in place of the one that the model remembers. A model that reads no
            graph takes any, to link the mentions.
        new_entities: In a table, keep facts with a mention that has no entity, under an id such as text:aspirin.
        device: Such as cpu or cuda:1. By default, a GPU if there is one.
        precision: auto is bf16 if the model was trained in bf16 and the device has instructions for it, else fp32.
    """
    if out:
        check_output(out)
    from dkplm.inference.extract import extract

    options = asdict(extracting) | asdict(reading)
    facts = extract(model, files, tagger=tagger, graph=graph, device=device, precision=precision, **options)
    if out:
        print(f"{out}: {write_facts(facts, out, new_entities=new_entities):,} facts.")
    else:
        write_lines(facts, sys.stdout)
