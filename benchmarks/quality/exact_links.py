"""Scoring links by exact span and id against any linked corpus, and the plain dictionary that is the baseline."""

import re
from collections.abc import Sequence

from dkplm.graph.store import Graph
from dkplm.text.document import Document, Mention

_TOKEN = re.compile(r"\w+|[^\w\s]")
_MAX_TOKENS = 12


def dictionary_links(graph: Graph, texts: Sequence[str]) -> list[list[Mention]]:
    """The longest name of four or more characters at each place, ignoring case.

    The commonness prior chooses between namesakes: the entity with the most edges wins.
    """
    by_degree = sorted(graph.names(), key=lambda name: graph.offsets[name[1] + 1] - graph.offsets[name[1]])
    rows = {name.lower(): row for name, row, _ in by_degree if len(name) > 3}
    linked: list[list[Mention]] = []
    for text in texts:
        tokens, mentions = [token.span() for token in _TOKEN.finditer(text)], list[Mention]()
        for at, (start, _) in enumerate(tokens):
            if not mentions or mentions[-1].end <= start:
                ends = [end for _, end in tokens[at : at + _MAX_TOKENS] if text[start:end].lower() in rows]
                if ends:
                    mentions.append(Mention(start, ends[-1], graph.entity_id(rows[text[start : ends[-1]].lower()])))
        linked.append(mentions)
    return linked


def exact_scores(documents: Sequence[Document], linked: Sequence[Sequence[Mention]]) -> dict[str, float]:
    """Every id of every annotated span is asked for, whether or not the graph has it."""
    gold = {(at, m.start, m.end, m.entity) for at, document in enumerate(documents) for m in document.mentions or ()}
    found = {(at, m.start, m.end, m.entity) for at, mentions in enumerate(linked) for m in mentions}
    right = len(gold & found)
    return {
        "Precision": right / max(len(found), 1),
        "Recall": right / len(gold),
        "F1": 2 * right / (len(gold) + len(found)),
    }
