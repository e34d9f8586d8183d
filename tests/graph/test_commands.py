import json
import shutil

import pytest

from dkplm.cli.main import main
from dkplm.graph.store import Graph
from dkplm.graph.vectors import load_vectors
from dkplm.linker import Linker


@pytest.fixture
def run(capsys, monkeypatch):
    monkeypatch.setattr("dkplm.cli.main.log_to_stderr", lambda: None)

    def run(*words):
        main(["graph", *map(str, words)])
        return capsys.readouterr().out

    return run


def test_build_embed_and_refit_without_the_asked_pairs(run, write, tmp_path):
    triples, old, new = write("a,b,p\nb,c,p\nc,d,q\n"), tmp_path / "old", tmp_path / "new"
    options = [triples, "--columns", "head,tail,relation", "--labels", write("a\tAda\n"), "--labels", write("b\tBo\n")]
    run("build", *options, "--out", old)
    assert "MRR" in run("embed", old, "--dim", 8, "--epochs", 2, "--valid", write("a\tq\td\n"))
    row = {"label": "p", "text": "Bo met Ada", "ents": [["b", 0, 2, 0.5], ["a", 7, 10, 0.5]]}
    run("build", *options, "--exclude-pairs", write(json.dumps([row]), "task.json"), "--out", new)
    assert "Fitted 4 of 4 entities" in run("embed", new, "--from", old, "--epochs", 2)
    before, after = (json.loads(run("info", graph, "--json")) for graph in (old, new))
    assert [before[key] for key in ("entities", "relations", "triples", "labels")] == [4, 2, 3, 2]
    assert (after["triples"], after["vectors"]) == (2, before["vectors"])


def test_a_built_graph_comes_with_the_linkers_index(run, write, tmp_path, monkeypatch):
    run("build", write("aspirin\ttreats\theadache\n"), "--out", tmp_path / "graph")
    monkeypatch.setattr("dkplm.linker.stored.build_index", None)
    [[mention]] = Linker(Graph(tmp_path / "graph")).link(["Take aspirin."])
    assert mention.entity == "aspirin"


def test_the_linkers_profile_is_shown_set_and_carried_to_a_new_release(run, write, tmp_path):
    triples, old, new = write("aspirin\ttreats\theadache\n"), tmp_path / "old", tmp_path / "new"
    assert "linker profile  broad" in run("build", triples, "--out", old, "--linker-profile", "broad")
    assert "linker profile  narrow" in run("build", triples, "--out", new)
    row = {"text": "Take ASA.", "mentions": [{"start": 5, "end": 8, "entity": "aspirin"}]}
    main(["link", "--graph", str(old), "--learn", str(write(json.dumps(row), "linked.jsonl"))])
    run("embed", old, "--dim", 4, "--epochs", 1)
    run("embed", new, "--from", old)
    linker = json.loads(run("info", new, "--json", "--verify"))["linker"]
    assert (linker["profile"], linker["learnt_documents"]) == ("broad", 1)
    run("profile", new, "narrow")
    assert "linker profile  narrow" in run("info", new)


def test_a_model_puts_a_graph_back_into_its_space(run, world, tmp_path):
    graph, before = shutil.copytree(world.graph.path, tmp_path / "graph"), load_vectors(world.graph)
    run("embed", graph, "--replace", "--dim", 4, "--epochs", 1)
    run("embed", graph, "--replace", "--from", world.bert_model)
    after = load_vectors(Graph(graph))
    assert (after.space, after.fingerprint) == (before.space, before.fingerprint)


def test_import(run, make, write):
    graph, entities = make([("a", "p", "b")]).path, write("a 1 0\nb 0 1\n")
    with pytest.raises(SystemExit, match="needs both"):
        run("embed", graph, "--entity-vectors", entities)
    valid = ["--valid", write("a\tp\tb\n")]
    assert "MRR 1.000" in run(
        "embed", graph, "--entity-vectors", entities, "--relation-vectors", write("p -1 1\n"), *valid
    )


def test_faults_end_in_one_line(run, make, tmp_path):
    graph = make([("a", "p", "b")]).path
    for words, cause in [
        (["build", tmp_path / "absent.tsv", "--out", tmp_path / "g"], "absent.tsv: no such file"),
        (["info", tmp_path], "dkplm graph build"),
        (["embed", graph, "--epochs", 0], "--epochs"),
        (["embed", graph, "--valid", tmp_path / "absent.tsv"], "absent.tsv: no such file"),
        (["embed", graph, "--from", graph], "no vectors"),
    ]:
        with pytest.raises(SystemExit, match=f"^error: .*{cause}.*$"):
            run(*words)
    assert not (graph / "vectors").exists()
