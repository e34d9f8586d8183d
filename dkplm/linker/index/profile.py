"""Whether a graph covers one field or everything. The linker has a set of weights for each."""

from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from typing import Literal

import pyarrow as pa

from dkplm.core.deferred import Deferred
from dkplm.core.errors import DkplmError
from dkplm.data.formats import Format
from dkplm.graph.store import Graph
from dkplm.linker.index.names import exact_names
from dkplm.linker.prose import read_list

pc = Deferred("pyarrow.compute")
ProfileChoice = Literal["auto", "narrow", "broad"]

FORMAT = Format(kind="linker", file="linker.json", version=1, made_by="dkplm graph profile")
LANGUAGES = ("en", "de", "fr", "es", "pt", "it", "nl", "pl", "tr", "ru", "ar", "hi", "zh", "ja", "ko")
FREQUENT_WORDS = 3000
MANY_WORDS, SOME_WORDS, SOME_PEOPLE = 0.4, 0.04, 0.01
"""A graph is broad if many of a language's most frequent words are names in it. It is also broad if some are and some
of its names are those of people, which sets an encyclopaedia apart from a large terminology."""
LEXICON_SHARE = 0.9
"""A graph with this share of its names in lower case is a lexicon, such as WordNet. Its common nouns are the point."""


@dataclass(frozen=True, kw_only=True)
class Profile:
    name: Literal["narrow", "broad"]
    language: str
    """The language whose frequent words are most often names in the graph."""
    reason: str
    is_automatic: bool


@cache
def _frequent_words(language: str) -> frozenset[str]:
    from wordfreq import available_languages, read_cBpack

    words = chain.from_iterable(read_cBpack(available_languages("small")[language]))
    return frozenset(islice((word for word in words if word[0].isalpha()), FREQUENT_WORDS))


def choose_profile(graph: Graph, choice: ProfileChoice = "auto") -> Profile:
    """Weighs the evidence in the graph's names. A choice other than "auto" overrides it."""
    if choice not in ("auto", "narrow", "broad"):
        raise DkplmError(f"the linker's profile is {choice!r}. Give auto, narrow or broad.")
    texts = pa.chunked_array([names.texts for names in exact_names(graph)], pa.large_string())
    frequent = pa.array(frozenset().union(*map(_frequent_words, LANGUAGES)), texts.type)
    lower = pc.utf8_lower(texts)
    named = set(lower.filter(pc.is_in(lower, frequent)).unique().to_pylist())
    counts = {language: len(named & _frequent_words(language)) for language in LANGUAGES}
    language = max(counts, key=counts.__getitem__)
    if choice != "auto":
        return Profile(name=choice, language=language, reason="it was set by an option", is_automatic=False)
    words = counts[language] / FREQUENT_WORDS
    person = f"^({'|'.join(' '.join(read_list('given_names')).split())}) \\p{{Lu}}"
    people = pc.mean(pc.match_substring_regex(texts, person)).as_py() or 0.0
    is_broad = words >= MANY_WORDS or (words >= SOME_WORDS and people >= SOME_PEOPLE)
    reason = f"{words:.1%} of frequent words are names in it, and {people:.1%} of its names are recognisably people's"
    if is_broad and pc.mean(pc.utf8_is_lower(texts)).as_py() > LEXICON_SHARE:
        is_broad, reason = False, "nearly all its names are in lower case, as in a lexicon"
    return Profile(name="broad" if is_broad else "narrow", language=language, reason=reason, is_automatic=True)


def stored_profile(graph: Graph) -> Profile | None:
    """None for a graph that was stored without one."""
    if not (graph.path / FORMAT.file).exists():
        return None
    fields = FORMAT.read(graph.path)
    if fields.get("name") not in ("narrow", "broad") or fields.get("language") not in LANGUAGES:
        remedy = f"Write it again with `dkplm graph profile {graph.path} auto`."
        raise DkplmError(f"{graph.path / FORMAT.file}: has no valid profile or language. {remedy}")
    reason, is_automatic = str(fields.get("reason")), bool(fields.get("is_automatic"))
    return Profile(name=fields["name"], language=fields["language"], reason=reason, is_automatic=is_automatic)
