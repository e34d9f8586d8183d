"""`dkplm extract`."""

from dataclasses import asdict
from pathlib import Path

from tyro.conf import OmitArgPrefixes

from dkplm.cli.use import Loading
from dkplm.inference.extraction.options import ExtractOptions
from dkplm.inference.output import check_output, write_facts, write_lines
from dkplm.text.readers.options import CorpusOptions

_EXTRACTING, _READING = ExtractOptions(), CorpusOptions()


def extract(
    model: str,
    files: list[Path],
    /,
    *,
    out: Path | None = None,
    tagger: str | None = None,
    new_entities: bool = False,
    loading: OmitArgPrefixes[Loading],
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
            own, or else the linker's. A model that reads no graph takes any --graph, to link them.
        new_entities: In a table, keep facts with a mention that has no entity, under an id such as text:aspirin.
    """
    if out:
        check_output(out)
    from dkplm.inference.predictor import extract

    facts = extract(model, files, tagger=tagger, **asdict(loading), **asdict(extracting), **asdict(reading))
    if out:
        print(f"{out}: {write_facts(facts, out, new_entities=new_entities):,} facts.")
    else:
        write_lines(facts, None)
