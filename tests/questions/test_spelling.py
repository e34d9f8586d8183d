"""Spelled questions, and their way into shards and batches."""

from collections import Counter
from random import Random

import numpy as np
import pytest
import torch

from dkplm.api.teaching import cryptic_relations
from dkplm.graph import signed
from dkplm.graph.walks import Walker
from dkplm.graph.writer.build import build_graph
from dkplm.questions import spelling, words
from dkplm.questions.meaning import CONDITIONS, REFUSALS
from dkplm.questions.spelling import QuestionMaker
from dkplm.questions.wording import foreign_wordings, wordings_of
from dkplm.shards.manifest import read_manifest
from tests.world import inputs_of


def graph_with(folder, *relations, **options):
    (folder / "t.tsv").write_text("".join(f"a\t{relation}\tb{at}\n" for at, relation in enumerate(relations)))
    return build_graph([folder / "t.tsv"], folder / "g", **options)


@pytest.mark.parametrize(
    ("name", "end", "part", "expected"),
    [
        ("inspected_by", 1, "verbs", "inspect"),
        ("inspected_by", 1, "nouns", "inspector"),
        ("http://example.org/ships#sailsTo", 0, "verbs", "sail to"),
        ("MOORED_AT", 0, "verbs", "be moored at"),
        ("has_masts", 1, "nouns", "mast"),
        ("is_tender_of", 0, "nouns", "tender"),
        ("tows", 0, "verbs", "tow"),
        ("tows", 1, "verbs", "be towed by"),
        ("ship.draught", 1, "nouns", "draught"),
        ("__sea__ship__home_port", 0, "kinds", "ship"),
    ],
)
def test_a_name_is_read_by_its_grammar(tmp_path, name, end, part, expected):
    [wording] = wordings_of(Walker(graph_with(tmp_path, name)), 0, use_book=False)
    assert expected in getattr(wording[end], part)


def test_the_phrase_book_knows_a_relation_in_either_direction(tmp_path):
    walker = Walker(graph_with(tmp_path, "employs", "worksFor"))
    employs, works_for = (wordings_of(walker, relation)[-1] for relation in range(2))
    assert "employer" in employs[0].nouns and "employer" in works_for[1].nouns
    foreign = [noun for _, tail in foreign_wordings([employs, works_for]) for noun in tail.nouns]
    assert "spouse" in foreign and "employer" not in foreign


def test_the_word_lists_are_well_formed():
    rows = [line.split("\t") for line in words.lines_of("phrase_book.tsv")]
    assert {len(row) for row in rows} == {10}
    asked = [question for row in rows for cell in row[8:] if cell for question in cell.split(", ")]
    assert {question.count("{}") for question in [*asked, *words.lines_of("off_topic.txt")]} == {1}


def test_a_description_stands_in_for_a_cryptic_name(tmp_path):
    (tmp_path / "r.tsv").write_text("id\tdescription\nP7\tThe port where a ship is registered. Use no other.\n")
    graph = graph_with(tmp_path, "P7", "rel_12", "is_a", "owner", relation_labels=[tmp_path / "r.tsv"])
    assert cryptic_relations(graph) == ["rel_12"]
    assert "port where a ship is registered" in wordings_of(Walker(graph), 0)[0][1].nouns


def test_every_question_has_one_topic_and_a_path_that_leads_somewhere(films, monkeypatch):
    monkeypatch.setattr(spelling, "OTHER_TOPIC", 0)
    walker, random = Walker(films), Random(0)
    maker = QuestionMaker(walker, 3)
    spelled = [maker(random) for _ in range(3000)]
    assert {one.refusal for one in spelled} == {*REFUSALS, ""}
    assert not [
        one.text for one in spelled if set(one.text) & set("{}[]|\ue000\ue001\ue002\ue003") or "None" in one.text
    ]
    answerable = [one for one in spelled if not one.refusal]
    assert Counter(len(one.path) for one in answerable).keys() == {1, 2, 3}
    assert {one.path[0] for one in answerable} == set(range(1, walker.steps))
    for one in answerable:
        nodes = np.array([one.node])
        for step in one.path:
            edges = walker.edges(nodes)
            nodes = edges.far[edges.step == step]
        assert len(nodes) and one.text[slice(*one.topic)] == "x"
    names = tuple(map(walker.node_label, range(films.num_entities + films.values.count)))
    conditions = [one.text[at:] for one in answerable for at, step in one.conditions.items() if step != signed.SELF]
    assert len(conditions) > 100 and all(text.startswith(names) for text in conditions)


def test_shards_hold_as_many_questions_as_sentences_with_any_number_of_workers(world, tmp_path):
    settings = {"graph_sentences": 2500, "shard_size": 0.5}
    one, two = (read_manifest(world.build_shards(tmp_path / str(n), workers=n, **settings)) for n in (1, 2))
    assert (one.counts["questions"], one.question_hops, one.fingerprint) == (2500, 3, two.fingerprint)
    assert read_manifest(world.shards()).question_hops == 0


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_the_head_reads_a_mask_at_the_topic_of_questions_and_of_rewritten_texts(world, family):
    _, batches = world.model(family, shards=world.question_shards(family), objectives=["ask"])
    objective, mask = batches.objectives["ask"], world.tokenizer(family).mask_id
    examples = batches.examples(batches.train, np.arange(len(batches.train)), (0,), lambda _: objective)
    kinds = Counter()
    for example in (one for one in examples if "ask" in one.notes):
        readouts, meaning = example.notes["ask"]
        kinds[example.sample.question is None] += 1
        assert example.tokens[readouts[0]] == mask or meaning[0] < len(REFUSALS)
        assert readouts[0] in readouts[1 + CONDITIONS :] and readouts.max() < len(example.tokens)
        assert readouts[0] in example.item().mention_token or example.sample.question is not None
    assert min(kinds[True], kinds[False]) > 100


@pytest.mark.parametrize("hops", [1, 2, 3])
def test_each_hop_has_its_own_query_and_the_loss_reaches_the_s_gnn(world, hops):
    shards = world.build_shards(world.folder / f"hops-{hops}", hops=hops, questions=60)
    model, batches = world.model(shards=shards, objectives=["ask"], hops=hops)
    numbers = np.arange(len(batches.train))[-16:]
    batches.valid = batches.train
    inputs = inputs_of(batches, *numbers)
    layers = model.encoder(inputs["batch"]).relation_scores
    assert len({tuple(table[rows[0]].tolist()) for table, rows in layers}) == hops
    model(**inputs).loss.backward()
    assert all(torch.count_nonzero(parameter.grad) for parameter in model.encoder.sgnn.scorer.parameters())
