"""What annotation tools export becomes the rows that its authors meant."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from dkplm.core.errors import DkplmError
from dkplm.data.readings import collect_readings
from dkplm.tasks.readers.fields import chunks
from dkplm.tasks.registry import make_task
from dkplm.text.document import resolve_overlaps
from dkplm.text.readers.annotated import read_annotated

TEXT = "Ada Brook founded Elmco."
PERSON, FIRM = (0, 9, "PER"), (18, 23, "ORG")


def read(task, source, **options):
    with collect_readings() as readings:
        return make_task({"task": task, **options}).read(source), readings.get(str(source))


def marked(rows):
    return [(*(row.texts[0].text[start:end] for start, end in row.spans), row.label) for row in rows]


def tagged(rows):
    return [
        [(row.texts[0].text[row.spans[a][0] : row.spans[b - 1][1]], kind) for a, b, kind in chunks(row.label)]
        for row in rows
    ]


@pytest.fixture
def pubtator(tmp_path):
    def pubtator(text, spans, *lines):
        """Each span is its words, its type and its ids."""
        found = [[str(at := text.index(words)), str(at + len(words)), words, *rest] for words, *rest in spans]
        rows = ["\t".join(["7", *cells]) for cells in (*found, *(line.split(" ", 4) for line in lines))]
        (tmp_path / "a.pubtator").write_text("\n".join([f"7|t|{text}", *rows]))
        return tmp_path / "a.pubtator"

    return pubtator


@pytest.fixture
def brat(tmp_path):
    def brat(text, spans, *lines):
        """Each span is its type, and then its fragments."""
        rows = []
        for number, (kind, *parts) in enumerate(spans, 1):
            ranges = ";".join(f"{text.index(part)} {text.index(part) + len(part)}" for part in parts)
            rows.append(f"T{number}\t{kind} {ranges}\t{' '.join(parts)}")
        (tmp_path / "a.txt").write_text(text)
        (tmp_path / "a.ann").write_text("\n".join([*rows, *(line.replace(" ", "\t", 1) for line in lines)]))
        return tmp_path

    return brat


@pytest.mark.parametrize(
    ("lines", "labels"),
    [
        (["Blocks 11 22"], ["Blocks", "no_relation"]),
        (["Blocks 22 11"], ["no_relation", "Blocks"]),
        (["Bind 22 11 Novel"], ["Bind", "Bind"]),
        (["interact 22 11"], ["interact", "interact"]),
        (["Negative_Correlation 22 11 No", "22 11 Subject:11"], ["Negative_Correlation", "no_relation"]),
        (["11 22 Subject:22", "Association 22 11 No"], ["no_relation", "Association"]),
    ],
)
def test_a_pubtator_relation_keeps_its_direction_unless_it_has_none(pubtator, lines, labels):
    rows, reading = read("relation", pubtator("ABC1 meets XYZ2.", [("ABC1", "G", "11"), ("XYZ2", "G", "22")], *lines))
    assert marked(rows) == [("ABC1", "XYZ2", labels[0]), ("XYZ2", "ABC1", labels[1])]
    assert reading.endswith("express 1 of its 1 relations")


@pytest.mark.parametrize(
    ("ids", "end"), [("11,12", "11,12"), ("11;12", "12"), ("c|SUB|A|5+1|T,c|SUB|A|5+1|G", "c|SUB|A|5+1|G")]
)
def test_a_relations_end_may_be_some_or_all_of_a_mentions_ids(pubtator, ids, end):
    path = pubtator("ABC1/2 cause itch.", [("ABC1/2", "G", ids), ("itch", "D", "D5")], f"Cause {end} D5", "Cause 9 D5")
    rows, reading = read("relation", path)
    assert marked(rows) == [("ABC1/2", "itch", "Cause")]
    assert reading.endswith("express 1 of its 2 relations")


@pytest.mark.parametrize("types", ["T1,T2", "T1;T2", "T1|T2"])
def test_a_mention_with_several_types_is_one_row(pubtator, types):
    path = pubtator("Lipase cuts fat.", [("Lipase", types, "C1"), ("fat", "T3", "C2")], "Cuts C1 C2")
    assert marked(read("typing", path)[0]) == [("Lipase", ["T1", "T2"]), ("fat", ["T3"])]
    assert marked(read("relation", path)[0]) == [("Lipase", "fat", "Cuts")]
    assert tagged(read("tag", path)[0]) == [[("Lipase", "T1"), ("fat", "T3")]]


def test_an_id_is_no_type_and_a_note_is_counted(pubtator):
    with pytest.raises(DkplmError, match="line 2: its span 'V6M' has no type"):
        read("tag", pubtator("It is V6M.", [("V6M", "p|SUB|V|6|M", "RSID:1")]))
    with pytest.raises(DkplmError, match="line 3: its span 'V6M' has no type"):
        read("tag", pubtator("It is V6M.", [("It", "Gene", "7"), ("V6M", "p.V6M")]))
    assert tagged(read("tag", pubtator("It is V6M.", [("V6M", "SO:12")]))[0]) == [[("V6M", "SO:12")]]
    with (path := pubtator("It is V6M.", [("V6M", "Variant", "p|SUB|V|6|M")])).open("a") as stream:
        stream.write("\n7\tThe authors count from the start codon.\n")
    rows, reading = read("tag", path)
    assert (tagged(rows), reading.partition("; ")[2]) == ([[("V6M", "Variant")]], "1 line(s) of notes left out")


@pytest.mark.parametrize(
    ("attribute", "is_true"),
    [
        *((mark, False) for mark in ("Negation R2", "Negated R2 true", "Polarity R2 Negative", "Assertion R2 absent")),
        ("Status R2 Rejected", False),
        *((mark, True) for mark in ("Negation R2 false", "Speculation R2", "Polarity R2 Positive", "Negation T1")),
    ],
)
def test_a_negated_brat_relation_is_no_label(brat, attribute, is_true):
    spans = [("Drug", "Ambrol"), ("Sign", "itch"), ("Sign", "fever")]
    lines = ["R1 Eases Arg1:T1 Arg2:T2", "R2 Eases Arg1:T1 Arg2:T3", f"A1 {attribute}"]
    rows, reading = read("relation", brat("Ambrol eases itch but not fever.", spans, *lines))
    assert [row.label for row in rows] == ["Eases", "Eases" if is_true else "no_relation"]
    assert ("1 annotation(s) marked as untrue left out" in reading) != is_true


def test_brats_events_join_cause_and_theme_and_an_equivalence_holds_both_ways(brat):
    spans = [("P", "Abc"), ("P", "Def"), ("P", "Xyz"), ("Lowers", "lowers"), ("Raises", "raise")]
    events = ["E1 Lowers:T4 Theme:T3 Cause:T1", "E2 Raises:T5 Cause:T2 Theme:T3", "M1 Negation E2", "E3 Raises:T5"]
    rows, reading = read("relation", brat("Abc (Def) lowers Xyz, not raise it.", spans, "* Equiv T1 T2", *events))
    related = [row for row in marked(rows) if row[2] != "no_relation"]
    assert related == [("Abc", "Def", "Equiv"), ("Abc", "Xyz", "Lowers"), ("Def", "Abc", "Equiv")]
    assert "2 of its 2 relations; 1 event(s) that join no cause and theme left out; 1 annotation" in reading


def test_a_span_with_gaps_pushes_out_no_other(brat):
    links = ["N1 Reference T1 DB:1", "N2 Reference T2 DB:2"]
    folder = brat("He had neck and back pain.", [("Sign", "neck", "pain"), ("Sign", "back pain")], *links)
    rows, reading = read("tag", folder)
    assert tagged(rows) == [[("back pain", "Sign")]] and "1 more" in reading
    [(_, annotated)] = read_annotated(folder, "brat")
    assert [link.entity for link in resolve_overlaps(annotated.document().mentions)] == ["DB:2"]


def doccano(text, spans):
    entities = [{"id": at, "label": kind, "start_offset": a, "end_offset": b} for at, (a, b, kind) in enumerate(spans)]
    relations = [{"id": 5, "from_id": 0, "to_id": 1, "type": "founded"}] * bool(spans)
    return {"id": 1, "text": text, "entities": entities, "relations": relations}


def prodigy(text, spans):
    found = [{"start": start, "end": end, "label": kind} for start, end, kind in spans]
    row = {"text": text, "_task_hash": 1, "tokens": [{"text": word} for word in text.split()], "answer": "accept"}
    if not spans:
        return row
    relation = {"head_span": found[0], "child_span": found[1], "label": "founded"}
    return row | {"spans": [*found, {"start": 0, "end": 17, "label": "X", "answer": "reject"}], "relations": [relation]}


def studio_values(text, spans):
    return [{"start": start, "end": end, "labels": [kind]} for start, end, kind in spans]


def studio(text, spans):
    results = [{"id": f"r{at}", "value": value} for at, value in enumerate(studio_values(text, spans))]
    results += [{"from_id": "r1", "to_id": "r0", "direction": "left", "labels": ["founded"]}] * bool(spans)
    cancelled = {"was_cancelled": True, "result": [{"value": studio_values(text, [(0, 3, "X")])[0]}]}
    return {"data": {"story": text}, "annotations": [{"result": results}, cancelled], "predictions": [cancelled]}


LAYOUTS = {
    "doccano": doccano,
    "prodigy": prodigy,
    "studio": studio,
    "doccano's triples": lambda text, spans: {"data": text, "label": list(map(list, spans))},
    "spacy": lambda text, spans: {
        "text": text,
        "ents": [dict(zip(("start", "end", "label"), s, strict=True)) for s in spans],
    },
    "studio's min": lambda text, spans: {"text": text, "annotation_id": 1, "ner": studio_values(text, spans) or None},
}


@pytest.mark.parametrize("form", ["jsonl", "json", "csv", "memory"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_exports_give_their_spans(tmp_path, layout, form):
    # In the last text, offsets count UTF-16's units.
    shifted = [(start + 5, end + 5, kind) for start, end, kind in (PERSON, FIRM)]
    rows = [LAYOUTS[layout](*row) for row in [("Quiet day.", []), (TEXT, [PERSON, FIRM]), (f"🎉🎉 {TEXT}", shifted)]]
    path = tmp_path / f"a.{form}"
    path.write_text("\n".join(map(json.dumps, rows)) if form == "jsonl" else json.dumps(rows))
    if form == "csv":
        pd.DataFrame(rows).to_csv(path, index=False)

    def source():
        return iter(rows) if form == "memory" else path

    assert tagged(read("tag", source())[0]) == [[], *[[("Ada Brook", "PER"), ("Elmco", "ORG")]] * 2]
    assert marked(read("typing", source())[0]) == [("Ada Brook", ["PER"]), ("Elmco", ["ORG"])] * 2
    assert len(make_task({"task": "tag"}, {"labels": ["O"]}).read(source(), labelled=False)) == 3
    if layout in ("doccano", "prodigy", "studio"):
        assert marked(read("relation", source())[0]) == [("Ada Brook", "Elmco", "founded")] * 2


@pytest.mark.parametrize(("key", "marks"), [("negated", (False, True)), ("isNegated", "NY")])
def test_a_relation_that_is_marked_negated_is_no_label(key, marks):
    rows = [{"text": TEXT, "head": "Ada", "tail": "Elmco", "label": "founded", key: one} for one in marks]
    assert len(read("relation", rows)[0]) == 1
    documents = [doccano(TEXT, [PERSON, FIRM]) for _ in range(2)]
    documents[1]["relations"][0][key] = marks[1]
    assert [row.label for row in read("relation", documents)[0]] == ["founded", "no_relation"]


def test_a_negation_counts_however_late_its_key_first_appears(tmp_path):
    row = {"text": TEXT, "head": "Ada", "tail": "Elmco", "label": "founded"}
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, [*[row] * 300, row | {"negated": True}])))
    rows, reading = read("relation", tmp_path / "rows.jsonl")
    assert len(rows) == 300
    assert "1 row(s) left out for being negated" in reading


@pytest.mark.parametrize("extra", [{"label": None}, {"entities": []}, {"label": "founded", "_task_hash": 1}])
def test_a_row_that_marks_its_own_pair_is_no_export(extra):
    task = make_task({"task": "relation"})
    for row in ({"text": "<e1>Ada</e1> founded <e2>Elmco</e2>."}, {"text": TEXT, "head": "Ada", "tail": "Elmco"}):
        assert marked(task.read([row | extra], labelled=False)) == [("Ada", "Elmco", extra.get("label"))]


def test_spans_beside_a_list_of_words_are_not_taken_for_characters():
    row = {"tokens": ["Ada", "Brook", "left"], "entities": [{"start": 0, "end": 2, "type": "X"}]}
    assert read("tag", [row | {"text": "Ada Brook left"}])[0][0].label is None
    assert tagged(read("tag", [row | {"ner": ["B-PER", "I-PER", "O"]}])[0]) == [[("Ada Brook", "PER")]]


def test_an_annotation_that_a_reviewer_rejected_is_no_label():
    row = studio(TEXT, [PERSON, FIRM])
    row["annotations"].append({"last_action": "rejected", "result": []})
    assert tagged(read("tag", [row])[0]) == [[("Ada Brook", "PER"), ("Elmco", "ORG")]]


def test_quoted_words_settle_how_offsets_count():
    def rows(start, words):
        return [{"text": "🎉🎉 a b c", "label": [{"start": start, "end": start + 1, "text": words, "labels": ["X"]}]}]

    assert [tagged(read("tag", rows(5, word))[0]) for word in "ab"] == [[[("a", "X")]], [[("b", "X")]]]
    with pytest.raises(DkplmError, match="the annotation says 'c'"):
        read("tag", rows(5, "c"))


def test_classes_are_read_from_exports_and_a_task_that_nobody_did_is_left_out(tmp_path):
    def task(text, *choices):
        return {"data": {"text": text}, "annotations": [{"result": [{"value": {"choices": [one]}}]} for one in choices]}

    (path := tmp_path / "a.json").write_text(json.dumps([task("Fine.", "good"), task("Later."), task("Ugh.", "bad")]))
    rows, reading = read("classify", path)
    assert [(row.texts[0].text, row.label) for row in rows] == [("Fine.", "good"), ("Ugh.", "bad")]
    assert reading.endswith("1 task(s) with no annotation left out")
    flat = [
        {"text": "Later.", "annotation_id": None, "label": None},
        {"text": "Oh.", "annotation_id": 2, "label": None},
    ]
    assert [row.label for row in read("tag", flat)[0]] == [["O", "O"]]
    for row in ({"label": ["good"]}, {"accept": ["good"], "answer": "accept", "options": []}):
        assert marked(read("classify", [{"text": "Fine.", **row}])[0]) == [("good",)]


@pytest.mark.parametrize(
    "labels",
    [
        [{"h": 0, "t": 1, "r": "founded"}, {"h": 0, "t": 2, "r": "lives"}],
        {"head": [0, 0], "tail": [1, 2], "relation_id": ["founded", "lives"]},
    ],
)
def test_docred_gives_a_row_for_each_pair_of_entities_at_their_nearest(labels):
    def mention(sentence, start, kind):
        return {"sent_id": sentence, "pos": [start, start + 1], "type": kind}

    sentences = [["Ada", "founded", "Elmco", "."], ["Brook", "moved", "."], ["It", "was", "to", "Oslo", "."]]
    entities = [[mention(0, 0, "PER"), mention(1, 0, "PER")], [mention(0, 2, "ORG")], [mention(2, 3, "LOC")]]
    rows, _ = read("relation", [{"title": "Ada", "sents": sentences, "vertexSet": entities, "labels": labels}])
    assert marked(rows) == [("Brook", "Elmco", "founded"), ("Brook", "Oslo", "lives")]
    assert (rows[1].texts[0].text, rows[1].texts[0].mentions) == ("Brook moved . It was to Oslo .", None)


def test_flat_squad_is_read_under_data_and_as_numpy_prints_it(tmp_path):
    answers = [{"text": ["array(x"], "answer_start": [3]}, {"text": [], "answer_start": []}]
    rows = [{"question": "What?", "context": "An array(x, array(x", "answers": one} for one in answers]
    (tmp_path / "a.json").write_text(json.dumps({"version": "2", "data": rows}))
    arrays = [{"text": np.array(one["text"], object), "answer_start": np.int32(one["answer_start"])} for one in answers]
    pd.DataFrame(rows).assign(answers=arrays).to_csv(tmp_path / "a.csv", index=False)
    for name in ("a.json", "a.csv"):
        assert [row.label for row in read("qa", tmp_path / name)[0]] == [[("array(x", (3, 10))], []]


@pytest.mark.parametrize(
    "marks",
    [
        {"answers": []},
        {"answers": [{"text": "Oslo", "answer_start": 3}], "is_impossible": True},
        {"answers": {"text": [""], "answer_start": [-1]}},
        {"answer": None, "answer_start": -1},
    ],
)
def test_a_question_may_have_no_answer_if_another_has_one(marks):
    task, asked = make_task({"task": "qa"}), {"question": "When?", "context": "In Oslo."}
    rows = task.read([asked | marks, asked | {"answer": "Oslo"}])
    task.learn(rows)
    assert (rows[0].label, task.learnt["declines"]) == ([], True)
    tallies = [task.tally(row, {"answer": answer}) for row in rows for answer in ("", "Oslo")]
    assert tallies == [[1, 1], [0, 0], [0, 0], [1, 1]]
    with pytest.raises(DkplmError, match=re.escape("nor has any other question")):
        task.learn(rows[:1])
