"""Does a model pick the fact that a question asks for? Balanced questions, LAMA, and facts that have changed."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.quality.corpus import read_rows
from dkplm import Predictor
from dkplm.graph import signed
from dkplm.graph.store import Graph
from dkplm.shards.reader import ShardFolder

Templates = dict[str, list[str]]
"""By relation id. [X] is the subject and [Y] the object."""

SUBJECTS = 400


def lama_templates(data: Path) -> Templates:
    return {row["relation"]: [row["template"]] for row in read_rows(data / "lama/relations.jsonl")}


def own_templates() -> Templates:
    """Model-written wordings for the same relations, on which the recipe was tuned."""
    templates = defaultdict(list)
    for line in Path(__file__).with_name("own_templates.tsv").read_text(encoding="utf-8").splitlines()[1:]:
        relation, template = line.split("\t")
        templates[relation].append(template)
    return templates


@dataclass(frozen=True)
class Question:
    subject: str
    name: str
    relation: str
    template: str
    answers: frozenset[str]

    def row(self) -> dict[str, Any]:
        """The question as `fill` takes it, with the subject given by id."""
        text = self.template.replace("[Y]", "[MASK]")
        start = text.index("[X]")
        mention = {"start": start, "end": start + len(self.name), "entity": self.subject}
        return {"text": text.replace("[X]", self.name), "mentions": [mention]}

    def for_peers(self) -> dict[str, Any]:
        words = self.template.replace("[X]", "").replace("[Y]", "")
        return {"question": words, "topic": self.subject, "hops": 1, "answers": self.answers}


def objects(graph: Graph, subject: int, cap: int | None = None) -> dict[str, set[str]]:
    """By relation id, among the subject's first `cap` edges."""
    edges = slice(graph.offsets[subject], graph.offsets[subject + 1])
    found = defaultdict(set)
    for row, far in zip(graph.relations[edges][:cap].tolist(), graph.neighbours[edges][:cap].tolist(), strict=True):
        if signed.is_outgoing(row) and far != subject:
            found[graph.relation_id(signed.relation_of(row))].add(graph.entity_id(far))
    return found


def balanced_questions(graph: Graph, shards: Path, templates: Templates, part: int) -> list[Question]:
    """Subjects that no training sample mentions, and that have four or more of the relations, are asked about each.

    Parts 0 and 1 have different subjects.
    """
    eligible = graph.has_label().copy()
    eligible[ShardFolder(str(shards)).entity_counts()[:, 0]] = False
    questions, subjects = [], 0
    for subject in np.random.default_rng(0).permutation(np.flatnonzero(eligible))[part::2].tolist():
        asked = sorted(objects(graph, subject, cap=20).keys() & templates)
        if len(asked) >= 4:
            entity, name, answers = graph.entity_id(subject), graph.entity_label(subject), objects(graph, subject)
            for relation in asked:
                template = templates[relation][subjects % len(templates[relation])]
                questions.append(Question(entity, name, relation, template, frozenset(answers[relation])))
            if (subjects := subjects + 1) == SUBJECTS:
                break
    return questions


def with_other_words(questions: Sequence[Question]) -> list[Question]:
    """Each question in the words of a question about another relation, drawn from the whole set."""
    random = np.random.default_rng(0)
    shuffled = []
    for question in questions:
        while (other := questions[int(random.integers(len(questions)))]).relation == question.relation:
            pass
        shuffled.append(replace(question, template=other.template))
    return shuffled


def first_answers(model: Predictor, questions: Sequence[Question]) -> list[str | None]:
    return [found[0]["entity"] if found else None for found in model.fill_many((q.row() for q in questions), top=1)]


def are_right(model: Predictor, questions: Sequence[Question]) -> np.ndarray:
    return np.array([found in q.answers for q, found in zip(questions, first_answers(model, questions), strict=True)])


def asked_relation_first(model: Predictor, questions: Sequence[Question]) -> float:
    """How often the asked relation heads the subject's explanation, of its facts' relations. Ties share the credit."""
    credit = 0.0
    for question in questions:
        [mention] = model.explain(**question.row()).mentions
        groups = [group for group in mention.choice.groups if group.relation]
        best = [(group.relation, group.direction) for group in groups if group.weight == groups[0].weight]
        credit += ((question.relation, "outgoing") in best) / len(best)
    return credit / len(questions)


def commonest_relation_first(questions: Sequence[Question]) -> float:
    """The best that a model can do if it ignores the words: one hit for each subject."""
    return len(Counter(question.subject for question in questions)) / len(questions)


def lama_questions(data: Path, split: str, most: int | None = None) -> list[Question]:
    """At most so many for each relation, chosen at random. The one right answer is LAMA's own."""
    templates, by_relation = lama_templates(data), defaultdict(list)
    for row in read_rows(data / f"lama/{split}.jsonl.gz"):
        [template] = templates[row["relation"]]
        question = Question(row["sub"], row["sub_label"], row["relation"], template, frozenset([row["obj"]]))
        by_relation[row["relation"]].append(question)
    random = np.random.default_rng(0)
    return [some[at] for some in by_relation.values() for at in random.permutation(len(some))[:most]]


def mean_over_relations(questions: Sequence[Question], right: Sequence[bool] | np.ndarray) -> float:
    _, relation = np.unique([question.relation for question in questions], return_inverse=True)
    return float(np.mean(np.bincount(relation, right) / np.bincount(relation)))


@torch.no_grad()
def stock_lama(backbone: str, data: Path, questions: Sequence[Question]) -> float:
    """Mean precision at 1 of a masked language model's own best word."""
    from transformers import AutoModelForMaskedLM, AutoTokenizer

    labels = {row["obj"]: row["obj_label"] for row in read_rows(data / "lama/test.jsonl.gz")}
    tokenizer, model = AutoTokenizer.from_pretrained(backbone), AutoModelForMaskedLM.from_pretrained(backbone).eval()
    right = []
    for first in range(0, len(questions), 128):
        some = questions[first : first + 128]
        inputs = tokenizer([question.row()["text"] for question in some], padding=True, return_tensors="pt")
        with torch.autocast("cpu", torch.bfloat16):
            hidden = model.bert(**inputs).last_hidden_state[inputs.input_ids == tokenizer.mask_token_id]
        words = tokenizer.convert_ids_to_tokens(model.cls(hidden.float()).argmax(1).tolist())
        right += [word in map(labels.get, question.answers) for word, question in zip(words, some, strict=True)]
    return mean_over_relations(questions, right)
