"""How well `ask` answers, with our linker and with every command's defaults, beside two simple peers.

    python -m benchmarks.questions DATA WORK [--parts ...] [--split dev] [--save]

Models and parts that have ended in WORK are not made again. A declined question counts as wrong.
"""

import time
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any, Literal

import numpy as np

import dkplm
from benchmarks import commands, minilm
from benchmarks.quality import question_sets as sets
from benchmarks.quality.data import Inputs, report_scores, write_rows
from benchmarks.quality.path_peers import PEERS
from benchmarks.quality.question_sets import Rows, sample
from dkplm.cli.flags import run_with_flags
from dkplm.core.atomic import write_json
from dkplm.data.files import read_json
from dkplm.graph.store import Graph

HOPS = (1, 2, 3)
CHANGED = 400
COLUMNS = ("Questions", "Rows", *PEERS, "No labels", "100 pairs", "More pairs", "Declined", "Calibration error")


def _ask(model: dkplm.Predictor, rows: Rows) -> tuple[list[dict[str, Any]], np.ndarray]:
    """The answers, and whether each one's first is right."""
    found = model.ask_many([{key: row.get(key) for key in ("question", "mentions")} for row in rows])
    firsts = (one["answers"] and one["answers"][0]["entity"] for one in found)
    return found, np.array([first in row["answers"] for row, first in zip(rows, firsts, strict=True)])


def _calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """The mean gap between confidence and accuracy over ten bins."""
    return float(np.abs(np.bincount((confidence * 9.999).astype(int), confidence - right)).sum() / max(len(right), 1))


def _peer_scores(graph: Graph, rows: Rows) -> dict[str, float]:
    scores = {}
    for name, kind in PEERS.items():
        peer, started = kind(graph), time.process_time()
        scores[name] = 100 * peer.are_right(rows).mean()
        scores[f"{name}, ms"] = 1000 * (time.process_time() - started) / len(rows)
    return scores


class Benchmark:
    def __init__(self, inputs: Inputs, split: str, most: int) -> None:
        self.inputs, self.data, self.split, self.most = inputs, inputs.data, split, most
        self.baselines: dict[str, dict[str, float]] = {}

    def taught(self, name: str, *files: str) -> Path:
        if not (out := self.inputs.work / f"taught-{name}").exists():
            started, paths = time.monotonic(), (self.data / "questions" / file for file in files)
            commands.dkplm("teach", *paths, "--out", out, log=out.with_suffix(".log"))
            out.with_name(f"{out.name}.done").write_text(f"{time.monotonic() - started:.0f}\n")
        return out

    def films(self) -> Path:
        return self.taught("metaqa", "metaqa/kb.txt.gz")

    def tuned(self, init: Path, rows: Rows, **options: object) -> Path:
        name = f"{init.name}-{len(rows)}"
        pairs = [{key: row[key] for key in ("question", "answers", "mentions") if key in row} for row in rows]
        train = write_rows(self.inputs.work / f"{name}.jsonl", pairs)
        return self.inputs.run("finetune", name, task="ask", init=init, train=train, **options)

    def scored(self, name: str, pairs: int, model: dkplm.Predictor, rows: Rows) -> dict[str, Any]:
        started, (found, right) = time.process_time(), _ask(model, rows)
        answered, seconds = np.array([not one["declined"] for one in found]), time.process_time() - started
        confidence = np.array([one["confidence"] for one in found])
        if name not in self.baselines:
            self.baselines[name] = _peer_scores(model.graph_of_facts(), rows)
        return {
            "Questions": name,
            "Pairs": pairs,
            "Rows": len(rows),
            "DKPLM": 100 * right.mean(),
            **self.baselines[name],
            "Declined": 100 * (1 - answered.mean()),
            "Calibration error": 100 * _calibration_error(confidence[answered], right[answered]),
            "ms": 1000 * seconds / len(rows),
        }

    def updated(self, name: str, **files: list[tuple[str, ...]]) -> dkplm.Predictor:
        if not (out := self.inputs.work / f"{name}-{self.split}").exists():
            flags: list[object] = []
            for flag, facts in files.items():
                path = out.with_name(f"{out.name}-{flag}.tsv")
                path.write_text("".join("\t".join(fact) + "\n" for fact in facts), encoding="utf-8")
                flags += [f"--{flag}", path]
            commands.dkplm("graph", "update", self.films(), *flags, "--out", out, log=self.inputs.log)
        return dkplm.load(out)

    def answered(self) -> list[tuple[dict[str, Any], list[tuple[str, ...]]]]:
        """One-hop questions about films that were answered rightly, each on another topic, with their facts."""
        rows = sample(sets.metaqa(self.data, 1, self.split), 3 * CHANGED)
        found, right = _ask(dkplm.load(self.films()), rows)
        by_topic: dict[str, Any] = {}
        for at in np.flatnonzero(right):
            facts = [(f["head"], f["relation"], f["tail"]) for one in found[at]["answers"] for f in one["facts"]]
            if all(rows[at]["topic"] in fact for fact in facts):
                by_topic[rows[at]["topic"]] = rows[at], facts
        return list(by_topic.values())


def metaqa(benchmark: Benchmark) -> Rows:
    """The pairs come from the dev files. When those are scored too, the scored rows are others."""
    data, split, table = benchmark.data, benchmark.split, []
    dev = {hops: sample(sets.metaqa(data, hops, "dev"), None) for hops in HOPS}
    pool = [row for rows in zip(*(rows[::-1] for rows in dev.values()), strict=False) for row in rows]
    for pairs in (0, 100, 3000):
        model = dkplm.load(benchmark.tuned(benchmark.films(), pool[:pairs]) if pairs else benchmark.films())
        for wording in ("vanilla", "ntm")[: 1 + (pairs == 3000 and split == "test")]:
            for hops in HOPS:
                rows = sample(sets.metaqa(data, hops, split, wording), None)[: benchmark.most]
                name = f"MetaQA, {hops} hop{'s' * (hops > 1)}" + ", reworded" * (wording == "ntm")
                table.append(benchmark.scored(name, pairs, model, rows))
    return table


def path_question(benchmark: Benchmark) -> Rows:
    splits = sets.path_question(benchmark.data)
    taught = benchmark.taught("pathquestion", "pathquestion/2H-kb.txt", "pathquestion/3H-kb.txt")
    models = {0: taught, 100: benchmark.tuned(taught, sample(splits["train"], 100))}
    rows = sample(splits[benchmark.split], benchmark.most)
    return [benchmark.scored("PathQuestion", pairs, dkplm.load(model), rows) for pairs, model in models.items()]


def simple_questions(benchmark: Benchmark) -> Rows:
    model = dkplm.load(recipe := minilm.Benchmark(benchmark.inputs).recipe())
    graph, split = model.graph_of_facts(), benchmark.split.replace("dev", "valid")
    rows, train = (
        sets.simple_questions(benchmark.data, split, graph),
        sets.simple_questions(benchmark.data, "train", graph, 1),
    )
    table = [benchmark.scored("SimpleQuestions", 0, model, rows)]
    tuned = dkplm.load(benchmark.tuned(recipe, train, epochs=1))
    return [*table, benchmark.scored("SimpleQuestions", len(train), tuned, rows)]


def declining(benchmark: Benchmark) -> Rows:
    answered = benchmark.answered()[:CHANGED]
    without = benchmark.updated("without-facts", remove=sorted({fact for _, facts in answered for fact in facts}))
    geography = dkplm.load(benchmark.taught("geoquery", "geoquery/triples.tsv"))
    computed = sets.geoquery(benchmark.data, benchmark.split.replace("dev", "train"), "compute")
    found, right = _ask(geography, computed)
    counted = [
        row["answers"] == [str(one["count"])] and not one["declined"] for row, one in zip(computed, found, strict=True)
    ]
    cases = {
        "MetaQA, with the asked facts removed": _ask(without, [row for row, _ in answered])[0],
        "Off topic": _ask(dkplm.load(benchmark.films()), sets.off_topic(benchmark.data, benchmark.split))[0],
        "GeoQuery's computations, if not right": [found[at] for at in np.flatnonzero(~right & ~np.array(counted))],
    }
    return [
        {
            "Questions": name,
            "Pairs": 0,
            "Rows": len(some),
            "Declined": 100 * np.mean([bool(one["declined"]) for one in some]),
        }
        for name, some in cases.items()
    ]


def updating(benchmark: Benchmark) -> Rows:
    """Half of the films get another film's answer. For the others, a new film with a made-up title gets theirs."""
    random, about_films = Random(0), [one for one in benchmark.answered() if one[1][0][0] == one[0]["topic"]][:CHANGED]
    changed, new, add, remove = [], [], [], []
    for row, facts in about_films[::2]:
        others = [theirs[0][2] for _, theirs in about_films if theirs[0][1] == facts[0][1]]
        if others := [tail for tail in others if tail not in row["answers"]]:
            add.append((*facts[0][:2], random.choice(others)))
            remove += facts
            changed.append(row | {"answers": [add[-1][2]]})
    for row, facts in about_films[1::2]:
        title = " ".join(
            "".join(random.choices(["va", "lo", "ren", "mi", "dor", "sha", "ku"], k=3)) for _ in "ab"
        ).title()
        add += [(title, *fact[1:]) for fact in facts]
        new.append(row | {"question": row["question"].replace(row["topic"], title), "topic": title})
    model = benchmark.updated("changed-facts", add=add, remove=remove)
    return [
        benchmark.scored(f"MetaQA, {name}", 0, model, rows)
        for name, rows in {"changed facts": changed, "new films": new}.items()
    ]


PARTS: dict[str, Callable[[Benchmark], Rows]] = {
    part.__name__: part for part in (metaqa, path_question, simple_questions, updating, declining)
}


def _side_by_side(table: Rows) -> Rows:
    """A row for each set. The share declined and the calibration error are those of its first model."""
    rows: dict[str, dict[str, Any]] = {}
    for one in table:
        row = rows.setdefault(one["Questions"], {key: one.get(key) for key in COLUMNS})
        row[{0: "No labels", 100: "100 pairs"}.get(one["Pairs"], "More pairs")] = one.get("DKPLM")
    return list(rows.values())


def main(
    data: Path,
    work: Path,
    /,
    parts: tuple[str, ...] = tuple(PARTS),
    split: Literal["dev", "test"] = "test",
    most: int = 3000,
    save: bool = False,
) -> None:
    """Prints every figure, and then the docs' table.

    Args:
        data: The folder of public data sets.
        work: Where models and scores go.
        parts: Which rows to make.
        split: The rows to score. Settings were chosen on dev.
        most: The most rows of a file that are scored, drawn at random.
        save: Store the table in benchmarks/results.
    """
    benchmark, table = Benchmark(Inputs(data, work), split, most), []
    for part in parts:
        if not (scores := work / f"questions-{part}-{split}-{most}.json").exists():
            write_json(scores, PARTS[part](benchmark))
        table += read_json(scores)
    report_scores("questions-in-full", table, save=False)
    report_scores("questions", _side_by_side(table), save)
    for done in sorted(work.glob("taught-*.done")):
        print(f"{done.stem}: {int(done.read_text()) / 60:.1f} minutes")


if __name__ == "__main__":
    run_with_flags(main)
