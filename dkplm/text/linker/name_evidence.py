"""The evidence in a name itself: how it is written, how ordinary its words are, and what its entity is."""

import numpy as np

from dkplm.core.ragged import ranges, starts_of
from dkplm.graph.store import Graph
from dkplm.text.linker.characters import LETTER, SYLLABLE, SYMBOL
from dkplm.text.linker.index import Index
from dkplm.text.linker.kinds import GROUP, PAGE, PERSON, PLACE, ROLE, TOPIC, UNKNOWN, WORK
from dkplm.text.linker.lexicon import APOSTROPHE
from dkplm.text.linker.names import ADJECTIVE, ALIAS, ANCHOR, PLURAL, SHORTENED
from dkplm.text.linker.phrases import Spans
from dkplm.text.linker.prose import Passages
from dkplm.text.linker.words import CAPITAL, CASELESS, LOWER, TITLE, UPPER, count_in

Features = dict[str, np.ndarray]

_OCCUPATION_ENDINGS = ("er", "or", "ist", "ian", "ant")
FAMILIAR = 3
"""The Zipf value of a word that occurs once in a million."""


def forms(words: Passages, spans: Spans) -> np.ndarray:
    """A number that is equal for the spans whose `name_features` are."""
    form = spans.row << 16 | words.accents(spans.first, spans.stop)
    form = form << 5 | words.case(spans.first, spans.stop)
    form = form << 1 | words.ends_with(spans.stop - 1, *_OCCUPATION_ENDINGS)
    return form << 2 | words.is_blind[spans.first] << 1 | words.opens_sentence[spans.first]


def _zipf(index: Index, words: Passages, spans: Spans) -> np.ndarray:
    """How frequent each span's rarest word is or, where a script has no spaces, the span as a word."""
    sizes = spans.stop - spans.first
    rarest = np.minimum.reduceat(index.zipf_of(words.hash[ranges(spans.first, sizes)]), starts_of(sizes)[:-1])
    return np.where(words.kind[spans.first] == SYLLABLE, index.zipf_of(index.keys[spans.row]), rarest)


def name_features(
    graph: Graph, index: Index, words: Passages, spans: Spans, span: np.ndarray, sense: np.ndarray
) -> Features:
    """One row for each pair of a span and one of its name's senses."""
    first, stop = spans.first, spans.stop
    is_syllable, is_symbol, is_one = words.kind == SYLLABLE, words.kind == SYMBOL, stop - first == 1
    # Where a script has no spaces, about five letters make a word.
    single = (count_in(np.where(is_syllable, words.letters, 5 * ~is_symbol), first, stop) < 9)[span]
    letters = words.tally(first, stop)[2][span].astype(float)
    has_digit = count_in((words.kind == LETTER) & (words.width > words.letters), first, stop)[span] > 0
    has_symbol = count_in(is_symbol & ~words.is_in(APOSTROPHE), first, stop - 1)[span] > 0
    common = (is_one & words.is_common[first])[span]
    zipf = _zipf(index, words, spans)[span]
    familiar = np.maximum(zipf - FAMILIAR, 0)
    lower_uses, _, personal_uses = (index.uses_of(words.hash[first]) * is_one)[:, span]

    entity, source = index.entity[sense], index.source[sense]
    kind, is_class, is_adjective = index.kind[entity], index.is_class[entity], source == ADJECTIVE
    degree = np.log(graph.offsets[entity + 1] - graph.offsets[entity])

    case, cases = words.case(first, stop)[span], index.cases[sense]
    blind = words.is_blind[first][span] | (case == CASELESS)
    unsure = blind | (words.opens_sentence[first][span] & (case == CAPITAL))
    lower = (case == LOWER) & ~blind
    raised = ~unsure & ~lower & (cases == LOWER)
    noun = lower | (unsure & (cases & LOWER > 0))
    # Where case cannot tell a common noun from a name, having instances does.
    noun |= ((case == CASELESS) | (index.language[0] == "de")) & single & is_class
    is_titled_work = (kind == WORK) & (case == TITLE) & ~blind
    is_subject = (kind == ROLE) | (kind == TOPIC)
    return {
        "bias": np.ones(len(span)),
        "several_words": ~single,
        "length": np.log(np.clip(letters, 1, 30) / 8),
        "tiny": np.maximum(letters, count_in(words.width, first, stop)[span]) < 3,
        "one_syllable": (is_one & is_syllable[first])[span],
        "code": has_digit | has_symbol,
        "other_accents": words.accents(first, stop)[span] & index.accents[sense] == 0,
        # Case.
        "noun": noun,
        "proper": ~noun & ~unsure,
        "lowered": lower & (cases & LOWER == 0),
        "lowered_common": lower & (cases & LOWER == 0) & common,
        "lost_capitals": (cases == TITLE) & (case & (LOWER | CAPITAL) > 0) & ~blind,
        "title_case": (case == TITLE) & (cases & TITLE > 0),
        "raised": raised,
        "acronym": (case == UPPER) & ~blind & (cases & UPPER > 0),
        "not_acronym": (case == UPPER) & ~blind & (cases & UPPER == 0) & (letters < 5),
        "lowered_acronym": (cases == UPPER) & (case != UPPER) & (letters < 5) & ~has_digit,
        "unsure_common": unsure & common & ~noun,
        # Ordinary words.
        "common": common,
        "familiar_noun": (np.maximum(zipf, 2) - FAMILIAR) * noun,
        "familiar_words": familiar * (~noun & ~single & (kind != PERSON) & ~is_titled_work),
        "familiar_unsure": familiar * (unsure & single),
        "rare_name": np.maximum(1 - zipf / FAMILIAR, 0) * (~noun & single),
        "lower_uses": lower_uses,
        "personal_word": personal_uses * (~noun & ~is_adjective),
        # Where the name comes from.
        "alias": (source == ALIAS) | (source == ANCHOR),
        "alias_words": (source == ALIAS) & ~single & ~noun,
        "alias_noun": (source == ALIAS) & noun,
        "initials": (case == UPPER) & ~blind & (letters < 4) & (source == ALIAS),
        "shortened": source == SHORTENED,
        "plural": source == PLURAL,
        "plural_capitalised": (source == PLURAL) & (case == CAPITAL) & ~unsure,
        "nationality": is_adjective,
        "not_nationality": (np.bincount(span, is_adjective)[span] > 0) & ~is_adjective,
        # The entity. A word may be frequent because its entity is famous.
        "degree": degree,
        "hub": np.maximum(degree - 5, 0),
        "noun_degree": (degree - 3) * noun,
        "one_word_degree": (degree - 3) * (~noun & single & ~is_adjective),
        "familiar_degree": (degree - 3) * familiar * ~noun,
        "occupation": noun & words.ends_with(stop - 1, *_OCCUPATION_ENDINGS)[span],
        "role": noun & (kind == ROLE),
        "topic": noun & (kind == TOPIC),
        "other_noun": noun & ~is_subject,
        "raised_subject": raised & is_subject,
        "named_class": ~noun & ~single & is_class & (cases & (LOWER | TITLE) > 0),
        "one_word_person": ~noun & single & (kind == PERSON),
        "untitled_work": ~noun & (kind == WORK) & ~is_titled_work,
        "named_after": ~noun & (kind == WORK) & (np.bincount(span, (kind != WORK) & (kind != PAGE))[span] > 0),
        # Most names are of these, so an entity of unknown kind counts as one.
        "place_or_group": ~noun & np.isin(kind, [PLACE, GROUP, UNKNOWN]) & ~is_adjective,
        "page": kind == PAGE,
    }
