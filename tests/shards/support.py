"""Corpora for the tests of the shard writer, and a way to read its output without the loader."""

import random

import numpy as np

from dkplm.shards.manifest import read_manifest
from dkplm.shards.sample import decode_sample
from tests.text.support import row

NAMES = {"ada": "Ada Lovelace", "london": "London", "tokyo": "東京", "engine": "café 😀"}


def stories(count, sentences=12):
    """Documents whose sentences all differ, and each say which document they belong to."""
    rng = random.Random(0)
    names = list(NAMES.values())
    return [
        row(
            " ".join(
                f"Story {story} line {line} tells of {rng.choice(names)} {'and more ' * rng.randrange(4)}today."
                for line in range(sentences)
            ),
            **NAMES,
        )
        for story in range(count)
    ]


def samples(folder, split="train"):
    stored = read_manifest(folder).splits[split]
    tars = [(folder / shard.name).read_bytes() for shard in stored.shards]
    index = np.load(folder / stored.index).tolist()
    return [decode_sample(tars[shard][offset : offset + size]) for shard, offset, size, _ in index]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
