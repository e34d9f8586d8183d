"""The ways to word a relation: from its own names, and from the phrase book's entry for a relation of that name."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

from dkplm.graph.walks import Walker
from dkplm.questions import words
from dkplm.questions.words import PREPOSITIONS, base_of_past, past, singular
from dkplm.text.graph_sentences import as_words, gist_of, relation_phrases

_LINKING = ("is", "was", "are", "were", "be")
_EMPTY = {"a", "an", "the", "has", "have", "had", *_LINKING}
_ACTIVE = re.compile(r"(?!be |have )\w+( \w+)?$")


@dataclass
class End:
    """The words for one end of a relation."""

    kinds: list[str] = field(default_factory=list)
    """What it usually is: "film"."""
    nouns: list[str] = field(default_factory=list)
    """What it is of the other end: "director"."""
    verbs: list[str] = field(default_factory=list)
    """What it does to the other end, in the base form: "direct", or "be directed by"."""
    questions: list[str] = field(default_factory=list)
    """Whole questions that ask for it, with {} for the other end."""


Wording = tuple[End, End]
"""The head's and the tail's."""


def _key(name: str) -> str:
    """What "has_tags", "Tag" and "the tags" share."""
    return " ".join(singular(word) for word in re.findall(r"[^\W_]+", name.lower()) if word not in _EMPTY)


@cache
def phrase_book() -> list[tuple[list[str], Wording]]:
    """Each entry twice: under its names, and turned round under the names of its reverse."""
    entries = []
    for line in words.lines_of("phrase_book.tsv"):
        names, reverse, head_kinds, tail_kinds, *rest = (cell.split(", ") if cell else [] for cell in line.split("\t"))
        rest[:2] = ([noun for one in nouns for noun in one.split(" or ")] for nouns in rest[:2])
        tail_nouns, head_nouns, head_verbs, tail_verbs, for_tail, for_head = rest
        head = End(head_kinds, head_nouns, head_verbs, for_head)
        tail = End(tail_kinds, tail_nouns, tail_verbs, for_tail)
        entries += [(names, (head, tail)), (reverse, (tail, head))]
    return entries


@cache
def _by_name() -> dict[str, list[Wording]]:
    """An entry's first names count before its later ones, and those before its other nouns."""
    ranked: dict[str, list[tuple[int, Wording]]] = {}
    for names, wording in phrase_book():
        for at, name in [*enumerate(names), *((99, noun) for noun in wording[1].nouns)]:
            ranked.setdefault(_key(name), []).append((at, wording))
    return {key: [one for at, one in found if at == min(at for at, _ in found)] for key, found in ranked.items()}


def _in_book(names: Sequence[str]) -> list[Wording]:
    """The entries of the first name that has any, or else those of the longest part of the first name."""
    parts = _key(names[0]).split()
    starts = range(1, len(parts)) if parts and parts[-1] not in PREPOSITIONS else range(1, len(parts) - 1)
    ends = (end for end in reversed(range(1, len(parts))) if not PREPOSITIONS & set(parts))
    keys = [*map(_key, names), *(" ".join(parts[at:]) for at in starts), *(" ".join(parts[:at]) for at in ends)]
    return next((_by_name()[key] for key in keys if key in _by_name()), [])


def _from_name(name: str) -> Wording:
    """Reads a name as a noun, a verb or a participle. Where it could be either of two, it gives both."""
    head, tail, parts = End(), End(), name.lower().replace("{", "").replace("}", "").split() or ["related"]
    first, *rest = parts = parts[1:] if parts[0] in _LINKING and len(parts) > 1 else parts
    whole, verb = " ".join(parts), base_of_past(first)
    if first in ("has", "have", "had") and rest:
        tail.nouns.append(" ".join([*rest[:-1], singular(rest[-1])]))
    elif parts[-1] in PREPOSITIONS and rest:
        if verb and rest == ["by"]:
            tail.verbs.append(verb)
            tail.nouns.append(words.with_ending(verb, "er", "or"))
        elif verb or singular(first) != first:
            head.verbs.append(" ".join([verb or singular(first), *rest]))
        elif rest[-1] == "of":
            head.nouns.append(" ".join(parts[:-1]))
        head.verbs += [f"be {whole}"] * (singular(first) == first)
    elif first in PREPOSITIONS and rest:
        head.verbs.append(f"be {first}")
        tail.nouns.append(" ".join(rest))
    else:
        tail.nouns.append(" ".join([*parts[:-1], singular(parts[-1])]))
        if base := verb or (singular(first) if singular(first) != first else None):
            # "treats" and "parents" look alike, but only a verb has a usual form in -ing and a past.
            is_verb = min(words.frequency(words.with_ending(base, "ing")), words.frequency(past(base))) > 2.5
            head.verbs += [base] * bool(is_verb or verb)
            tail.nouns = [] if head.verbs and not rest else [*tail.nouns, *map(singular, rest[-1:])]
    return head, tail


def _merged(wordings: Sequence[Wording]) -> Wording:
    """One with the words of all, and with the passive of each end's verbs at the other end."""
    head, tail = merged = End(), End()
    for wording in wordings:
        for end, part in zip(merged, wording, strict=True):
            for name, phrases in vars(part).items():
                getattr(end, name).extend(phrases)
    active = [[verb.split() for verb in end.verbs if _ACTIVE.match(verb)] for end in merged]
    for other, verbs in zip((tail, head), active, strict=True):
        # "be worked at by" is rare, so only the commonest of such verbs get a passive.
        usual = [(first, rest) for at, (first, *rest) in enumerate(verbs) if at < 2 or not rest]
        other.verbs += [" ".join(["be", past(first, participle=True), *rest, "by"]) for first, rest in usual]
    return merged


def wordings_of(walker: Walker, relation: int, *, use_book: bool = True) -> list[Wording]:
    """That of the first name, that of the other names, and that of the phrase book, as far as there are any."""
    names, label = relation_phrases(walker, relation), walker.relation(relation).names[0]
    # A name such as "city.population" or "__music__album__artist" first says what its head is.
    scoped = re.search(r"([A-Za-z_]+?)(?:\.|__)((?:_?[A-Za-z0-9])+)$", label) if names[0] == as_words(label) else None
    if scoped and " " not in label:
        names = [as_words(scoped[2]), *names[1:]]
    names = [re.sub(r"(?<=\w{3}) (name|id)$", "", name) if scoped else name for name in names]
    own = [_from_name(name) for name in names]
    own[0][0].kinds += [as_words(scoped[1].split("__")[-1]) or "thing"] * 3 if scoped else []
    own += [(End(), End(nouns=[gist])) for gist in [gist_of(walker.relation(relation).description).lower()] if gist]
    return [_merged(group) for group in (own[:1], own[1:], _in_book(names) if use_book else []) if group]


def foreign_wordings(own: Iterable[Wording]) -> list[Wording]:
    """The phrase book's entries, each without the words that the graph's relations use."""

    def content(phrase: str) -> set[str]:
        found = set(_key(phrase).split()) - PREPOSITIONS
        return {(base_of_past(word) or word)[:5] for word in found}

    ends = [end for wording in own for end in wording]
    used = {word for end in ends for phrase in (*end.nouns, *end.verbs, *end.kinds) for word in content(phrase)}

    def unused(phrases: list[str]) -> list[str]:
        return [phrase for phrase in phrases if content(phrase) and used.isdisjoint(content(phrase))]

    foreign = []
    for names, wording in phrase_book():
        if names and used.isdisjoint(content(names[0])):
            head, tail = (End(end.kinds, unused(end.nouns), unused(end.verbs)) for end in wording)
            foreign += [(head, tail)] * bool(tail.nouns or head.verbs)
    return foreign
