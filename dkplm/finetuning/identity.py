"""What a fine-tuning run was started with, so that a changed command is never given an earlier run's results."""

import hashlib
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch

from dkplm.core.errors import DkplmError
from dkplm.core.fingerprint import fingerprint
from dkplm.data.files import open_bytes, split_sheet
from dkplm.finetuning.options import FinetuneOptions
from dkplm.graph.store import Graph
from dkplm.linker.stored import linking_inputs
from dkplm.storage.run_folder import RunFolder
from dkplm.storage.source import ModelSource
from dkplm.tasks.loaded_model import LoadedModel
from dkplm.tasks.options import READING_OPTIONS, SELECTING_OPTIONS, TaskOptions
from dkplm.tasks.readers.sources import Source
from dkplm.text.readers.annotated import read_annotated
from dkplm.training.job import run_identity
from dkplm.training.options import TrainingOptions

INIT_NAME, INIT_WEIGHTS, LINKER = "--backbone or --init", "set of weights in --init", "linker"
BRAT_MARKS = "set of events and negations"
_MODEL_OPTIONS = ("knowledge", "scorer", "summary", "hops", "text_layers", "dropout")
_MAY_CHANGE_ON_RESUME = ("--weight-decay", "--precision", LINKER)
"""Like the schedule, these may change while a run is unfinished. A finished run is the result of its own."""
_BLOCK = 2**22


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _file_digest(path: Path, options: TaskOptions) -> str:
    """`fingerprint` of the file's bytes, without holding them. That digest starts with their number."""
    if Source(path, options).kind == "brat":
        return fingerprint(*(repr(annotated) for _, annotated in read_annotated(path, "brat")))
    with open_bytes(path) as stream:
        digest = hashlib.sha256(f"{sum(map(len, iter(lambda: stream.read(_BLOCK), b'')))}:".encode())
    with open_bytes(path) as stream:
        while block := stream.read(_BLOCK):
            digest.update(block)
    digest.update((split_sheet(path)[1] or "").encode())
    return digest.hexdigest()[:16]


def _brat_marks(options: FinetuneOptions) -> str | None:
    """What a file's digest does not cover, as released runs did not read it."""
    folders = [path for path in options.files().values() if Source(path, options).kind == "brat"]
    marks = [(one.events, sorted(one.untrue)) for path in folders for _, one in read_annotated(path, "brat")]
    return fingerprint(marks) if marks else None


def files_identity(options: FinetuneOptions) -> dict[str, Any]:
    digests = {f"--{name} file": _file_digest(path, options) for name, path in options.files().items()}
    return {"job": "fine-tuning"} | dict.fromkeys(("--train file", "--dev file", "--test file")) | digests


def weights_digest(source: ModelSource) -> str:
    weights = sorted((source.weights or {}).items())
    return fingerprint(*(fingerprint(name, tensor.flatten().view(torch.uint8).numpy()) for name, tensor in weights))


def _linking_digest(graph: Graph) -> str:
    """Only what the graph decides of its links, so that a finished run still opens after an upgrade."""
    inputs = linking_inputs(graph)
    return fingerprint(*(inputs[key] for key in ("names", "anchors", "profile", "language")))


def command_identity(options: FinetuneOptions, start: ModelSource | None, loaded: LoadedModel) -> dict[str, Any]:
    """`start` is what --init holds now, or None if a run that has begun can no longer read it."""
    config, graph = loaded.config, loaded.graph
    identity = run_identity(options.init, loaded.model, options)
    settings = dict.fromkeys(SELECTING_OPTIONS) | options.task_settings()
    identity |= {_flag(name): value for name, value in settings.items()}
    identity |= {"graph": graph and graph.fingerprint, "--max-neighbours": config.max_neighbours}
    # A run that resumes takes its model from its own config, which would hide an option that is now left out.
    inherited = {field.name for base in (TaskOptions, TrainingOptions) for field in fields(base)}
    own = [field.name for field in fields(options) if field.name not in {*inherited, "init", "train", "dev", "test"}]
    identity |= {f"value of {_flag(name)}": getattr(options, name) for name in (*_MODEL_OPTIONS, *own)}
    identity |= {"--weight-decay": options.weight_decay, "--precision": options.precision}
    identity[LINKER] = graph and _linking_digest(graph)
    identity[BRAT_MARKS] = _brat_marks(options)
    if start:
        identity[INIT_WEIGHTS] = weights_digest(start)
        if graph and options.graph is None:
            identity["graph"] = (start.config.graph or {}).get("fingerprint")
    return identity


def check_rerun(run: RunFolder, identity: dict[str, Any], options: FinetuneOptions, finished: bool) -> dict[str, Any]:
    """Raises unless the command describes the run. Gives the identity to record, which keeps the run's own start."""
    stored = run.read()["identity"]
    if stored.get(INIT_WEIGHTS, identity.get(INIT_WEIGHTS)) != identity.get(INIT_WEIGHTS, stored.get(INIT_WEIGHTS)):
        remedy = "" if finished else f", or resume this run from its earlier start with --init {run.path}"
        raise DkplmError(
            f"{run.path}: was started from other weights than {options.init} holds now. Name another --out{remedy}."
        )
    skipped = {INIT_WEIGHTS, *({BRAT_MARKS} - stored.keys()), *(() if finished else _MAY_CHANGE_ON_RESUME)}
    if (INIT_WEIGHTS in stored and INIT_WEIGHTS in identity) or Path(options.init).resolve() == run.path.resolve():
        skipped.add(INIT_NAME)
    if LINKER not in stored:
        # A run in format 1 recorded less. It also guessed at columns, which its user may now have to name.
        skipped |= {name for name in identity if name not in stored and name != "--scorer"}
        skipped |= {_flag(name) for name in READING_OPTIONS if not stored.get(_flag(name))}
        dropout = ModelSource.of_folder(run.path).config.hidden_dropout_prob
        if options.dropout not in (None, dropout):
            raise DkplmError(f"{run.path}: this run was started with --dropout {dropout}. Name another --out.")
    run.refuse_changes({name: value for name, value in identity.items() if name not in skipped})
    start = {name: stored[name] for name in (INIT_NAME, INIT_WEIGHTS) if name in stored}
    return {name: value for name, value in identity.items() if name != INIT_WEIGHTS} | start
