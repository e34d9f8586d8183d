"""The whole pipeline on a small sample, with no download."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from dkplm.core.atomic import refuse_existing
from dkplm.demo.sample import ASKED, BLANKS, HOPS, write_backbone, write_sample
from dkplm.finetuning.job import finetune
from dkplm.finetuning.options import FinetuneOptions
from dkplm.graph.embedding.transe import embed_graph
from dkplm.graph.writer.build import build_graph
from dkplm.inference.predictor import load
from dkplm.pretraining.job import pretrain
from dkplm.pretraining.options import PretrainOptions
from dkplm.questions.answers import describe
from dkplm.shards.writer.build import ShardConfig, build_shards
from dkplm.storage.run_folder import RunFolder

STEPS, SENTENCES, QUESTIONS = 450, 2000, 7000


def demo(out: Path, say: Callable[[str], None]) -> None:
    refuse_existing(out)
    logging.getLogger("dkplm").setLevel(logging.WARNING)
    sample, backbone = out / "input", out / "backbone"
    write_sample(sample)
    graph = build_graph(
        [sample / "triples.tsv", sample / "languages.tsv"], out / "graph", labels=[sample / "labels.tsv"]
    )
    write_backbone(backbone, graph)
    say(f"Input       {sample}: triples, a corpus and a task about cities. {backbone}: a tiny, untrained BERT.")
    embed_graph(graph, dim=32)
    say(f"Graph       {out / 'graph'}: {graph.num_entities} entities, {graph.num_triples} triples and their vectors.")

    config = ShardConfig(
        str(backbone), valid_share=0.1, graph_sentences=SENTENCES, questions=QUESTIONS, question_hops=HOPS, workers=1
    )
    manifest = build_shards([sample / "corpus.jsonl"], graph, out / "shards", config)
    assert manifest is not None
    counts = manifest.counts
    say(f"Shards      {out / 'shards'}: {counts['samples']} samples, {counts['questions']} of them questions.")

    run = out / "run"
    recipe: dict[str, Any] = {"batch_size": 64, "lr": 3e-3, "dropout": 0, "deepspeed_config": "zero2"}
    pretrain(PretrainOptions(shards=(str(out / "shards"),), out=run, steps=STEPS, **recipe))
    before, after = RunFolder(run).validation.read()
    say(
        f"Pre-trained {run}: {STEPS} steps under DeepSpeed ZeRO-2. On held-out text, MLM loss {before['mlm_loss']:.2f} "
        f"→ {after['mlm_loss']:.2f}, selection {before['selection_accuracy']:.0%} → {after['selection_accuracy']:.0%}."
    )

    task = FinetuneOptions(
        task="typing",
        init=str(run),
        train=sample / "train.jsonl",
        dev=sample / "dev.jsonl",
        test=sample / "test.jsonl",
        out=out / "model",
        epochs=12,
        lr=2e-3,
        at_least_one_label=True,
    )
    for options in (task, replace(task, out=out / "model-without-graph", knowledge="none")):
        metrics = finetune(options)
        assert metrics is not None
        right = metrics["test"]["strict_accuracy"]
        say(f"Fine-tuned  {options.out}: names the continent of an unseen city {right:.0%} of the time.")

    model = load(run)
    explained = model.explain_many(BLANKS)
    (out / "explanation.html").write_text(explained.html(), encoding="utf-8")
    say(f"Explained   {out / 'explanation.html'}: the pre-trained model's attention for two texts.\n\n{explained}")
    for question in ASKED:
        say(f"\n{question}\n{describe(model.ask(question))}")
