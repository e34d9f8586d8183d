"""The evidence in the words beside a span. Most of it says that the span is a part of a name that the graph lacks."""

import numpy as np

from dkplm.text.linker import lexicon
from dkplm.text.linker.characters import LETTER
from dkplm.text.linker.kinds import GROUP, LANGUAGE, PERSON, PLACE, ROLE, WORK
from dkplm.text.linker.name_evidence import Features
from dkplm.text.linker.phrases import Spans
from dkplm.text.linker.prose import Passages
from dkplm.text.linker.words import LOWER


def span_features(words: Passages, spans: Spans) -> Features:
    """One row a span."""
    first, last = spans.first, spans.stop - 1
    proper, is_one = words.is_proper[first] | words.is_proper[last], first == last
    proper_before, proper_after = words.before(words.is_proper), words.after(words.is_proper)
    is_given = words.is_proper & ~words.is_common & ~words.is_function
    is_of = words.is_in(lexicon.PARTICLES)
    return {
        "proper_before": proper & proper_before[first],
        "proper_after": proper & proper_after[last],
        "word_in_name": proper & is_one & (proper_before[first] | proper_after[last]),
        "name_of_before": proper & words.before(is_of & proper_before)[first],
        "of_name_after": proper & words.after(is_of & proper_after)[last],
        "number_beside": words.before(words.is_number)[first] | words.after(words.is_number)[last],
        "hyphenated": words.after_hyphen[first] | words.after_hyphen[spans.stop],
        "surname": is_one & proper & words.elsewhere(words.before(is_given) & words.is_proper & ~proper_after, first),
    }


def sense_features(words: Passages, spans: Spans, kind: np.ndarray, name: Features, rows: np.ndarray) -> Features:
    """Whether the surroundings suit the kind of entity. One row a candidate, as in `spans`, `kind` and `rows`."""
    first, last = spans.first, spans.stop - 1
    noun, nationality = name["noun"][rows], name["nationality"][rows]
    is_content = (words.kind == LETTER) & ~words.is_function
    is_small = is_content & (words.word_case == LOWER)
    is_quote = words.initial == ord('"')
    is_quote |= (words.initial == ord("“")) | (words.initial == ord("”"))
    is_comma = words.initial == ord(",")
    is_stop = is_comma | (words.initial == ord("."))
    quoted = words.before(is_quote)[first] & words.after(is_quote | is_stop & words.after(is_quote))[last]
    # "French" is the language in "written in French" and "the French word", and the country in "a French composer".
    is_speech = words.is_in(lexicon.SPEECH_WORDS)
    qualifies = words.after(is_content & ~is_speech)[last]
    before_proper = words.after(words.is_proper)
    proper_after = before_proper[last]
    is_listed = words.before(is_comma & words.before(words.is_proper))[first]
    is_listed |= words.after(is_comma & before_proper)[last]
    # "President" or "Dr" may stand before a person's name, but a capital before any other name is a part of it.
    proper_before = words.before(words.is_proper & ~words.opens_sentence)[first]
    return {
        "quoted": quoted & (kind != WORK),
        "qualified": ~noun & words.opens_line[first] & words.after(words.initial == ord("("))[last],
        "listed_place": (kind == PLACE) & ~noun & ~nationality & is_listed,
        "ends_a_name": ~noun & proper_before & (kind != PERSON),
        "begins_a_name": ~noun & proper_after & ((kind == PLACE) | (kind == GROUP)) & ~nationality,
        "role_before_name": (kind == ROLE) & proper_after,
        "ends_a_phrase": noun & words.before(is_small)[first],
        "nationality_of_noun": nationality & words.after(is_small & ~is_speech)[last],
        "lone_nationality": nationality & ~qualifies & ~words.before(words.is_in(lexicon.ARTICLE))[first],
        "lone_not_nationality": name["not_nationality"][rows] & ~qualifies,
        "language_of_noun": (kind == LANGUAGE) & qualifies,
    }
