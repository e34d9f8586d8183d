"""`dkplm extract` on raw text: fine-tuned on BC5CDR, and only pre-trained on KnowledgeNet.

    python -m benchmarks.extraction DATA WORK [--model RUN] [--parts bc5cdr knowledgenet prior wording] [--save]

Runs that have ended in WORK are not repeated. Nothing is chosen on BC5CDR's development file or on KnowledgeNet.
"""

import random
import re
import textwrap
from collections.abc import Collection, Iterable, Mapping
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy.special import log_softmax

import dkplm
from benchmarks.quality.corpus import LONGEST, read_rows, split_sentences, with_more_links
from benchmarks.quality.data import Inputs, report_scores
from benchmarks.quality.extraction_data import Bc5cdr
from dkplm.cli.flags import run_with_flags
from dkplm.graph.pairs import FactFinder
from dkplm.inference.extraction.classifiers import PreTrained, log_prior
from dkplm.inference.extraction.documents import memory_texts
from dkplm.inference.extraction.extractor import Extractor, Statement
from dkplm.inference.extraction.options import ExtractOptions
from dkplm.linker import Linker

Table = list[dict[str, Any]]

SETUPS = ((True, False), (False, False), (True, True))
"""Whether the models read the graph, and whether a tagger finds the mentions."""
THRESHOLDS = [at / 20 for at in range(1, 20)]
PRIOR_WEIGHTS, UNRELATED_BIASES = (0.0, 0.25, 0.5, 0.75, 1.0), range(9)
PRIOR_SENTENCES, PRIOR_LONGEST = 120, 280
"""Sentences from each corpus. Pre-training took none that is longer than `LONGEST` characters."""


def scores(found: Collection[Any], gold: Collection[Any]) -> dict[str, float]:
    right = len(set(found) & set(gold))
    return {
        "Precision": 100 * right / max(len(found), 1),
        "Recall": 100 * right / len(gold),
        "F1": 200 * right / (len(found) + len(gold)),
    }


def by_document(facts: Iterable[Statement]) -> dict[tuple[str, ...], float]:
    """The best probability of each document's distinct facts between two entities."""
    best: dict[tuple[str, ...], float] = {}
    for fact in facts:
        if all(key := (fact["id"], fact["head"]["entity"], fact["relation"], fact["tail"]["entity"])):
            best[key] = max(best.get(key, 0), fact["probability"])
    return best


def above(found: Mapping[Any, float], threshold: float) -> list[Any]:
    return [key for key, probability in found.items() if probability >= threshold]


def paired(extractor: Extractor, file: Path) -> set[tuple[object, str, str]]:
    """Each document and two entities that are asked about, in the order asked."""
    pairs = extractor.pairs(memory_texts(read_rows(file), 0))
    return {(pair.text.id, *ends) for pair in pairs for ends in product(pair.first.entities, pair.second.entities)}


def best_recall(model: dkplm.Predictor, file: Path, relink: bool, gold: Collection[tuple[str, ...]]) -> float:
    """The share of the facts whose two entities are found in one sentence."""
    asked = paired(Extractor(model, None, None, ExtractOptions(relink=relink)), file)
    return 100 * sum((id, head, tail) in asked or (id, tail, head) in asked for id, head, _, tail in gold) / len(gold)


def bc5cdr_row(data: Bc5cdr, with_graph: bool, with_tagger: bool) -> dict[str, Any]:
    model = dkplm.load(data.model("relation", with_graph))
    tagger = dkplm.load(data.model("tag", with_graph)) if with_tagger else None
    graph, found, gold = None if with_graph else data.graph(), {}, {}
    for split in ("held-out", "development"):
        found[split] = by_document(dkplm.extract(model, data.raw_text(split), tagger=tagger, graph=graph, threshold=0))
        gold[split] = {(one.id, h, label, t) for one in data.documents(split) for label, h, t in one.entity_relations}
    chosen = max(THRESHOLDS, key=lambda at: scores(above(found["held-out"], at), gold["held-out"])["F1"])

    anywhere = Extractor(model, graph, tagger, ExtractOptions(sentence_gap=100, all_pairs=True))
    in_abstract = {(id, head, "CID", tail) for id, head, tail in paired(anywhere, data.raw_text("development"))}
    facts, right = found["development"], gold["development"]
    return {
        "Mentions from": "A tagger" if with_tagger else "The linker",
        "Models read the graph": "yes" if with_graph else "no",
        "Threshold": chosen,
        **scores(above(facts, chosen), right),
        "F1 at the default threshold": scores(above(facts, anywhere.threshold), right)["F1"],
        "F1 of every pair in a sentence": scores(facts, right)["F1"],
        "F1 of every pair in an abstract": scores(in_abstract, right)["F1"],
    }


def bc5cdr(inputs: Inputs) -> Table:
    data = Bc5cdr(inputs)
    return [bc5cdr_row(data, graph, tagger) for graph, tagger in SETUPS]


def knowledgenet(inputs: Inputs, model: dkplm.Predictor) -> Table:
    """Only the relations that KnowledgeNet labels can be scored."""
    file = inputs.data / "linked-text/knowledgenet.jsonl.gz"
    gold = {(row["id"], *fact) for row in read_rows(file) for fact in row.get("facts", ())}
    relations, rows = sorted({relation for _, _, relation, _ in gold}), []
    for name, relink in {"The file": False, "The linker": True}.items():
        found = by_document(dkplm.extract(model, file, relink=relink, relations=relations))
        limit = {"Best possible recall": best_recall(model, file, relink, gold)}
        for threshold in (PreTrained.threshold, 0.5):
            kept = above(found, threshold)
            row = {"Mentions from": name, "Threshold": threshold, "Facts": len(kept)}
            rows.append(row | scores(kept, gold) | limit)
    return rows


def unseen_sentences(data: Path, linker: Linker) -> list[dict[str, Any]]:
    trex, featured = (read_rows(data / f"linked-text/{name}.jsonl.gz") for name in ("trex", "wikipedia-featured"))
    chance, chosen = random.Random(0), []
    for rows in (trex, [one for row in chance.sample(featured, 2000) for one in split_sentences(row)]):
        chosen += chance.sample([row for row in rows if LONGEST < len(row["text"]) <= PRIOR_LONGEST], PRIOR_SENTENCES)
    return with_more_links(chosen, linker)


def prior(inputs: Inputs, model: dkplm.Predictor) -> Table:
    """The choice of the pair head's prior and threshold. A pair's label is the graph's edge, or else no relation."""
    extractor = Extractor(model, None, None, ExtractOptions(all_pairs=True))
    head = extractor.classifier
    assert isinstance(head, PreTrained)
    pairs = list(extractor.pairs(memory_texts(unseen_sentences(inputs.data, Linker(head.graph)), 0)))
    pairs = [pair for pair in pairs if head.graph.find(pair.first.entities + pair.second.entities).min() >= 0]
    evidence, finder = head.evidence([pair.row for pair in pairs]), FactFinder(head.graph)
    is_right = np.zeros(evidence.shape, bool)
    for row, pair in zip(is_right, pairs, strict=True):
        facts = finder.among(head.graph.find(pair.first.entities + pair.second.entities))
        row[facts[facts[:, 0] == 0, 1]] = True
    is_right[:, 0] = ~is_right.any(1)

    def log_chances(weight: float, bias: float) -> np.ndarray:
        return log_softmax(evidence + log_prior(head.graph, weight, bias), axis=1)

    def loss(weight: float, bias: float) -> float:
        return -float(np.logaddexp.reduce(log_chances(weight, bias), axis=1, where=is_right, initial=-np.inf).mean())

    def row_for(weight: float) -> dict[str, Any]:
        bias = min(UNRELATED_BIASES, key=lambda bias: loss(weight, bias))
        chances = np.exp(log_chances(weight, bias))
        best = enumerate(1 + chances[:, 1:].argmax(1))
        found = {(at, bool(is_right[at, label])): chances[at, label] for at, label in best}
        gold = [(at, True) for at in np.flatnonzero(~is_right[:, 0]).tolist()]
        threshold = max(THRESHOLDS, key=lambda at: scores(above(found, at), gold)["F1"])
        return {
            "Power of the frequencies": weight,
            "Bias of no relation": bias,
            "Log loss": loss(weight, bias),
            "Best threshold": threshold,
            **scores(above(found, threshold), gold),
        }

    print(f"{len(pairs):,} pairs, of which {np.count_nonzero(~is_right[:, 0]):,} have an edge.")
    return list(map(row_for, PRIOR_WEIGHTS))


def wording(inputs: Inputs, model: dkplm.Predictor) -> Table:
    """The facts in KnowledgeNet's sentences, in rewritings of them, and in lists of their names."""
    rows = [row for row in read_rows(inputs.data / "linked-text/knowledgenet.jsonl.gz") if row.get("facts")][:300]
    plain = [" ".join(row["text"].split()) for row in rows]
    names = [row["text"][link["start"] : link["end"]] for row in rows for link in row["mentions"]]
    simple = [text for text in plain if len(text) < 120 and re.search(" (is|was) ", text)]
    texts = {
        "Sentences": plain,
        "Wrapped at 72 columns": [textwrap.fill(text, 72, break_on_hyphens=False) for text in plain],
        "Short ones with is or was": simple,
        "With not after it": [re.sub(" (is|was) ", r" \1 not ", text, count=1) for text in simple],
        "Lists of 20 names": [", ".join(random.Random(seed).sample(sorted(set(names)), 20)) for seed in range(5)],
    }
    return [
        {"Text": name, "Texts": len(some)}
        | {"Facts": len(list(model.extract(some))), "With --all-pairs": len(list(model.extract(some, all_pairs=True)))}
        for name, some in texts.items()
    ]


def main(
    data: Path,
    work: Path,
    /,
    model: Path | None = None,
    parts: tuple[Literal["bc5cdr", "knowledgenet", "prior", "wording"], ...] = ("bc5cdr", "knowledgenet", "prior"),
    save: bool = False,
) -> None:
    """Prints a table for each part.

    Args:
        data: The folder of public data sets.
        work: Where graphs and runs go.
        model: The pre-trained model or run. By default WORK/minilm, which `python -m benchmarks.minilm` makes.
        parts: Which tables to make. bc5cdr needs no pre-trained model.
        save: Store the tables in benchmarks/results.
    """
    inputs = Inputs(data, work)
    for part in parts:
        if part == "bc5cdr":
            rows = bc5cdr(inputs)
        else:
            table = {"knowledgenet": knowledgenet, "prior": prior, "wording": wording}[part]
            rows = table(inputs, dkplm.load(model or work / "minilm"))
        report_scores(f"extraction-{part}", rows, save and part != "prior")


if __name__ == "__main__":
    run_with_flags(main)
