"""Abbreviations that a text defines, as in "acute renal failure (ARF)". Each means what its long form does.

A definition is recognised as by Schwartz and Hearst (2003): the short form's characters occur in order in the words
before the bracket, and the first of them starts a word.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from ahocorasick_rs import AhoCorasick, Implementation

from dkplm.text.document import Mention, whole_characters

MAX_LONG_FORM = 150
_BRACKET = re.compile(r"[(\[]\s?([^\W_][^()\[\];,]{1,100}?)\s?(?:[)\]]|[;,]\s)")
_SHORT_FORM = re.compile(r"(?=.{2,12}\Z)[^\W_][\w.&/'+-]*(?: [\w-]+)?")
_CLAUSE = re.compile(r".*(?:[.;:!?]\s|,\s|\n\s*\n|\s[(\[])", re.DOTALL)
_WORD = re.compile(r"[^\W_]+")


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
    return (
        _SHORT_FORM.fullmatch(words) is not None and sum(map(str.isalnum, words)) > 1 and words.lower() != words.upper()
    )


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
    matcher, definitions = (
        AhoCorasick(list(by_form), implementation=Implementation.NoncontiguousNFA),
        [*by_form.values()],
    )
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
