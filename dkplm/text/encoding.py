"""Token ids with character offsets, for many texts at once."""

import re
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise

import numpy as np
import tokenizers
from tokenizers import normalizers, pre_tokenizers

from dkplm.core.ragged import ranges, starts_of

CACHE_SIZE = 3_000_000
"""The characters and tokens of the cached words: some 250,000 English words, in 40 MB."""
# A text is cut before each space that something other than white space follows.
_WORD = re.compile(r".[^ ]*+(?> (?!\S)[^ ]*+)*+", re.DOTALL)


@dataclass(slots=True)
class Tokens:
    """A text's token ids. Token i stands for the characters `starts[i]:ends[i]`."""

    ids: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    def spans(self, starts: Sequence[int] | np.ndarray, ends: Sequence[int] | np.ndarray) -> np.ndarray:
        """[N, 2] token ranges that overlap these ranges of characters. One that has no token is not increasing."""
        return np.array([self.ends.searchsorted(starts, "right"), self.starts.searchsorted(ends, "left")]).T

    def span(self, start: int, end: int) -> tuple[int, int] | None:
        """The first token and the exclusive last that overlap the characters, or None where no token does."""
        first, last = int(self.ends.searchsorted(start, "right")), int(self.starts.searchsorted(end, "left"))
        return (first, last) if first < last and start < end else None


def _tokens(encoding: tokenizers.Encoding) -> Tokens:
    size = len(encoding)
    offsets = np.fromiter(chain.from_iterable(encoding.offsets), np.int64, 2 * size)
    return Tokens(np.fromiter(encoding.ids, np.int64, size), offsets[::2].copy(), offsets[1::2].copy())


def encode_whole(backend: tokenizers.Tokenizer, texts: Sequence[str]) -> list[Tokens]:
    if len(texts) == 1:
        # A batch would wake the library's threads.
        return [_tokens(backend.encode(texts[0], add_special_tokens=False))]
    return [_tokens(encoding) for encoding in backend.encode_batch(texts, add_special_tokens=False)]


def words_are_independent(backend: tokenizers.Tokenizer) -> bool:
    """Whether a word's tokens and offsets are the same wherever it stands, as in BERT's and RoBERTa's tokenizers."""
    if not all(token.special for token in backend.get_added_tokens_decoder().values()):
        return False
    normalizer, cutter = backend.normalizer, backend.pre_tokenizer
    if isinstance(cutter, pre_tokenizers.ByteLevel):
        adds_space = cutter.add_prefix_space or getattr(backend.post_processor, "add_prefix_space", True)
        return normalizer is None and cutter.use_regex and not adds_space
    return isinstance(cutter, pre_tokenizers.BertPreTokenizer) and isinstance(normalizer, normalizers.BertNormalizer)


def _at(values: "array[int]", places: np.ndarray) -> np.ndarray:
    return np.frombuffer(values, np.int64).take(places)


class WordEncoder:
    """Equals `encode_whole` where words are independent, and is faster because it caches each word's tokens."""

    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        self._backend = backend
        self._numbers: defaultdict[str, int] = defaultdict()
        self._numbers.default_factory = self._numbers.__len__
        self._first_character, self._first_token = array("q", [0]), array("q", [0])
        """Where each word would begin, and the last would end, if all were concatenated."""
        self._tokens = array("i")
        """For each token, its id, and its start and end within its word."""

    def _encode_new_words(self) -> None:
        new = list(islice(reversed(self._numbers), len(self._numbers) + 1 - len(self._first_token)))[::-1]
        encoding = self._backend.encode(new, is_pretokenized=True, add_special_tokens=False)
        tokens, sizes = _tokens(encoding), np.bincount(np.fromiter(encoding.word_ids, np.int64), minlength=len(new))
        self._tokens.frombytes(np.stack([tokens.ids, tokens.starts, tokens.ends], axis=1, dtype=np.intc).tobytes())
        self._first_character.extend((self._first_character[-1] + np.cumsum(list(map(len, new)), dtype=int)).tolist())
        self._first_token.extend((self._first_token[-1] + np.cumsum(sizes)).tolist())

    def _evict(self) -> None:
        """Drops the later half of the words, as the frequent ones are met early."""
        while self._first_character[-1] + self._first_token[-1] > CACHE_SIZE:
            kept = len(self._numbers) // 2
            while len(self._numbers) > kept:
                self._numbers.popitem()
            del self._first_character[kept + 1 :], self._first_token[kept + 1 :]
            del self._tokens[3 * self._first_token[-1] :]

    def __call__(self, texts: Sequence[str]) -> list[Tokens]:
        self._evict()
        words = [_WORD.findall(text) for text in texts]
        word = np.fromiter(map(self._numbers.__getitem__, chain.from_iterable(words)), np.int64)
        self._encode_new_words()
        first = _at(self._first_token, word)
        sizes = _at(self._first_token, word + 1) - first
        ids, starts, ends = np.frombuffer(self._tokens, np.intc).reshape(-1, 3).take(ranges(first, sizes), axis=0).T

        place = starts_of(_at(self._first_character, word + 1) - _at(self._first_character, word))
        first_word = starts_of(np.fromiter(map(len, words), np.int64))
        shift = np.repeat(place[:-1] - np.repeat(place[first_word[:-1]], np.diff(first_word)), sizes)
        ids, starts, ends = ids.astype(np.int64), starts + shift, ends + shift
        return [Tokens(ids[a:b], starts[a:b], ends[a:b]) for a, b in pairwise(starts_of(sizes)[first_word].tolist())]
