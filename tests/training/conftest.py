import pytest

from tests.launch import succeed


@pytest.fixture(scope="session")
def settings(world):
    """A short run with dropout on, which crosses an epoch's end."""
    common = {"steps": 9, "batch_size": 50, "lr": 1e-3, "save_every": 2, "log_every": 1, "validate_every": 4}
    return {"shards": world.shards("bert"), "init": world.bert_model, "deepspeed_config": "zero2", **common}


@pytest.fixture(scope="session")
def unbroken(settings, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken") / "run"
    succeed("pretrain", 2, out=out, **settings)
    return out
