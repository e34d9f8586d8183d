"""From a graph's files to a model that answers questions about it, in one resumable call."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any

from dkplm.api import graphs
from dkplm.core.atomic import is_temporary, refuse_existing, remove, remove_leftovers, write_json
from dkplm.core.errors import DkplmError, StrPath
from dkplm.core.lease import is_locked, lease
from dkplm.data.files import read_json
from dkplm.graph import store
from dkplm.graph.options import BuildOptions
from dkplm.graph.vectors import has_vectors
from dkplm.graph.walks import Walker
from dkplm.pretraining.options import PretrainOptions
from dkplm.questions.answers import Answer
from dkplm.questions.meaning import DEFAULT_HOPS
from dkplm.questions.reading import QuestionReader
from dkplm.questions.spelling import plain_questions
from dkplm.shards import manifest
from dkplm.shards.writer.config import ShardConfig
from dkplm.tasks.registry import make_task
from dkplm.text.graph_sentences import is_cryptic, relation_phrases

if TYPE_CHECKING:
    from dkplm.inference.predictor import Predictor

log = logging.getLogger(__name__)

QUESTIONS, FEWEST_QUESTIONS, MOST_QUESTIONS = 15_000, 30_000, 200_000
"""The first is multiplied by the square root of the number of relations."""
_STARTED = "teaching.json"
_FILE_LISTS = "labels", "relation_labels", "text"
_PARTS = "tuned", "run", "shards", "graph", _STARTED
"""All that is written into the work folder. Anything else there is the user's."""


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
    """The encoder to start from: a folder, or a hub id, which may end in @REVISION."""
    questions: int | None = None
    """How many questions to spell and train on. By default, from 30,000 to 200,000 as the relations grow."""
    question_hops: int = DEFAULT_HOPS
    """The most hops that the model will follow."""
    lr: float = 2e-4
    """The backbone's peak learning rate. The default suits a small one."""
    seed: int = 0
    """Decides the vectors, the questions and the new weights."""

    def __post_init__(self) -> None:
        if self.questions is not None and self.questions < 1:
            raise DkplmError(f"--questions is {self.questions}. Give 1 or more.")
        # Their checks should not wait for the graph's vectors.
        ShardConfig(self.backbone, question_hops=self.question_hops, seed=self.seed)
        PretrainOptions(shards=("shards",), out=Path(), lr=self.lr)


def _stamp(work: Path, path: StrPath) -> list[Any]:
    # A built graph's subfolders hold its vectors and caches, which teaching itself may write.
    inside = Path(path).glob("*" if Path(path, store.FORMAT.file).exists() else "**/*")
    inputs = (file for file in sorted(inside) if not is_temporary(file) and work not in file.resolve().parents)
    files = [file for file in (Path(path), *inputs) if file.is_file()]
    return [str(Path(path).resolve()), [[file.stat().st_size, file.stat().st_mtime_ns] for file in files]]


def _check_start(work: Path, files: Sequence[StrPath], options: TeachOptions, reading: BuildOptions) -> None:
    """Work that is left from other inputs must not pass for this command's."""
    stamp = partial(_stamp, work)
    inputs = {name: list(map(stamp, getattr(options, name))) for name in _FILE_LISTS}
    settings = asdict(options) | inputs | {"files": list(map(stamp, files)), "pairs": None}
    # Lists and tuples are spelled alike. Stopped runs hold this text, so its form must stay.
    started = {"training": repr((settings, asdict(reading))).replace("[", "(").replace("]", ")")}
    started["pairs"] = repr(options.pairs and stamp(options.pairs))
    before = read_json(work / _STARTED) if (work / _STARTED).exists() else started
    if before.get("training") != started["training"]:
        if (work / "run").exists():
            raise DkplmError(f"{work}: holds training on other files or options. Give the same, or remove it.")
        for part in ("graph", "shards"):
            remove(work / part)
    if before != started:
        # A fault in the pairs may show only after pre-training, which their correction must not undo.
        remove(work / "tuned")
    write_json(work / _STARTED, started)


def _clear(work: Path) -> None:
    for part in _PARTS:
        remove(work / part)
    remove_leftovers(work)
    with suppress(OSError):
        work.rmdir()


def _check_pairs(options: TeachOptions, graph: store.Graph | None = None) -> None:
    """A fault in them should not wait for the end of training."""
    if options.pairs:
        task = make_task({"task": "ask"}, questions=QuestionReader(graph, options.question_hops) if graph else None)
        task.learn(task.rows(options.pairs))


def _graph(files: Sequence[StrPath], work: Path, options: TeachOptions, reading: BuildOptions) -> store.Graph:
    folder = Path(files[0]) if len(files) == 1 and Path(files[0], store.FORMAT.file).exists() else work / "graph"
    if folder != work / "graph" and (options.labels or options.relation_labels or reading != BuildOptions()):
        raise DkplmError(f"{folder}: is a built graph. Give its source files, or no labels and no options for reading.")
    if not folder.exists():
        graphs.build(files, folder, labels=options.labels, relation_labels=options.relation_labels, **asdict(reading))
    _check_pairs(options, graph := store.Graph(folder))
    if not has_vectors(graph):
        graphs.embed(folder, seed=options.seed)
    return graph


def _train(graph: store.Graph, work: Path, options: TeachOptions) -> Path:
    from dkplm.finetuning.job import finetune
    from dkplm.finetuning.options import FinetuneOptions
    from dkplm.pretraining.job import pretrain
    from dkplm.shards.writer.build import build_shards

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
    own |= {name: [own[name]] for name in _FILE_LISTS if isinstance(own.get(name), str | PathLike)}
    options, reading, work = TeachOptions(**own), BuildOptions(**keywords), Path(f"{Path(out).resolve()}.work")
    refuse_existing(out)
    if not files:
        raise DkplmError("Give a graph's files.")
    for path in (*files, *options.labels, *options.relation_labels, *options.text, options.backbone, options.pairs):
        if path and any(Path(path).resolve().is_relative_to(work.resolve() / part) for part in _PARTS):
            raise DkplmError(f"{path}: is part of the work of this --out, which will be removed. Copy it elsewhere.")
    if corpus := next((path for path in options.text if Path(path).resolve() in work.parents), None):
        raise DkplmError(f"{out}: is inside {corpus}, so its files would be read as text. Choose another --out.")
    _check_pairs(options)
    if not (work / _STARTED).exists():
        refuse_existing(work)
    work.mkdir(parents=True, exist_ok=True)
    try:
        with lease(work):
            _check_start(work, files, options, reading)
            log.info("[1/4] Building the graph and its vectors.")
            trained = _train(_graph(files, work, options, reading), work, options)
            log.info("[4/4] Writing %s.", out)
            from dkplm.inference.export.folder import export
            from dkplm.inference.predictor import load

            export(trained, out)
    except DkplmError:
        if not (work / "run").exists() and not is_locked(work):
            _clear(work)
        raise
    _clear(work)
    return load(out)


def examples(model: "Predictor", count: int = 4) -> list[tuple[str, Answer]]:
    """Plain questions about the model's graph, with whatever it answers."""
    asked = plain_questions(Walker(model.graph_of_facts()), Random(0), count, min(model.config.question_hops, 2))
    return list(zip(asked, model.ask_many(asked), strict=True))


def cryptic_relations(graph: store.Graph) -> list[str]:
    """The ids of the relations and attributes that have no name or description in English words."""
    walker = Walker(graph)
    cryptic = (one for one in range(walker.relations) if all(map(is_cryptic, relation_phrases(walker, one))))
    return [walker.relation(one).id for one in cryptic]
