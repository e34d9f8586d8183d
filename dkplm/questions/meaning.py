"""What a question means: a form, a step for each hop from its topic, and a step from each further entity.

A further entity is a condition, as 1994 is in "Tom Hanks films of 1994". Its step leads to the nodes that meet it, and
the self edge says that it is no condition. A form is a reason to decline, or else the number of hops.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

REFUSALS = {
    "unknown": "The question does not ask for anything that the model was taught from the graph.",
    "ranking": "The question asks for a ranking, which is not supported.",
    "comparing": "The question asks for a comparison, which is not supported.",
    "negating": "The question is negated, which is not supported.",
    "yes or no": "The question asks for yes or no, which is not supported. Ask for the fact itself.",
    "arithmetic": "The question asks for a total or an average, which is not supported.",
}
DEFAULT_HOPS = 3
CONDITIONS = 3
"""The most entities of a question, beside its topic, that are read."""
UNKNOWN = -1
"""In a meaning, a part that is not trained on."""
NO_MEANING = 1e4
"""The cost of a row that only pads a question's meanings."""


def meaning_of(hops: int, path: Sequence[int] = (), conditions: Sequence[int] = (), refusal: str = "") -> np.ndarray:
    """[1 + hops + CONDITIONS]: the form, the path's steps, and the conditions' steps."""
    meaning = np.full(1 + hops + CONDITIONS, UNKNOWN)
    if refusal or path:
        meaning[0] = list(REFUSALS).index(refusal) if refusal else len(REFUSALS) + len(path) - 1
    meaning[1 : 1 + len(path)] = path
    meaning[1 + hops : 1 + hops + len(conditions)] = conditions
    return meaning


def readouts_of(topic: int, conditions: Sequence[int], tokens: range) -> np.ndarray:
    """What the head reads of a question: its topic's token, each condition's, and then all its tokens.

    The first of those stands in for a topic or a condition that is absent.
    """
    return np.array([topic, *conditions, *[tokens.start] * (CONDITIONS - len(conditions)), *tokens])


def split_scores(scores: Any, hops: int) -> tuple[Any, Any]:
    """The head's log-probabilities [..., all] -> [..., forms] and [..., hops + CONDITIONS, steps]."""
    forms = len(REFUSALS) + hops
    steps = (scores.shape[-1] - forms) // (hops + CONDITIONS)
    return scores[..., :forms], scores[..., forms:].reshape(*scores.shape[:-1], hops + CONDITIONS, steps)
