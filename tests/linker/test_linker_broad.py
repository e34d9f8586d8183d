"""A small graph about everything, whose ids say nothing: the linker has to work out what each entity is."""

from collections import Counter

import pytest

from dkplm.data.records import Place
from dkplm.graph.writer.build import build_graph
from dkplm.linker import Linker
from dkplm.linker.index import kinds
from dkplm.linker.stored import prepare_linker
from dkplm.tasks.features.links import RowLinker, best_links
from dkplm.tasks.rows import Row
from dkplm.text.document import Document
from tests.linker.test_linker import found

THINGS = {
    "en": ["water", "city", "music", "family"],
    "de": ["Wasser", "Stadt", "Musik", "Familie"],
    "zh": ["水", "城市", "音乐", "历史"],
}
TRADES = ["botanist", "surgeon", "composer", "sculptor", "chemist", "violinist", "architect", "geologist"]
PEOPLE = ["Ada Lovelace", "Marie Curie", "Clara Schumann", "Rosalind Franklin", "Mary Anning", "Emmy Noether"]
MEMBERS = {
    "human": PEOPLE,
    "profession": TRADES,
    "sovereign state": ["Germany", "France"],
    "city of Germany": ["Leipzig", "Munich"],
    "type of sport": ["curling"],
    "modern language": ["German"],
    "feature film": ["Munich (film)", "The Quiet Harbour"],
    "family name": ["Noether"],
    "university": ["Leipzig University", "King's College"],
    "kitchen utensil": ["colander"],
}


def broad_graph(folder, language, facts):
    facts = [*facts, *((thing, "is", THINGS[language][0]) for thing in THINGS[language][1:])]
    ids = {name: f"n{at}" for at, name in enumerate(dict.fromkeys(name for fact in facts for name in fact[::2]))}
    (folder / "facts.tsv").write_text("".join(f"{ids[head]}\t{how}\t{ids[tail]}\n" for head, how, tail in facts))
    (folder / "labels.tsv").write_text("".join(f"{id}\t{name}\n" for name, id in ids.items()), encoding="utf-8")
    graph = build_graph([folder / "facts.tsv"], folder / "graph", labels=[folder / "labels.tsv"])
    prepare_linker(graph, "broad")
    return graph


@pytest.fixture(scope="module")
def linker(tmp_path_factory):
    facts = [(member, "is", kind) for kind, members in MEMBERS.items() for member in members]
    facts += [(person, "works as", trade) for person in PEOPLE for trade in [*TRADES, "luthier"]]
    facts += [(person, how, end) for person in PEOPLE for how, end in [("speaks", "German"), ("from", "Germany")]]
    facts += [(kind, "is a sort of", "thing") for kind in MEMBERS] + [("monsoon", "is a sort of", "season")]
    # A frequent word is trusted as a name only if its entity is well connected, as these are in any real graph.
    famous = ["Leipzig", "Munich", "Germany", "German"]
    facts += [(f"S{number}", "is", "report") for number in range(200)]
    facts += [(f"S{number}", "is about", name) for number in range(200) for name in famous]
    return Linker(broad_graph(tmp_path_factory.mktemp("broad"), "en", facts))


def labelled(linker, text):
    return [(name, linker.graph.entity_label(linker.graph.find([id])[0])) for name, id in found(linker, text)]


def test_kinds_come_from_the_labels_of_classes_and_spread_along_relations(linker):
    kind = {linker.graph.entity_label(row): kind for row, kind in enumerate(linker.index.kind)}
    expected = {
        "Marie Curie": kinds.PERSON,
        "surgeon": kinds.ROLE,
        "luthier": kinds.ROLE,
        "Leipzig": kinds.PLACE,
        "curling": kinds.TOPIC,
        "monsoon": kinds.TOPIC,
        "German": kinds.LANGUAGE,
        "Munich (film)": kinds.WORK,
        "Noether": kinds.PAGE,
        "Leipzig University": kinds.GROUP,
        "colander": kinds.OTHER,
        "feature film": kinds.UNKNOWN,
    }
    assert {name: kind[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The luthier left a colander in the city.", ["luthier"]),
        ("We saw Marie Curie in Leipzig.", ["Marie Curie", "Leipzig"]),
        ("who was emmy noether", ["Emmy Noether"]),
        ("We saw The Quiet Harbour twice.", ["The Quiet Harbour"]),
        ("We walked along the quiet harbour.", []),
        ("We flew to Munich.", ["Munich"]),
        ("We saw Leipzig Zoo and Greater Munich.", []),
        ("She studied at Leipzig University.", ["Leipzig University"]),
        ("Clara Schumann was a German composer.", ["Clara Schumann", "Germany", "composer"]),
        ("Clara Schumann wrote in German.", ["Clara Schumann", "German"]),
        ("Clara Schumann knew the German word.", ["Clara Schumann", "German"]),
    ],
)
def test_what_is_a_mention(linker, text, expected):
    assert [label for _, label in labelled(linker, text)] == expected


@pytest.mark.parametrize(
    ("text", "marked", "expected"),
    [
        ("It is a large family of plants.", ["family"], ["family"]),
        ("She took the colander home.", ["the colander"], ["colander"]),
        ("She studied at Leipzig University.", ["Leipzig"], ["Leipzig"]),
        ("She left Leipzig University.", ["Leipzig", "Leipzig University"], ["Leipzig", "Leipzig University"]),
        ("We saw Leipzig and its zoo.", ["Leipzig and its zoo"], ["Leipzig"]),
        ("We met Emmy Noether. Then Dr Noether left.", ["Dr Noether"], ["Emmy Noether"]),
        ("Clara Schumann was a German composer.", ["German"], ["Germany"]),
        ("We saw nothing much.", ["nothing much"], [None]),
    ],
)
def test_the_entity_of_a_marked_span(linker, text, marked, expected):
    spans = tuple((text.index(name), text.index(name) + len(name)) for name in marked)
    row = Row(place=Place("f", "row 1"), texts=(Document(text, None),), spans=spans)
    [[links]] = RowLinker(linker.graph, 0, marks_spans=True).link([row], Counter())
    assert [link and linker.graph.entity_label(links[link]) for link in best_links(links, spans)] == expected


@pytest.mark.parametrize(
    ("language", "city", "name", "text"),
    [
        ("de", "Stadt", "Zwickau", "Wir sahen die Stadt bei Zwickau."),
        ("zh", "城市", "乌鲁木齐", "这个城市离乌鲁木齐很近。"),
    ],
)
def test_nouns_are_left_alone_where_case_does_not_show_them(tmp_path, language, city, name, text):
    streets = [f"S{number}" for number in range(20)]
    facts = [(place, "is", city) for place in (name, *streets)] + [(street, "near", name) for street in streets]
    linker = Linker(broad_graph(tmp_path, language, facts))
    assert linker.index.language.item() == language
    assert labelled(linker, text) == [(name, name)]


def test_the_kind_of_apostrophe_makes_no_difference(linker):
    [straight], [curly] = (linker.link([f"She left King{mark}s College."])[0] for mark in "'’")
    assert straight == curly
