"""What a sentence's wording rules out before any model reads it: pairs inside a list of names, and negated pairs.

No training set has enough of either, so a model finds a fact in most of them. The words are English.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise

from dkplm.linker.prose import FUNCTION_WORDS
from dkplm.tasks.rows import Span

SHORTEST_LIST = 5
"""Fewer names in a row may be an address, as in "Chelsea, London, England"."""
LONGEST_CLAUSE = 1000
"""Characters. It keeps the cost of a text with no punctuation in proportion to its length."""

_FUNCTION_WORDS = frozenset(FUNCTION_WORDS.split())
_FILLER = frozenset({"and", "or", "the", "of"})
_SEPARATOR = re.compile(r"[,;|/()•·\t\n、，]")
_NEGATION = re.compile(
    r"\b(?:not(?! (?:only|just|least|until|merely|surprisingly|far)\b)|never|nor|neither|(?<! to )none(?! other)"
    r"|no(?!\.| (?:doubt|less|fewer|secret|question|wonder|surprise|\d))|without(?! (?:a |any )?doubt)|cannot"
    r"|nobody|nothing|nowhere|fail(?:s|ed)? to|unlikely to|unrelated|lacks|den(?:y|ies|ied) (?:that|being|having)"
    r"|(?:false|untrue) that|rather than|instead of|(?:is|was|are|does|did)nt)\b(?!-)(?:, however,| yet)?"
    r"|(?<=\w)n['’]t\b(?:, however,| yet)?",
    re.IGNORECASE,
)
_DENIAL = re.compile(
    r"(?:\b(?:not|never)|n['’]t) (?:been |be )?(?:observed|seen|found|detected|reported|confirmed|true|related|linked"
    r"|associated|occur)\b(?! (?:to|with|that)\b)"
    r"|\b(?:is|are|was|were) (?:false|untrue|unrelated|absent|ruled out)\b(?! t)"
)
_CLAUSE_END = re.compile(
    r"[;)]|[.!?]\s+(?=[A-Z])|\b(?:but|however|although|though|whereas|while|yet|because|until|when|except|after|before)\b"
    r"|(?:[,:]|\band) (?:is|are|was|were|has|have|had|he|she|it|they|we|which|who|[a-z]{2,}(?<!e)ed|lies|became|this)\b"
)
_SIDE_REMARK = re.compile(
    r"(?:\A\s*(?:despite|with|in|since|if|as|having|not)|, (?:an?|not|with|which|who|whose|where)"
    r"|\b(?:although|though|while|whereas|because|when))\b[^,;]*\Z",
    re.IGNORECASE,
)
"""The opening of a phrase or a clause that the next comma closes, up to a negation inside it."""
_CLOSING_COMMA = re.compile(r",(?! (?:n?or|X+(?:,| n?or| and))\b| X+,)")
_OF_A_NOUN = re.compile(r"(?:without|rather than|instead of|with no|but not)\Z", re.IGNORECASE)
_AFTER_A_NOUN = re.compile(r"(?<=\w) (?:who|is|are|was|were|has|have|had|[a-z]{2,}(?<!e)ed)\b")


def _joins_items(gap: str) -> bool:
    """Whether the text between two mentions is only a list's punctuation, and names that were not linked."""
    first, *middle = ([w for w in re.findall(r"[^\W\d]+", one) if w not in _FILLER] for one in _SEPARATOR.split(gap))
    if not middle:
        return all(word.istitle() and len(word) > 3 for word in first)
    if re.search(r"\b[a-z]+ of (?:the )?\Z", gap):
        # As in "Lima, the capital of Peru".
        return False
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
    # An aside inside a negation does not end it.
    text = re.sub(r"\(([^()]*)\)", lambda aside: aside[0] if _NEGATION.search(aside[1]) else f"[{aside[1]}]", text)
    for cue in _NEGATION.finditer(text):
        first, last = max(cue.start() - LONGEST_CLAUSE, 0), cue.end() + LONGEST_CLAUSE
        # In the middle of a sentence, "Never" is part of a title. "NO" is nitric oxide.
        opens_clause = not text[first : cue.start()].rstrip()[-1:].isalnum()
        if cue[0].islower() or (opens_clause and cue[0].istitle()) or (cue[0].isupper() and cue[0] != "NO"):
            is_of_a_noun = _OF_A_NOUN.search(text, max(cue.start() - 5, 0), cue.end())
            is_aside = is_of_a_noun or _SIDE_REMARK.search(text, first, cue.end())
            ends = [
                _CLAUSE_END.search(text, cue.end(), last),
                is_of_a_noun and _AFTER_A_NOUN.search(text, cue.end() + 1, last),
                is_aside and _CLOSING_COMMA.search(text, cue.end(), last),
            ]
            yield cue.start(), min((end.start() for end in ends if end), default=last)
    for cue in _DENIAL.finditer(text):
        first = max(cue.start() - LONGEST_CLAUSE, 0)
        starts = [*_CLAUSE_END.finditer(text, first, cue.start()), _SIDE_REMARK.search(text, first, cue.start())]
        yield max((one.start() for one in starts if one), default=first), cue.end()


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
        self.negated = {
            span
            for start, end in _negated("".join(masked))
            for span in self.spans[bisect_left(self.spans, (start,)) : bisect_left(self.spans, (end,))]
        }

    def only_lists(self, one: Span, other: Span) -> bool:
        """An item such as "Lima (Peru)", or "Lima, Peru" between semicolons, says something all the same."""
        if not self.listed.issuperset((one, other)):
            return False
        gap = self.text[min(one[1], other[1]) : max(one[0], other[0])].strip()
        return not (gap in ("(", ":") or (gap == "," and self.text.count(",") <= self.text.count(";") + 1))
