"""What docs/ontology-to-facts.md says that its commands give."""

import csv
import re

from dkplm.graph.store import Graph
from tests.inference.extraction.conftest import DOCS
from tests.world import read_rows

SHOWN = ("head_text", "relation", "tail_text", "in_graph", "sentences")


def table(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines(), delimiter="\t"))


def test_the_facts_are_those_on_the_page(tutorial):
    page = (DOCS / "ontology-to-facts.md").read_text(encoding="utf-8")
    shown = re.findall(r"^\| (\w+) \| (\w+) \| ([\w ]+) \| (true|false) \| (\d) \|$", page, re.M)
    assert len(shown) == 5
    assert sorted(tuple(row[name].lower() for name in SHOWN) for row in table(tutorial / "facts.tsv")) == sorted(shown)


def test_the_grown_graph_has_the_new_facts(tutorial):
    assert Graph(tutorial / "grown").num_triples == Graph(tutorial / "graph").num_triples + 4
    assert [row["in_graph"] for row in table(tutorial / "again.tsv")] == ["true"] * 5


def test_the_taggers_mentions_give_the_same_facts(tutorial):
    tagged = {(f["head"]["entity"], f["relation"], f["tail"]["entity"]) for f in read_rows(tutorial / "tagged.jsonl")}
    assert tagged == {(row["head"], row["relation"], row["tail"]) for row in table(tutorial / "facts.tsv")}
