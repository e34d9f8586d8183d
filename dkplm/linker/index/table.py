"""The dictionary from names to entities, as arrays that can be memory-mapped."""

from dataclasses import dataclass

import numpy as np

from dkplm.core.ragged import look_up
from dkplm.linker.matching.phrases import once_each


@dataclass(frozen=True, kw_only=True)
class Index:
    """The name `keys[k]` has the senses `offsets[k]:offsets[k + 1]`. A sense is an entity that the name may mean."""

    keys: np.ndarray
    prefixes: np.ndarray
    """The keys of the first words of longer names."""
    offsets: np.ndarray

    # One row a name.
    seen: np.ndarray
    """[names, 2]: how many learnt documents hold the name without a capital, and how many with one."""
    linked: np.ndarray
    """[names, 2]: how many of those link it, to any entity, even one that the graph lacks."""

    # One row a sense.
    entity: np.ndarray
    source: np.ndarray
    """The most trusted of the sources in `names` that give the entity this name."""
    cases: np.ndarray
    accents: np.ndarray
    links: np.ndarray
    """[senses, 2]: how many learnt documents link the name to this entity."""

    # One row a word.
    words: np.ndarray
    uses: np.ndarray
    """[words, 3]: how often longer labels hold the word in lower case, capitalised at their end, and as a person's
    first or last name."""
    vocabulary: np.ndarray
    zipf: np.ndarray
    """For each word of the language's `vocabulary`, log10 of its occurrences in a billion words."""

    # One row an entity.
    kind: np.ndarray
    """One of those in `kinds`."""
    is_class: np.ndarray
    """Whether other entities are instances of it."""

    link_rate: np.ndarray
    """[2]: a name that is linked in this share of its documents is always a mention, without a capital and with one."""
    profile: np.ndarray
    language: np.ndarray
    profile_reason: np.ndarray
    """These three are single strings, from the graph's `Profile`."""

    def uses_of(self, hashes: np.ndarray) -> np.ndarray:
        """The `uses` of some words, as three rows of logarithms."""
        return np.log1p(_values(self.words, self.uses, hashes)).T

    def zipf_of(self, keys: np.ndarray) -> np.ndarray:
        return _values(self.vocabulary, self.zipf, keys)


def _values(keys: np.ndarray, values: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """The values of the keys asked for, and 0 for those that are missing."""
    asked, back = once_each(asked)
    rows = look_up(keys, asked)[back]
    found = np.zeros((len(rows), *values.shape[1:]))
    found[rows >= 0] = values[rows[rows >= 0]]
    return found
