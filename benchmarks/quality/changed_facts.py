"""Changes facts in the graph, to see whether a trained model's answers follow."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import commands
from benchmarks.quality.data import Inputs
from benchmarks.quality.questions import Question
from dkplm.data.files import read_lines
from dkplm.graph.store import Graph


def with_new_answers(graph: Graph, questions: Sequence[Question]) -> list[Question]:
    """One question for each subject, whose answer becomes another subject's answer for the same relation."""
    random, by_subject = np.random.default_rng(0), defaultdict(list)
    pool: dict[str, set[str]] = defaultdict(set)
    for question in questions:
        by_subject[question.subject].append(question)
        pool[question.relation] |= question.answers
    changed = []
    for subject, asked in by_subject.items():
        question = asked[random.integers(len(asked))]
        others = sorted(pool[question.relation] - {subject})
        joined = graph.connected(graph.find([subject] * len(others)), graph.find(others))
        if not joined.all():
            changed.append(replace(question, answers=frozenset([others[random.choice(np.flatnonzero(~joined))]])))
    return changed


def changed_graph(inputs: Inputs, questions: Sequence[Question]) -> Path:
    """A new release of the graph, in which these questions have their new answers, embedded with `--from`."""
    answers = {(question.subject, question.relation): question.answers for question in questions}
    with (triples := inputs.work / "changed-triples.tsv").open("w", encoding="utf-8") as stream:
        for file in inputs.triples:
            stream.writelines(f"{line}\n" for _, line in read_lines(file) if tuple(line.split("\t")[:2]) not in answers)
        stream.writelines(f"{head}\t{relation}\t{tail}\n" for (head, relation), [tail] in answers.items())
    if not ((graph := inputs.build_graph("changed-graph", triples=[triples])) / "vectors").exists():
        commands.dkplm("graph", "embed", graph, "--from", inputs.graph(), log=inputs.log)
    return graph
