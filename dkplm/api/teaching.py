"""From a graph's files to a model that answers questions about it, in one resumable call."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any

from dkplm.api import graphs
from dkplm.core.atomic import refuse_existing, remove, write_json
from dkplm.core.errors import DkplmError, StrPath
from dkplm.core.lease import is_locked, lease
from dkplm.data.files import read_json
from dkplm.graph import store
from dkplm.graph.options import BuildOptions
from dkplm.graph.vectors import has_vectors
from dkplm.graph.walks import Walker
from dkplm.questions.answers import Answer
from dkplm.questions.meaning import DEFAULT_HOPS
from dkplm.questions.spelling import plain_questions
from dkplm.shards import manifest
from dkplm.tasks.registry import make_task
from dkplm.text.graph_sentences import is_cryptic, relation_phrases

if TYPE_CHECKING:
    from dkplm.inference.predictor import Predictor

log = logging.getLogger(__name__)

QUESTIONS, FEWEST_QUESTIONS, MOST_QUESTIONS = 15_000, 30_000, 200_000
"""The first is multiplied by the square root of the number of relations."""
_STARTED = "teaching.json"


@dataclass(frozen=True, kw_only=True)
class TeachOptions:
    """What is taught, beside the graph."""

    labels: Sequence[Path] = ()
    """Tables of entity id, label and any aliases, or other files that hold names."""
    relation_labels: Sequence[Path] = ()
    """The same for relations. Aliases and a description column help the model to understand questions."""
    text: Sequence[Path] = ()
    """A corpus about the graph's entities, in any format of `dkplm shards build`."""
    pairs: Path | None = None
    """Rows of question and answers to fine-tune on."""
    backbone: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The encoder to start from, by name or folder."""
    questions: int | None = None
    """How many questions to spell and train on. By default, from 30,000 to 200,000 as the relations grow."""
    question_hops: int = DEFAULT_HOPS
    """The most hops that the model will follow."""
    lr: float = 2e-4
    """The backbone's peak learning rate. The default suits a small one."""
    seed: int = 0
    """Decides the vectors, the questions and the new weights."""


def _stamp(path: StrPath) -> list[Any]:
    files = [file for file in (Path(path), *sorted(Path(path).glob("*"))) if file.is_file()]
    return [str(Path(path).resolve()), [[file.stat().st_size, file.stat().st_mtime_ns] for file in files]]


def _check_start(work: Path, files: Sequence[StrPath], options: TeachOptions, reading: BuildOptions) -> None:
    """Work that is left from other inputs must not pass for this command's."""
    inputs = [*files, *options.labels, *options.relation_labels, *options.text, *filter(None, [options.pairs])]
    started = {"options": repr((asdict(options), asdict(reading))).replace("[", "(").replace("]", ")")}
    started |= {"files": repr(list(map(_stamp, inputs)))}
    if (work / _STARTED).exists() and read_json(work / _STARTED) != started:
        if (work / "run").exists():
            raise DkplmError(f"{work}: holds training on other files or options. Give the same, or remove it.")
        for part in ("graph", "shards"):
            remove(work / part)
    write_json(work / _STARTED, started)


def _graph(files: Sequence[StrPath], work: Path, options: TeachOptions, reading: BuildOptions) -> store.Graph:
    folder = Path(files[0]) if len(files) == 1 and Path(files[0], store.FORMAT.file).exists() else work / "graph"
    if folder != work / "graph" and (options.labels or options.relation_labels):
        raise DkplmError(f"{folder}: is a built graph, which has its names. Give its source files, or no labels.")
    if not folder.exists():
        graphs.build(files, folder, labels=options.labels, relation_labels=options.relation_labels, **asdict(reading))
    if not has_vectors(graph := store.Graph(folder)):
        graphs.embed(folder, seed=options.seed)
    return graph


def _train(graph: store.Graph, work: Path, options: TeachOptions) -> Path:
    from dkplm.finetuning.job import finetune
    from dkplm.finetuning.options import FinetuneOptions
    from dkplm.pretraining.job import pretrain
    from dkplm.pretraining.options import PretrainOptions
    from dkplm.shards.writer.build import ShardConfig, build_shards

    usual = min(max(round(QUESTIONS * Walker(graph).relations ** 0.5), FEWEST_QUESTIONS), MOST_QUESTIONS)
    questions, shards, run = options.questions or usual, work / "shards", work / "run"
    log.info("[2/4] Spelling %s questions.", f"{questions:,}")
    if not (shards / manifest.FORMAT.file).exists():
        counts: dict[str, Any] = {"questions": questions, "graph_sentences": None if options.text else 0}
        config = ShardConfig(
            options.backbone, **counts, question_hops=options.question_hops, valid_share=0, seed=options.seed
        )
        build_shards(options.text, graph, shards, config)
    log.info("[3/4] Training.")
    shared: dict[str, Any] = {"seed": options.seed, "keep": 1, "save_minutes": 2}
    objectives = ("ask", "selection", "pair") if options.text else ("ask",)
    recipe: dict[str, Any] = {"objectives": objectives, "batch_size": 64, "dropout": 0, "valid_samples": 0}
    pretrain(PretrainOptions(shards=(str(shards),), out=run, lr=options.lr, **shared, **recipe))
    if not options.pairs:
        return run
    finetune(FinetuneOptions(task="ask", init=str(run), train=options.pairs, out=work / "tuned", **shared))
    return work / "tuned"


def teach(files: StrPath | Sequence[StrPath], out: StrPath, **keywords: Any) -> "Predictor":
    """Builds and embeds the graph, trains on it, and exports the model. The keywords are the flags of `dkplm teach`.

    Until it ends, its work lies in OUT.work, from which the same call resumes.
    """
    files = [files] if isinstance(files, str | PathLike) else files
    own = {name: keywords.pop(name) for name in TeachOptions.__dataclass_fields__ if name in keywords}
    options, reading, work = TeachOptions(**own), BuildOptions(**keywords), Path(f"{Path(out).resolve()}.work")
    refuse_existing(out)
    if not files or (options.questions is not None and options.questions < 1):
        raise DkplmError(
            "Give a graph's files." if not files else f"--questions is {options.questions}. Give 1 or more."
        )
    if options.pairs:
        # A fault in them should not wait for the end of training.
        task = make_task({"task": "ask"})
        task.learn(task.rows(options.pairs))
    if not (work / _STARTED).exists():
        refuse_existing(work)
    work.mkdir(parents=True, exist_ok=True)
    try:
        with lease(work):
            _check_start(work, files, options, reading)
            log.info("[1/4] Building the graph and its vectors.")
            trained = _train(_graph(files, work, options, reading), work, options)
            log.info("[4/4] Writing %s.", out)
            from dkplm.inference.loading import export
            from dkplm.inference.predictor import load

            export(trained, out)
    except DkplmError:
        if not (work / "run").exists() and not is_locked(work):
            remove(work)
        raise
    remove(work)
    return load(out)


def examples(model: "Predictor", count: int = 4) -> list[tuple[str, Answer]]:
    """Plain questions about the model's graph, with whatever it answers."""
    asked = plain_questions(Walker(model.graph_of_facts()), Random(0), count, min(model.config.question_hops, 2))
    return list(zip(asked, model.ask_many(asked), strict=True))


def cryptic_relations(graph: store.Graph) -> list[str]:
    """The ids of the relations and attributes that have no name or description in English words."""
    walker = Walker(graph)
    cryptic = (one for one in range(walker.relations) if all(map(is_cryptic, relation_phrases(walker, one))))
    return list(map(walker.relation_id, cryptic))
