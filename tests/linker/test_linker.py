import pickle
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dkplm.core.errors import DkplmError
from dkplm.graph.store import Graph
from dkplm.graph.writer.build import build_graph
from dkplm.linker import Linker
from dkplm.linker.linker import BATCH, PASSAGE
from dkplm.text.document import Mention

LABELS = {
    "D:1": "aspirin\tacetylsalicylic acid",
    "D:2": "Headache",
    "D:3": "type 2 diabetes",
    "D:4": "diabetes",
    "D:5": "artery",
    "D:6": "CAT",
    "D:7": "IL-6",
    "D:8": "vitamin B12\tB12",
    "D:9": "OCT",
    "C:1": "Mercury (planet)",
    "C:2": "Mercury (element)",
    "C:3": "Venus",
    "C:4": "thermometer",
    "P:1": "Marie Curie",
    "P:2": "Pierre Curie",
    "P:3": "William",
    "F:1": "Heat",
    "F:2": "It",
    "F:3": "1984",
    "F:4": "The Who",
    "F:5": "C++",
    "W:1": "Großglockner",
    "W:2": "İstanbul",
    "W:3": "Zürich",
    "W:4": "北京",
    "W:5": "北京大学",
    "W:6": "서울",
    "W:7": "パリ",
    "W:8": "Οδησσός",
    "W:9": "กรุงเทพ",
    "W:10": "दिल्ली",
    "W:11": "القاهرة",
    "W:12": "Москва",
}
FACTS = [("C:1", "C:3"), ("C:2", "C:4"), ("D:1", "D:2")]


def graph_of(folder, pairs, labels=None):
    (folder / "triples.tsv").write_text("".join(f"{head}\trel\t{tail}\n" for head, tail in pairs), encoding="utf-8")
    (folder / "labels.tsv").write_text("".join(f"{k}\t{v}\n" for k, v in (labels or {}).items()), encoding="utf-8")
    return build_graph([folder / "triples.tsv"], folder / "graph", labels=[folder / "labels.tsv"] if labels else [])


@pytest.fixture(scope="module")
def linker(tmp_path_factory):
    own = [(entity, f"X:{number}") for number, entity in enumerate(LABELS)]
    return Linker(graph_of(tmp_path_factory.mktemp("linker"), FACTS + own, LABELS))


def found(linker, text):
    return [(text[mention.start : mention.end], mention.entity) for mention in linker.link([text])[0]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("She took aspirin for a headache.", [("aspirin", "D:1"), ("headache", "D:2")]),
        ("Aspirin™ IS ACETYLSALICYLIC ACID", [("Aspirin", "D:1"), ("ACETYLSALICYLIC ACID", "D:1")]),
        ("Take Aspirin Daily", [("Aspirin", "D:1")]),
        ("Headaches and narrow arteries", [("Headaches", "D:2"), ("arteries", "D:5")]),
        ("He has type-2\ndiabetes.", [("type-2\ndiabetes", "D:3")]),
        ("He has type 2\n\ndiabetes.", [("diabetes", "D:4")]),
        ("The cat has no CAT gene.", [("CAT", "D:6")]),
        ("Both il-6 and b12 rose, by OCT.", [("il-6", "D:7"), ("b12", "D:8"), ("OCT", "D:9")]),
        ("It is 1984, and the heat is on.", []),
        ("We saw Heat, and then The Who.", [("Heat", "F:1"), ("The Who", "F:4")]),
        ("We asked Williams about prediabetes.", []),
        ("I write C++, not C.", [("C++", "F:5")]),
    ],
)
def test_names_in_a_small_graph(linker, text, expected):
    assert found(linker, text) == expected


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize(
    ("before", "name", "after", "entity"),
    [
        ("ßß İİ ﬁ 👩‍👩‍👧 ", "GROSSGLOCKNER", ".", "W:1"),
        ("\ufeff", "istanbul", "'da", "W:2"),
        ("In ", "Zurich", "", "W:3"),
        ("In ", "Zü\u00adrich", "\u200e.", "W:3"),
        ("我在", "北京", "工作。", "W:4"),
        ("𠮷在", "北京大学", "读书", "W:5"),
        ("服用", "ａｓｐｉｒｉｎ", "后", "D:1"),
        ("나는 ", "서울", "에 산다", "W:6"),
        ("パリティと", "パリ", "の街", "W:7"),
        ("Η ", "ΟΔΗΣΣΟΣ", " είναι", "W:8"),
        ("ฉันอยู่", "กรุงเทพ", "มานาน", "W:9"),
        ("मैं ", "दिल्ली", " में हूँ", "W:10"),
        ("في ", "القَاهِرَة", " اليوم", "W:11"),
        ("Это ", "МОСКВА", "!", "W:12"),
    ],
)
def test_offsets_are_exact_in_any_script(linker, form, before, name, after, entity):
    before, name, after = (unicodedata.normalize(form, part) for part in (before, name, after))
    [[mention]] = linker.link([before + name + after])
    assert (mention.start, mention.end, mention.entity) == (len(before), len(before + name), entity)


def test_two_ideographs_are_no_short_name(linker):
    [[beijing], [moscow]] = linker.link(["北京", "москва"])
    assert beijing.score == moscow.score


def test_the_graph_decides_between_namesakes(linker):
    assert found(linker, "Mercury is nearer than Venus.")[0] == ("Mercury", "C:1")
    assert found(linker, "Mercury fills the thermometer.")[0] == ("Mercury", "C:2")
    both = found(linker, "Mercury fills the thermometer. Mercury is nearer than Venus.")
    assert [entity for _, entity in both] == ["C:2", "C:4", "C:1", "C:3"]
    alone, helped = (linker.link([text])[0][0].score for text in ("Mercury", "Mercury and Venus"))
    assert alone < 0.5 < helped


def test_a_bare_surname_follows_its_only_bearer(linker):
    assert found(linker, "Curie? Marie Curie won. Then Curie left Eve Curie.") == [
        ("Marie Curie", "P:1"),
        ("Curie", "P:1"),
    ]
    assert len(found(linker, "Marie Curie met Pierre Curie. Then Curie left.")) == 2


def test_a_marked_span(linker):
    text = "Mercury, said the Marie Curie of Lyon, is it."
    for hint, entity in [("C:3", "C:1"), ("C:4", "C:2")]:
        context = [Mention(40, 42, hint), Mention(42, 44, "not in the graph")]
        assert linker.link_span(text, 0, 7, context).entity == entity
    mention = linker.link_span(text, 14, 29)
    assert (mention.start, mention.end, mention.entity) == (14, 29, "P:1")
    assert linker.link_spans([(text, 14, 37, ()), (text, 42, 44, ()), (text, 3, 3, ())]) == [None] * 3
    assert linker.link_span("We saw heat.", 7, 11).entity == "F:1"
    with pytest.raises(DkplmError, match="outside its text"):
        linker.link_span("Venus", 0, 6)


@pytest.mark.parametrize(("version", "loose"), [(2, None), (3, "E:1")])
def test_a_marked_span_that_an_earlier_graph_does_not_link_leaves_the_others_alone(tmp_path, version, loose):
    graph = graph_of(tmp_path, [("E:1", "E:2")], {"E:1": "Varn's Ossel: Quay", "E:2": "Grey Petrel"})
    graph.version = version
    links = Linker(graph).link_spans([(name, 0, len(name), ()) for name in ("Varns Ossel Quay", "Grey Petrel")])
    assert [link and link.entity for link in links] == [loose, "E:2"]


def test_a_long_text_loses_no_name_at_a_cut(linker):
    unit = "type 2 diabetes or "
    repeats = (BATCH + PASSAGE) // len(unit)
    [mentions] = linker.link([unit * repeats])
    assert [(m.start, m.end) for m in mentions] == [(at * len(unit), at * len(unit) + 15) for at in range(repeats)]


NAMES = st.sampled_from([name for names in LABELS.values() for name in names.split("\t")])
TEXTS = st.lists(NAMES | st.text(st.characters(), max_size=4) | st.sampled_from([" ", ". ", "\n\n", "\ud800"]))


@given(st.lists(TEXTS.map("".join), max_size=4))
def test_mentions_are_ordered_and_owe_nothing_to_the_batch(linker, texts):
    linked = linker.link(texts)
    assert linked == [linker.link([text])[0] for text in texts]
    for text, mentions in zip(texts, linked, strict=True):
        edges = [0, *(edge for mention in mentions for edge in (mention.start, mention.end)), len(text)]
        assert edges == sorted(edges)
        assert all(linker.threshold <= mention.score <= 1 and mention.start < mention.end for mention in mentions)


@given(st.text(), st.text())
def test_any_surroundings_leave_the_offsets_exact(linker, before, after):
    [mentions] = linker.link([f"{before} acetylsalicylic acid {after}"])
    assert (len(before) + 1, len(before) + 21, "D:1") in [(m.start, m.end, m.entity) for m in mentions]


def test_threshold(linker):
    strict = pickle.loads(pickle.dumps(Linker(linker.graph, 0.6)))
    assert found(linker, "Mercury")
    assert not found(strict, "Mercury")
    with pytest.raises(DkplmError, match="from 0 to 1"):
        Linker(linker.graph, 30)


@pytest.mark.parametrize(
    "entity",
    [
        "Marie_Curie",
        "marie_curie",
        "MarieCurie",
        "dbr:Marie_Curie",
        "Person::Marie Curie",
        "/c/en/marie_curie",
        "Marie_Curie_(physicist)",
        "http://example.org/resource/Marie%20Curie",
        "http://example.org/people#Marie_Curie",
    ],
)
def test_readable_ids_are_names(tmp_path, entity):
    linker = Linker(graph_of(tmp_path, [(entity, "radium"), ("radium", "Apollo_11"), ("北京", "radium")]))
    assert found(linker, "So Marie Curie found radium before Apollo 11, 在北京.") == [
        ("Marie Curie", entity),
        ("radium", "radium"),
        ("Apollo 11", "Apollo_11"),
        ("北京", "北京"),
    ]


@pytest.mark.parametrize(
    "ids",
    [
        ["1", "2", "12345"],
        ["Q1", "Q2", "e1"],
        ["/m/0cat", "/m/02_x"],
        [f"item_{number}" for number in range(9)],
        [f"{first}a{last}" for first in "bcdfh" for last in "bdgnt"],
    ],
)
def test_opaque_ids_are_not(tmp_path, ids):
    linker = Linker(graph_of(tmp_path, [(entity, ids[0]) for entity in ids]))
    assert found(linker, "In Q1 the cat sold item 1, 2 and 12345 of e1.") == []


def test_labels_that_kept_their_escapes(tmp_path):
    labels = {
        "1": r"Pok\u00E9mon",
        "2": r"\ud842\udfb7\u91ce\u5bb6",
        "3": r"Dwayne \"Rock\" Johnson",
        "4": r"a\b \ud800",
    }
    linker = Linker(graph_of(tmp_path, [("1", "2"), ("3", "4")], labels))
    text = 'Pokémon, 𠮷野家 and Dwayne "Rock" Johnson'
    assert found(linker, text) == [("Pokémon", "1"), ("𠮷野家", "2"), ('Dwayne "Rock" Johnson', "3")]


def test_a_catalogue_in_capitals_holds_no_acronyms(tmp_path):
    linker = Linker(graph_of(tmp_path, [("1", "2")], {"1": "NUT", "2": "HEX BOLT"}))
    assert found(linker, "Fit the nut to the hex bolt.") == [("nut", "1"), ("hex bolt", "2")]


@pytest.fixture(scope="module")
def wikidata(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wikidata") / "graph"
    names = data / "wikidata"
    labels, titles = [names / "entity_labels.tsv.gz"], [names / "wikipedia_titles.tsv.gz"]
    return Linker(build_graph([names / "triples.tsv.gz"], folder, labels=labels, titles=titles))


def test_a_broad_graph_links_names_and_leaves_ordinary_words(wikidata):
    text = "The following year, on 4 May 1975, Bill Gates left the city and founded Microsoft in the United States."
    assert found(wikidata, text) == [("Bill Gates", "Q5284"), ("Microsoft", "Q2283"), ("United States", "Q30")]
    assert found(wikidata, "who is barack obama") == [("barack obama", "Q76")]
    assert found(wikidata, "We met Zorblat London and Paris Quuxley.") == []
    assert found(wikidata, "It was opened by Prime Minister Julia Gillard.")[-1] == ("Julia Gillard", "Q41563")
    assert [name for name, _ in found(wikidata, "We watched Home Alone twice.")] == ["Home Alone"]
    assert found(wikidata, "A French vineyard.")[0] == ("French", "Q142")
    assert found(wikidata, "It is written in French.") == [("French", "Q150")]
    assert wikidata.link_span("He lives in the US now.", 12, 18).entity == "Q30"
    assert wikidata.link_span("He lives in the US now.", 0, 2) is None


def test_the_shipped_weights_are_the_fitted_ones(wikidata, data):
    from benchmarks.quality.linker_fit import fit_weights, marked_names
    from benchmarks.quality.wiki_fair import read_articles, with_model_labels
    from dkplm.linker.scoring.weights import BROAD

    articles = with_model_labels(read_articles(data / "wiki-fair" / "wiki-fair-no-coref.benchmark.jsonl"))
    articles += marked_names(data / "fewrel-ernie-layout" / "train.json")
    assert fit_weights(Linker(Graph(wikidata.graph.path)), articles) == pytest.approx(BROAD, abs=0.011)
