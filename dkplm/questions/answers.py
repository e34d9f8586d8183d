"""A question's answers with their chains of facts, or the reason that there are none."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import combinations, compress
from typing import Any

import numpy as np

from dkplm.core.errors import excerpt
from dkplm.core.rendering import printable
from dkplm.graph import signed
from dkplm.graph.walks import Walker
from dkplm.questions.meaning import CONDITIONS, REFUSALS
from dkplm.questions.reading import Name, Reading
from dkplm.questions.search import UNSUPPORTED, Found, Search

LEAST_CONFIDENCE = 1 / 3
LINK_POWER, LACKING = 0.125, 3.0
"""How much a doubtful link counts against an answer, and how much another reading whose facts are missing does."""
CEILING, FLATTENING = 0.98, 0.55
"""They calibrate the confidence of an answer, as some paths that the model doubts are right all the same."""
_DOUBTFUL_LINK = "It is not clear which entity the question names. Spell it as the graph does, or give its id."
_ALTERNATIVES = 'The question joins two names with "or", which is not supported. Ask about each.'
_OR = re.compile(r"\W*\bor\b\W*(\w+\W+)?", re.IGNORECASE)

Answer = dict[str, Any]
"""`answers`, `count`, `confidence`, `mentions` and `declined`."""


def declined(reason: str, mentions: Sequence[dict[str, Any]] = (), confidence: float = 0.0) -> Answer:
    return {"answers": [], "count": 0, "confidence": confidence, "mentions": list(mentions), "declined": reason}


def _calibrated(probability: float) -> float:
    return CEILING * float(min(probability, 1)) ** FLATTENING


def _mentions(walker: Walker, text: str, names: Sequence[Name | None]) -> list[dict[str, Any]]:
    mentions = []
    for start, end, _, (node, *_) in sorted(name for name in names if name and name.nodes):
        entity, label = walker.node_id(node), walker.node_label(node)
        mentions.append({"start": start, "end": end, "text": text[start:end], "entity": entity, "label": label})
    return mentions


def _unsupported(text: str, reading: Reading) -> str | None:
    """Why the question must be declined, however sure the model is."""
    if not reading.is_whole:
        # A condition that was not read could rule out any of the answers.
        return f"The question names more than {1 + CONDITIONS} things. Name fewer."
    pairs = combinations(sorted(filter(None, reading.names)), 2)
    return _ALTERNATIVES if any(_OR.fullmatch(text[one.end : other.start]) for one, other in pairs) else None


def _reason(search: Search, text: str) -> str:
    walker, topic = search.walker, search.reading.topic
    refusal = int(search.refusals.argmax())
    if topic is None:
        is_sure = refusal and search.refusals[refusal] > UNSUPPORTED / 2
        return list(REFUSALS.values())[refusal] if is_sure else "The question names no entity of the graph."
    unknown = ", ".join(excerpt(text[name.start : name.end]) for name in search.reading.conditions if not name.nodes)
    unmet = f"The graph has nothing named {unknown}." if unknown else "Nothing in the graph meets all the conditions."
    unmet = _unsupported(text, search.reading) or unmet
    reasons = {
        list(REFUSALS.values())[refusal]: search.refusals.sum(),
        unmet: search.unmet,
        "The question leads through too many facts. Add a condition, or ask for one step at a time.": search.unread,
        "The question could mean several things. Word it otherwise.": sum(found.mass for found in search.found),
    }
    path = max(search.missing, key=search.missing.__getitem__, default=())
    if names := [walker.relation(signed.relation_of(step)).names[0] for step in path if step != signed.SELF]:
        lacking = f"The graph has no fact that answers this: {' → '.join([walker.node_label(topic.nodes[0]), *names])}."
        reasons[lacking] = sum(search.missing.values())
    return max(reasons, key=reasons.__getitem__)


def _listed(walker: Walker, found: Found, top: int | None) -> list[dict[str, Any]]:
    """Those that most chains lead to come first, and then the better known. The topic itself comes last."""
    path, levels = found.path, found.levels

    @cache
    def chain(level: int, at: int) -> list[dict[str, str]]:
        node, parent, facts = int(levels[level].nodes[at]), int(levels[level].parents[at]), []
        if level:
            last = walker.fact(int(levels[level - 1].nodes[parent]), path[level - 1], node)
            facts = [*chain(level - 1, parent), last]
        return facts + [walker.fact(name.nodes[0], step, node) for name, step, at in found.conditions if at == level]

    nodes, _, chains = levels[-1]
    order = np.lexsort((-walker.degrees(nodes), -chains, nodes == levels[0].nodes[0]))[:top]
    return [
        {"entity": walker.node_id(nodes[at]), "label": walker.node_label(nodes[at]), "facts": chain(len(path), at)}
        for at in order.tolist()
    ]


def answer(
    walker: Walker,
    text: str,
    readings: Sequence[Reading],
    scores: Sequence[np.ndarray],
    hops: int,
    top: int | None = None,
) -> Answer:
    """`scores` are the head's for each reading. `top` limits the answers that are listed, and not their count."""
    scored = zip(readings, scores, strict=True)
    searches = [Search(walker, one, own, hops) for reading, own in scored for one in reading.namesakes()]
    options = [(search, *best) for search in searches if (best := search.best())]
    masses, confidence = [search.prior * search.total * support for search, _, support in options], 0.0
    if options:
        search, found, support = options[int(np.argmax(masses))]
        # Another reading may be the right one, and lack its facts.
        lacking = LACKING * sum(one.prior * sum(one.missing.values()) for one in searches if one is not search)
        confidence = _calibrated(support * search.prior**LINK_POWER * max(masses) / (max(masses) + lacking))
    if confidence < LEAST_CONFIDENCE:
        is_link = options and search is searches[0] and _calibrated(support) >= LEAST_CONFIDENCE
        reason = _DOUBTFUL_LINK if is_link else _reason(searches[0], text)
        return declined(reason, _mentions(walker, text, readings[0].names), confidence)
    if unsupported := _unsupported(text, search.reading):
        return declined(unsupported, _mentions(walker, text, search.reading.names))
    # Where another entity of the same name has other answers, the question may have meant that one.
    nodes = found.levels[-1].nodes
    agrees = [other is found or np.array_equal(other.levels[-1].nodes, nodes) for _, other, _ in options]
    return {
        "answers": _listed(walker, found, top),
        "count": len(nodes),
        "confidence": confidence * float(sum(compress(masses, agrees)) / sum(masses)) ** FLATTENING,
        "mentions": _mentions(walker, text, [search.reading.topic, *(name for name, _, _ in found.conditions)]),
        "declined": None,
    }


def describe(result: Answer, most: int = 20) -> str:
    """For a terminal."""
    if result["declined"]:
        return printable(f"No answer. {result['declined']}")
    lines = [f"{result['count']:,} answer{'s' * (result['count'] != 1)}, with confidence {result['confidence']:.0%}:"]
    for one in result["answers"][:most]:
        facts = "; ".join("{head_label} → {relation_label} → {tail_label}".format(**fact) for fact in one["facts"])
        lines.append(printable(f"  {one['label']}, from: {facts}"))
    more = result["count"] - (len(lines) - 1)
    return "\n".join(lines + [f"  and {more:,} more"] * (more > 0))
