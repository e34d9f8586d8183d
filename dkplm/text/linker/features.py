"""The evidence that a span names an entity: from the name itself, and from the words around it."""

import numpy as np

from dkplm.graph.arrays import ranges
from dkplm.graph.store import Graph
from dkplm.text.linker.characters import LETTER, SYLLABLE, SYMBOL
from dkplm.text.linker.index import Index
from dkplm.text.linker.lexicon import CALENDAR_WORDS, COMMON_WORDS, FUNCTION_WORDS, listed
from dkplm.text.linker.names import ADJECTIVE, ALIAS, ANCHOR, PLURAL, SHORTENED
from dkplm.text.linker.phrases import Spans, distinct, look_up
from dkplm.text.linker.words import CAPITAL, CASELESS, LOWER, TITLE, UPPER, Words, count_in, extend

Features = dict[str, np.ndarray]

_OCCUPATION_ENDINGS = ("er", "or", "ist", "ian", "ant")
_BEFORE_SENTENCE = np.array([ord(mark) for mark in '.!?:"“«•*>|。'])


class Passages(Words):
    """Words, with what each says about names."""

    def __init__(self, texts: list[str]) -> None:
        super().__init__(texts)
        each = np.arange(len(self))
        self.word_case = self.case(each, each + 1)
        self.letters = self.tally(each, each + 1)[2]
        capitals, smalls = (
            count_in(flags, self.bounds[:-1], self.bounds[1:])
            for flags in (self.word_case & (CAPITAL | UPPER) > 0, self.word_case & (CAPITAL | LOWER) > 0)
        )
        is_shouted = (smalls == 0) & (capitals > np.maximum(1, np.diff(self.bounds) / 3))
        self.is_blind = ((capitals == 0) | is_shouted)[self.text]
        """The word's passage is all in one case, so case says nothing."""
        self.opens_sentence = self.opens_line[:-1] | np.roll(np.isin(self.initial, _BEFORE_SENTENCE), 1)
        hashes, back = np.unique(self.hash, return_inverse=True)
        is_acronym = (self.word_case == UPPER) & ~self.is_blind
        self.is_function = listed(hashes, FUNCTION_WORDS)[back] & ~is_acronym
        self.is_common = listed(hashes, COMMON_WORDS)[back] & ~is_acronym
        self.is_number = (self.kind == LETTER) & (self.initial >= ord("0")) & (self.initial <= ord("9"))
        beside_number = self.before(self.is_number) | self.after(self.is_number)
        self.is_calendar = listed(hashes, CALENDAR_WORDS)[back] & (~is_acronym | beside_number)
        is_plain = self.is_calendar | (self.is_function & (self.letters < 3))
        is_plain |= self.opens_sentence & (self.is_common | self.is_function)
        self.is_proper = (self.word_case & (CAPITAL | UPPER) > 0) & ~self.is_blind & ~is_plain
        self.in_passage = extend(self.hash, self.text.astype(np.uint64))
        """Equal for the occurrences of one word in one passage."""

    def before(self, flags: np.ndarray) -> np.ndarray:
        """Whether the word before each, on its line, has the flag."""
        return np.roll(flags, 1) & ~self.opens_line[:-1]

    def after(self, flags: np.ndarray) -> np.ndarray:
        return np.roll(flags, -1) & ~self.opens_line[1:]

    def elsewhere(self, flags: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Whether each of these words occurs with the flag in its passage."""
        return look_up(distinct(self.in_passage[flags]), self.in_passage[words]) >= 0


def forms(words: Passages, spans: Spans) -> np.ndarray:
    """A number that is equal for the spans whose `name_features` are."""
    form = spans.row << 16 | words.accents(spans.first, spans.stop)
    form = form << 5 | words.case(spans.first, spans.stop)
    form = form << 1 | words.ends_with(spans.stop - 1, *_OCCUPATION_ENDINGS)
    return form << 2 | words.is_blind[spans.first] << 1 | words.opens_sentence[spans.first]


def is_void(words: Passages, spans: Spans) -> np.ndarray:
    """Spans that are no names whatever the graph says: function words, dates, short numbers and single letters."""
    first, stop = spans.first, spans.stop
    says_little = words.is_function | words.is_calendar | (words.kind == SYMBOL)
    says_little |= words.is_number & (words.letters == 0)
    # "The Who" and "Take That" are names where their capitals show it.
    is_title = count_in(words.is_function & (words.word_case == CAPITAL) & ~words.opens_sentence, first + 1, stop) > 0
    is_title |= count_in(words.initial == ord("."), first, stop - 1) > 1  # as "will.i.am" is by its dots
    is_date = count_in(words.is_calendar, first, stop) > 0
    is_code = (count_in(words.is_number * words.width, first, stop) > 4) & ~is_date
    is_letter = (stop - first == 1) & (words.width[first] == 1) & (words.word_case[first] != CASELESS)
    # In "the Hague" and "The following", the article is the sentence's. The name is looked up without it too.
    has_article = listed(words.hash[first], "the") & ~words.is_blind[first]
    has_article &= (words.word_case[first] == LOWER) | (words.case(first, stop) == CAPITAL)
    return ((count_in(~says_little, first, stop) == 0) & ~is_title & ~is_code) | is_letter | has_article


def word_uses(index: Index, hashes: np.ndarray) -> np.ndarray:
    """The rows of `Index.uses` for some words, as three columns of logarithms."""
    rows = look_up(index.words, hashes)
    uses = np.zeros((len(rows), 3))
    uses[rows >= 0] = index.uses[rows[rows >= 0]]
    return np.log1p(uses).T


def name_features(
    graph: Graph, index: Index, words: Passages, spans: Spans, span: np.ndarray, sense: np.ndarray
) -> Features:
    """One row for each pair of a span and one of its name's senses."""
    first, stop = spans.first, spans.stop
    is_syllable = words.kind == SYLLABLE
    # Where a script has no spaces, about five letters make a word.
    size = count_in(np.where(is_syllable, words.letters, 5 * (words.kind != SYMBOL)), first, stop)
    is_one = stop - first == 1
    lower_uses, inner_uses, _ = (word_uses(index, words.hash[first]) * is_one)[:, span]
    single, letters = (size < 9)[span], words.tally(first, stop)[2][span].astype(float)
    sizes = stop - first
    each_use = np.log1p(np.expm1(word_uses(index, words.hash[ranges(first, sizes)])).sum(axis=0))
    rarest_word = np.minimum.reduceat(each_use, np.cumsum(sizes) - sizes)[span]
    common = (is_one & words.is_common[first])[span]

    case, cases = words.case(first, stop)[span], index.cases[sense]
    blind = words.is_blind[first][span] | (case == CASELESS)
    unsure = blind | (words.opens_sentence[first][span] & (case == CAPITAL))
    lower = (case == LOWER) & ~blind
    noun = lower | (unsure & (cases & LOWER > 0))
    occupation = noun & words.ends_with(stop - 1, *_OCCUPATION_ENDINGS)[span]
    has_digit = count_in((words.kind == LETTER) & (words.width > words.letters), first, stop)[span] > 0
    lowered = lower & (cases & LOWER == 0)
    entity, source = index.entity[sense], index.source[sense]
    degree = np.log(graph.offsets[entity + 1] - graph.offsets[entity])
    is_adjective = source == ADJECTIVE
    return {
        "bias": np.ones(len(span)),
        "several_words": ~single,
        "length": np.log(np.clip(letters, 1, 30) / 8),
        "tiny": letters < 3,
        "one_syllable": (is_one & is_syllable[first])[span],
        "common": common,
        "rarest_word": (rarest_word - 2) * ~single,
        "noun": noun,
        "noun_phrase": noun & ~single,
        "lowered": lowered,
        "lowered_common": lowered & common,
        "lost_capitals": (cases == TITLE) & (case & (LOWER | CAPITAL) > 0) & ~blind,
        "title_case": (case == TITLE) & (cases & TITLE > 0),
        "raised": ~unsure & ~lower & (cases == LOWER),
        "acronym": (case == UPPER) & ~blind & (cases & UPPER > 0),
        "not_acronym": (case == UPPER) & ~blind & (cases & UPPER == 0) & (letters < 5),
        "lowered_acronym": (cases == UPPER) & (case != UPPER) & (letters < 5) & ~has_digit,
        "unsure": unsure & single,
        "unsure_common": unsure & common & ~noun,
        "other_accents": words.accents(first, stop)[span] & index.accents[sense] == 0,
        "alias": (source == ALIAS) | (source == ANCHOR),
        "shortened": source == SHORTENED,
        "plural": source == PLURAL,
        "plural_capitalised": (source == PLURAL) & (case == CAPITAL) & ~unsure,
        "nationality": is_adjective,
        "not_nationality": (np.bincount(span, is_adjective)[span] > 0) & ~is_adjective,
        "degree": degree,
        "hub": np.maximum(degree - 5, 0),
        "class": index.is_class[entity] & (cases & LOWER > 0) & ~occupation,
        "occupation": occupation,
        "senses": np.log(np.bincount(span)[span]),
        "lower_uses": lower_uses,
        "inner_uses": inner_uses,
    }


def stands_alone(words: Passages, spans: Spans) -> np.ndarray:
    """Whether a span is used as "French" is in "written in French.", and not as in "a French composer"."""
    is_content = (words.kind == LETTER) & ~words.is_function & ~listed(words.hash, "language languages speaking")
    return ~words.after(is_content)[spans.stop - 1]


def context_features(words: Passages, spans: Spans) -> Features:
    """One row a span. Most say that it is only a part of some longer name, which the graph lacks."""
    first, last = spans.first, spans.stop - 1
    proper, is_one = words.is_proper[first] | words.is_proper[last], first == last
    proper_before, proper_after = words.before(words.is_proper), words.after(words.is_proper)
    is_given = words.is_proper & ~words.is_common & ~words.is_function
    is_of = listed(words.hash, "of de von van")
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
