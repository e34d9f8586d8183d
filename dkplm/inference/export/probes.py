"""Inputs for every pass, made from the model's own graph, on which an export is traced, checked and measured."""

from dataclasses import replace
from functools import cached_property
from random import Random
from typing import Any

import numpy as np

from dkplm.batching.blanks import Candidates, blank_labels
from dkplm.data.records import Place
from dkplm.questions.meaning import readouts_of
from dkplm.tasks.features.windows import Encoded, Window, frame, mark
from dkplm.tasks.featuriser import featurise
from dkplm.tasks.loaded_model import LoadedModel
from dkplm.tasks.rows import Row
from dkplm.text.document import Document, Mention
from dkplm.text.graph_sentences import SentenceMaker, draw_facts

TEXTS, BATCH = 128, 8


def _joined(sentences: list[Document]) -> Document:
    text, mentions = "", []
    for sentence in sentences:
        mentions += [replace(m, start=m.start + len(text), end=m.end + len(text)) for m in sentence.mentions or ()]
        text += f"{sentence.text} "
    return Document(text, mentions)


class Probes:
    """Passages of one to three sentences that spell out the graph's facts, or of random words if it has none."""

    def __init__(self, loaded: LoadedModel) -> None:
        self.loaded, self.random = loaded, np.random.default_rng(0)
        facts = draw_facts(loaded.graph, 3 * TEXTS, 0).tolist() if loaded.graph else []
        self.are_sentences = bool(facts)
        if loaded.graph and facts:
            make = SentenceMaker(loaded.graph)
            sentences = [make(fact, self.random) for fact in facts]
        else:
            words = self.random.choice(list(filter(str.isalnum, loaded.tokenizer.vocabulary)), (3 * TEXTS, 8))
            sentences = [Document(" ".join(some), self._mention(some[0])) for some in words]
        passages = [_joined(sentences[3 * at :][: 1 + at % 3]) for at in range(TEXTS)] + [_joined(sentences[:40])]
        rows = [Row(place=Place("a probe", "its text"), texts=(passage,)) for passage in passages]
        items = featurise(rows, lambda *_: [], loaded.shape, loaded.plain_linker)
        *self.texts, self.long = (item.texts[0] for item in items)

    def _mention(self, word: str) -> list[Mention]:
        graph = self.loaded.graph
        return [Mention(0, len(word), graph.entity_id(int(self.random.integers(graph.num_entities))))] if graph else []

    @cached_property
    def _questions(self) -> list[Window]:
        random = Random(0)
        windows = (self.loaded.asking.spelled(random, self.loaded.shape) for _ in range(TEXTS))
        return [replace(window, labels=None) for window in windows if window.size <= self.loaded.shape.max_length]

    def _window(self, name: str, text: Encoded) -> Window:
        head, shape = self.loaded.task.head if name == "task" else None, self.loaded.shape
        if marks := len(head.marks) if head else 2 * (name == "pair"):
            spans = [(link.start, link.end) for link in text.links] + [(0, 1), (1, 2)]
            window = mark(text, spans[:marks], shape, cut_edge=marks == 2)
        else:
            window = frame(shape.tokenizer, text.piece()[: shape.max_length - 2])
        places = range(len(window.tokens))
        if name == "ask":
            topic, *others = window.mention_token.tolist() or [0]
            window.readouts = readouts_of(topic, others[:1], places)[None]
        elif head and head.reads_words:
            window.readouts = np.array([places]) if head.gives == "span" else np.array([places]).T
        if head and head.numbers:
            window.numbers = self.random.normal(size=(1, head.numbers))
        return window

    def _inputs(self, name: str, texts: list[Encoded], *, is_odd: bool = False) -> dict[str, Any]:
        """An odd batch has a pair of texts, and where the head allows it, a text that takes two sequences."""
        windows = [self._window(name, text) for text in texts]
        if is_odd:
            windows[0].second = len(windows[0].tokens) // 2
            if name == "task" and not self.loaded.task.head.reads_words:
                windows[1].rest = [windows.pop()]
        inputs = self.loaded.collator.inputs(windows)
        if name in ("states", "attention"):
            return {"batch": inputs["batch"]}
        if name != "point":
            return inputs
        batch, blanks = inputs["batch"], []
        top = batch.blocks[-1]
        for root, token in zip(batch.mention_root.tolist(), batch.mention_token.tolist(), strict=True):
            edges = np.stack([0 * top.entity, top.relation, top.entity], 1)[top.offsets[root] : top.offsets[root + 1]]
            blanks.append(Candidates(token - 1, np.array([root]), np.array([token]), edges))
        return {"batch": batch, "labels": blank_labels(self.loaded.graph_of_facts(), blanks, [-1] * len(blanks))}

    def to_trace(self, name: str) -> dict[str, Any]:
        return self._inputs(name, self.texts[:5], is_odd=True)

    def to_check(self, name: str) -> dict[str, dict[str, Any]]:
        bare = replace(self.texts[5], links={})
        cases = {"one row": self.texts[6:7], "no mentions": [bare], "a long row": [self.long]}
        inputs = {case: self._inputs(name, texts) for case, texts in cases.items()}
        return inputs | {
            "many rows": self._inputs(name, [*self.texts[7:12], bare, *self.texts[12:18], bare, bare], is_odd=True)
        }

    def to_measure(self, name: str) -> list[dict[str, Any]]:
        starts = range(0, TEXTS, BATCH)
        if name == "ask":
            return [self.loaded.collator.inputs(some) for at in starts if (some := self._questions[at : at + BATCH])]
        return [self._inputs(name, self.texts[at : at + BATCH]) for at in starts]
