import csv
import gzip
import json

import pytest

from dkplm.api import graphs
from dkplm.core.errors import DkplmError
from dkplm.extraction.output import write_facts
from dkplm.graph.store import Graph
from dkplm.graph.writer.build import build_graph
from dkplm.inference.output import EVIDENCE


def fact(head="a", tail="b", probability=0.9, id="doc", words="words", evidence="A sentence."):
    ends = {"head": {"entity": head, "text": words}, "tail": {"entity": tail, "text": "tail"}}
    rest = {"relation": "causes", "relation_label": "causes", "in_graph": False, "evidence": evidence}
    return {"id": id, "probability": probability, **ends, **rest}


def read(path):
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream, delimiter="\t" if path.suffix == ".tsv" else ","))


def triples(path):
    graph = build_graph([path], path.with_name("graph"))
    return {(graph.entity_id(h), graph.relation_id(r), graph.entity_id(t)) for h, r, t in graph.triples()}


def test_repeated_facts_are_merged_with_their_likeliest_evidence_first(tmp_path):
    facts = [fact(probability=0.6 + at / 100, id=at // 2, evidence=f"Sentence {at}.") for at in range(8)]
    assert write_facts([fact("b", "a", 0.5), *facts, fact("c", probability=0.99)], tmp_path / "facts.tsv") == 3
    rows = read(tmp_path / "facts.tsv")
    assert [(row["head"], float(row["probability"])) for row in rows] == [("c", 0.99), ("a", 0.67), ("b", 0.5)]
    assert (rows[1]["sentences"], rows[1]["documents"]) == ("8", "4")
    assert rows[1]["evidence"] == " ".join(f"[{at // 2}] Sentence {at}." for at in range(7, 7 - EVIDENCE, -1))


@pytest.mark.parametrize("name", ["facts.tsv", "facts.csv"])
def test_text_stays_text_and_ids_reach_the_graph_unchanged(tmp_path, name):
    awkward = ["=1+1", '"open, quote', "a\tb\nc\rd", "-x; y; z", "@a|b", "\t=2", "nul\0 \x1b[0m"]
    facts = [fact(f"e{at}", "=id,1", id=text, words=text, evidence=text) for at, text in enumerate(awkward)]
    write_facts(facts, tmp_path / name)
    rows = read(tmp_path / name)
    assert len(rows) == len(awkward) == len((tmp_path / name).read_text().splitlines()) - 1
    assert all(cell.isprintable() and cell[0] not in "=+-@" for row in rows for cell in row.values())
    assert [row["head_text"] for row in rows[:3]] == ["'=1+1", '"open, quote', "a b c d"]
    assert triples(tmp_path / name) == {(f"e{at}", "causes", "=id,1") for at in range(len(awkward))}


def test_a_mention_with_no_entity_enters_a_table_only_on_request(tmp_path, caplog):
    facts = [fact(), fact(None, words="New  Drug|b"), fact(None, words="new drug b")]
    assert write_facts(facts, tmp_path / "linked.tsv") == 1
    assert "leaves out 2 fact(s)" in caplog.text
    write_facts(facts, tmp_path / "all.tsv", new_entities=True)
    assert triples(tmp_path / "all.tsv") == {("a", "causes", "b"), ("text:new drug b", "causes", "b")}
    graphs.build(
        [tmp_path / "all.tsv"], tmp_path / "named", labels=[tmp_path / "all.tsv"], label_columns=("head", "head_text")
    )
    named = Graph(tmp_path / "named")
    assert named.entity_label(*named.find(["text:new drug b"])) == "New Drug|b"


def test_json_lines_keep_every_statement(tmp_path):
    facts = [fact(), fact(), fact(None)]
    assert write_facts(facts, tmp_path / "facts.jsonl.gz") == 3
    assert list(map(json.loads, gzip.decompress((tmp_path / "facts.jsonl.gz").read_bytes()).splitlines())) == facts


def test_nothing_is_replaced_or_left_half_written(tmp_path):
    def failing():
        yield fact()
        raise DkplmError("a bad record")

    with pytest.raises(DkplmError, match="a bad record"):
        write_facts(failing(), tmp_path / "facts.tsv")
    with pytest.raises(DkplmError, match=r"cannot be written as \.xlsx"):
        write_facts([], tmp_path / "facts.xlsx")
    assert not list(tmp_path.iterdir())
    assert write_facts([], tmp_path / "facts.tsv") == 0
    with pytest.raises(DkplmError, match="already exists"):
        write_facts([fact()], tmp_path / "facts.tsv")
