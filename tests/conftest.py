import logging
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():
    # Triton reads this when it is imported.
    os.environ["TRITON_INTERPRET"] = "1"

TESTS = Path(__file__).parent
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(TESTS / "site"))))

SLOWEST_FIRST = (
    *("test_manual", "test_gpu_benchmark", "questions/test_ask", "kernels", "inference", "training", "finetuning"),
    *("model", "pretraining", "released", "serving", "integration", "linker", ""),
)
"""A slow module that started last would leave the other workers idle."""

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.register_profile("thorough", deadline=None, database=None, max_examples=1000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A module's tests go to one worker, and so do all that need the tutorial, so that each fixture is made once."""

    def rank(item):
        name = os.path.relpath(item.path, TESTS)
        return next(rank for rank, start in enumerate(SLOWEST_FIRST) if name.startswith(start))

    items.sort(key=rank)
    with_tutorial = {item.path for item in items if "tutorial" in item.fixturenames}
    for item in items:
        group = "tutorial" if item.path in with_tutorial else os.path.relpath(item.path, TESTS)
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(autouse=True)
def plain_logger():
    """The command line redirects the package's log, also where a shared fixture calls it."""
    logger = logging.getLogger("dkplm")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets."""
    folder = Path(os.environ.get("DKPLM_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no real data in {folder}: set DKPLM_DATA")
    return folder


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """The demo's sample as a graph with vectors, two tiny backbones, and shards for each."""
    from tests.world import World

    return World(tmp_path_factory.mktemp("world"))


@pytest.fixture(scope="session")
def typer(world, tmp_path_factory):
    """A model that names a city's continent, fine-tuned on two ranks from a ZeRO-3 run of three."""
    from tests.launch import succeed

    folder = tmp_path_factory.mktemp("typer")
    succeed("pretrain", 3, shards=world.shards(), out=folder / "run", steps=2, deepspeed_config="zero3")
    succeed("finetune", 2, init=folder / "run", out=folder / "model", **world.typing_options())
    return folder / "model"
