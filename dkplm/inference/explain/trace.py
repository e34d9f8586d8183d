"""Reads which facts the S-GNN chose for each mention."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from dkplm.core.errors import DkplmError
from dkplm.core.ragged import ranges
from dkplm.data.records import Place, Record
from dkplm.graph import signed
from dkplm.inference.explain.explanation import Choice, ExplainedMention, Explanation, Group, MarkedSpan, Neighbour
from dkplm.inference.pointing import MASK, read_with_blank
from dkplm.tasks.features.links import best_links
from dkplm.tasks.features.windows import EncodedRow
from dkplm.tasks.loaded_model import LoadedModel

logger = logging.getLogger(__name__)

SHOWN_HOPS = 2


def _for_task(loaded: LoadedModel, record: Record) -> EncodedRow | None:
    """Where the task needs spans and the record marks none, the first mentions are taken."""
    if loaded.task.lacks_spans(record):
        [plain] = loaded.encode_plain([record])
        needed, links = len(loaded.task.head.marks), plain.texts[0].token_links().values()
        if len(links) < needed:
            logger.info("Too few mentions were found to predict from. Say which spans to classify, with --mark.")
            return None
        record = Record(record.raw | {"spans": [(link.start, link.end) for link in links][:needed]}, record.place)
    return loaded.encode([next(loaded.task.parse(record))])[0]


def _plain(loaded: LoadedModel, record: Record) -> EncodedRow:
    """A model that was pre-trained on blanks or questions reads a text's one [MASK] as its mask token."""
    has_blank = {"blank", "ask"} & {*(loaded.config.objectives or ())} and len(MASK.findall(record.text("text"))) == 1
    return read_with_blank(loaded, record)[0] if has_blank else next(loaded.encode_plain([record]))


def _quotas(sizes: np.ndarray, top: int) -> np.ndarray:
    """How many facts of each group to list, `top` in all. Groups take turns, so that none crowds out the rest."""
    if not top:
        return sizes
    limited = np.minimum(sizes, top)
    groups, turns = np.repeat(np.arange(len(sizes)), limited), ranges(np.zeros_like(limited), limited)
    return np.bincount(groups[np.argsort(turns, kind="stable")[:top]], minlength=len(sizes))


class Trace:
    """One row as the model read it, and what the S-GNN made of it. `top` limits the facts that a choice lists."""

    def __init__(self, loaded: LoadedModel, record: Record, top: int = 0) -> None:
        self.graph, self.top, hops = loaded.graph_of_facts(), top, loaded.config.subgraph_hops
        for_task = _for_task(loaded, record) if loaded.config.task and loaded.task.head.gives != "path" else None
        self.item = item = for_task or _plain(loaded, record)
        if len(item.windows) > 1 or item.windows[0].rest or item.is_cut:
            raise record.place.error("is longer than the model reads at once. Explain a part of it.")
        inputs = loaded.collator.inputs(item.windows) if for_task else {"batch": loaded.collator.batch(item.windows)}
        self.roots: list[int] = inputs["batch"].roots.tolist()
        self.scores, *outputs = (output.astype(np.float64) for output in loaded.network.run("attention", inputs))
        # `scores` is [roots, signed relations]. The blocks and their edges' weights go from the top layer down.
        self.blocks, self.weights, logits = inputs["batch"].blocks[::-1], outputs[:hops], outputs[hops:]
        # An export gives no logits here. It predicts with another graph, which may be in int8.
        self.prediction = loaded.predictions([item], loaded.linker, *logits)[0] if for_task else None

    def choice(self, segment: int, hop: int = 0) -> Choice:
        """A root's segment is its place among `roots`."""
        block, graph, asked = self.blocks[hop], self.graph, self.item.windows[0].asked
        first, last = block.offsets[segment : segment + 2].tolist()
        # The first edge is the self edge, which is always listed.
        others = slice(first + 1, last)
        relations, group_of, sizes = np.unique(block.relation[others], return_inverse=True, return_counts=True)
        order = np.argsort(-np.bincount(group_of, self.weights[hop][others]), kind="stable")
        quotas = _quotas(sizes[order], self.top)
        groups = [self._group(signed.SELF, np.array([first]), 1, hop)]
        for group, quota in zip(order[quotas > 0], quotas[quotas > 0], strict=True):
            groups.append(self._group(int(relations[group]), first + 1 + np.flatnonzero(group_of == group), quota, hop))

        entity = int(block.entity[first])
        facts = int(graph.offsets[entity + 1] - graph.offsets[entity]) - 1
        withheld = len(graph.relations_between(*asked)) if entity in asked else 0
        return Choice(
            groups=sorted(groups, key=lambda group: -group.weight),
            unlisted=int(sizes.sum() - quotas.sum()),
            left_out=facts - int(sizes.sum()) - withheld,
            withheld=withheld,
        )

    def _fact(self, edge: int, hop: int) -> Neighbour:
        entity, below = int(self.blocks[hop].entity[edge]), self.blocks[hop].previous_row
        return Neighbour(
            entity=self.graph.entity_id(entity),
            label=self.graph.entity_label(entity),
            weight=float(self.weights[hop][edge]),
            onward=None if below is None or hop + 1 == SHOWN_HOPS else self.choice(int(below[edge]), hop + 1),
        )

    def _group(self, row: int, edges: np.ndarray, listed: int, hop: int) -> Group:
        relation, is_self = signed.relation_of(row), row == signed.SELF
        return Group(
            relation=None if is_self else self.graph.relation_id(relation),
            label="" if is_self else self.graph.relation_label(relation),
            direction="self" if is_self else "outgoing" if signed.is_outgoing(row) else "incoming",
            weight=float(self.weights[hop][edges].sum()),
            facts=[self._fact(edge, hop) for edge in edges[:listed].tolist()],
            unlisted=len(edges[listed:]),
        )


def explain(loaded: LoadedModel, fields: Mapping[str, Any], top: int) -> Explanation:
    """Lists up to `top` facts for each entity, or all for 0, and counts the rest."""
    if top < 0:
        raise DkplmError(f"--top is {top}. Give a number of facts, or 0 for all.")
    trace = Trace(loaded, Record(dict(fields), Place("the input", "its text")), top)
    item, prediction, marked = trace.item, trace.prediction, []
    joined = "\n".join(document.text for document in item.row.texts)
    if prediction is not None:
        roles = zip(loaded.task.head.marks, item.row.spans, strict=False)
        marked = [MarkedSpan(role=role, start=start, end=end, text=joined[start:end]) for role, (start, end) in roles]
    mentions, shift, spans = [], 0, [(span.start, span.end) for span in marked]
    for document, text in zip(item.row.texts, item.texts, strict=True):
        read = {*filter(None, best_links(text.links, spans)), *text.token_links(spans).values()}
        mentions += [
            ExplainedMention(
                start=shift + link.start,
                end=shift + link.end,
                entity=link.entity,
                label=trace.graph.entity_label(text.links[link]),
                score=link.score,
                choice=trace.choice(trace.roots.index(text.links[link])),
            )
            for link in sorted(read, key=lambda link: (link.start, link.end))
        ]
        shift += len(document.text) + 1
    verdict = None if prediction is None else loaded.task.verdict(prediction)
    return Explanation(text=joined, mentions=mentions, marked=marked, prediction=prediction, verdict=verdict)
