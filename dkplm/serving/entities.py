"""Finds a graph's entities and values by any part of a name, so that a person can choose one."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from dkplm.graph.walks import Walker
from dkplm.linker import Linker
from dkplm.text.document import whole_characters

MOST_ENTITIES, MOST_FACTS = 20, 3


def search(linker: Linker, name: str) -> list[dict[str, Any]]:
    """Whole names come first, then those that start so, then the better known. A few facts tell namesakes apart."""
    graph, walker, name = linker.graph, Walker(linker.graph), whole_characters(" ".join(name.split()))
    if not name:
        return []
    # The linker also knows a whole name without its accents, its article or its punctuation.
    [links] = linker.link_questions([name])
    whole = np.array([row for link in links if link.end - link.start == len(name) for row in link.rows], np.int64)
    found, ranks = [whole], [np.zeros(len(whole))]
    for strings, owners, first in (
        (graph.labels, None, 0),
        (graph.entity_ids, None, 0),
        (graph.aliases, graph.alias_entities, 0),
        (graph.titles, graph.title_entities, 0),
        (graph.values.texts, None, graph.num_entities),
    ):
        texts = strings.arrow()
        at = pc.indices_nonzero(pc.match_substring(texts, name, ignore_case=True)).to_numpy().astype(np.int64)
        starts = pc.starts_with(texts := texts.take(at), name, ignore_case=True).to_numpy(zero_copy_only=False)
        found.append(first + at if owners is None else owners[at])
        ranks.append(np.where(starts, pc.utf8_length(texts).to_numpy() > len(name), 2))
    nodes = np.concatenate(found)
    nodes = nodes[np.lexsort((-walker.degrees(nodes), np.concatenate(ranks)))]
    best = np.sort(np.unique(nodes, return_index=True)[1])[:MOST_ENTITIES]
    return [_described(walker, node) for node in nodes[best].tolist()]


def _described(walker: Walker, node: int) -> dict[str, Any]:
    _, steps, ends = walker.edges(np.array([node]), MOST_FACTS)
    facts = [
        walker.fact(node, step, end) for step, end in zip(steps[:MOST_FACTS].tolist(), ends.tolist(), strict=False)
    ]
    return {"entity": walker.node_id(node), "label": walker.node_label(node), "facts": facts}
