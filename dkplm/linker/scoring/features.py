"""Features of a name (how it is written, how ordinary its words are, what its entity is) and of its context."""

import numpy as np

from dkplm.core.ragged import ranges, starts_of
from dkplm.graph.store import Graph
from dkplm.linker.index.kinds import GROUP, LANGUAGE, PAGE, PERSON, PLACE, ROLE, TOPIC, UNKNOWN, WORK
from dkplm.linker.index.names import ALIAS, ANCHOR, LABEL, NATIONALITY, PLURAL, SHORTENED, VARIANT
from dkplm.linker.index.table import Index
from dkplm.linker.prose import APOSTROPHE, LANGUAGE_WORDS, PARTICLES, Passages
from dkplm.linker.words import CAPITAL, CASELESS, LETTER, LOWER, SYLLABLE, SYMBOL, TITLE, UPPER, Spans, count_in

Features = dict[str, np.ndarray]

FAMILIAR, EVERYDAY = 3, 3.5
"""The Zipf values of words that occur once and three times in a million."""
GENERIC = 50
"""A word that ends more labels than this, as "disease" does in a medical graph, seldom stands alone as a name."""


def forms(words: Passages, spans: Spans) -> np.ndarray:
    """A number that is equal for the spans whose `name_features` are."""
    form = spans.row << 16 | words.accents(spans.first, spans.stop)
    form = form << 5 | words.case(spans.first, spans.stop)
    return form << 2 | words.ignores_case[spans.first] << 1 | words.opens_sentence[spans.first]


def _zipf(index: Index, words: Passages, spans: Spans) -> np.ndarray:
    """How frequent each span's rarest word is or, where a script has no spaces, the span as a word."""
    sizes = spans.stop - spans.first
    rarest = np.minimum.reduceat(index.zipf_of(words.hash[ranges(spans.first, sizes)]), starts_of(sizes)[:-1])
    return np.where(words.kind[spans.first] == SYLLABLE, index.zipf_of(index.keys[spans.row]), rarest)


def name_features(
    graph: Graph, index: Index, words: Passages, spans: Spans, span: np.ndarray, sense: np.ndarray
) -> Features:
    """One row for each pair of a span and one of its name's senses. "noun" and "nationality" serve other features."""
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
    lower_uses, last_uses, personal_uses = (index.uses_of(words.hash[first]) * is_one)[:, span]

    entity, source = index.entity[sense], index.source[sense]
    kind, is_class, is_nationality = index.kind[entity], index.is_class[entity], source == NATIONALITY
    degree = np.log(graph.degrees(entity))

    case, cases = words.case(first, stop)[span], index.cases[sense]
    caseless = words.ignores_case[first][span] | (case == CASELESS)
    lower = (case == LOWER) & ~caseless
    # Whether the case shows nothing, as at the start of a sentence; and whether it adds a capital to a common noun.
    unsure = caseless | (words.opens_sentence[first][span] & (case == CAPITAL))
    raised = ~unsure & ~lower & (cases == LOWER)
    noun = lower | (unsure & (cases & LOWER > 0))
    # Where case cannot tell a common noun from a name, having instances does.
    noun |= ((case == CASELESS) | (index.language.item() == "de")) & single & is_class
    is_title = (case == TITLE) & ~caseless
    familiar_words = familiar * (~noun & ~single & (kind != PERSON) & ~(is_title & (kind == WORK)))
    is_subject = (kind == ROLE) | (kind == TOPIC)
    # A few aliases were chosen with care. Among a hundred thousand, some equal an ordinary word by accident.
    size = np.interp(np.log10(graph.num_aliases + 1), [3, 4.5], [0, 1])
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
        "raised": raised,
        "title": is_title,
        "acronym": (case == UPPER) & ~caseless & (cases & UPPER > 0),
        "not_acronym": (case == UPPER) & ~caseless & (cases & UPPER == 0) & (letters < 5),
        "lowered_acronym": (cases == UPPER) & (case != UPPER) & (letters < 5) & ~has_digit,
        "unsure_common": unsure & common & ~noun,
        # Ordinary words.
        "common": common,
        "everyday_alias": np.maximum(zipf - EVERYDAY, 0) * (single & (source != LABEL)) * size,
        "short_acronym": ((case == UPPER) & (letters < 4) & (source == ALIAS)) * size,
        "generic_word": np.maximum(np.maximum(lower_uses, last_uses) - np.log(GENERIC), 0),
        "familiar_noun": (np.maximum(zipf, 2) - FAMILIAR) * noun,
        "familiar_words": familiar_words,
        "ordinary_words": familiar_words * ~(is_title & (kind == UNKNOWN)),
        "rare_name": np.maximum(1 - zipf / FAMILIAR, 0) * (~noun & single),
        "lower_uses": lower_uses,
        "personal_word": personal_uses * (~noun & ~is_nationality),
        # Where the name comes from.
        "alias": (source == ALIAS) | (source == ANCHOR),
        "shortened": source == SHORTENED,
        "plural": source == PLURAL,
        "plural_capitalised": (source == PLURAL) & (case == CAPITAL) & ~unsure,
        "variant": source == VARIANT,
        "nationality": is_nationality,
        # The entity. A word may be frequent because its entity is famous.
        "degree": degree,
        "noun_degree": (degree - 3) * noun,
        "one_word_degree": (degree - 3) * (~noun & single & ~is_nationality),
        "familiar_degree": (degree - 3) * familiar * ~noun,
        "role": noun & (kind == ROLE),
        "topic": noun & (kind == TOPIC),
        "other_noun": noun & ~is_subject,
        "named_class": ~noun & is_class,
        "alias_words": (source == ALIAS) & ~single,
        "untitled_work": (kind == WORK) & ~is_title,
        "raised_subject": raised & is_subject,
        "named_after": ~noun & (kind == WORK) & (np.bincount(span, (kind != WORK) & (kind != PAGE))[span] > 0),
        # Most names are of these, so an entity of unknown kind counts as one.
        "place_or_group": ~noun & np.isin(kind, [PLACE, GROUP, UNKNOWN]) & ~is_nationality,
    }


def span_features(words: Passages, spans: Spans) -> Features:
    """One row a span. Most of these show that the span is part of a name that the graph lacks."""
    first, last = spans.first, spans.stop - 1
    proper, is_one = words.is_proper[first] | words.is_proper[last], first == last
    proper_before, proper_after = words.before(words.is_proper), words.after(words.is_proper)
    is_of = words.is_in(PARTICLES)
    return {
        "proper_before": proper & proper_before[first],
        "proper_after": proper & proper_after[last],
        "word_in_name": proper & is_one & (proper_before[first] | proper_after[last]),
        "name_of_before": proper & words.before(is_of & proper_before)[first],
        "hyphenated": words.after_hyphen[first] | words.after_hyphen[spans.stop],
    }


def sense_features(words: Passages, spans: Spans, kind: np.ndarray, name: Features, rows: np.ndarray) -> Features:
    """Whether the surroundings suit the kind of entity. One row a candidate, as in `spans`, `kind` and `rows`."""
    first, last = spans.first, spans.stop - 1
    noun, nationality = name["noun"][rows], name["nationality"][rows]
    is_content = (words.kind == LETTER) & ~words.is_function
    is_small = is_content & (words.word_case == LOWER)
    is_quote, is_stop = words.is_mark('"“”'), words.is_mark(",.")
    quoted = words.before(is_quote)[first] & words.after(is_quote | is_stop & words.after(is_quote))[last]
    # "French" is the language in "written in French" and "the French word", and the country in "a French composer".
    is_language_word = words.is_in(LANGUAGE_WORDS)
    qualifies = words.after(is_content & ~is_language_word)[last]
    proper = words.is_proper[first] | words.is_proper[last]
    proper_before, proper_after = words.before(words.is_proper)[first], words.after(words.is_proper)[last]
    return {
        "quoted": quoted & (kind != WORK),
        "quoted_other": quoted & (kind != WORK) & (kind != UNKNOWN),
        # What stands before a person's full name is a title, as in "Prime Minister Julia Gillard".
        "name_before": proper_before & proper & ~(name["title"][rows] & (kind == PERSON)),
        "begins_a_name": ~noun & proper_after & ((kind == PLACE) | (kind == GROUP)) & ~nationality,
        "role_before_name": (kind == ROLE) & proper_after,
        "nationality_of_noun": nationality & words.after(is_small & ~is_language_word)[last],
        "lone_language": (kind == LANGUAGE) & ~qualifies,
        "language_of_noun": (kind == LANGUAGE) & qualifies,
    }
