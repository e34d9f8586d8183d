"""Reads, from one forward pass, which facts the S-GNN chose for each mention."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from dkplm.core.errors import DkplmError
from dkplm.explain.explanation import Explanation
from dkplm.explain.facts import Choice, Direction, ExplainedMention, Fact, Group
from dkplm.graph import signed
from dkplm.graph.store import Graph
from dkplm.inference.fill import count_blanks, read_with_blank
from dkplm.inference.loaded import LoadedModel
from dkplm.model.batch import Batch
from dkplm.model.sgnn import RelationScores
from dkplm.tasks.examples import Example
from dkplm.tasks.features.links import best_links
from dkplm.tasks.features.windows import frame
from dkplm.tasks.readers.records import Place, Record
from dkplm.tasks.task import Prediction
from dkplm.text.document import Mention
from dkplm_kernels import sgnn_weights

SHOWN_HOPS = 2


@dataclass(frozen=True, kw_only=True)
class Pass:
    """One row's way through the model."""

    graph: Graph
    example: Example
    batch: Batch
    scores: tuple[RelationScores, ...]
    """For each S-GNN layer, lowest first."""
    prediction: Prediction | None
    links: list[list[Mention]]
    """For each text, the links that the model read."""


def _example(loaded: LoadedModel, record: Record) -> tuple[Example, bool]:
    """The row as the model's task would read it and True, or as plain text and False."""
    if loaded.config.task:
        task, featuriser = loaded.task_model.task, loaded.task_model.featuriser
        if task.marked_spans and not record.find("spans", "start", "ents", "h", "subj_start"):
            found = [(link.start, link.end) for link in loaded.read(record).texts[0].token_links().values()]
            if len(found) < task.marked_spans:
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
    if len(example.windows) > 1 or example.windows[0].cut:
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
        links=[sorted(set(of_text), key=lambda link: (link.start, link.end)) for of_text in links],
    )


class _Chooser:
    """Names the edges of a pass's blocks, from the top layer down."""

    def __init__(self, done: Pass) -> None:
        self.graph, self.blocks = done.graph, done.batch.blocks[::-1][:SHOWN_HOPS]
        self.weights = [
            sgnn_weights(block.offsets, scores.rows, block.relation, scores.table).tolist()
            for block, scores in zip(self.blocks, done.scores[::-1], strict=False)
        ]

    def choice(self, segment: int, hop: int = 0) -> Choice:
        block, graph = self.blocks[hop], self.graph
        first, last = block.offsets[segment : segment + 2].tolist()
        by_relation = defaultdict(list)
        for edge in range(first, last):
            entity, below = int(block.entity[edge]), block.previous_row
            onward = None if below is None or hop + 1 == SHOWN_HOPS else self.choice(int(below[edge]), hop + 1)
            by_relation[int(block.relation[edge])].append(
                Fact(
                    entity=graph.entity_id(entity),
                    label=graph.entity_label(entity),
                    weight=self.weights[hop][edge],
                    onward=onward,
                )
            )
        groups = [self._group(row, facts) for row, facts in by_relation.items()]
        itself = int(block.entity[first])
        edges = int(graph.offsets[itself + 1] - graph.offsets[itself])
        return Choice(groups=sorted(groups, key=lambda group: -group.weight), left_out=edges - (last - first))

    def _group(self, row: int, facts: list[Fact]) -> Group:
        weight = sum(fact.weight for fact in facts)
        if row == signed.SELF:
            return Group(relation=None, label="", direction="self", weight=weight, facts=facts)
        relation = signed.relation_of(row)
        direction: Direction = "outgoing" if signed.is_outgoing(row) else "incoming"
        name, label = self.graph.relation_id(relation), self.graph.relation_label(relation)
        return Group(relation=name, label=label, direction=direction, weight=weight, facts=facts)


def explain(loaded: LoadedModel, fields: Mapping[str, Any]) -> Explanation:
    done = run(loaded, Record(dict(fields), Place("the input", "its text")))
    chooser, roots = _Chooser(done), done.batch.roots.tolist()
    mentions, shift = [], 0
    for document, text, links in zip(done.example.row.texts, done.example.texts, done.links, strict=True):
        mentions += [
            ExplainedMention(
                start=shift + link.start,
                end=shift + link.end,
                entity=link.entity,
                label=done.graph.entity_label(text.links[link]),
                score=link.score,
                choice=chooser.choice(roots.index(text.links[link])),
            )
            for link in links
        ]
        shift += len(document.text) + 1
    joined = "\n".join(document.text for document in done.example.row.texts)
    return Explanation(text=joined, mentions=mentions, prediction=done.prediction)
