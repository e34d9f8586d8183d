"""What `dkplm serve` adds to the cost of a call, what batching saves, and the server's memory under a long load."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

import psutil

import dkplm
from benchmarks.tables import report
from dkplm.cli.flags import run_with_flags
from dkplm.data.files import open_text
from dkplm.linker import Linker

CLIENTS, ROUNDS = 16, 5
TEXT_CHARACTERS = 50_000
Call = tuple[str, dict[str, str]]


@contextmanager
def server(model: Path) -> Iterator[tuple[psutil.Process, int]]:
    """A process of its own, and its port."""
    command = [sys.executable, "-m", "dkplm", "serve", str(model), "--port", "0"]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | {"DKPLM_TOKEN": ""})
    try:
        assert process.stderr
        port = next(found[1] for line in process.stderr if (found := re.search(r"127\.0\.0\.1:(\d+)", line)))
        threading.Thread(target=sys.stderr.writelines, args=(process.stderr,)).start()
        yield psutil.Process(process.pid), int(port)
    finally:
        process.terminate()
        process.wait()


def send(port: int, calls: Sequence[Call], clients: int) -> Counter[int]:
    """Each client waits for a response before its next request. Gives the count of each status."""
    left = iter(calls)

    def client(_: int) -> Counter[int]:
        statuses = Counter[int]()
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            for path, body in left:
                connection.request("POST", path, json.dumps(body).encode(), {"Content-Type": "application/json"})
                (response := connection.getresponse()).read()
                statuses[response.status] += 1
        return statuses

    with ThreadPoolExecutor(clients) as pool:
        return sum(pool.map(client, range(clients)), Counter())


def questions_in(folder: Path, hops: int) -> list[str]:
    with open_text(next(folder.glob(f"{hops}-hop/**/qa_dev.txt*"))) as lines:
        questions = list({re.sub(r"[][]", "", line.split("\t")[0]): None for line in lines})
    Random(0).shuffle(questions)
    return questions


def texts_of(questions: Sequence[str], number: int) -> list[str]:
    return ["? ".join(Random(seed).choices(questions, k=2000))[:TEXT_CHARACTERS] for seed in range(number)]


def speed(model: Path, metaqa: Path, calls: int) -> list[dict[str, Any]]:
    """No process sees an input twice, as names are cached. The three take turns, and the first round is not counted."""
    loaded, one_hop = dkplm.load(model), questions_in(metaqa, 1)
    linker = Linker(loaded.graph_of_facts())
    workloads: dict[str, tuple[str, str, Any, Sequence[str], int]] = {
        "One hop": ("/ask", "question", loaded.ask, one_hop, calls),
        "Three hops": ("/ask", "question", loaded.ask, questions_in(metaqa, 3), calls),
        "`/link`, 50 KB": ("/link", "text", lambda text: linker.link([text]), texts_of(one_hop, 32 * (ROUNDS + 1)), 32),
    }
    rows = []
    with server(model) as alone, server(model) as shared:
        for name, (path, field, call, inputs, size) in workloads.items():
            spent: dict[str, list[float]] = {"Python": [], "1 client": [], f"{CLIENTS} clients": []}
            in_python, *served = spent.values()
            for first in range(0, size * (ROUNDS + 1), size):
                some, start = inputs[first : first + size], time.process_time()
                for one in some:
                    call(one)
                in_python.append(time.process_time() - start)
                for (process, port), clients, seconds in zip((alone, shared), (1, CLIENTS), served, strict=True):
                    start = sum(process.cpu_times()[:2])
                    assert send(port, [(path, {field: one}) for one in some], clients) == {200: size}
                    seconds.append(sum(process.cpu_times()[:2]) - start)
            rows.append({"CPU ms": name} | {way: 1000 * median(some[1:]) / size for way, some in spent.items()})
    return rows


def memory(model: Path, metaqa: Path, minutes: int, share: float) -> tuple[dict[str, Any], list[float]]:
    """Mixed requests, some of them bad. Halfway through each minute, the model is loaded again."""
    random, statuses, samples = Random(0), Counter[int](), []
    questions = [question for hops in (1, 2, 3) for question in questions_in(metaqa, hops)]
    texts = texts_of(questions, 8)
    with tempfile.TemporaryDirectory() as folder:
        own = Path(shutil.copytree(model, Path(folder, "model")))
        with server(own) as (process, port):
            start, used, updates = time.monotonic(), sum(process.cpu_times()[:2]), 0
            while (now := time.monotonic() - start) < 60 * minutes:
                if now > 60 * updates + 30:
                    (own / "config.json").touch()
                    updates += 1
                calls: list[Call] = [("/ask", {"question": one}) for one in random.choices(questions, k=60)]
                calls += [("/explain", {"text": random.choice(questions)}), ("/link", {"text": random.choice(texts)})]
                calls += [
                    ("/entities", {"name": random.choice(questions)[-6:]}),
                    ("/ask", {"question": texts[0][:4000]}),
                ]
                random.shuffle(calls)
                answered = send(port, calls, CLIENTS)
                assert answered == {200: len(calls) - 1, 422: 1}, answered
                statuses += answered
                samples.append((round(now, 1), round(process.memory_info().rss / 1e6, 1)))
                time.sleep(max((sum(process.cpu_times()[:2]) - used) / share - (time.monotonic() - start), 0))
    by_minute = [median(size for at, size in samples if at // 60 == minute) for minute in range(minutes)]
    shown = {"First minute": by_minute[0], "Middle": by_minute[len(by_minute) // 2], "Last": by_minute[-1]}
    row = {"Requests": statuses.total(), "Updates": updates, **shown, "Peak": max(size for _, size in samples)}
    return row, by_minute


def main(
    model: Path, metaqa: Path, /, calls: int = 200, minutes: int = 0, share: float = 0.3, save: bool = False
) -> None:
    """Compares the CPU time of a call in Python with the server's, for one client and for 16.

    Args:
        model: A model that was taught MetaQA's graph.
        metaqa: MetaQA's folder, for its dev questions.
        calls: Questions in each of five rounds.
        minutes: In place of that, record the resident memory under so many minutes of load.
        share: The share of a core that this load gives the server.
        save: Store the table in benchmarks/results/.
    """
    runtime = "ONNX Runtime" if any(model.glob("*.onnx")) else "torch"
    if minutes:
        row, by_minute = memory(model, metaqa, minutes, share)
        report("serving-memory", [row], save=save, runtime=runtime, share=share, median_mb_by_minute=by_minute)
    else:
        report("serving", speed(model, metaqa, calls), save=save, runtime=runtime, calls=calls, rounds=ROUNDS)


if __name__ == "__main__":
    run_with_flags(main)
