"""The topic and the further conditions of a question."""

import gzip
import re

import pytest

from dkplm.graph.writer.build import build_graph
from dkplm.linker import Linker
from dkplm.linker.stored import prepare_linker

FILMS = {
    "Which Way Is Home": ("Ines Okafor", "1994", "Comedy"),
    "Her": ("Ines Okafor", "2013", "Drama"),
    "300": ("Zoë Lindqvist", "1994", "War"),
    "M": ("Zoë Lindqvist", "1931", "Drama"),
    "Mayday!": ("Ines Okafor", "2013", "Comedy"),
    "Who's That Sailor": ("Zoë Lindqvist", "2013", "Comedy"),
    "The Harbour": ("Ines Okafor", "1931", "War"),
    "Harbour": ("Zoë Lindqvist", "1931", "War"),
}
TAGS = ["director", "film", "movie", "story", "ines okafor"]


def linker_of(folder, facts, profile="auto", labels=""):
    (folder / "facts.tsv").write_text("".join("\t".join(fact) + "\n" for fact in facts), encoding="utf-8")
    (folder / "labels.tsv").write_text(labels, encoding="utf-8")
    graph = build_graph([folder / "facts.tsv"], folder / "graph", labels=[folder / "labels.tsv"] * bool(labels))
    prepare_linker(graph, profile)
    return Linker(graph)


@pytest.fixture(scope="module", params=["narrow", "broad"])
def films(request, tmp_path_factory):
    kinds = ("directed_by", "release_year", "has_genre")
    facts = [(film, kind, tail) for film, tails in FILMS.items() for kind, tail in zip(kinds, tails, strict=True)]
    facts += [("Her", "has_tags", tag) for tag in TAGS] + [("The Drama", "has_genre", "War")]
    # A graph of some size, in which the genres are categories and the tags are not.
    facts += [(f"Reel {n} of 9", "has_genre", ("Comedy", "Drama", "War")[n % 3]) for n in range(1500)]
    return linker_of(tmp_path_factory.mktemp("films"), facts, request.param)


def entities(linker, text):
    return [linker.graph.entity_id(mention.rows[0]) for mention in linker.link_questions([text])[0]]


@pytest.mark.parametrize(
    ("text", "topic"),
    [
        ("what films did Ines Okafor direct", "Ines Okafor"),
        ("Who is the director of the movie Her?", "Her"),
        ("who wrote the story for which way is home", "Which Way Is Home"),
        ("Who directed 300?", "300"),
        ("what genre is m", "M"),
        ("which movies came out in 1994", "1994"),
        ("What are Zoe Lindqvist's films?", "Zoë Lindqvist"),
        ("who directed zoe_lindqvist 's films ?", "Zoë Lindqvist"),
        ("who directed mayday", "Mayday!"),
        ("when was whos that sailor released", "Who's That Sailor"),
        ("Name the films by the Harbour director", "Harbour"),
        ("The Harbour was directed by whom?", "The Harbour"),
    ],
)
def test_the_topic_is_found_and_the_questions_wording_is_no_condition(films, text, topic):
    assert entities(films, text) == [topic]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("Ines Okafor films of 1994", ["Ines Okafor", "1994"]),
        ("what war films did zoe lindqvist direct", ["Zoë Lindqvist", "War"]),
        ("List Ines Okafor's comedies.", ["Ines Okafor", "Comedy"]),
        ("Who wrote the Drama films of Ines Okafor?", ["Ines Okafor", "Drama"]),
        ("who wrote the drama films of ines okafor", ["Ines Okafor", "Drama"]),
    ],
)
def test_a_second_condition_follows_the_topic(films, text, named):
    assert entities(films, text) == named


def test_names_that_differ_in_case_or_by_an_article_are_all_offered(films):
    text = "who directed the harbour"
    [[director], [film]] = films.link_questions(["Films by Ines Okafor", text])
    assert list(map(films.graph.entity_id, director.rows)) == ["Ines Okafor", "ines okafor"]
    assert {text[span.start : span.end] for span in (film, *film.alternatives)} == {"the harbour", "harbour"}


@pytest.mark.parametrize("text", ["", "?", "how do I bake bread?", "Who directed Harbour Zorblax?", "tell me a story"])
def test_a_question_about_something_else_scores_low(films, text):
    assert all(mention.score < 0.2 for mention in films.link_questions([text])[0])


def test_a_questions_links_do_not_depend_on_its_batch(films):
    texts = ["Who directed 300?", "", "Her", "ines okafor films of 1994", "M"]
    assert films.link_questions(texts) == [films.link_questions([text])[0] for text in texts]


def test_a_number_is_a_name_in_a_marked_span_but_not_in_running_text(films):
    text = "Some 300 sailors sent a mayday."
    assert films.link([text]) == [[]]
    links = [films.link_span(text, *span) for span in [(5, 8), (24, 30)]]
    assert [link.entity for link in links if link] == ["300", "Mayday!"]


def test_running_text_has_titles_of_common_words_in_a_graph_with_no_classes(films):
    [mentions] = films.link(["We saw Which Way Is Home twice, and asked which way is home."])
    assert (mentions[0].start, mentions[0].entity) == (7, "Which Way Is Home")
    assert not films.index.is_class.any()


def test_an_id_is_a_name_unless_it_is_a_bare_key(tmp_path):
    facts = [("1994", "sails", "SKU-17"), ("2", "sails", "SKU-17"), ("3", "sails", "北京")]
    linker = linker_of(tmp_path, facts, labels="2\tGrey Petrel\n3\tSkua\nSKU-17\tPort Varn\n")
    assert entities(linker, "what sails to sku-17?") == ["SKU-17"]
    assert entities(linker, "谁开往北京") == ["北京"]
    assert entities(linker, "what sailed in 1994") == []


def test_metaqas_topics_are_found_without_their_brackets(data, tmp_path):
    linker = Linker(build_graph([data / "questions/metaqa/kb.txt.gz"], tmp_path / "graph"))
    with gzip.open(data / "questions/metaqa/1-hop/vanilla/qa_dev.txt.gz", "rt", encoding="utf-8") as rows:
        marked = [row.split("\t")[0] for row in rows]
    topics = linker.graph.find([text[text.index("[") + 1 : text.rindex("]")] for text in marked])
    for form in (str, str.lower):
        linked = linker.link_questions([form(re.sub(r"[][]", "", text)) for text in marked])
        right = sum(bool(found) and topic in found[0].rows for topic, found in zip(topics, linked, strict=True))
        assert right > 0.99 * len(marked)
