import os

import pytest
import torch

import dkplm
from dkplm.api import graphs
from dkplm.demo.sample import write_backbone
from dkplm.linker.stored import locked
from tests.launch import Launch
from tests.serving.support import HOSTILE, serving

FILMS = f"""
@prefix : <http://example.org/> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
:tide :director :north ; :year 1994 ; rdfs:label "Low Tide" .
:mast :director :north ; :year 2001 ; rdfs:label "The Mast" .
:reef :director :south ; :year 1994 ; rdfs:label "Reef" .
:remake :director :odd ; :year 2010 ; rdfs:label "Reef" .
:buoy :director :south ; :year 1987 ; rdfs:label "Reef Buoy" .
:north :country :varn ; rdfs:label "North Studio" .
:south :country :ossel ; rdfs:label "South Studio" .
:odd :country :ossel ; rdfs:label '{HOSTILE}' .
:varn rdfs:label "Varn" . :ossel rdfs:label "Össel" .
"""
PAIR = {"text": "Low Tide is by North Studio.", "spans": [[0, 8], [15, 27]]}
TRAINING = {
    "relation": [PAIR | {"label": label} for label in ("http://example.org/director", "no_relation")],
    "classify": [{"claim": "Reef", "proof": "Varn", "weight": at, "label": label} for at, label in enumerate("ab")],
    "qa": [{"question": "Where?", "context": "In Varn.", "answers": [{"text": "Varn", "answer_start": 3}]}],
    "tag": [{"tokens": ["In", "Varn"], "tags": ["O", "B-place"]}],
}


@pytest.fixture(scope="session")
def taught(tmp_path_factory):
    """A tiny model that answers plain questions about a model-written graph."""
    base = tmp_path_factory.getbasetemp()
    # The workers of one pytest-xdist run share it.
    (folder := (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "served").mkdir(exist_ok=True)
    with locked(folder):
        if not (folder / "model").exists():
            teach(folder)
    return folder / "model"


def teach(folder):
    (folder / "films.ttl").write_text(FILMS, encoding="utf-8")
    write_backbone(folder / "backbone", graphs.build([folder / "films.ttl"], folder / "graph"))
    options = ["--backbone", folder / "backbone", "--question-hops", 1, "--lr", 3e-3, "--questions", 5000]
    launch = Launch("teach", words=[folder / "graph", *options, "--out", folder / "model"])
    assert launch.wait() == [0], launch.output


@pytest.fixture(scope="session")
def tuned(taught, tmp_path_factory):
    """A model for each of some tasks, with a random head."""
    folder = tmp_path_factory.mktemp("tuned")
    torch.manual_seed(0)
    for task, rows in TRAINING.items():
        columns = {"text_columns": ("claim", "proof"), "numeric_columns": ("weight",)} if task == "classify" else {}
        dkplm.prepare(task, init=taught, train=rows, max_length=64, **columns).save(folder / task)
    return {task: folder / task for task in TRAINING}


@pytest.fixture(scope="module")
def asker(taught):
    with serving(taught) as client:
        yield client


@pytest.fixture(scope="module")
def relater(tuned):
    with serving(tuned["relation"]) as client:
        yield client
