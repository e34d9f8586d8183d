import json
from collections import Counter

import numpy as np
import pytest

from dkplm.cli.main import main
from dkplm.core.errors import DkplmError
from dkplm.graph import signed
from dkplm.graph.writer.build import build_graph
from dkplm.shards.verify import verify_shards
from dkplm.shards.writer import build
from dkplm.shards.writer.build import ShardConfig, build_shards
from dkplm.text import graph_sentences
from dkplm.text.graph_sentences import SentenceMaker, draw_facts, relation_phrases
from tests.shards.support import contents, samples


def graph_of(folder, triples, **tables):
    def write(name, rows):
        (folder / f"{name}.tsv").write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")
        return [folder / f"{name}.tsv"]

    return build_graph(
        write("triples", triples), folder / "g", **{key: write(key, rows) for key, rows in tables.items()}
    )


def test_each_sentence_states_a_fact_of_the_graph_and_none_is_held_out_beside_a_corpus(world, tmp_path):
    config = ShardConfig(world.backbones["bert"], valid_share=0.1, workers=1)
    manifest = build_shards([world.sample / "corpus.jsonl"], world.graph, tmp_path, config)
    made = [sample for sample in samples(tmp_path) if sample.fact is not None]
    assert len(made) == manifest.counts["graph_sentences"] == manifest.counts["documents"]
    assert all(sample.fact is None for sample in samples(tmp_path, "valid"))
    assert manifest.splits["train"].mentions == sum(len(sample.mentions) for sample in samples(tmp_path))
    triples, tokenizer = set(map(tuple, world.graph.triples().tolist())), world.tokenizer()
    for sample in made:
        head, tail = sample.subgraph.roots.tolist()[:: 1 if signed.is_outgoing(sample.fact) else -1]
        assert (head, signed.relation_of(sample.fact), tail) in triples
        for first, last, root in sample.mentions:
            [name] = tokenizer.encode([world.graph.entity_label(sample.subgraph.roots[root])])
            assert sample.tokens[first:last].tolist() == name.ids.tolist()
    assert len({bool(signed.is_outgoing(sample.fact)) for sample in made}) == 2


def test_a_graph_alone_makes_shards_whose_held_out_facts_are_not_trained_on(world, tmp_path, capsys):
    flags = ["--graph", world.graph.path, "--backbone", world.backbones["bert"], "--out", tmp_path]
    main(["shards", "build", *map(str, flags), "--valid-share", "0.2", "--questions", "0", "--workers", "1"])
    capsys.readouterr()
    main(["shards", "info", str(tmp_path), "--json"])
    assert json.loads(capsys.readouterr().out)["graph_sentences"] == verify_shards(tmp_path).counts["samples"] == 2000

    def facts(split):
        return {(frozenset(s.subgraph.roots.tolist()), signed.relation_of(s.fact)) for s in samples(tmp_path, split)}

    assert facts("valid")
    assert facts("valid").isdisjoint(facts("train"))


def test_sentences_and_questions_are_the_same_from_any_number_of_jobs_and_workers(world, tmp_path, monkeypatch):
    monkeypatch.setattr(build, "SENTENCES_A_BATCH", 16)
    settings = {"graph_sentences": 100, "shard_size": 0.016, "valid_share": 0.2}
    build_shards([], world.graph, tmp_path / "one", ShardConfig(world.backbones["bert"], workers=1, **settings))
    for part in (1, 0):
        config = ShardConfig(world.backbones["bert"], workers=2, **settings)
        build_shards([], world.graph, tmp_path / "two", config, part=part, parts=2)
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    assert len(list((tmp_path / "one").glob("train-*.tar"))) == 3 + 3


@pytest.mark.parametrize("changed", ["made by", "2001"])
def test_a_resumed_build_keeps_nothing_spelled_from_an_earlier_description_or_value(world, tmp_path, changed):
    text = (
        '<x:a> <x:P7> <x:b> ; <x:year> 1994, 2001 . <x:P7> <http://www.w3.org/2000/01/rdf-schema#comment> "made by" .'
    )
    config = ShardConfig(world.backbones["bert"], graph_sentences=40, workers=1)
    for name, content in (("old", text), ("new", text.replace(changed, "1850"))):
        (tmp_path / f"{name}.ttl").write_text(content)
        graph = build_graph([tmp_path / f"{name}.ttl"], tmp_path / name)
        # One part of several leaves its shards unpublished.
        for part in (0, 1) if name == "old" else (2, 1, 0):
            build_shards([], graph, tmp_path / "resumed", config, part=part, parts=3)
    build_shards([], graph, tmp_path / "fresh", config)
    assert contents(tmp_path / "resumed") == contents(tmp_path / "fresh")


def test_no_corpus_and_no_sentences_is_refused(world, tmp_path):
    with pytest.raises(DkplmError, match="no corpus and no graph sentence"):
        build_shards([], world.graph, tmp_path / "s", ShardConfig(world.backbones["bert"], graph_sentences=0))


def test_a_graph_whose_triples_were_all_excluded_gives_no_questions(world, tmp_path):
    (tmp_path / "t.tsv").write_text("Ada\tknows\tBob\n")
    (tmp_path / "c.txt").write_text("Ada met Bob.\n")
    graph = build_graph([tmp_path / "t.tsv"], tmp_path / "g", exclude_pairs=[("Ada", "Bob")])
    counts = build_shards([tmp_path / "c.txt"], graph, tmp_path / "s", ShardConfig(world.backbones["bert"])).counts
    assert (counts["samples"], counts["questions"]) == (1, 0)


def test_rare_relations_are_drawn_more_often_and_unnamed_entities_never(tmp_path, monkeypatch):
    monkeypatch.setattr(graph_sentences, "_EDGES_AT_ONCE", 50)
    triples = [(f"e{n}", "common", "e0") for n in range(1, 101)] + [("e1", "rare", "e2"), ("e1", "rare", "nameless")]
    graph = graph_of(tmp_path, triples, labels=[(f"e{n}", f"Name {n}") for n in range(101)])
    facts = draw_facts(graph, 5000, seed=0)
    assert len(facts) == 5000
    assert graph.find(["nameless"])[0] not in facts[:, ::2]
    assert np.mean(facts[:, 1] == 1) == pytest.approx(1 / (1 + 100**0.4), abs=0.02)
    assert 15 < min(Counter(facts[facts[:, 1] == 0, 0].tolist()).values()) < 43


def test_ids_serve_as_names_and_braces_stay_text(tmp_path):
    triples = [("{a}", "http://example.org/birthPlace", "b"), ("{a}", "/people/place_of_death", "b"), ("b", "P7", "c")]
    graph = graph_of(tmp_path, triples, relation_labels=[("P7", "{name} of", "and/or more")])
    phrases = [["place of death"], ["{name} of", "and/or more"], ["birth place"]]
    assert [relation_phrases(graph, relation) for relation in range(3)] == phrases
    random = np.random.default_rng(0)
    for fact in draw_facts(graph, 50, seed=0).tolist():
        document = SentenceMaker(graph)(fact, random)
        assert all(document.text[mention.start : mention.end] == mention.entity for mention in document.mentions)
        assert any(phrase in document.text for phrase in phrases[fact[1]])
