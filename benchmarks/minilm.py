"""What pre-training gives: the `minilm` recipe against the paper's objectives, and against simple peers.

    python -m benchmarks.minilm DATA WORK [--parts ...] [--save]

Runs that have ended in WORK are not repeated. Settings were chosen on FewRel's dev file and on own_templates.tsv.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import dkplm
from benchmarks.quality import questions as asking
from benchmarks.quality.corpus import read_rows
from benchmarks.quality.data import MINILM, SMALL_BERT, Inputs, report_scores
from benchmarks.quality.path_peers import PEERS
from benchmarks.quality.tasks import FEWREL_49, schedule
from dkplm.cli.flags import run_with_flags
from dkplm.data.files import read_json
from dkplm.graph.store import Graph

Table = list[dict[str, Any]]

GRAPH_SENTENCES, QUESTIONS = 110_000, 60_000
PAPER: dict[str, object] = {"scorer": "paper", "objectives": ["mlm", "dea"]}
ABLATION_STEPS = 150
ABLATIONS: dict[str, dict[str, object]] = {
    "The paper's scorer, with MLM and dEA": PAPER,
    "The paper's scorer, with selection": {"scorer": "paper", "objectives": "selection"},
    "`named`, with selection": {"objectives": "selection"},
    "and blanks": {"objectives": ["selection", "blank"]},
    "and pairs, which is the recipe": {},
    "The recipe with no graph sentences": {"graph_sentences": 0},
    "The recipe with `--knowledge mean`": {"knowledge": "mean", "objectives": ["blank", "pair"]},
}
FEWREL = schedule(3, 1e-4, 3e-4)
"""For 49 rows a relation. The pair head needs less training than a new one."""


def without_labels(inputs: Inputs, run: Path, split: str) -> float:
    """FewRel's accuracy. The training file gives the names of the labels, and no step is taken."""
    if not (model := run.with_name(f"{run.name}-untrained")).exists():
        dkplm.prepare("relation", init=run, train=inputs.few_rows(1)).save(model)
    return dkplm.load(model).evaluate(inputs.fewrel[split])["accuracy"]


class Benchmark:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.graph = inputs, inputs.graph()
        shards, templates = inputs.shards(MINILM, GRAPH_SENTENCES, QUESTIONS), asking.lama_templates(inputs.data)
        self.questions = asking.balanced_questions(Graph(self.graph), shards, templates, part=1)

    def pretrain(
        self, name: str, graph_sentences: Any = GRAPH_SENTENCES, questions: Any = 0, **options: object
    ) -> Path:
        """With no questions, `blank` takes the place of `ask`."""
        shards = self.inputs.shards(MINILM, graph_sentences, questions)
        return self.inputs.run("pretrain", name, config="minilm", shards=shards, graph=self.graph, **options)

    def recipe(self) -> Path:
        return self.pretrain("minilm", questions=QUESTIONS)

    def ablation(self, number: int) -> Path:
        options = list(ABLATIONS.values())[number]
        return self.pretrain(f"ablation-{number}", steps=ABLATION_STEPS, valid_samples=0, summary="none", **options)

    def after_fewrel(self) -> Path:
        return FEWREL_49.finetune(self.inputs, {"init": self.recipe()} | FEWREL)

    def peers(self, questions: Sequence[asking.Question]) -> dict[str, np.ndarray]:
        """Which of the questions each answers rightly."""
        rows = [question.for_peers() for question in questions]
        return {name: peer(Graph(self.graph)).are_right(rows) for name, peer in PEERS.items()}

    def answering(self, run: Path) -> dict[str, float]:
        model = dkplm.load(run)
        return {
            "Right answer": 100 * asking.are_right(model, self.questions).mean(),
            "With another question's words": 100
            * asking.are_right(model, asking.with_other_words(self.questions)).mean(),
            "Asked relation first": 100 * asking.asked_relation_first(model, self.questions),
        }


def questions(benchmark: Benchmark) -> Table:
    recipe = benchmark.recipe()
    runs = {"`minilm`": recipe, "`minilm`, after fine-tuning on FewRel": benchmark.after_fewrel()}
    rows: Table = [{"Model": name, **benchmark.answering(run)} for name, run in runs.items()]
    rows[0]["Minutes to train"] = benchmark.inputs.minutes(recipe)
    peers = benchmark.peers(benchmark.questions)
    return [*({"Model": name, "Right answer": 100 * right.mean()} for name, right in peers.items()), *rows]


def ablations(benchmark: Benchmark) -> Table:
    rows = []
    for number, name in enumerate(ABLATIONS):
        run = benchmark.ablation(number)
        rows.append({"Model": name, **benchmark.answering(run)})
        if "pair" in read_json(run / "config.json")["objectives"]:
            rows[-1]["FewRel dev, no labels"] = 100 * without_labels(benchmark.inputs, run, "dev")
    return rows


def lama(benchmark: Benchmark) -> Table:
    data, stock = benchmark.inputs.data, "google-bert/bert-base-cased"
    sample, facts = asking.lama_questions(data, "test", most=100), asking.lama_questions(data, "test")
    score = asking.stock_lama(stock, data, sample)
    rows = [{"Model": "`bert-base-cased`, with no graph", "Facts": len(sample), "Mean precision at 1": 100 * score}]
    for name, right in benchmark.peers(facts).items():
        score = asking.mean_over_relations(facts, right)
        rows.append({"Model": name, "Facts": len(facts), "Mean precision at 1": 100 * score})
    runs = {
        f"The recipe with `--knowledge mean`, {ABLATION_STEPS} steps": benchmark.ablation(6),
        f"The recipe, {ABLATION_STEPS} steps": benchmark.ablation(4),
        f"The paper's scorer and objectives, {ABLATION_STEPS} steps": benchmark.ablation(0),
        "`minilm`": benchmark.recipe(),
    }
    for name, run in runs.items():
        asked = facts if run == benchmark.recipe() else sample
        score = asking.mean_over_relations(asked, asking.are_right(dkplm.load(run), asked))
        rows.append({"Model": name, "Facts": len(asked), "Mean precision at 1": 100 * score})
    return rows


def mlm(benchmark: Benchmark) -> Table:
    settings = {"shards": benchmark.inputs.shards(SMALL_BERT), "graph": benchmark.graph, "steps": 400, "batch_size": 64}
    rows: Table = []
    for name, options in {"The paper's": {"scorer": "paper", "objectives": "paper"}, "The default": {}}.items():
        run = benchmark.inputs.run("pretrain", f"mlm-{len(rows)}", **settings, **options)
        before, after = (scores["mlm_loss"] for scores in read_rows(run / "validation.jsonl"))
        rows.append({"Scorer and objectives": name, "MLM loss before": before, "MLM loss after": after})
    return rows


PARTS: dict[str, Callable[[Benchmark], Table]] = {part.__name__: part for part in (questions, lama, ablations, mlm)}


def main(data: Path, work: Path, /, parts: tuple[str, ...] = tuple(PARTS), save: bool = False) -> None:
    """Prints a table for each part.

    Args:
        data: The folder of public data sets.
        work: Where graphs, shards and runs go.
        parts: Which tables to make.
        save: Store them in benchmarks/results.
    """
    benchmark = Benchmark(Inputs(data, work))
    print(f"{len(benchmark.questions):,} questions. Ignoring their words gets at most", end=" ")
    print(f"{asking.commonest_relation_first(benchmark.questions):.1%}.")
    for part in parts:
        report_scores(f"minilm-{part}", PARTS[part](benchmark), save)


if __name__ == "__main__":
    run_with_flags(main)
