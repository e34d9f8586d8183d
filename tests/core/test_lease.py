import json
import os
import threading

import pytest

from dkplm.core import lease as leases
from dkplm.core.errors import DkplmError
from dkplm.core.lease import lease


@pytest.fixture
def foreign(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "HEARTBEAT_SECONDS", 0.02)
    (tmp_path / ".lock-4").write_text(json.dumps({"machine": "another node", "pid": 1, "since": 0}))
    return tmp_path / ".lock-4"


def test_a_folder_has_one_holder_at_a_time(tmp_path):
    with lease(tmp_path), pytest.raises(DkplmError, match="another run"), lease(tmp_path):
        pass
    with lease(tmp_path) as confirm:
        confirm()
    assert not list(tmp_path.iterdir())


def test_a_silent_holder_on_another_machine_expires(tmp_path, foreign, monkeypatch):
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 0.1)
    with lease(tmp_path):
        assert [path.name for path in tmp_path.iterdir()] == [".lock-5"]


def test_a_beating_holder_on_another_machine_does_not(tmp_path, foreign):
    done = threading.Event()

    def beat():
        while not done.wait(0.01):
            os.utime(foreign)

    threading.Thread(target=beat, daemon=True).start()
    with pytest.raises(DkplmError, match="another run"), lease(tmp_path):
        pass
    done.set()


def test_a_holder_learns_that_it_was_replaced(tmp_path):
    with lease(tmp_path) as confirm:
        (tmp_path / ".lock-0").rename(tmp_path / ".lock-1")
        with pytest.raises(DkplmError, match="another run"):
            confirm()
