"""Extraction with fine-tuned models, which are the tutorial's."""

import json
from itertools import count, islice

import pytest

import dkplm
from dkplm.cli.main import main
from dkplm.core.errors import DkplmError
from dkplm.graph.writer.build import build_graph
from dkplm.inference.extraction.entity_types import EntityTypes
from dkplm.tasks.pairs import LONGEST_SENTENCE, sentence_bounds
from dkplm.text.annotations import TypedSpan
from tests.world import write_rows

TEXT = "A small trial. Nausea was a side effect of naproxen."
NAPROXEN, NAUSEA = "EX:0007", "EX:0023"


def named(facts):
    return [(fact["head"]["text"], fact["relation"], fact["tail"]["text"]) for fact in facts]


def untrained(world, folder, labels):
    """A relation model with these labels, no graph and no entity types."""
    rows = [{"text": "a b", "spans": [[0, 1], [2, 3]], "label": label} for label in labels]
    train = write_rows(folder / "train.jsonl", rows)
    dkplm.prepare("relation", init=world.backbones["bert"], train=train, knowledge="none").save(folder / "model")
    return folder / "model"


def test_a_row_has_both_spans_in_the_documents_own_offsets(model):
    [fact] = model.extract(TEXT)
    assert 0.5 < fact.pop("probability") <= 1
    assert fact == {
        "id": 0,
        "head": {"start": 43, "end": 51, "entity": NAPROXEN, "text": "naproxen"},
        "relation": "causes",
        "tail": {"start": 15, "end": 21, "entity": NAUSEA, "text": "Nausea"},
        "in_graph": False,
        "relation_label": "causes",
        "evidence": "Nausea was a side effect of naproxen.",
    }


def test_in_graph_needs_the_same_relation_and_direction(model):
    text = "Naproxen is an effective treatment for arthritis."
    asked = (model.extract(text, relations=name, threshold=0, ignore_types=True) for name in ("treats", "CAUSES"))
    assert [[fact["in_graph"] for fact in facts] for facts in asked] == [[True, False], [False, False]]


def test_relations_may_be_listed_with_commas(model):
    assert list(model.extract(TEXT, relations="treats, causes")) == list(model.extract(TEXT))


def test_only_the_trained_types_are_paired_and_a_sentence_gives_a_fact_once(model):
    text = "Codeine, unlike naproxen, caused nausea and cough, and more codeine caused more nausea."
    found = {(head.lower(), tail) for head, _, tail in named(model.extract(text, threshold=0, relations="causes"))}
    assert found == {(drug, sign) for drug in ("codeine", "naproxen") for sign in ("nausea", "cough")}
    assert len(list(model.extract(text, threshold=0, relations="causes"))) == 4
    assert len(list(model.extract(text, threshold=0, relations="causes", ignore_types=True))) == 12


def test_pairs_cross_sentences_only_on_request(model):
    text = "We gave codeine. Nausea followed. So did a rash."
    assert [len(list(model.extract(text, threshold=0, sentence_gap=gap))) for gap in (None, 1, 2)] == [0, 1, 2]


def test_a_documents_own_mentions_are_used_unless_it_is_relinked(model, tutorial, tmp_path):
    file = tmp_path / "own.pubtator"
    file.write_text("7|t|Zorbex caused nausea.\n7\t0\t6\tZorbex\tDRUG\t-1\n7\t14\t20\tnausea\tCondition\tX:1|X:2\n")
    facts = list(dkplm.extract(model, file, threshold=0))
    assert [(f["id"], f["head"]["entity"], f["tail"]["entity"]) for f in facts] == [
        ("7", None, f"X:{n}") for n in (1, 2)
    ]
    assert not list(dkplm.extract(model, file, threshold=0, relink=True))
    links = [{"start": 0, "end": 2, "entity": NAPROXEN}, {"start": 10, "end": 14, "entity": NAUSEA}]
    assert named(model.extract([{"text": "It caused this.", "mentions": links}], threshold=0, relations="causes")) == [
        ("It", "causes", "this")
    ]


def test_facts_come_before_the_input_ends(model):
    endless = ({"id": number, "text": TEXT} for number in count())
    assert [fact["id"] for fact in islice(model.extract(endless), 3)] == [0, 1, 2]


def test_the_command_names_a_document_by_its_line(tutorial, tmp_path, capsys):
    (tmp_path / "notes.txt").write_text(f"Nothing is named here.\n{TEXT}\n")
    main(["extract", str(tutorial / "relations"), str(tmp_path / "notes.txt"), "--format", "lines"])
    [fact] = map(json.loads, capsys.readouterr().out.splitlines())
    assert fact["id"] == f"{tmp_path / 'notes.txt'}, line 2"


def test_a_model_with_no_graph_links_to_the_named_one_or_the_taggers(world, tutorial, tmp_path):
    plain, file = (
        untrained(world, tmp_path, ["causes", "no_relation"]),
        write_rows(tmp_path / "a.jsonl", [{"text": TEXT}]),
    )
    for source in ({"graph": tutorial / "graph"}, {"tagger": tutorial / "tagger"}):
        assert [f["head"]["entity"] for f in dkplm.extract(plain, file, threshold=0, **source)] == [NAUSEA, NAPROXEN]
    with pytest.raises(DkplmError, match=r"a.jsonl, line 1: .* Give --graph or --tagger"):
        list(dkplm.extract(plain, file))


@pytest.mark.parametrize(("label", "head"), [("Cause(e1,e2)", "Nausea"), ("Cause(e2,e1)", "naproxen")])
def test_a_label_with_a_direction_decides_which_mention_is_the_head(world, tutorial, tmp_path, label, head):
    model = dkplm.load(untrained(world, tmp_path, [label, "Other"]))
    [fact] = model.extract(TEXT, graph=tutorial / "graph", threshold=0)
    assert (fact["head"]["text"], fact["relation"]) == (head, "Cause")


def test_mistakes_are_named(model, tutorial):
    tagger = dkplm.load(tutorial / "tagger")
    for asked, options, message in [
        (tagger, {}, "A tagger goes after --tagger"),
        (model, {"tagger": model}, "is not a tagger"),
        (model, {"relations": ["cures"]}, "knows no relation 'cures'"),
        (model, {"threshold": 50}, "from 0 to 1"),
    ]:
        with pytest.raises(DkplmError, match=message):
            asked.extract(TEXT, **options)
    tagger.task.learnt["labels"] = ["B-Gene", "I-Gene", "O"]
    with pytest.raises(DkplmError, match=r"finds the types Gene, but .* Drug-Condition"):
        model.extract(TEXT, tagger=tagger)


def test_a_type_is_inferred_from_ancestors_and_not_guessed(tmp_path):
    parents = {"aspirin": "nsaid", "nsaid": "drug", "opioid": "drug", "codeine": "opioid", "pain": "sign"}
    parents |= {"rash": "sign", "BRCA1": "gene"}
    lines = ["head\trelation\ttail", *(f"{child}\tis_a\t{parent}" for child, parent in parents.items())]
    (tmp_path / "triples.tsv").write_text("\n".join([*lines, "codeine\ttreats\tpain"]))
    graph = build_graph([tmp_path / "triples.tsv"], tmp_path / "graph")
    types = EntityTypes(graph, {"Drug": graph.find(["aspirin"]).tolist(), "Sign": graph.find(["pain"]).tolist()})
    asked = graph.find(["codeine", "opioid", "rash", "BRCA1"])
    assert list(map(types.types_of, asked)) == [["Drug"], ["Drug"], ["Sign"], []]


@pytest.mark.parametrize("text", ["aspirin, " * 1000, "x" * 5000])
def test_text_that_runs_on_is_cut_outside_its_spans(text):
    bounds = sentence_bounds(text, [TypedSpan(LONGEST_SENTENCE - 20, LONGEST_SENTENCE + 20, "")])
    assert "".join(text[start:end] for start, end in bounds) == text
    assert bounds[0][1] == LONGEST_SENTENCE + 20
    assert all(0 < end - start <= LONGEST_SENTENCE for start, end in bounds[1:])


def test_a_model_that_knows_no_unrelated_pair_needs_a_threshold(world, tutorial, tmp_path):
    model = dkplm.load(untrained(world, tmp_path, ["causes", "treats"]))
    with pytest.raises(DkplmError, match=r"no label for unrelated pairs.*--threshold"):
        model.extract(TEXT, graph=tutorial / "graph")
    assert len(list(model.extract(TEXT, graph=tutorial / "graph", threshold=0))) == 2
