"""Finding the ids that the index leaves out because running text holds them by chance: "300", "K-9" or "Q7186"."""

from collections.abc import Sequence

import numpy as np

from dkplm.graph.store import Graph
from dkplm.linker.matching.phrases import Spans
from dkplm.linker.matching.words import LETTER, Words, count_in

MAX_WORDS = 8


def ids_are_names(graph: Graph, rows: np.ndarray) -> np.ndarray:
    """In a graph whose entities mostly have labels, an id such as "7" or "B" is only a key."""
    offsets = graph.labels.offsets
    return (offsets[rows] == offsets[rows + 1]) & (2 * graph.num_labels < graph.num_entities)


def find_ids(graph: Graph, texts: Sequence[str], words: Words) -> Spans:
    """The spans with a digit, or with no two letters together, that spell an id. Their `row` is the entity's."""
    each = np.arange(len(words))
    letters = words.tally(each, each + 1)[2]
    is_alphanumeric = (words.kind == LETTER) & (words.width > letters)
    if not (is_alphanumeric | (letters < 2)).any():
        return Spans(each[:0], each[:0], each[:0])
    first = np.repeat(each, MAX_WORDS)
    stop = first + 1 + np.arange(len(first)) % MAX_WORDS
    first, stop = (ends[stop <= words.bounds[words.text[first] + 1]] for ends in (first, stop))
    has_digit = count_in(is_alphanumeric, first, stop) > 0
    first, stop = (ends[has_digit | (count_in(letters > 1, first, stop) == 0)] for ends in (first, stop))
    places = zip(words.text[first].tolist(), words.start[first].tolist(), words.end[stop - 1].tolist(), strict=True)
    typed = [texts[text][start:end] for text, start, end in places]
    cased = [form for text in typed for form in (text, text.upper(), text.lower(), text.title())]
    rows = graph.find([form for text in cased for form in (text, text.replace(" ", "_"))]).reshape(-1, 8)
    span, form = np.nonzero(rows >= 0)
    spans = Spans(first[span], stop[span], rows[span, form])
    is_code = (words.tally(spans.first, spans.stop)[2] > 0) & (count_in(words.width, spans.first, spans.stop) > 1)
    once = np.unique(span << 32 | spans.row, return_index=True)[1]
    return spans[once[(is_code | ids_are_names(graph, spans.row))[once]]]
