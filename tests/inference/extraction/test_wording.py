"""Which pairs are put to the model. At a threshold of 0, even an untrained one finds a fact in each."""

import textwrap

import pytest

import dkplm
from dkplm.inference.extraction.documents import memory_texts
from dkplm.inference.extraction.extractor import MARGIN, REACH, Extractor
from dkplm.inference.extraction.options import ExtractOptions

CITIES = ["Lima", "Osaka", "Lyon", "Turin", "Berlin", "Accra", "Cusco", "Paris"]


@pytest.fixture(scope="module")
def reader(world):
    return dkplm.load(world.bert_model)


def asked(reader, text, **options):
    facts = reader.extract(text, threshold=0, **options)
    return {" ".join(sorted((fact["head"]["entity"], fact["tail"]["entity"]))) for fact in facts}


@pytest.mark.parametrize(
    "text",
    [
        "Lima is a city in\nPeru.",
        "Lima is a\r\ncity in Peru.",
        "Lima (pop. 9 million) is a city in Peru.",
        "Lima, pop. 9 million, is a city in Peru.",
        "Lima is a city in Peru, not in France.",
        "Lima is not in France but in Peru.",
        "Lima, which is not small, is a city in Peru.",
        "Lima is not only a city in Peru.",
        "Lima, the No. 1 city in Peru.",
        "Lima, Peru",
        "Although it is not large, Lima is in Peru.",
        "With no metro, Lima lags behind the rest of Peru.",
        "Lima, which has no metro, sprawls along the coast of Peru.",
        "Lima did not burn and remained the capital of Peru.",
        "Lima but not its port belonged to Peru.",
        "Lima is a no-frills city in Peru.",
        "It is no secret that Lima is in Peru.",
        "Lima is in Peru, a fact not confirmed until later.",
    ],
)
def test_a_stated_pair_is_asked(reader, text):
    assert asked(reader, text) == {"lima peru"}


@pytest.mark.parametrize(
    "text",
    [
        "Lima is not a city in France.",
        "Lima isn’t in France, Japan or Italy.",
        "Lima has never been, as some say, part of France.",
        "Neither Lima nor Osaka is in France.",
        "No city in France is called Lima.",
        "It is false that Lima is in France.",
        "That Lima is in France is not true.",
        "Lima and France are not related.",
        "Lima is no\nlonger in France.",
        "Lima is NOT in France.",
        "Lima is not, however, in France.",
        "Lima is not yet in France.",
        "Lima is not (as some say) in France.",
        "Lima is nowhere near France.",
        "Lima, which is not in Japan, Italy or France, is large.",
    ],
)
def test_a_negated_pair_is_asked_only_on_request(reader, text):
    assert not asked(reader, text)
    assert "france lima" in asked(reader, text, all_pairs=True)


@pytest.mark.parametrize(
    "between", [", ", "; ", " ", "\n", ",\n", " | ", "\t", " (pop. 3 million), ", ", Port Zorb, old "]
)
def test_a_list_of_names_gives_no_fact(reader, between):
    assert not asked(reader, f"{between.join(CITIES)}.")


def test_what_is_said_of_a_lists_names_is_still_asked(reader):
    for text in ("Spanish is spoken in {}.", "Spanish: {}"):
        assert asked(reader, text.format(", ".join(CITIES))) == {
            " ".join(sorted(("spanish", c.lower()))) for c in CITIES
        }
    for text in ("Lima (Peru), Lyon (France), Osaka (Japan)", "Lima, Peru; Lyon, France; Osaka, Japan"):
        assert asked(reader, text) == {"lima peru", "france lyon", "japan osaka"}


def test_names_that_describe_each_other_are_no_list(reader):
    assert "lima peru" in asked(reader, "Lima, the capital of Peru, borders Cusco, Osaka, Lyon and Turin.")


def test_a_wrapped_file_gives_the_same_facts(reader, tmp_path):
    text = "Many people who live in Buenos Aires visit Peru. The way from Lima leads past Cusco. Lyon lies in France."
    (tmp_path / "wrapped.txt").write_text(textwrap.fill(text, 30) + "\n")
    flat, wrapped = (
        reader.extract(text, threshold=0),
        list(dkplm.extract(reader, tmp_path / "wrapped.txt", threshold=0)),
    )
    assert [(fact["head"]["start"], fact["probability"]) for fact in flat] == [
        (fact["head"]["start"], fact["probability"]) for fact in wrapped
    ]
    assert wrapped[0]["evidence"] == "Many people who live in Buenos\nAires visit Peru."


def test_the_work_on_one_long_sentence_is_bounded_for_each_mention(reader):
    text = " is near ".join(CITIES * 10)
    pairs = list(Extractor(reader, None, None, ExtractOptions()).pairs(memory_texts([text], 0)))
    assert 80 < len(pairs) <= 80 * REACH
    assert max(len(pair.row.texts[0].text) for pair in pairs) < 2 * MARGIN + 16 * (REACH + 2)
    assert all(pair.row.texts[0].text[slice(*span)] in CITIES for pair in pairs for span in pair.row.spans)
