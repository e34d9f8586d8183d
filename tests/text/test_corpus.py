import bz2
import gzip
import json
import os
from dataclasses import replace
from urllib.parse import quote
from xml.sax.saxutils import escape

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dkplm.core.errors import DkplmError
from dkplm.data.readings import AmbiguousFileError
from dkplm.text.corpus import Corpus, read_corpus
from dkplm.text.document import Document
from dkplm.text.readers.options import CorpusOptions
from dkplm.text.wikitext import parse_wikitext
from tests.text.support import TITLES, named, row, small_graph, write_rows

ROWS = [row("Zoë 😀 met Ada\u2028in 東京.", ada="Ada", tokyo="東京"), {"text": '"Unlinked\x85text', "id": "b"}]
DOC = '<doc id="7" url="u" title="T">\nT\n\nR&D by <a href="ada_Lovelace%23Life">Ada</a> < 5.\n</doc>\n'
FEWREL = {"P1": [{"tokens": ["Ada", "\n", "of", "New", "York"], "h": ["", "ada", [[0]]], "t": ["", "nyc", [[3, 4]]]}]}


def page(title, text, ns=0, redirect=""):
    revision = f"<revision><id>99</id><text>{escape(text)}</text></revision>"
    return f"<page><title>{title}</title><ns>{ns}</ns><id>5</id>{redirect}\n{revision}</page>\n"


def dump(*pages):
    site = '<siteinfo><namespaces><namespace key="6" case="first-letter">Datei</namespace></namespaces></siteinfo>'
    return f'<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.11/">\n{site}\n{"".join(pages)}</mediawiki>\n'


FILES = {
    "a.jsonl": "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS),
    "list.json": json.dumps(ROWS, indent=1),
    "wiki_00": DOC * 2,
    "fewrel.json": json.dumps(FEWREL, indent=1),
    "plain.txt": 'One "text.\nAnother\x85one.\n',
    "wikidata5m_text.txt": 'Q7259\tAda said "no.\nQ84\tLondon\tis large.\nQ1\t\n',
    "rows.csv": 'id,text\n1,"Ada, ""the"" first\nline"\n2,Plain text\n',
    "rows.tsv": 'A "quote.\t0\nOne more.\t1\n',
    "dump.xml": dump(page("A", "In [[London]].\n\nMore.")),
}


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return small_graph(tmp_path_factory.mktemp("graph"))


@pytest.fixture(scope="module")
def read(graph, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def read(name, content, **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_corpus([folder / name], graph, CorpusOptions(**options)))

    return read


def test_json_lines_and_lists(read):
    linked, unlinked = read("a.jsonl", FILES["a.jsonl"])
    assert named(linked) == [("Ada", "ada"), ("東京", "tokyo")]
    assert (unlinked.text, unlinked.mentions, unlinked.id) == ('"Unlinked\x85text', None, "b")
    assert read("list.json", FILES["list.json"]) == [linked, unlinked]
    assert read("a.jsonl", json.dumps({"Text": ROWS[0]["text"], "MENTIONS ": ROWS[0]["mentions"]})) == [linked]
    assert read("a.jsonl", r'{"text": "half \ud83d", "mentions": []}')[0].text == "half \ufffd"


@pytest.mark.parametrize("name", FILES)
def test_files_as_people_save_them(read, name):
    text, clean = FILES[name], read(name, FILES[name])
    assert clean
    for variant in ("\ufeff" + text, f"\n \n{text}\n\n"):
        assert read(name, variant) == clean
    for ending in ("\r\n", "\r"):
        # A line break inside a quoted cell is part of the text, which offsets count.
        quoted = [replace(one, text=one.text.replace("\n", ending)) for one in clean]
        assert read(name, text.replace("\n", ending)) == (quoted if name == "rows.csv" else clean)
    assert read(name, text.rstrip("\n")) == clean
    assert read(f"{name}.gz", gzip.compress(text.encode())) == read(f"{name}.bz2", bz2.compress(text.encode())) == clean
    if not name.endswith(".xml"):
        for encoding in ("utf-16", "utf-16-le"):
            with pytest.raises(DkplmError, match=f"{name}: is not UTF-8"):
                read(name, text.encode(encoding))
    with pytest.raises(DkplmError, match="is whole"):
        read(f"{name}.gz", gzip.compress(text.encode())[:-12])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n\n{"text": \n', "line 3: not valid JSON"),
        ("a.jsonl", 'My corpus\n{"text": "a"}', "line 1: not valid JSON"),
        ("untitled", 'My corpus\n{"text": "a"}', "line 1: not valid JSON"),
        ("a.jsonl", '{"text": "a"}\n{"body": "a"}', "line 2: has no \"text\", only \\['body'\\]"),
        ("a.jsonl", "{}", 'line 1: has no "text"'),
        ("a.jsonl", '{"text": "a", "n": ' + "1" * 5000 + "}", "line 1: its JSON has a number with too many digits"),
        ("a.jsonl", '{"words": "a"}', "which column holds the text.* --text-columns"),
        ("a.jsonl", '{"text": 5}', 'line 1: its "text" is 5'),
        ("a.jsonl", '{"text": "a"}\n' + "[" * 100_000, "line 2: its JSON is nested too deeply"),
        ("a.jsonl", b'{"text": "a"}\n{"text": "caf\xe9"}', "line 2: byte 0xe9 is not UTF-8"),
        ("wiki_00", DOC + DOC.removesuffix("</doc>\n"), "line 6: this <doc> has no </doc>"),
        ("wiki_00", DOC + "stray\n" + DOC, "line 6: 'stray' stands outside"),
        ("f.json", json.dumps(FEWREL).replace("[3, 4]", "[3, 5]"), "row 1 of 'P1': \"t\" has the positions"),
        ("dump.xml", FILES["dump.xml"][:-30], "line 6: not valid XML"),
        ("text.txt", "My corpus\nQ84\tLondon\n", "line 1: 'My corpus' does not begin with an id"),
        ("a.csv", "id,text\n1,Hello, you\n", "line 2: found 3 cells, not 2"),
        ("a.csv", "text,mentions\nHello,[{\n", 'line 2: its "mentions" are not valid JSON'),
        ("a.tsv", "ada\tnear\tlondon\n", "no column of running text"),
        ("a.xml", "<collection><text>Hello</text></collection>".encode("utf-16"), "is XML of <collection>"),
        ("a.xml", '<?xml version="1.0" encoding="nonesuch"?><mediawiki/>', "its declared encoding"),
        ("page", "<html><p>Hello", "HTML files are not read"),
        ("a.pdf", b"%PDF\0\0\xff", ".pdf files are not read"),
        ("a.parquet", "text", "cannot be read as Parquet"),
        ("wiki_token", "1\t1\t2000\n", "wiki_entity is not beside it"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_named_with_its_place(read, name, content, message):
    with pytest.raises(DkplmError, match=f"{name}[,:] .*{message}") as caught:
        read(name, content)
    assert "\n" not in str(caught.value)


def test_a_missing_file_or_a_pipe_is_refused_before_any_reading(graph, tmp_path):
    good = write_rows(tmp_path / "a.jsonl", ROWS)
    os.mkfifo(tmp_path / "pipe")
    for name, cause in (("absent", "no such file"), ("pipe", "is a pipe")):
        with pytest.raises(DkplmError, match=f"{name}: {cause}"):
            read_corpus([good, tmp_path / name], graph)


def test_wikiextractor_in_its_three_forms(read):
    (document,) = read("wiki_00", f"My extract\n{DOC}".replace("\n", " \n"))
    assert (document.text, named(document), document.id) == ("T\n\nR&D by Ada < 5.", [("Ada", "ada")], "7")
    opening, *body, closing = DOC.splitlines()
    escaped = escape("\n".join(body))
    assert read("wiki_00", f"{opening}\n{escaped}\n{closing}") == [document]
    assert read("wiki_00", json.dumps({"id": "7", "url": "u", "title": "T", "text": escaped})) == [document]
    assert read("wiki_00", json.dumps({"id": "7", "url": "u", "title": "T", "text": "No link"}))[0].mentions is None


def test_fewrel(read):
    (document,) = read("f.json", json.dumps({"P0": [], **FEWREL}))
    assert (document.text, named(document)) == ("Ada of New York", [("Ada", "ada"), ("New York", "nyc")])


def test_wikidata5m_ids_are_no_part_of_the_text(read):
    documents = read("wikidata5m_text.txt", FILES["wikidata5m_text.txt"])
    assert documents == [
        Document('Ada said "no.', None, "Q7259"),
        Document("London\tis large.", None, "Q84"),
        Document("", None, "Q1"),
    ]
    assert read("saved_again.txt", '"Q7259"\t"Ada said ""no."\nQ84 \t"London\tis large."\n"Q1"\t""\n') == documents
    for prose in ("Q1 was good.\nQ2 was not.\n", "Sales by quarter\nQ1\t5\nThey rose.\n"):
        assert [document.text for document in read("a.txt", prose)] == prose.splitlines()


def test_plain_text_layouts(read):
    def texts(content, **options):
        return [document.text for document in read("a.txt", content, **options)]

    assert texts("One.\nTwo.\n\nThree.\n") == ["One.", "Two.", "Three."]
    assert texts("A stray NUL\0 is text.") == ["A stray NUL\0 is text."]
    assert texts("A b.\nC d.\n\n" * 3) == ["A b.\nC d."] * 3
    assert texts("This line is\nwrapped.\n\nNext.") == ["This line is\nwrapped.", "Next."]
    assert texts("[1] One.\n\n{two}", plain_text="files") == ["[1] One.\n{two}"]


def test_parquet_and_folders(graph, tmp_path):
    (tmp_path / "b").mkdir()
    texts, mentions = [row["text"] for row in ROWS], [row.get("mentions") for row in ROWS]
    pq.write_table(pa.table({"Text": texts, "mentions": mentions, "id": [None, "b"]}), tmp_path / "b" / "0.parquet")
    as_strings = [json.dumps(mentions[0]), None]
    pq.write_table(pa.table({"text": texts, "mentions": as_strings, "id": [None, "b"]}), tmp_path / "b" / "1.parquet")
    for other in ("README.md", ".hidden", "picture.png"):
        (tmp_path / other).write_text("Not the corpus")
    first = write_rows(tmp_path / "a.jsonl", ROWS)
    assert list(read_corpus([tmp_path, first], graph)) == list(read_corpus([first], graph)) * 3


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "iso-8859-1"])
def test_a_dump_is_decoded_as_it_declares(read, encoding):
    content = dump(page("A", "[[Datei:a.png|Bild]]Zoë in [[London]]."))
    declared = f'<?xml version="1.0" encoding="{encoding.removesuffix("-be")}"?>\n{content}'
    assert read("dump.xml", declared.encode(encoding)) == read("dump.xml", content)
    assert read("dump.xml", content)[0].text == "Zoë in London."


def test_a_links_target_may_hold_quote_marks(read):
    text = 'They sang <a href=""Hi, all!" song">that song</a> in <a href="London">London</a>.'
    (document,) = read("wiki_00", f'<doc id="1">\n{text}\n</doc>')
    assert document.text == "They sang that song in London."
    assert named(document) == [("that song", '[["Hi, all!" song]]'), ("London", "london")]


def test_mediawiki_articles_link_through_redirects(read):
    text = "[[Datei:a.png|mini|[[London]]]][[The smoke]], [[Big Smoke|it]], [[Loop]] and [[steam_engine]]s."
    content = dump(
        page("A", text).replace("<revision>", "<revision><text>An older one</text></revision><revision>"),
        page("Talk:A", "Chatter", ns=1),
        page("The smoke", "#WEITERLEITUNG [[London]]", redirect='<redirect title="London"/>'),
        page("Big Smoke", "#redirect [[The smoke#Name]]"),
        page("Loop", "#REDIRECT [[Loop]]"),
    )
    (document,) = read("dump.xml", content)
    assert (document.text, document.id) == ("The smoke, it, Loop and steam_engines.", "5")
    expected = [("The smoke", "london"), ("it", "london"), ("Loop", "[[Loop]]"), ("steam_engines", "engine")]
    assert named(document) == expected


@pytest.mark.parametrize("workers", [1, 2])
def test_redirects_lead_from_one_dump_into_another(graph, tmp_path, workers):
    pages = [
        page("A", "In [[Big Smoke]]."),
        page("Big Smoke", "#REDIRECT [[Smoke]]"),
        page("Smoke", "#REDIRECT [[London]]"),
    ]
    for number, content in enumerate(pages):
        (tmp_path / f"{number}.xml").write_text(dump(content))
    corpus = Corpus([tmp_path], graph)
    corpus.find_redirects(workers=workers)
    assert [named(corpus.document(record)) for record in corpus.records()] == [[("Big Smoke", "london")]]

    (tmp_path / "2.xml").write_text(dump(pages[2])[:-20])
    with pytest.raises(DkplmError, match=r"2\.xml, line \d+: not valid XML"):
        Corpus([tmp_path], graph).find_redirects(workers=workers)


@pytest.mark.parametrize(
    ("wikitext", "prose"),
    [
        ("{{a|{{b|[[x]]}}}}'''Ada''' ({{IPA|x}}; born 1815) was''''.", "Ada (born 1815) was'."),
        ("A<ref name=a/> b<REF>c {{d}}</ref> e<!-- [[f]] --> ({{g}}).", "A b e."),
        ("A\n{| class=x\n| b\n{|\n| c\n|}\n| d\n|}\nE\n{|\n| never closed", "A\nE"),
        ("[[File:a.jpg|thumb|By [[x|y]]]]A[[Category:B]][[de:C]] [[:Category:B|d]] [[wikt:e|e]]", "A d e"),
        ("[[File:a.jpg|As [sic]]]A [[b|c [d] e]] [[f|[g]]]", "A c [d] e [g]"),
        ("== Life ==\n* One\n#: Two __NOTOC__\n----\n[http://a.example B c] [http://d.example]", "One\nTwo\nB c"),
        ("A&nbsp;b&amp;c<br/>x<sup>2</sup> < 3 <math>{{</math>", "A b&c x2 < 3"),
        ("<nowiki>[[a]] {{b}} &lt;</nowiki> {{unclosed <ref>too", "[[a]] {{b}} < unclosed too"),
    ],
)
def test_wikitext(wikitext, prose):
    assert parse_wikitext(wikitext, frozenset({"file", "category"})).text == prose


def test_later_mentions_are_linked(read):
    text = (
        "London first. [[London]], [[Ada Lovelace|Ada]], [[New York]], the [[New York Times]], [[steam engine|work]], "
        "[[Mercury (planet)|Mercury]], [[東京]]. Ada Lovelace, Adam, Ada's work, a Londoner, New York Times, New York, "
        "Mercury, [[Mercury (element)|Mercury]], Mercury, 東京に."
    )
    (document,) = read("dump.xml", dump(page("A", text)))
    later = [name for name, mention in zip(named(document), document.mentions, strict=True) if mention.inferred]
    assert later == [
        *[("Ada Lovelace", "ada"), ("Ada", "ada"), ("New York", "nyc")],
        *[("Mercury", "planet"), ("Mercury", "metal"), ("東京", "tokyo")],
    ]


WORD = st.text(st.characters(categories=["L", "So"]), min_size=1, max_size=5)


@given(st.lists(st.tuples(WORD, WORD, st.sampled_from(list(TITLES))), min_size=1, max_size=5))
def test_every_format_gives_the_same_text_and_links(read, parts):
    def spelt(link):
        return " ".join(f"{word} {link(label, title)}" for word, label, title in parts)

    text, links = spelt(lambda label, _: label), [(label, TITLES[title]) for _, label, title in parts]
    extracted = spelt(lambda label, title: f'<a href="{quote(title)}">{label}</a>')
    for name, content in (
        ("wiki_00", f'<doc id="1">\n{extracted}\n</doc>'),
        ("wiki_00", json.dumps({"url": "", "title": "", "text": extracted})),
        ("dump.xml", dump(page("A", spelt(lambda label, title: f"[[{title}|{label}]]")))),
    ):
        (document,) = read(name, content)
        document.mentions = [mention for mention in document.mentions if not mention.inferred]
        assert (document.text, named(document)) == (text, links)


MARKUP = ["[[", "]]", "{{", "}}", "|", "\n", "{|", "|}", "<ref>", "</ref>", "<!--", "''", "=", "a", " ", "(", "File:"]


@given(st.lists(st.sampled_from(MARKUP), max_size=40))
def test_broken_wikitext_gives_links_inside_the_text(pieces):
    article = parse_wikitext("".join(pieces), frozenset({"file"}))
    assert all(0 <= link.start < link.end <= len(article.text) for link in article.links)
    assert "\x01" not in article.text and "\x02" not in article.text


@given(name=st.sampled_from(list(FILES)), at=st.floats(0, 1), size=st.integers(0, 9), junk=st.binary(max_size=3))
def test_a_damaged_file_is_read_or_refused_in_one_line(read, name, at, size, junk):
    content = FILES[name].encode()
    at = int(at * len(content))
    try:
        documents = read(name, content[:at] + junk + content[at + size :])
    except DkplmError as error:
        assert name in str(error) and ("\n" not in str(error) or isinstance(error, AmbiguousFileError))
    else:
        assert all(0 <= m.start < m.end <= len(d.text) for d in documents for m in d.mentions or [])


@pytest.mark.parametrize(
    ("path", "documents", "links"),
    [("wikiextractor/links", 22, 5108), ("wikiextractor/json", 35, 0), ("fewrel/val_wiki.json.gz", 11_200, 22_838)],
)
def test_real_files_load_whole(data, graph, path, documents, links):
    # Two of WikiExtractor's 5,110 links have no label.
    read = list(read_corpus([data / path], graph))
    assert (len(read), sum(not m.inferred for d in read for m in d.mentions or [])) == (documents, links)


def test_a_real_dump_leaves_no_markup(data, graph):
    documents = list(read_corpus([data / "enwiki-dump"], graph))
    assert len(documents) == 106
    assert documents[0].text.startswith("Anarchism is a political philosophy that advocates self-governed societies")
    for markup in ("[[", "]]", "{{", "}}", "{|", "<ref", "&nbsp;", "thumb|", "'''"):
        assert not [document.id for document in documents if markup in document.text], markup
