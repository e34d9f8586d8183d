"""Reads, from one forward pass, which facts the S-GNN chose for each mention."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dkplm.core.errors import DkplmError
from dkplm.core.ragged import ranges
from dkplm.graph import signed
from dkplm.graph.store import Graph
from dkplm.inference.explain.explanation import Explanation
from dkplm.inference.explain.facts import Choice, ExplainedMention, Fact, Group, MarkedSpan
from dkplm.inference.fill import count_blanks, read_with_blank
from dkplm.inference.loaded import LoadedModel
from dkplm.model.batch import Batch
from dkplm.model.sgnn import RelationScores
from dkplm.tasks.examples import Example
from dkplm.tasks.features.links import best_links
from dkplm.tasks.features.windows import frame
from dkplm.tasks.readers.records import Record
from dkplm.tasks.rows import Place, Span
from dkplm.tasks.task import Prediction
from dkplm.text.document import Mention
from dkplm_kernels import sgnn_weights

logger = logging.getLogger(__name__)

SHOWN_HOPS = 2
ROLES = {1: ("span",), 2: ("head", "tail")}
"""What a task's marked spans are called, by their number."""


@dataclass(frozen=True, kw_only=True)
class Pass:
    """The inputs and the results of one row's forward pass."""

    graph: Graph
    example: Example
    batch: Batch
    scores: tuple[RelationScores, ...]
    """For each S-GNN layer, lowest first."""
    prediction: Prediction | None
    marked: tuple[Span, ...]
    links: list[list[Mention]]
    """For each text, the links that the model read."""


def _example(loaded: LoadedModel, record: Record) -> tuple[Example, bool]:
    """The row as the model will read it, and whether that is as its task's input and not as plain text."""
    if loaded.config.task:
        task, featuriser = loaded.task_model.task, loaded.task_model.featuriser
        if task.lacks_spans(record):
            found = [(link.start, link.end) for link in loaded.read(record).texts[0].token_links().values()]
            if len(found) < task.marked_spans:
                logger.info("Too few mentions were found to predict from. Say which spans to classify, with --mark.")
                return _plain(loaded, record), False
            record = Record(record.raw | {"spans": found[: task.marked_spans]}, record.place)
        return featuriser([next(task.parse(record))]).items[0], True
    return _plain(loaded, record), False


def _plain(loaded: LoadedModel, record: Record) -> Example:
    """A model that was pre-trained on blanks reads a text's one [MASK] as `fill` does."""
    has_blank = "blank" in (loaded.config.objectives or ()) and count_blanks(record.text("text")) == 1
    example = read_with_blank(loaded, record)[0] if has_blank else loaded.read(record)
    piece, room = example.texts[0].piece(), loaded.config.max_tokens - 2
    example.windows = [frame(loaded.tokenizer, piece[:room])]
    example.windows[0].cut = len(piece) > room
    return example


@torch.no_grad()
def run(loaded: LoadedModel, record: Record) -> Pass:
    if loaded.graph is None or not loaded.config.subgraph_hops:
        raise DkplmError(
            f"{loaded.name}: has --knowledge {loaded.config.knowledge}, so it chooses no facts. "
            "Use a model with --knowledge attention."
        )
    example, predicts = _example(loaded, record)
    if len(example.windows) > 1 or example.windows[0].rest or example.windows[0].cut:
        raise record.place.error("is longer than the model reads at once. Explain a part of it.")
    inputs = {name: value.to(loaded.model.device) for name, value in loaded.collator(example.windows).items()}
    outputs: list[Any] = []
    with loaded.encoder.register_forward_hook(lambda _module, _inputs, output: outputs.append(output)):
        if predicts:
            [prediction] = loaded.task_model.predictions([example], loaded.model(**inputs).logits)
        else:
            loaded.encoder(inputs["batch"])
    marked = example.row.spans if predicts and loaded.task_model.task.marked_spans else ()
    links = [
        [*filter(None, best_links(text.links, marked)), *text.token_links(marked).values()] for text in example.texts
    ]
    return Pass(
        graph=loaded.graph,
        example=example,
        batch=inputs["batch"].to("cpu"),
        scores=tuple(RelationScores(table.cpu(), rows.cpu()) for table, rows in outputs[0].relation_scores),
        prediction=prediction if predicts else None,
        marked=marked,
        links=[sorted(set(of_text), key=lambda link: (link.start, link.end)) for of_text in links],
    )


def _quotas(sizes: np.ndarray, top: int) -> np.ndarray:
    """How many facts of each group to list, `top` in all. Groups take turns, so that none crowds out the rest."""
    if not top:
        return sizes
    limited = np.minimum(sizes, top)
    groups, turns = np.repeat(np.arange(len(sizes)), limited), ranges(np.zeros_like(limited), limited)
    return np.bincount(groups[np.argsort(turns, kind="stable")[:top]], minlength=len(sizes))


class _ChoiceReader:
    """Turns the edges of a pass's blocks into named facts, from the top layer down."""

    def __init__(self, done: Pass, top: int) -> None:
        self.graph, self.blocks, self.top = done.graph, done.batch.blocks[::-1][:SHOWN_HOPS], top
        self.asked = done.example.windows[0].asked or ()
        self.weights = [
            sgnn_weights(block.offsets, scores.rows, block.relation, scores.table).double().numpy()
            for block, scores in zip(self.blocks, done.scores[::-1], strict=False)
        ]

    def choice(self, segment: int, hop: int = 0) -> Choice:
        block, graph = self.blocks[hop], self.graph
        first, last = block.offsets[segment : segment + 2].tolist()
        # The first edge is the self edge, which is always listed.
        relations, group_of, sizes = np.unique(
            block.relation[first + 1 : last].numpy(), return_inverse=True, return_counts=True
        )
        order = np.argsort(-np.bincount(group_of, self.weights[hop][first + 1 : last]), kind="stable")
        quotas = _quotas(sizes[order], self.top)
        groups = [self._group(signed.SELF, np.array([first]), 1, hop)]
        for group, quota in zip(order[quotas > 0], quotas[quotas > 0], strict=True):
            groups.append(self._group(int(relations[group]), first + 1 + np.flatnonzero(group_of == group), quota, hop))

        entity = int(block.entity[first])
        neighbours = graph.neighbours[graph.offsets[entity] + 1 : graph.offsets[entity + 1]]
        withheld = int(np.count_nonzero(neighbours == sum(self.asked) - entity)) if entity in self.asked else 0
        return Choice(
            groups=sorted(groups, key=lambda group: -group.weight),
            unlisted=int(sizes.sum() - quotas.sum()),
            left_out=len(neighbours) - int(sizes.sum()) - withheld,
            withheld=withheld,
        )

    def _fact(self, edge: int, hop: int) -> Fact:
        entity, below = int(self.blocks[hop].entity[edge]), self.blocks[hop].previous_row
        return Fact(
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
    done = run(loaded, Record(dict(fields), Place("the input", "its text")))
    reader, roots = _ChoiceReader(done, top), done.batch.roots.tolist()
    mentions, shift = [], 0
    for document, text, links in zip(done.example.row.texts, done.example.texts, done.links, strict=True):
        mentions += [
            ExplainedMention(
                start=shift + link.start,
                end=shift + link.end,
                entity=link.entity,
                label=done.graph.entity_label(text.links[link]),
                score=link.score,
                choice=reader.choice(roots.index(text.links[link])),
            )
            for link in links
        ]
        shift += len(document.text) + 1
    joined = "\n".join(document.text for document in done.example.row.texts)
    marked = [
        MarkedSpan(role=role, start=start, end=end, text=joined[start:end])
        for role, (start, end) in zip(ROLES.get(len(done.marked), ()), done.marked, strict=True)
    ]
    verdict = None if done.prediction is None else loaded.task_model.task.verdict(done.prediction)
    return Explanation(text=joined, mentions=mentions, marked=marked, prediction=done.prediction, verdict=verdict)
