import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

import dkplm
from dkplm.cli.main import main
from dkplm.graph.embedding.transe import embed_graph
from dkplm.graph.writer.build import build_graph
from dkplm.inference.explain.relevance import best_threshold, relevance
from tests.browser import chromium
from tests.world import write_rows

HOSTILE = '<img src=x onerror="document.title=1">[red]{{ 7*7 }}\x1b[2J'


@pytest.fixture(scope="module")
def model(world):
    return dkplm.load(world.bert_model, device="cpu")


def test_the_weights_sum_to_one_and_rebuild_what_the_forward_pass_computed(model):
    graph, tables, layers, outputs = model.graph, model.encoder.vectors, model.encoder.sgnn.layers, []

    def state(choice, layer):
        """Eq. 4 and 6, from nothing but the explanation's names and weights."""
        assert sum(group.weight for group in choice.groups) == pytest.approx(1, abs=1e-6)
        total = 0
        for group in choice.groups:
            assert group.weight == pytest.approx(len(group.facts) * group.facts[0].weight)
            r = 0 if group.relation is None else tables.relation[1 + 2 * graph.relation_ids.find([group.relation])[0]]
            for fact in group.facts:
                n = tables.entity[graph.find([fact.entity])[0]]
                below = state(fact.onward, layer - 1) if layer else n
                total = total + fact.weight * torch.cat([n - r if group.direction == "outgoing" else n + r, below])
        return layers[layer].message(total)

    with model.encoder.sgnn.register_forward_hook(lambda _module, _inputs, output: outputs.append(output[0])):
        explanation = model.explain("Many people in Peru speak Spanish.")
    assert [mention.entity for mention in explanation.mentions] == ["peru", "spanish"]
    rebuilt = torch.stack([state(mention.choice, 1) for mention in explanation.mentions])
    torch.testing.assert_close(model.encoder.sgnn.norm(rebuilt), outputs[0], atol=1e-5, rtol=0)
    assert np.ptp([group.facts[0].weight for group in explanation.mentions[0].choice.groups]) > 0.05


def test_facts_have_names_and_directions_and_the_cap_is_reported(world):
    model = dkplm.load(world.bert_model)
    [peru] = model.explain("We left Peru.").mentions
    groups = {group.arrow: sorted(fact.label for fact in group.facts) for group in peru.choice.groups}
    cities = ["Arequipa", "Cusco", "Iquitos", "Lima"]
    assert groups == {
        "(itself)": ["Peru"],
        "capital →": ["Lima"],
        "continent →": ["South America"],
        "language →": ["Spanish"],
        "← country": cities,
    }
    assert any((path.fact.label, path.second.arrow) == ("Spanish", "← language") for path in peru.choice.paths())
    model.collator.max_neighbours = 3
    assert (peru.choice.left_out, model.explain("We left Peru.").mentions[0].choice.left_out) == (0, 5)


def test_a_rows_other_columns_are_not_taken_for_arguments(model):
    [found] = model.explain_many([{"text": "We left Peru.", "top": "a", "self": "b"}]).explanations
    assert found == model.explain("We left Peru.")


def test_one_pass_gives_the_importances_and_the_prediction(typer):
    model, passes = dkplm.load(typer), []
    for at in (0, -1):
        model.encoder.layers[at].register_forward_hook(lambda *_, at=at: passes.append(at))
    assert model.explain("We flew to Turin.").prediction
    assert passes == [0, -1]


def test_the_command_prints_the_prediction_tables_json_and_two_texts(typer, capsys):
    text = "From Lima we flew to Turin."
    main(["explain", str(typer), text, "--mark", "Turin", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert result["prediction"] == dkplm.load(typer).predict(text, spans=[(21, 26)])
    assert [text[mention["start"] : mention["end"]] for mention in result["mentions"]] == ["Lima", "Turin"]
    main(["explain", str(typer), text, "Lima had rain.", "No names here."])
    table = capsys.readouterr().out
    assert all(words in table for words in ("Prediction: South America", "Text 1   Text 2", "Second hop", "No entity"))
    with pytest.raises(SystemExit, match="longer than the model reads at once"):
        main(["explain", str(typer), "Lima " * 300])


@pytest.fixture(scope="module")
def hostile(world, tmp_path_factory):
    """Two texts side by side, with markup in the text, a label and a relation."""
    folder = tmp_path_factory.mktemp("hostile")
    labels = (
        (world.sample / "labels.tsv")
        .read_text()
        .replace("\tCusco", f"\t{HOSTILE}")
        .replace("\tArequipa", f"\t{HOSTILE}")
    )
    (folder / "labels.tsv").write_text(labels)
    (folder / "relations.tsv").write_text("capital\t</svg><script>document.title=2</script>\n")
    graph = build_graph(
        [world.sample / "triples.tsv"],
        folder / "graph",
        labels=[folder / "labels.tsv"],
        relation_labels=[folder / "relations.tsv"],
    )
    embed_graph(graph, start_from=world.graph)
    return dkplm.load(world.bert_model, graph=graph.path).compare(
        f"We left Peru. {HOSTILE}", "The capital of Peru is Lima."
    )


def test_text_and_labels_stay_text_in_the_terminal(hostile):
    assert "\x1b" not in str(hostile)
    assert "[red]{{ 7*7 }}\\x1b[2J" in str(hostile)


def test_the_page_in_a_real_browser(hostile, tmp_path):
    (tmp_path / "page.html").write_text(hostile.html(), encoding="utf-8")
    with chromium() as browser:
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "page.html").as_uri())
        assert requests == [page.url]
        assert (page.title(), page.locator("img, script").count()) == ("The facts that DKPLM chose", 0)
        assert page.locator(".text").all_text_contents() == [one.text for one in hostile.explanations]
        assert page.locator(".text mark").all_text_contents() == ["Peru", HOSTILE, "Peru", "Lima"]
        left, right = (page.locator("svg").nth(at) for at in (0, 1))
        assert left.bounding_box()["y"] == right.bounding_box()["y"]
        widths = left.locator(".hop-1").evaluate_all(
            "paths => paths.map(p => parseFloat(getComputedStyle(p).strokeWidth))"
        )
        assert widths == pytest.approx(
            [0.4 + 24 * group.weight for group in hostile.explanations[0].mentions[0].choice.groups], abs=0.01
        )
        assert left.locator(".hop-2").first.evaluate("path => path.getTotalLength()") > 0
    assert hostile._repr_html_() in hostile.html()


@given(st.lists(st.tuples(st.sampled_from([0.1, 0.2, 0.3, 0.5]), st.booleans()), max_size=8))
def test_the_threshold_has_the_best_f1(judged):
    importances, relevant = map(np.array, zip((0.3, True), *judged, strict=True))
    best = max(f1_score(relevant, importances >= value) for value in set(importances))
    assert f1_score(relevant, importances >= best_threshold(importances, relevant)) == pytest.approx(best)


def test_relevance_takes_its_threshold_from_dev_and_scores_test(model, tmp_path):
    text = "We left Peru."
    weights = {}
    for group in model.explain(text).mentions[0].choice.groups:
        for fact in group.facts if group.relation else ():
            ends = ("peru", fact.entity) if group.direction == "outgoing" else (fact.entity, "peru")
            weights[ends[0], group.relation, ends[1]] = fact.weight

    def file(name, is_relevant, facts=weights):
        rows = [
            dict(zip(("head", "relation", "tail"), fact, strict=True), relevant=is_relevant(fact)) for fact in facts
        ]
        return write_rows(tmp_path / name, [{"text": text, "facts": rows}])

    top = max(weights.values())
    dev, chosen = file("dev", lambda fact: weights[fact] == top), list(weights.values()).count(top)
    result = relevance(model, dev, file("test", lambda _: True))
    assert result["threshold"] == pytest.approx(top)
    assert result["dev"] == {"precision": 1, "recall": 1, "f1": 1, "facts": 7}
    assert result["test"] == pytest.approx(
        {"precision": 1, "recall": chosen / 7, "f1": 2 * chosen / (chosen + 7), "facts": 7}
    )
    with pytest.raises(dkplm.DkplmError, match=r"line 1: the fact .* is not in"):
        relevance(model, dev, file("wrong", lambda _: True, [("peru", "capital", "cusco")]))


def test_a_relation_model_shows_the_pair_that_it_classified(world, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    rows = [{"text": "Lima and Peru.", "spans": [[0, 4], [9, 13]], "label": label} for label in "ab"]
    dkplm.prepare("relation", init=world.bert_model, train=write_rows(tmp_path / "train.jsonl", rows)).save(
        tmp_path / "m"
    )
    text = "From Turin we flew to Lima, in Peru."
    main(["explain", str(tmp_path / "m"), text, "--mark", "Peru", "Lima"])
    table = capsys.readouterr().out
    assert "Head: Peru\nTail: Lima\nPrediction: " in table
    assert "Peru (peru): 5 fact(s), 2 withheld for joining the head and the tail, and 0 left out by the cap" in table
    default = dkplm.load(tmp_path / "m").explain(text)
    assert [(span["role"], span["text"]) for span in default.to_json()["marked"]] == [
        ("head", "Turin"),
        ("tail", "Lima"),
    ]
    assert "Tail: <b>Lima</b>" in default.html()


def test_a_hub_lists_its_top_facts_and_counts_the_rest(world, tmp_path):
    (tmp_path / "hub.tsv").write_text(
        "head\trelation\ttail\n" + "".join(f"village{at}\tnear{at % 30}\tperu\n" for at in range(600))
    )
    files = [world.sample / "triples.tsv", tmp_path / "hub.tsv"]
    graph = build_graph(files, tmp_path / "graph", labels=[world.sample / "labels.tsv"])
    embed_graph(graph, start_from=world.graph, epochs=1)
    model = dkplm.load(world.bert_model, graph=graph.path)
    model.collator.max_neighbours = 0
    listed, whole = (model.explain("We left Peru.", top=top) for top in (5, 0))
    choice, weights = (
        listed.mentions[0].choice,
        {group.arrow: group.weight for group in whole.mentions[0].choice.groups},
    )
    heaviest = [arrow for arrow in weights if arrow != "(itself)"][:5]
    assert {group.arrow: group.weight for group in choice.groups} == {
        arrow: weights[arrow] for arrow in [*heaviest, "(itself)"]
    }
    assert (choice.unlisted, whole.mentions[0].choice.unlisted) == (602, 0)
    assert "607 fact(s), of which the top 5 are listed" in str(listed)
    assert "and 19 more" in str(listed)
    assert len(json.dumps(listed.to_json())) < len(json.dumps(whole.to_json())) / 50
    assert "Text 2" in str(model.compare("We left Peru.", "The capital of Peru is far from any village."))
