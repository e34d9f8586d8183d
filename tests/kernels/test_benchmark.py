"""The S-GNN benchmark at toy sizes: its peers compute the same thing, and it refuses to time one that does not."""

import sys
from functools import partial

import pytest
import torch

from benchmarks import sgnn, sgnn_peers, sgnn_workloads
from tests.kernels import oracle
from tests.kernels.cases import DEVICE, assert_agree, in_fp64

TOY = sgnn_workloads.Workload(name="toy", sequences=2, mentions=2, cap=3)


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return sgnn_workloads.synthetic_graph(tmp_path_factory.mktemp("synthetic"), entities=300, hub=200)


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(sgnn_workloads, "TABLE_ROWS", 1000)
    monkeypatch.setattr(sgnn, "REPEATS", (1, 1))
    monkeypatch.setattr(sgnn, "COPY_BYTES", 1024)
    monkeypatch.setattr(sgnn, "WORKLOADS", [TOY])


@pytest.mark.parametrize("name", ["reference", "dense", "pyg"])
def test_peers_equal_the_oracle(graph, name):
    if name == "pyg":
        pytest.importorskip("torch_geometric")

    def outcome(out, text):
        return {"out": out.detach(), "text": torch.autograd.grad(out.sum(), text)[0]}

    problem = sgnn_workloads.make_problem(graph, TOY, torch.device(DEVICE), torch.float32)
    shared = in_fp64({field: getattr(problem, field) for field in ("text", "entity_table", "relation_table")})
    expected = None
    for block, layer in zip(problem.blocks, problem.layers, strict=True):
        own = {field: value for field, value in (block._asdict() | layer._asdict()).items() if value is not None}
        expected = oracle.sgnn_layer(**in_fp64(own), **shared, previous=expected)
    assert_agree(outcome(sgnn.ON_CPU[name](problem)(), problem.text), outcome(expected, shared["text"]))


def test_rows_of_previous_are_the_neighbours_and_the_hub_is_there(graph):
    uncapped = sgnn_workloads.Workload(name="hubs", sequences=3, mentions=2, cap=0)
    first, second = sgnn_workloads.make_problem(graph, uncapped, torch.device("cpu"), torch.float32).blocks
    self_edges = first.offsets[second.previous_row]
    assert torch.equal(first.entity[self_edges], second.entity)
    assert torch.equal(first.sequence[second.previous_row], second.sequence.repeat_interleave(second.offsets.diff()))
    assert first.offsets.diff().max() > 200


def test_every_gpu_row(graph, monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager", fullgraph=True))
    monkeypatch.setitem(sys.modules, "benchmarks.sgnn_pyg", None)
    device = torch.device(DEVICE)
    rows = sgnn.compare(graph, TOY, sgnn.ON_GPU, device, torch.bfloat16, sgnn.copy_bandwidth(device))
    rows = {row["implementation"]: row for row in rows}
    assert "install dkplm[bench]" in rows.pop("pyg")["skipped"]
    assert len(rows) == 7 and all(row["ms_p50"] > 0 for row in rows.values())
    assert rows["memory floor"]["bytes"] < rows["memory floor, a row an edge"]["bytes"]


def test_a_wrong_peer_is_not_timed(graph, monkeypatch):
    monkeypatch.setitem(sgnn.ON_CPU, "dense", lambda problem: lambda: 1.01 * sgnn_peers.dense(problem)())
    with pytest.raises(AssertionError, match="dense differs from the reference"):
        sgnn.run(torch.device("cpu"), graph.path)
