"""From scores to answers. The scores are written here, so no model is needed."""

from collections import defaultdict
from random import Random

import numpy as np
import pytest

from dkplm.data.records import Place
from dkplm.graph import signed
from dkplm.graph.walks import Walker
from dkplm.graph.writer.build import build_graph
from dkplm.questions import search
from dkplm.questions.answers import answer, describe
from dkplm.questions.meaning import CONDITIONS, NO_MEANING, REFUSALS, meaning_of
from dkplm.questions.reading import QuestionReader
from dkplm.questions.supervision import Gold, meanings
from dkplm.text.document import Mention

HOPS, PLACE = 3, Place("test", "row 1")


def step_of(walker, name):
    """ "year" leads from head to tail, and "~year" back."""
    relation = next(at for at in range(walker.relations) if walker.relation(at).id.endswith(name.lstrip("~")))
    return signed.incoming(relation) if name[0] == "~" else signed.outgoing(relation)


def scores_for(walker, path=(), conditions=(), refusal=""):
    """Those of a model that is nearly sure."""
    steps = [[step_of(walker, name) if name else signed.SELF for name in names] for names in (path, conditions)]
    sizes = [len(REFUSALS) + HOPS, *[walker.steps] * (HOPS + CONDITIONS)]
    parts = [
        np.eye(size)[at] * 10 * (at >= 0) for size, at in zip(sizes, meaning_of(HOPS, *steps, refusal), strict=True)
    ]
    return np.concatenate([part - np.logaddexp.reduce(part) for part in parts])


def about_an_entity(reader, text, mentions=None):
    readings = reader.readings(text, mentions, PLACE)
    return min(readings, key=lambda one: bool(one.topic) and reader.walker.is_value(one.topic.nodes[0]))


def ask(graph, text, *meaning, mentions=None, **more):
    """Only one reading is scored, with an entity for its topic if there is one."""
    reader = QuestionReader(graph, HOPS)
    readings = [about_an_entity(reader, text, mentions)]
    return answer(reader.walker, text, readings, [scores_for(reader.walker, *meaning, **more)], HOPS)


def labels(result):
    return [one["label"] for one in result["answers"]]


def chain(one):
    return [(fact["head_label"], fact["tail_label"]) for fact in one["facts"]]


def test_three_hops_give_the_whole_set_with_a_chain_for_each(films):
    result = ask(films, "Who starred in films by those born in Port Varn?", ["~bornIn", "~directedBy", "starring"])
    assert (labels(result), result["count"], result["declined"]) == (["Heron", "Plover"], 2, None)
    assert chain(result["answers"][1]) == [
        ("North Studio", "Port Varn"),
        ("Low Tide", "North Studio"),
        ("Low Tide", "Plover"),
    ]
    assert result["confidence"] > 0.95
    assert [(one["text"], one["entity"]) for one in result["mentions"]] == [("Port Varn", "http://example.org/varn")]
    assert describe(result, most=1).endswith("Heron\n  and 1 more")


def test_turning_back_asks_for_others(films):
    assert labels(ask(films, "What has the same director as Low Tide?", ["directedBy", "~directedBy"])) == ["The Mast"]
    assert ask(films, "What has the same director as Reef?", ["directedBy", "~directedBy"])["declined"]


def test_a_value_is_an_answer_a_topic_and_a_condition(films):
    assert labels(ask(films, "When was Reef made?", ["year"])) == ["1994"]
    assert sorted(labels(ask(films, "Which films are from 1994?", ["~year"]))) == ["Low Tide", "Reef"]
    both = ask(films, "Tern films of 1994", ["~starring"], ["~year"])
    assert (labels(both), chain(both["answers"][0])) == (["Reef"], [("Reef", "Tern"), ("Reef", "1994")])
    assert [one["text"] for one in both["mentions"]] == ["Tern", "1994"]


def test_a_condition_holds_of_the_level_of_its_kind(films):
    result = ask(films, "Who directed the Heron films of 2001?", ["~starring", "directedBy"], ["~year"])
    assert chain(result["answers"][0]) == [("The Mast", "Heron"), ("The Mast", "2001"), ("The Mast", "North Studio")]
    assert result["count"] == 1


def test_a_condition_does_not_hold_of_years_because_one_is_also_a_title(tmp_path):
    films = [(f"Reel {at}", str(1950 + at % 20), "Ada Varn" if at < 4 else "Bo Ossel") for at in range(60)]
    rows = (f"{film}\tyear\t{year}\n{film}\tby\t{by}\n{film}\tgenre\tFarce\n" for film, year, by in films)
    (tmp_path / "t.tsv").write_text("".join(rows) + "1951\tgenre\tFarce\n")
    graph, mentions = (
        build_graph([tmp_path / "t.tsv"], tmp_path / "g"),
        [Mention(0, 8, "Ada Varn"), Mention(11, 16, "Farce")],
    )
    result = ask(graph, "Ada Varn's Farce films came out when?", ["~by", "year"], ["~genre"], mentions=mentions)
    assert sorted(labels(result)) == ["1950", "1951", "1952", "1953"]


def test_a_condition_is_cited_also_where_it_rules_nothing_out(films):
    [one] = ask(films, "Plover films of 1994", ["~starring"], ["~year"])["answers"]
    assert chain(one) == [("Low Tide", "Plover"), ("Low Tide", "1994")]


def test_a_name_that_is_no_condition_is_left_out(films):
    result = ask(films, "Tern films, I asked in 1994", ["~starring"], [""])
    assert (result["count"], len(result["mentions"])) == (2, 1)


@pytest.mark.parametrize(
    ("text", "meaning", "reason"),
    [
        ("Who directed Buoy?", [["directedBy"]], "no fact that answers this: Buoy → "),
        ("Where was the director of Buoy born?", [["directedBy", "bornIn"]], "no fact that answers this: Buoy → "),
        ("Where was Reef born?", [["bornIn"]], "no fact that answers this: Reef → "),
        ("Plover films of 2001", [["~starring"], ["~year"]], "meets all the conditions"),
        ("Films with Plover or with Tern", [["~starring"], [""]], 'two names with "or"'),
        ("Heron films of 1994 or 2001", [["~starring"], ["~year", ""]], 'two names with "or"'),
        ("Heron films of 1994 or of 2001", [["~starring"], ["~year", "~year"]], 'two names with "or"'),
        ("Plover films of 1850", [["~starring"], ["~year"]], "nothing named '1850'"),
        ("Plover films by East Wind Pictures", [["~starring"], ["~directedBy"]], "nothing named 'East Wind Pictures'"),
        ("Who directed it?", [["directedBy"]], "names no entity"),
        *((text, [(), (), kind], reason) for kind, reason in REFUSALS.items() for text in ["Heron's best film?"]),
        ("Which is the best?", [(), (), "ranking"], REFUSALS["ranking"]),
    ],
)
def test_it_declines_with_the_reason(films, text, meaning, reason):
    result = ask(films, text, *meaning)
    assert (result["answers"], result["count"]) == ([], 0)
    assert reason in result["declined"]
    assert result["confidence"] < 0.1


def test_a_name_that_the_linker_doubts_is_still_a_condition(films, monkeypatch):
    monkeypatch.setattr("dkplm.linker.scoring.questions.LIKELY", 2)
    monkeypatch.setattr("dkplm.linker.scoring.questions.CATEGORY", 1)
    monkeypatch.setattr("dkplm.linker.scoring.questions.NEAR", 0)
    result = ask(films, "Which films by North Studio have Plover?", ["~directedBy"], ["~starring"])
    assert labels(result) == ["Low Tide"]


def test_a_topic_that_fails_its_condition_may_turn_back(films):
    walker = Walker(films)
    path = [step_of(walker, "directedBy"), step_of(walker, "~directedBy")]
    levels = walker.walk(films.find(["http://example.org/tide"])[0], path, {0: np.array([], np.int64)})
    assert [len(level.nodes) for level in levels] == [0, 0, 0]


def test_more_names_than_are_read_are_declined(films):
    meaning = ["~starring"], ["~starring", "~directedBy", "~year"]
    names = ["heron", "plover", "north", "1994", "tern"]
    given = [Mention(at, at + 1, "http://example.org/" * one.isalpha() + one) for at, one in enumerate(names)]
    assert labels(ask(films, "xxxxx", *meaning, mentions=given[:4])) == ["Low Tide"]
    assert "more than 4" in ask(films, "xxxxx", *meaning, mentions=given)["declined"]


def test_a_common_value_shows_each_attribute_and_keeps_its_sign(tmp_path):
    rows = "".join(f":ship{n} :port :varn ; :built 19 .\n" for n in range(300))
    more = ":heron :port :varn ; :sunk 19 ; :trim -5 . :tern :port :varn ; :trim 5 ; :crew 7 ."
    (tmp_path / "t.ttl").write_text(f"@prefix : <http://example.org/> .\n{rows}{more}")
    graph = build_graph([tmp_path / "t.ttl"], tmp_path / "g")
    given = [Mention(0, 1, "http://example.org/varn"), Mention(2, 3, "19")]
    assert labels(ask(graph, "x y", ["~port"], ["~sunk"], mentions=given)) == ["http://example.org/heron"]
    assert labels(ask(graph, "which has -5?", ["~trim"])) == ["http://example.org/heron"]
    assert ask(graph, "which has -7?", ["~crew"])["declined"]


def test_a_hub_gives_all_its_answers_and_too_many_facts_are_declined(tmp_path, monkeypatch):
    (tmp_path / "t.tsv").write_text("".join(f"ship{n}\tport\tvarn\nship{n}\tflag\tf{n % 7}\n" for n in range(5000)))
    graph, given = build_graph([tmp_path / "t.tsv"], tmp_path / "g"), [Mention(0, 1, "varn")]
    assert len(ask(graph, "x", ["~port"], mentions=given)["answers"]) == 5000
    assert ask(graph, "x", ["~port", "flag"], mentions=given)["count"] == 7
    monkeypatch.setattr(search, "MOST_EDGES", 8000)
    assert "too many facts" in ask(graph, "x", ["~port", "flag"], mentions=given)["declined"]


@pytest.mark.parametrize("seed", range(10))
def test_a_walk_equals_a_walk_over_sets(tmp_path, seed):
    random = Random(seed)
    facts = {(f"e{random.randrange(12)}", f"r{random.randrange(3)}", f"e{random.randrange(12)}") for _ in range(40)}
    facts = {fact for fact in facts if fact[0] != fact[2]}
    (tmp_path / "t.tsv").write_text("".join("\t".join(fact) + "\n" for fact in sorted(facts)))
    walker, far = Walker(build_graph([tmp_path / "t.tsv"], tmp_path / "g")), defaultdict(set)
    for head, relation, tail in facts:
        far[head, step_of(walker, relation)].add(tail)
        far[tail, step_of(walker, f"~{relation}")].add(head)
    for _ in range(30):
        start, path = random.randrange(walker.graph.num_entities), random.choices(range(1, walker.steps), k=3)
        nodes = first = {walker.node_id(start)}
        for hop, (step, level) in enumerate(zip(path, walker.walk(start, path)[1:], strict=True)):
            nodes = {one for node in nodes for one in far[node, step]}
            nodes -= first if hop == 1 and step == signed.reverse(path[0]) else set()
            assert set(map(walker.node_id, level.nodes)) == nodes


@pytest.mark.parametrize(
    ("text", "answers", "path", "conditions"),
    [
        ("Where is the maker of Reef from?", ["ossel quay"], ["directedBy", "bornIn"], []),
        ("When is Buoy from?", ["1987"], ["year"], []),
        ("Heron films of 1994", ["Reef", "http://example.org/tide"], ["~starring"], ["~year"]),
    ],
)
def test_answers_alone_give_the_meaning(films, text, answers, path, conditions):
    reader = QuestionReader(films, HOPS)
    reading, gold = about_an_entity(reader, text), Gold(list(map(reader.nodes_named, answers)))
    cost, *best = meanings(reader.walker, reading, gold, HOPS)[0]
    steps = ([step_of(reader.walker, name) for name in names] for names in (path, conditions))
    assert (cost, best) == (0, meaning_of(HOPS, *steps).tolist())


def test_answers_that_no_path_gives_teach_nothing(films):
    reader = QuestionReader(films, HOPS)
    table = meanings(
        reader.walker, reader.readings("Buoy?", None, PLACE)[0], Gold([reader.nodes_named("Port Varn")]), HOPS
    )
    assert (table[:, 1:] == -1).all() and (table[1:, 0] == NO_MEANING).all()
