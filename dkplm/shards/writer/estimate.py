"""How much disk a build will need, from a trial on a little of each kind of file."""

import logging
import shutil
from contextlib import closing
from functools import partial
from pathlib import Path

from tqdm import tqdm

from dkplm.core.workers import Workers
from dkplm.shards.writer.config import ShardConfig
from dkplm.shards.writer.packer import Packed, Packer
from dkplm.text.corpus import Corpus, RawDocument
from dkplm.text.graph_sentences import draw_facts

log = logging.getLogger(__name__)

_CHARACTERS_READ = 2**22
"""Several of bzip2's blocks, which is what it takes to know how well a file is compressed."""
_CHARACTERS_PACKED = 2**17
_KINDS_TRIED = 16
_SPELLED = 256
_KEY = 0, 0, 0


def _trial(corpus: Corpus, file: int) -> tuple[list[RawDocument], float]:
    """Records spread over the start of a file, and how many of its stored bytes they stand for."""
    reader = corpus.readers[file]
    records, characters = [], 0
    with closing(reader.records()) as stream:
        for place, raw in stream:
            records.append(RawDocument(file, place, raw))
            if (characters := characters + len(raw)) >= _CHARACTERS_READ:
                break
        position = reader.position()
    step = max(min(characters // _CHARACTERS_PACKED, len(records) // 8), 1)
    sample = records[step // 2 :: step]
    return sample, position * sum(len(record.raw) for record in sample) / max(characters, 1)


def announce_disk_need(corpus: Corpus, config: ShardConfig, workers: Workers, out: Path) -> None:
    kinds: dict[tuple[type, str], list[int]] = {}
    for file, reader in enumerate(corpus.readers):
        kinds.setdefault((type(reader), reader.path.suffix), []).append(file)
    by_size = sorted(((sum(corpus.readers[f].size for f in files), files) for files in kinds.values()), reverse=True)
    needs: list[float] = []
    untried = corpus.size / max(sum(size for size, _ in by_size[:_KINDS_TRIED]), 1)
    documents = characters = 0.0

    def note(scale: float, packed: Packed) -> None:
        needs.append(scale * len(packed.members))

    for size, files in by_size[:_KINDS_TRIED]:
        sample, stored = _trial(corpus, max(files, key=lambda file: corpus.readers[file].size))
        if stored:
            scale = untried * size / stored
            workers.submit(Packer.pack_records, _KEY, sample, 0.0, then=partial(note, scale))
            documents += scale * len(sample)
            characters += scale * sum(len(record.raw) for record in sample)
    amounts = round(documents), round(characters), corpus.graph.num_triples
    if sentences := config.sentences_for(*amounts):
        facts = draw_facts(corpus.graph, _SPELLED, config.seed)
        workers.submit(Packer.pack_facts, _KEY, facts, then=partial(note, sentences / _SPELLED))
    if questions := config.questions_for(*amounts):
        workers.submit(Packer.pack_questions, _KEY, _SPELLED, then=partial(note, questions / _SPELLED))
    workers.wait(for_all=True)
    if any(needs):
        need = sum(needs)
        free = shutil.disk_usage(out).free
        warning = "" if need < free else " Make room, or the build will stop when the disk is full."
        sizes = [tqdm.format_sizeof(size, "B") for size in (need, free)]
        log.info("The shards will need about %s of disk, and %s is free.%s", *sizes, warning)
