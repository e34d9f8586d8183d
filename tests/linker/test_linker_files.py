import gzip
import json
import logging
import shutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from dkplm.cli.link import link
from dkplm.cli.main import main
from dkplm.core.errors import DkplmError
from dkplm.graph.store import Graph
from dkplm.graph.writer.build import build_graph
from dkplm.linker import Linker, stored
from dkplm.linker.index.anchors import read_counts
from dkplm.linker.learn import learn
from dkplm.linker.linker import BATCH
from dkplm.linker.stored import (
    carry_linker,
    describe_linker,
    linker_files,
    linker_fingerprint,
    linking_inputs,
    prepare_linker,
)
from dkplm.text.corpus import Corpus
from tests.linker.test_linker import found, graph_of
from tests.world import write_rows

LABELS = {"a": "aspirin", "b": "tablet", "c": "Mercury", "d": "Mercury"}
PAIRS = [("a", "b"), ("c", "x"), ("d", "y")]


@pytest.fixture
def graph(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return graph_of(tmp_path, PAIRS, LABELS)


def read_rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def anchored(text, **links):
    spans = [(text.index(name), text.index(name) + len(name), to) for name, to in links.items()]
    return {"text": text, "mentions": [{"start": start, "end": end, "entity": to} for start, end, to in spans]}


def teach(graph, rows, workers=1):
    return learn(Corpus([write_rows(graph.path.parent / "learnt.jsonl", rows)], graph), workers)


def learnt(graph):
    totals = read_counts(graph).group_by(["name", "entity"]).aggregate([("documents", "sum")]).to_pylist()
    return {tuple(row.values()) for row in totals}


def test_the_index_is_made_once_and_again_if_damaged(graph, monkeypatch):
    Linker(graph)
    with monkeypatch.context() as patch:
        patch.setattr(stored, "build_index", None)
        patch.setattr(stored, "choose_profile", None)
        assert linking_inputs(graph)["profile"] == "narrow"
        assert found(Linker(graph), "aspirin") == [("aspirin", "a")]
    [keys] = graph.path.glob("linker-cache/*/keys.npy")
    whole = keys.read_bytes()
    for damaged in (b"", whole[:128].ljust(len(whole), b"\0")):
        keys.write_bytes(damaged)
        assert found(Linker(graph), "aspirin") == [("aspirin", "a")]
        assert keys.read_bytes() == whole


def test_an_unwritable_graph_uses_the_users_cache_or_none(graph, tmp_path, caplog, monkeypatch):
    # Permissions do not stop root, but a file in the folder's place does.
    (graph.path / "linker-cache").touch()
    assert found(Linker(graph), "aspirin") == [("aspirin", "a")]
    assert list((tmp_path / "cache").rglob("keys.npy"))
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    monkeypatch.setattr(stored.log, "handlers", [caplog.handler])
    assert found(Linker(graph), "aspirin") == [("aspirin", "a")]
    assert "XDG_CACHE_HOME" in caplog.text


def _open_and_link(graph):
    return found(Linker(graph), "aspirin")


def _no_locks(*_):
    raise OSError("No locks available")


@pytest.mark.parametrize("has_locks", [True, False])
def test_processes_open_a_fresh_graph_together(graph, has_locks, monkeypatch):
    if not has_locks:
        monkeypatch.setattr(stored.fcntl, "flock", _no_locks)
    with ProcessPoolExecutor(4, get_context("fork")) as pool:
        assert list(pool.map(_open_and_link, [graph] * 4)) == [[("aspirin", "a")]] * 4
    assert len(list((graph.path / "linker-cache").iterdir())) == 1


def test_the_fingerprint_follows_the_names_and_not_the_place(graph, tmp_path):
    (tmp_path / "other").mkdir()
    renamed = graph_of(tmp_path / "other", PAIRS, LABELS | {"a": "aspirin\tASA"})
    assert renamed.fingerprint == graph.fingerprint
    assert linker_fingerprint(renamed) != linker_fingerprint(graph)
    assert linker_fingerprint(Graph(shutil.copytree(graph.path, tmp_path / "copy"))) == linker_fingerprint(graph)


def test_a_profile_that_was_set_is_stored_and_decides_the_links(graph):
    automatic = linking_inputs(graph)
    assert prepare_linker(graph).name == "narrow" and linking_inputs(graph) == automatic
    prepare_linker(graph, "broad")
    reopened = Graph(graph.path)
    assert linking_inputs(reopened) == automatic | {"profile": "broad"}
    assert (describe_linker(reopened)["profile"], found(Linker(reopened), "Take a tablet.")) == ("broad", [])
    prepare_linker(graph, "auto")
    assert found(Linker(graph), "Take a tablet.") == [("tablet", "b")]


def test_anchors_and_a_set_profile_are_carried_to_a_new_release(graph, tmp_path):
    teach(graph, [anchored(f"ASA {number}", ASA="a") for number in range(20)])
    prepare_linker(graph, "broad")
    needed = linker_files(graph, linking_inputs(graph)["anchors"])
    assert {file.name for file in needed} == {"linker.json", "anchors.json", "counts.parquet", "documents.npy"}
    (tmp_path / "next").mkdir()
    new = graph_of(tmp_path / "next", [("0", "a"), *PAIRS], LABELS)
    prepare_linker(new)
    assert [carry_linker(graph, new) for _ in range(2)] == [20, 0]
    assert describe_linker(new) == describe_linker(graph)
    assert found(Linker(new), "Take ASA.") == [("ASA", "a")]


def test_anchors_teach_names_commonness_and_link_probability(graph):
    text = "The ASA tablet holds no Mercury."
    asked = ["Take ASA.", "A tablet.", "On Mercury."]
    assert [found(Linker(graph), text) for text in asked] == [[], [("tablet", "b")], [("Mercury", "c")]]
    before = linker_fingerprint(graph)
    corpus = [anchored(f"Note {number}: {text}", ASA="a", Mercury="d") for number in range(100)]
    assert teach(graph, corpus) == (100, 0)
    assert [found(Linker(graph), text) for text in asked] == [[("ASA", "a")], [], [("Mercury", "d")]]
    assert Linker(graph).link_span(text, 24, 31).entity == "d"
    assert linker_fingerprint(graph) != before
    assert Graph(graph.path).fingerprint == graph.fingerprint


def test_a_few_partly_linked_documents_do_not_silence_a_name(graph):
    teach(graph, [anchored(f"{number}: ASA is a tablet.", ASA="a") for number in range(3)])
    assert found(Linker(graph), "An ASA tablet.") == [("ASA", "a"), ("tablet", "b")]


def test_a_name_that_mostly_links_outside_the_graph_is_dropped(graph):
    corpus = [anchored(f"{number} Mercury", Mercury="[[Freddie]]" if number > 5 else "c") for number in range(40)]
    teach(graph, corpus)
    assert found(Linker(graph), "Mercury") == []


def test_each_document_counts_once(graph):
    long = anchored("ASA" + " and a tablet" * (BATCH // 10), ASA="a")
    short = anchored("ASA or ASA or aspirin", ASA="a")
    assert teach(graph, [long, long, {"text": "a tablet"}]) == (1, 1)
    assert teach(graph, [short, long]) == (1, 1)
    once = linker_fingerprint(graph)
    assert teach(graph, [long, short]) == (0, 2)
    assert linker_fingerprint(graph) == once
    assert learnt(graph) == {("ASA", "a", 2), ("ASA", None, 2), ("tablet", None, 1), ("aspirin", None, 1)}


def test_a_later_mention_in_a_wiki_is_no_anchor(graph, tmp_path):
    (tmp_path / "titles.tsv").write_text("Bayer Aspirin\ta\n")
    wiki = build_graph([tmp_path / "triples.tsv"], tmp_path / "wiki", titles=[tmp_path / "titles.tsv"])
    page = '<doc id="1" title="Pain">\nTake <a href="Bayer%20Aspirin">ASA</a> or Bayer Aspirin.\n</doc>\n'
    (tmp_path / "wiki_00").write_text(page)
    corpus = Corpus([tmp_path / "wiki_00"], wiki)
    assert [mention.inferred for mention in corpus.document(next(corpus.records())).mentions] == [False, True]
    learn(corpus)
    assert learnt(wiki) == {("ASA", "a", 1), ("ASA", None, 1), ("Bayer Aspirin", None, 1)}


def test_workers_learn_the_same(graph, tmp_path, monkeypatch):
    monkeypatch.setattr("dkplm.text.corpus.JOB", 300)
    spellings = ["Tablet", "tablet", "TABLET"]
    rows = [anchored(f"ASA {at % 50} is a {spellings[at % 50 % 3]}", ASA="a") for at in range(60)]
    rows[20:20] = [{"text": "aspirin"}] * 10
    copy = Graph(shutil.copytree(graph.path, tmp_path / "copy"))
    assert teach(graph, rows) == teach(copy, rows, workers=3) == (50, 10)
    assert learnt(graph) == {("ASA", "a", 50), ("ASA", None, 50), ("Tablet", None, 33), ("tablet", None, 17)}
    assert read_counts(copy) == read_counts(graph)
    with pytest.raises(DkplmError, match=r"learnt\.jsonl, line 71"):
        teach(copy, [*rows, {"text": 3}], workers=3)


@pytest.mark.parametrize(
    ("document", "cause"), [({"text": "aspirin"}, "no links"), (anchored("ASA", ASA="Q1"), "graph's ids")]
)
def test_nothing_to_learn(graph, document, cause):
    before = linker_fingerprint(graph)
    with pytest.raises(DkplmError, match=cause):
        teach(graph, [document])
    assert linker_fingerprint(graph) == before


def test_damaged_counts_are_named(graph):
    teach(graph, [anchored("ASA", ASA="a")])
    [counts] = graph.path.glob("anchors/*/counts.parquet")
    counts.write_bytes(b"PAR1")
    shutil.rmtree(graph.path / "linker-cache")
    with pytest.raises(DkplmError, match=r"is damaged.* learn again"):
        Linker(graph)


def test_link_echoes_ids_and_keeps_given_links(graph, tmp_path):
    own = [{"start": 0, "end": 1, "entity": "b", "score": 0.5}]
    rows = [{"id": 0, "text": "😀 aspirin"}, {"text": ""}, {"id": "é", "text": "A aspirin", "mentions": own}]
    source = write_rows(tmp_path / "in.jsonl", rows)
    link([source], graph=graph.path, out=tmp_path / "out.jsonl")
    first, empty, kept = read_rows(tmp_path / "out.jsonl")
    assert (first["id"], [(m["start"], m["end"], m["entity"]) for m in first["mentions"]]) == (0, [(2, 9, "a")])
    assert (empty, kept) == ({"text": "", "mentions": []}, rows[2])
    link([source], graph=graph.path, out=tmp_path / "out.jsonl.gz", relink=True)
    last = json.loads(gzip.decompress((tmp_path / "out.jsonl.gz").read_bytes()).splitlines()[2])
    assert [mention["entity"] for mention in last["mentions"]] == ["a"]


def test_link_takes_column_options_and_reports_its_coverage(graph, tmp_path, capsys, monkeypatch):
    for setting in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logger := logging.getLogger("dkplm"), setting, getattr(logger, setting))
    outside = json.dumps(anchored("Paris", Paris="Q90")["mentions"])
    (source := tmp_path / "in.tsv").write_text(
        f"key\tnote\tmentions\n1\tTake an aspirin tablet.\n2\tParis\t{outside}\n"
    )
    flags = f"--graph {graph.path} --out {tmp_path}/out.jsonl --text-columns note --id-column 1"
    main(["link", str(source), *flags.split()])
    printed = capsys.readouterr()
    assert "in.tsv: read as tab-separated text with a header; text from 'note', id from 'key'" in printed.err
    assert "2 links in 2 documents; 50.0% of the documents have a link, with 400.0 links per thousand" in printed.out
    assert [row["id"] for row in read_rows(tmp_path / "out.jsonl")] == ["1", "2"]


def test_link_learns_and_then_uses_it(graph, tmp_path):
    rows = [{"text": f"ASA {number}", "mentions": [{"start": 0, "end": 3, "entity": "a"}]} for number in range(3)]
    link([write_rows(tmp_path / "in.jsonl", rows)], graph=graph.path, learn=True)
    (tmp_path / "in.txt").write_bytes(b"\xef\xbb\xbfTake ASA.\r\n")
    link([tmp_path / "in.txt"], graph=graph.path, out=tmp_path / "out.jsonl")
    [row] = read_rows(tmp_path / "out.jsonl")
    assert (row["text"], row["mentions"][0]["start"], row["mentions"][0]["entity"]) == ("Take ASA.", 5, "a")


def test_workers_give_the_same_file_or_the_same_refusal(graph, tmp_path, monkeypatch):
    monkeypatch.setattr("dkplm.text.corpus.JOB", 100)
    source = write_rows(tmp_path / "in.jsonl", [{"id": at, "text": "an aspirin " * (at % 5)} for at in range(60)])
    for workers in (1, 2):
        link([source], graph=graph.path, out=tmp_path / f"{workers}.jsonl", workers=workers)
    assert (tmp_path / "1.jsonl").read_bytes() == (tmp_path / "2.jsonl").read_bytes()
    assert [row["id"] for row in read_rows(tmp_path / "2.jsonl")] == list(range(60))

    source.write_text(source.read_text() + '{"text": 3}\n')
    before = set(tmp_path.iterdir())
    for workers in (1, 2):
        with pytest.raises(DkplmError, match=r"in\.jsonl, line 61"):
            link([source], graph=graph.path, out=tmp_path / "out.jsonl", workers=workers)
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("learns", [False, True])
def test_token_ids_are_refused_and_nothing_is_kept(graph, tmp_path, learns):
    (tmp_path / "wiki_token").write_text("1\t1\t2414\n")
    (tmp_path / "wiki_entity").write_text("1\t1\ta\n")
    files = [write_rows(tmp_path / "in.jsonl", [anchored("ASA", ASA="a")]), tmp_path / "wiki_token"]
    before = linker_fingerprint(graph)
    with pytest.raises(DkplmError, match="wiki_token: holds token ids, not text"):
        link(files, graph=graph.path, out=tmp_path / "out.jsonl", learn=learns)
    assert not (tmp_path / "out.jsonl").exists()
    assert linker_fingerprint(graph) == before


def test_link_never_overwrites(graph, tmp_path):
    source = write_rows(tmp_path / "in.jsonl", [{"text": "aspirin"}])
    with pytest.raises(DkplmError, match="already exists"):
        link([source], graph=graph.path, out=source)
    assert read_rows(source) == [{"text": "aspirin"}]
    with pytest.raises(DkplmError, match="no --out"):
        link([source], graph=graph.path)
