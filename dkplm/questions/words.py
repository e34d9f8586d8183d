"""English inflection, and the word lists from which questions are spelled. The lists are model-written."""

import re
from functools import cache
from pathlib import Path

FOLDER = Path(__file__).with_name("english")
PREPOSITIONS = {"of", "in", "by", "at", "to", "for", "on", "with", "from", "as", "after", "into", "about", "under"}
PREPOSITIONS |= {"over", "through", "within", "against", "near"}
_PLURALS = {"person": "people", "child": "children", "man": "men", "woman": "women", "wife": "wives", "half": "halves"}


def lines_of(name: str) -> list[str]:
    return [line for line in (FOLDER / name).read_text(encoding="utf-8").splitlines() if line and line[0] != "#"]


@cache
def frequency(word: str) -> float:
    """On the Zipf scale: 3 is once in a million words."""
    from wordfreq import zipf_frequency

    return zipf_frequency(word, "en")


@cache
def _irregular() -> dict[str, list[str]]:
    return {base: forms for base, *forms in map(str.split, lines_of("irregular_verbs.txt"))}


def with_s(word: str) -> str:
    """A noun's plural, or a verb's third person."""
    if word == "have":
        return "has"
    return re.sub(r"(?<=[^aeiou])y$", "ie", word) + ("es" if re.search(r"(s|x|z|ch|sh|^[dg]o)$", word) else "s")


def past(verb: str, *, participle: bool = False) -> str:
    if forms := _irregular().get(verb):
        return forms[participle]
    return re.sub(r"(?<=[^aeiou])y$", "i", verb).removesuffix("e") + "ed"


def with_ending(verb: str, *endings: str) -> str:
    """The verb's commonest spelling with one of these endings, such as "ing", or "er" and "or" for who does it."""
    stems = verb.removesuffix("e") if len(verb) > 2 else verb, verb + verb[-1], verb
    return max((stem + ending for stem in stems for ending in endings), key=frequency)


def plural(noun: str) -> str:
    """Of a phrase too: "place of birth" gives "places of birth"."""
    words = noun.split()
    at = next((at - 1 for at, word in enumerate(words) if at and word in PREPOSITIONS), -1)
    words[at] = _PLURALS.get(words[at]) or with_s(words[at])
    return " ".join(words)


@cache
def singular(word: str) -> str:
    """Also a verb's base, from its third person."""
    if irregular := next((one for one, many in _PLURALS.items() if many == word), None):
        return irregular
    if not re.search(r"..[^siu']s$", word):
        return word
    stems = (stem for stem in (word[:-1], word[:-2], word[:-3] + "y") if with_s(stem) == word)
    base = max(stems, key=frequency, default=word[:-1])
    return base if frequency(base) > frequency(word) - 1.5 else word


@cache
def base_of_past(word: str) -> str | None:
    """The verb of which this is the past or the participle, if any."""
    if base := next((base for base, forms in _irregular().items() if word in forms and word != base), None):
        return base
    stems = [stem for stem in (word[:-1], word[:-2], word[:-3], word[:-3] + "y") if len(stem) > 2]
    fitting = [stem for stem in stems if word in (past(stem), f"{stem}{stem[-1]}ed")]
    return max(fitting, key=lambda stem: frequency(stem) + frequency(with_s(stem)), default=None)
