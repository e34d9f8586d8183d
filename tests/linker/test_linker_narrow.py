"""A field's own graph: derived names, abbreviations that a text defines, and the choice of profile."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from wordfreq import top_n_list

from dkplm.linker import Linker
from dkplm.linker.stored import describe_linker
from tests.linker.test_linker import found, graph_of

LABELS = {
    "root": "Disease",
    "tone": "Muscle Hypertonia\tIncreased, Muscle Tone",
    "ploidy": "Aneuploidy\tCell, Aneuploid",
    "pain": "Pain",
    "belly": "Pain, Abdominal",
    "kidney": "Acute Renal Failure",
    "fever": "Acute Rheumatic Fever\tARF",
    "gene": "ARF receptor",
    "pressure": "Hypertension",
    "bleeding": "Hemorrhage",
    "drug": "Fluorouracil",
    "pump": "Pump",
    "rash": "Rash",
    "illness": "Rash (illness)",
    "pill": "Oral Contraceptives",
}


@pytest.fixture(scope="module")
def linker(tmp_path_factory):
    pairs = [(entity, "root") for entity in LABELS] + [("illness", f"X:{number}") for number in range(500)]
    return Linker(graph_of(tmp_path_factory.mktemp("narrow"), pairs, LABELS))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The drug increased the number of cells.", []),
        ("He had pain, mostly abdominal pain.", [("pain", "pain"), ("abdominal pain", "belly")]),
        ("She has a rash.", [("rash", "rash")]),
        ("A hypertensive haemorrhage.", [("hypertensive", "pressure"), ("haemorrhage", "bleeding")]),
        ("Give 5-fluorouracil by a 2-pump line.", [("5-fluorouracil", "drug"), ("pump", "pump")]),
    ],
)
def test_derived_names(linker, text, expected):
    assert found(linker, text) == expected


def test_a_name_is_cut_at_its_comma_only_before_a_neighbours_label(tmp_path):
    labels = {"town": "Springfield, Illinois", "state": "Illinois", "firm": "Acme, Incorporated"}
    linker = Linker(graph_of(tmp_path, [("town", "state"), ("firm", "town")], labels))
    assert found(linker, "Then Acme left Springfield.") == [("Springfield", "town")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Then ARF set in.", ["fever"]),
        ("ARF again. Acute renal failure (ARF) is rare, as are ARFs.", ["kidney"] * 4),
        ("We saw acute renal failure (ARF; n = 3). The ARF receptor is no BARF.", ["kidney", "kidney", "gene"]),
        ("We saw ARF (acute renal failure). ARF passed.", ["kidney"] * 3),
        ("we saw acute renal failure (arf). arf passed.", ["kidney"] * 3),
        ("We saw the Asian Regional Forum (ARF). ARF met.", []),
        ("Acute renal failure (ARF). ARF. Acute rheumatic fever (ARF). ARF.", ["kidney"] * 3 + ["fever"] * 3),
        ("Oral contraceptives (OCs) vary, as each OC does.", ["pill"] * 3),
        ("We saw hypertension (ARF).", ["pressure", "fever"]),
        ("Acute renal failure (ARF)" + " and so on" * 2000 + " ARF", ["kidney"] * 3),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_abbreviation_means_what_its_text_defines(linker, text, expected):
    assert [entity for _, entity in found(linker, text)] == expected


def test_a_marked_abbreviation_follows_its_definition(linker):
    for long, entity in [("acute renal failure", "kidney"), ("Asian Regional Forum", None)]:
        text = f"The {long} (ARF) is new. So is ARF"
        link = linker.link_span(text, len(text) - 3, len(text))
        assert (link and (link.entity, text[link.start : link.end])) == (entity and (entity, "ARF"))


PIECES = ["acute renal failure", "ARF", "ARFs", "5-", "fluorouracil", "(5-FU)", "İ", "\ud800", *" ()[],.-"]


@given(st.lists(st.sampled_from([*PIECES, " (ARF) ", "acute renal failure (ARF) "]), max_size=16).map("".join))
def test_abbreviations_leave_mentions_in_order_and_apart(linker, text):
    edges = [0, *(edge for mention in linker.link([text])[0] for edge in (mention.start, mention.end)), len(text)]
    assert edges == sorted(edges)


@pytest.mark.parametrize(
    ("words", "people", "spell", "profile"),
    [
        (16, 0, str, "narrow"),
        (16, 50, str, "narrow"),
        (300, 0, str.title, "narrow"),
        (300, 50, str, "broad"),
        (1500, 0, str.title, "broad"),
        (1500, 0, str, "narrow"),
    ],
)
def test_the_profile_needs_more_than_a_few_everyday_words(words, people, spell, profile, tmp_path):
    names = [*map(spell, top_n_list("en", 200 + words)[200:]), *(f"Mary Doe{number}" for number in range(people))]
    labels = {f"Q{number}": name for number, name in enumerate([*names, "valve"])}
    graph = graph_of(tmp_path, [(entity, "Q0") for entity in labels], labels)
    assert describe_linker(graph)["profile"] == profile
    if profile == "narrow":
        assert "valve" in dict(found(Linker(graph), "Shut the valve."))


def test_bc5cdr(data, tmp_path):
    from benchmarks.quality.exact_links import exact_scores
    from dkplm.graph.writer.build import build_graph
    from dkplm.linker.learn import learn
    from dkplm.text.corpus import Corpus, read_corpus

    folder = data / "biomedical"
    graph = build_graph([folder / "mesh-triples.tsv.gz"], tmp_path / "mesh", labels=[folder / "mesh-labels.tsv.gz"])
    documents = list(read_corpus([folder / "CDR_DevelopmentSet.PubTator.txt.gz"], graph))
    texts = [document.text for document in documents]
    assert exact_scores(documents, Linker(graph).link(texts))["F1"] >= 0.70
    learn(Corpus([folder / "CDR_TrainingSet.PubTator.txt.gz"], graph))
    assert exact_scores(documents, Linker(graph).link(texts))["F1"] >= 0.78
