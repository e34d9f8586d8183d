"""What pre-training gives: the `minilm` recipe against the paper's objectives, and against no pre-training.

    python -m benchmarks.minilm DATA WORK [--parts ...] [--save]

Runs that have ended in WORK are not repeated. Settings were chosen on FewRel's dev file and on own_templates.tsv.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import dkplm
from benchmarks.quality import questions as asking
from benchmarks.quality.corpus import read_rows
from benchmarks.quality.data import MINILM, SEEDS, SMALL_BERT, Inputs, report_scores
from benchmarks.tables import by_seed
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
FEWREL = {
    # Rows a relation, and whether the model has the pair head, which needs less training than a new head.
    (5, False): {"epochs": 20, "lr": 2e-4, "new_lr": 1e-3},
    (5, True): {"epochs": 6, "lr": 5e-5, "new_lr": 1e-4},
    (49, False): {"epochs": 5, "lr": 2e-4, "new_lr": 1e-3},
    (49, True): {"epochs": 3, "lr": 1e-4, "new_lr": 3e-4},
}
OPEN_ENTITY = {"config": "open-entity", "epochs": 3, "batch_size": 32, "lr": 2e-4, "new_lr": 1e-3}


def _test_scores(runs: dict[int, Path], name: str) -> dict[str, Any]:
    return by_seed({seed: 100 * read_json(run / "metrics.json")["test"][name] for seed, run in runs.items()})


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

    def finetune(self, init: Path | None, name: str, seed: int, **options: object) -> Path:
        """With no `init`, it starts from the backbone, shaped as in the recipe."""
        start = {"init": init} if init else {"init": MINILM, "text_layers": 3, "summary": "relations"}
        name = f"{init.name if init else 'backbone'}-{name}-{seed}"
        return self.inputs.run("finetune", name, **start, graph=self.graph, seed=seed, **options)

    def fewrel(self, init: Path | None, rows: int, seed: int) -> Path:
        files = {"train": self.inputs.few_rows(rows), "test": self.inputs.fewrel["test"]}
        return self.finetune(init, f"fewrel{rows}", seed, task="relation", **files, **FEWREL[rows, init is not None])

    def without_labels(self, run: Path, split: str) -> float:
        """The training file gives the names of the labels, and no step is taken."""
        if not (model := run.with_name(f"{run.name}-untrained")).exists():
            dkplm.prepare("relation", init=run, train=self.inputs.few_rows(1)).save(model)
        return dkplm.load(model).evaluate(self.inputs.fewrel[split])["accuracy"]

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
    runs = {"`minilm`": recipe, "`minilm`, after fine-tuning on FewRel": benchmark.fewrel(recipe, 49, 0)}
    rows: Table = [{"Model": name, **benchmark.answering(run)} for name, run in runs.items()]
    rows[0]["Minutes to train"] = benchmark.inputs.minutes(recipe)
    return rows


def ablations(benchmark: Benchmark) -> Table:
    rows = []
    for number, name in enumerate(ABLATIONS):
        run = benchmark.ablation(number)
        rows.append({"Model": name, **benchmark.answering(run)})
        if "pair" in read_json(run / "config.json")["objectives"]:
            rows[-1]["FewRel dev, no labels"] = 100 * benchmark.without_labels(run, "dev")
    return rows


def fewrel(benchmark: Benchmark) -> Table:
    rows = []
    for name, init in {"The graph, no pre-training": None, "`minilm`": benchmark.recipe()}.items():
        row: dict[str, Any] = {"Model": name, "No labels": init and 100 * benchmark.without_labels(init, "test")}
        for size in (5, 49):
            runs = {seed: benchmark.fewrel(init, size, seed) for seed in SEEDS}
            row[f"{size} rows a relation"] = _test_scores(runs, "accuracy")
        rows.append(row)
    return rows


def lama(benchmark: Benchmark) -> Table:
    data, stock = benchmark.inputs.data, "google-bert/bert-base-cased"
    sample, facts = asking.lama_questions(data, "test", most=100), asking.lama_questions(data, "test")
    score = asking.stock_lama(stock, data, sample)
    rows = [{"Model": "`bert-base-cased`, with no graph", "Facts": len(sample), "Mean precision at 1": 100 * score}]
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


def typing(benchmark: Benchmark) -> Table:
    files, rows = {split: benchmark.inputs.open_entity[split] for split in ("train", "test")}, []
    for name, init in {"The graph, no pre-training": None, "`minilm`": benchmark.recipe()}.items():
        runs = {seed: benchmark.finetune(init, "open-entity", seed, **files, **OPEN_ENTITY) for seed in SEEDS[:2]}
        rows.append({"Model": name, "Open Entity F1": _test_scores(runs, "micro_f1")})
    return rows


def mlm(benchmark: Benchmark) -> Table:
    settings = {"shards": benchmark.inputs.shards(SMALL_BERT), "graph": benchmark.graph, "steps": 400, "batch_size": 64}
    rows: Table = []
    for name, options in {"The paper's": {"scorer": "paper", "objectives": "paper"}, "The default": {}}.items():
        run = benchmark.inputs.run("pretrain", f"mlm-{len(rows)}", **settings, **options)
        before, after = (scores["mlm_loss"] for scores in read_rows(run / "validation.jsonl"))
        rows.append({"Scorer and objectives": name, "MLM loss before": before, "MLM loss after": after})
    return rows


PARTS: dict[str, Callable[[Benchmark], Table]] = {
    part.__name__: part for part in (questions, fewrel, lama, ablations, typing, mlm)
}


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
