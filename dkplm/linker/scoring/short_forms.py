"""Short forms that mean what a text has spelled out: "Curie" after "Marie Curie", and "acute renal failure (ARF)"."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from ahocorasick_rs import AhoCorasick, Implementation

from dkplm.core.ragged import look_up, run_starts
from dkplm.linker.index.table import Index
from dkplm.linker.prose import Passages
from dkplm.linker.words import CAPITAL, LOWER, Spans, count_in
from dkplm.text.document import Mention, whole_characters

MAX_LONG_FORM = 150
_BRACKET = re.compile(r"[(\[]\s?([^\W_][^()\[\];,]{1,100}?)\s?(?:[)\]]|[;,]\s)")
_SHORT_FORM = re.compile(r"(?=.{2,12}\Z)[^\W_][\w.&/'+-]*(?: [\w-]+)?")
_CLAUSE = re.compile(r".*(?:[.;:!?]\s|,\s|\n\s*\n|\s[(\[])", re.DOTALL)
_WORD = re.compile(r"[^\W_]+")
SURNAME_CONFIDENCE = 0.8
"""The share of the full name's score that its surname gets."""


class Definition(NamedTuple):
    short: str
    start: int
    end: int
    """The characters of the long form."""


def _long_form_start(short: str, words: str) -> int | None:
    """Where the shortest end of `words` that `short` can abbreviate begins."""
    letters = [letter for letter in short.lower() if letter.isalnum()]
    if len(lower := words.lower()) != len(words):
        lower = "".join(letter.lower()[0] for letter in words)
    at = len(words)
    for letter in reversed(letters[1:]):
        if (at := lower.rfind(letter, 0, at)) < 0:
            return None
    while (at := lower.rfind(letters[0], 0, at)) > 0 and lower[at - 1].isalnum():
        pass
    if at < 0:
        return None
    long, size = _WORD.findall(lower[at:]), len(letters)
    if len(words) - at <= len(short) + 1 or len(long) > min(size + 5, 2 * size) or short.lower() in long:
        return None
    # An ordinary word in brackets is seldom an abbreviation, unless it is made of the initials.
    capitals = sum(map(str.isupper, short))
    is_marked = capitals > 1 or (capitals == 1 and (size <= 4 or not short.isalpha()))
    return at if is_marked or letters == [word[0] for word in long] else None


def _definitions(text: str) -> Iterator[Definition]:
    """As by Schwartz and Hearst (2003): the short form's characters occur in order, and the first starts a word."""
    for bracket in _BRACKET.finditer(text):
        inside, first = bracket[1], max(bracket.start() - MAX_LONG_FORM, 0)
        before = text[first : bracket.start()].rstrip()
        if clause := _CLAUSE.match(before):
            first, before = first + clause.end(), before[clause.end() :]
        if not before:
            continue
        if _is_short_form(inside) and (start := _long_form_start(inside, before)) is not None:
            yield Definition(inside, first + start, first + len(before))
        # The other way round: "ARF (acute renal failure)".
        elif _is_short_form(last := before.rsplit(maxsplit=1)[-1]) and _long_form_start(last, inside) == 0:
            yield Definition(last, *bracket.span(1))


def _is_short_form(words: str) -> bool:
    has_letter = words.lower() != words.upper()
    return _SHORT_FORM.fullmatch(words) is not None and sum(map(str.isalnum, words)) > 1 and has_letter


@lru_cache(1)  # The spans of one long text are looked up in many batches.
def abbreviated_spans(text: str) -> dict[tuple[int, int], Definition]:
    """Each use of an abbreviation that the text defines, in order, with the definition that holds there.

    That is the last definition before it, or else the first. A plural counts as a use.
    """
    by_form: dict[str, list[Definition]] = {}
    for definition in _definitions(text):
        singular = definition.short.removesuffix("s") if definition.short[-2].isupper() else definition.short
        for form in {definition.short, singular, f"{singular}s"}:
            if len(form) > 1:
                by_form.setdefault(form, []).append(definition)
    if not by_form:
        return {}
    matcher = AhoCorasick(list(by_form), implementation=Implementation.NoncontiguousNFA)
    definitions = list(by_form.values())
    found = matcher.find_matches_as_indexes(whole_characters(text), overlapping=True)
    uses, taken = {}, 0
    for number, start, end in sorted(found, key=lambda match: (match[1], -match[2])):
        if start >= taken and not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()):
            earlier = bisect_right(definitions[number], start, key=lambda definition: definition.start)
            uses[start, end], taken = definitions[number][max(earlier - 1, 0)], end
    return uses


def with_abbreviations(text: str, mentions: Sequence[Mention]) -> list[Mention]:
    """The mentions, in order, after each defined abbreviation has been given its long form's link, or none."""
    uses = abbreviated_spans(text)
    starts = [mention.start for mention in mentions]
    by_end = {mention.end: mention for mention in mentions}
    replaced: set[Mention] = set()
    added = []
    for (start, end), definition in uses.items():
        nearby = mentions[max(bisect_left(starts, start) - 1, 0) : bisect_left(starts, end)]
        overlapping = [mention for mention in nearby if mention.overlaps(start, end)]
        # A longer name that holds the abbreviation stands.
        if any(mention.start < start or end < mention.end for mention in overlapping):
            continue
        replaced.update(overlapping)
        if (link := by_end.get(definition.end)) and link.start <= definition.start:
            added.append(replace(link, start=start, end=end))
    kept = [mention for mention in mentions if mention not in replaced] if replaced else mentions
    return sorted([*kept, *added], key=lambda mention: mention.start)


def surnames(index: Index, words: Passages, spans: Spans, entities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The words that repeat the end of an earlier personal name among `spans`, and which span each repeats."""
    first, last = spans.first, spans.stop - 1
    is_name = words.is_proper & (words.word_case == CAPITAL) & ~words.is_common
    lower_uses, last_uses, _ = index.uses_of(words.hash[last])
    is_person = (last > first) & (last < first + 4) & is_name[first] & is_name[last] & (words.letters[last] > 2)
    is_person &= count_in(words.is_function & (words.letters > 1) | (words.initial == ord(",")), first, last) == 0
    is_person &= (lower_uses <= last_uses / 2) & ~words.elsewhere(words.word_case == LOWER, last)

    people = np.flatnonzero(is_person)
    people = people[np.lexsort((last[people], words.in_passage[last[people]]))]
    families = run_starts(words.in_passage[last[people]])
    is_alone = np.minimum.reduceat(entities[people], families) == np.maximum.reduceat(entities[people], families)
    people = people[families[is_alone]]

    # "President Curie" counts, but "Pierre Curie" and "Curie Institute" do not.
    bare = np.flatnonzero(is_name & ~words.before(is_name) & ~words.after(words.is_proper))
    family = look_up(words.in_passage[last[people]], words.in_passage[bare])
    bare, person = bare[family >= 0], people[family[family >= 0]]
    return bare[bare > last[person]], person[bare > last[person]]
