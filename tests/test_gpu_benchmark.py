"""`python -m benchmarks.gpu` has no GPU in CI, so it is rehearsed."""

import os
import signal
import time
from unittest.mock import patch

from benchmarks import gpu
from dkplm.data.files import read_json


def test_the_rehearsal_passes_every_part(tmp_path):
    with patch.dict(os.environ):
        gpu.main(tmp_path, rehearse=True, minutes=30)
    summary = read_json(tmp_path / "summary.json")
    assert len(summary["parts"]) == 7
    assert all(read_json(tmp_path / f"{name}.json")["rows"] for name in summary["parts"])
    assert {row["outcome"] for row in read_json(tmp_path / "cuda-tests.json")["rows"]} == {"passed"}
    # A CPU has no known peak, and so no MFU.
    assert [row["Figure"] for row in summary["figures"] if not row["Measured"]] == ["MFU"]
    assert (tmp_path / "profile-trace.json.gz").exists()


def raises(report):
    report({"row": 1})
    raise ValueError("wrong")


def crashes(report):
    report({"row": 2})
    os.kill(os.getpid(), signal.SIGKILL)


def hangs(report):
    report({"row": 3})
    time.sleep(600)


def test_a_part_that_fails_keeps_its_rows_and_stops_no_other(tmp_path):
    results = gpu.run_in_turn({"raises": (1, raises), "crashes": (1, crashes)}, tmp_path, time.monotonic() + 600)
    part = gpu.Part("hangs", hangs, tmp_path)
    while not part.file.exists() and part.process.is_alive():
        time.sleep(0.05)
    results["hangs"] = part.finish(time.monotonic())
    assert [(result["status"], result["rows"]) for result in results.values()] == [
        ("failed", [{"row": 1}]),
        ("failed", [{"row": 2}]),
        ("timed out", [{"row": 3}]),
    ]
    assert read_json(tmp_path / "raises.json")["error"] == "ValueError: wrong"
