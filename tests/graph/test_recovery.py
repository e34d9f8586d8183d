"""Damaged files, failed writes and killed commands."""

import json
import os
import resource
import signal
import time
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest

from dkplm.core import integrity
from dkplm.core.atomic import new_folder, staged, write_json
from dkplm.core.errors import DkplmError
from dkplm.graph.store import Graph
from dkplm.graph.vectors import load_vectors, save_vectors
from dkplm.graph.writer.build import build_graph

TRIPLES = [(f"e{n}", "r", f"e{n + 1}") for n in range(50)]


def with_vectors(graph, value=1.0, **options):
    save_vectors(graph, np.full((graph.num_entities, 4), value), np.ones((1, 4)), **options)
    return graph


def zero_some_bytes(file):
    """Keeps the file's size and its time of modification, as a faulty copy does."""
    before = file.stat()
    with file.open("r+b") as stream:
        stream.seek(-16, os.SEEK_END)
        stream.write(bytes(8))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def run_until_killed(work):
    child = get_context("fork").Process(target=work)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(
    ("version", "name"),
    [(2, "neighbours"), (2, "entity_ids.index"), (2, "vectors/entity"), (1, "relations"), (1, "entity_ids.bytes")],
)
def test_zeroed_bytes_are_found(make, version, name):
    folder = with_vectors(make(TRIPLES)).path
    if version == 1:
        fields = json.loads((folder / "graph.json").read_text())
        del fields["checksums"]
        write_json(folder / "graph.json", fields | {"version": 1})
    load_vectors(Graph(folder))
    zero_some_bytes(folder / f"{name}.npy")
    with pytest.raises(DkplmError, match="is damaged"):
        load_vectors(Graph(folder))


def test_large_files_are_read_again_only_after_they_change(make, monkeypatch, tmp_path):
    folder, read, checksum = make(TRIPLES).path, [], integrity.file_checksum
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(integrity, "ALWAYS_READ_BYTES", 0)
    monkeypatch.setattr(integrity, "file_checksum", lambda file: read.append(file) or checksum(file))
    time.sleep(0.03)
    Graph(folder)
    once = len(read)
    graph = Graph(folder)
    assert len(read) == once > 0
    graph.verify()
    assert len(read) == 2 * once
    zero_some_bytes(folder / "neighbours.npy")
    with pytest.raises(DkplmError, match=r"neighbours\.npy: is damaged"):
        Graph(folder)


@pytest.mark.parametrize("limit", [200, 600])
def test_a_failed_write_publishes_nothing(write, tmp_path, limit):
    source = write("".join("\t".join(triple) + "\n" for triple in TRIPLES))
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        with pytest.raises(DkplmError) as caught:
            build_graph([source], tmp_path / "graph")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert str(caught.value).startswith(f"{tmp_path / 'graph'}: cannot be written (File too large)")
    assert not list(tmp_path.iterdir())


def test_the_next_write_removes_what_dead_processes_left_and_nothing_else(tmp_path):
    def work():
        with new_folder(tmp_path / "out") as folder:
            (folder / "half").write_text("x")
            die()

    run_until_killed(work)
    [killed] = tmp_path.iterdir()
    stale, recent = (tmp_path / f".{name}.{'a' * 16}-1-{'b' * 8}.partial" for name in ("stale", "recent"))
    users = tmp_path / ".notes.partial"
    for file in (stale, recent, users):
        file.touch()
    for file in (stale, users):
        os.utime(file, (0, 0))
    with staged(tmp_path / "running") as running:
        running.touch()
        write_json(tmp_path / "other.json", {})
        assert [path.exists() for path in (killed, stale, recent, users, running)] == [False, False, True, True, True]


def test_a_kill_inside_replace_leaves_the_old_vectors(make):
    graph, replace = with_vectors(make(TRIPLES)), Path.replace

    def work():
        Path.replace = lambda path, to: die() if to.name == "vectors" else replace(path, to)
        with_vectors(graph, 2.0, replace=True)

    run_until_killed(work)
    assert (load_vectors(graph).entity == 1).all()
    with pytest.raises(DkplmError, match="--replace"):
        with_vectors(graph, 3.0)
    assert (load_vectors(with_vectors(graph, 3.0, replace=True)).entity == 3).all()
    assert not list(graph.path.glob(".*"))
