"""What a sentence's wording rules out before any model reads it: pairs inside a list of names, and negated pairs.

No training set has enough of either, so a model finds a fact in most of them. The words are English.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise

from dkplm.linker.matching.lexicon import FUNCTION_WORDS
from dkplm.tasks.rows import Span

SHORTEST_LIST = 5
"""Fewer names in a row may be an address, as in "Chelsea, London, England"."""

_FUNCTION_WORDS = frozenset(FUNCTION_WORDS.split())
_FILLER = frozenset({"and", "or", "the", "of"})
_SEPARATOR = re.compile(r"[,;|/()•·\t\n、，]")
_NEGATION = re.compile(
    r"\b(?:not(?! (?:only|just|least|until|merely|surprisingly)\b)|no(?!\.| doubt| less| fewer| \d)|never|nor"
    r"|neither|none|cannot|without|fail(?:s|ed)? to|unrelated|den(?:y|ies|ied) that|(?:false|untrue) that"
    r"|rather than|instead of)\b|(?<=\w)n['’]t\b",
    re.IGNORECASE,
)
_DENIAL = re.compile(
    r"(?:\b(?:not|never)|n['’]t) (?:been |be )?(?:observed|seen|found|detected|reported|confirmed|true|related|linked"
    r"|associated|occur)\b(?! (?:to|with|that)\b)|\b(?:is|are|was|were) (?:false|untrue|unrelated|ruled out)\b(?! t)"
)
_CLAUSE_END = re.compile(
    r"[;)]|[.!?]\s+(?=[A-Z])|\b(?:but|however|although|though|whereas|while|yet|because|until|when|except|after|before)\b"
    r"|(?:,|\band) (?:is|are|was|were|has|have|had|he|she|it|they|we|which|who|(?<=, )[a-z]{3,}ed)\b"
)


def _joins_items(gap: str) -> bool:
    """Whether the text between two mentions is only a list's punctuation, and names that were not linked."""
    first, *middle = ([w for w in re.findall(r"[^\W\d]+", one) if w not in _FILLER] for one in _SEPARATOR.split(gap))
    if not middle:
        return all(word.istitle() and len(word) > 3 for word in first)
    plain = [word for word in first + middle.pop() if not word[0].isupper()]
    return len(plain) < 2 and _FUNCTION_WORDS.isdisjoint(plain) and all(len(item) <= 4 for item in middle)


def _places(text: str, spans: Sequence[Span]) -> Iterator[int]:
    place = 0
    yield place
    gaps = (text[end:start] for (_, end), (start, _) in pairwise(spans))
    # What comes before a lone colon introduces the list.
    has_heading = text.count(":") == 1
    for is_run, run in groupby(gaps, lambda gap: _joins_items(gap) and not (has_heading and ":" in gap)):
        size = len(list(run))
        for _ in range(size):
            place += not (is_run and size + 1 >= SHORTEST_LIST)
            yield place


def _negated(text: str) -> Iterator[Span]:
    """A negation reaches to the end of its clause. One such as "was not observed" reaches back to its start too."""
    for cue in _NEGATION.finditer(text):
        # In the middle of a sentence, "Never" is part of a title. "NO" is nitric oxide.
        opens_clause = not text[: cue.start()].rstrip()[-1:].isalnum()
        if cue[0].islower() or (opens_clause and cue[0].istitle()) or (cue[0].isupper() and cue[0] != "NO"):
            end = _CLAUSE_END.search(text, cue.end())
            yield cue.start(), end.start() if end else len(text)
    for cue in _DENIAL.finditer(text):
        yield max((end.end() for end in _CLAUSE_END.finditer(text, 0, cue.start())), default=0), cue.end()


class Wording:
    """Of one passage, whose mentions are at `spans`."""

    def __init__(self, text: str, spans: Iterable[Span]) -> None:
        self.text, self.spans = text, sorted(set(spans))
        self.place = dict(zip(self.spans, _places(text, self.spans), strict=False))
        """Each mention's number in the passage. All the names of a list share one."""
        sizes = Counter(self.place.values())
        self.listed = {span for span, place in self.place.items() if sizes[place] > 1}
        masked = list(text)
        for start, end in self.spans:
            masked[start:end] = "X" * (end - start)
        scopes = list(_negated("".join(masked)))
        self.negated = {span for span in self.spans if any(start <= span[0] < end for start, end in scopes)}

    def only_lists(self, one: Span, other: Span) -> bool:
        """An item such as "Lima (Peru)", or "Lima, Peru" between semicolons, says something all the same."""
        if not self.listed.issuperset((one, other)):
            return False
        gap = self.text[min(one[1], other[1]) : max(one[0], other[0])].strip()
        return not (gap in ("(", ":") or (gap == "," and self.text.count(",") <= self.text.count(";") + 1))
