"""Rows that list a text's typed spans: the exports of doccano, Prodigy and Label Studio, and DocRED."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Any

from dkplm.core.errors import RecordError, excerpt
from dkplm.data.cells import cell_text, is_whole, structured
from dkplm.data.columns import cell_at
from dkplm.data.records import Record
from dkplm.data.rows import Table
from dkplm.data.selection import Condition
from dkplm.tasks.readers.relations import markers_in
from dkplm.tasks.rows import Span, join_words
from dkplm.text.annotations import UNTRUE, AnnotatedText, EntityRelation, SpanRelation, TypedSpan, offset_fault
from dkplm.text.document import span_of

EXPORTED_TEXTS = ("text", "sentence", "content", "data")
DOCRED, STUDIO, SPANS = "DocRED's documents", "Label Studio's tasks", "texts with the offsets of their spans"
NOT_NEGATED = tuple(
    Condition.parse(f"{column}!=true,t,yes,y,x,1", "being negated") for column in ("negated", "is_negated", "negation")
)
_SPAN_LISTS = ("spans", "entities", "label", "labels", "ents", "annotations")
_MARKS = ("_input_hash", "_task_hash", "annotation_id")
"""Prodigy and Label Studio write these, and leave out the spans where there are none."""
_OWN_LAYOUTS = ("h", "head", "subj_start", "start", "tags", "ner_tags", "spans", "relation")


def _is_span(item: Any) -> bool:
    if isinstance(item, dict):
        return bool(item.keys() & {"start", "start_offset"} and item.keys() & {"label", "labels", "type"})
    return isinstance(item, list | tuple) and len(item) == 3 and is_whole(item[0]) and isinstance(item[2], str)


def is_studio(table: Table) -> bool:
    data = [cell_at(cells, at) for at in table.matching(["data"]) for _, cells in table.top[:1]]
    is_nested = any(isinstance(structured(one), dict) for one in data)
    return is_nested and bool(table.matching(["annotations", "completions"]))


@dataclass(frozen=True)
class Export:
    table: Table
    layout: str
    text: int | None = None
    spans: int | None = None

    @classmethod
    def find(cls, table: Table, text: int | None, asked: int | None) -> "Export | None":
        """The layout that the first rows have, if any. `text` and `asked` are the columns that the user named."""
        if table.matching(["vertexSet"]):
            return cls(table, DOCRED)
        if is_studio(table):
            return cls(table, STUDIO)
        every = [at for at in range(table.width) if at not in table.matching(["mentions"])] if table.header else []
        filled = {at: [structured(cell) for cell in table.cells(at) if cell not in ("", "[]")][:1] for at in every}
        found = [at for at in every if any(isinstance(one, list) and any(map(_is_span, one)) for one in filled[at])]
        text = table.column(*EXPORTED_TEXTS) if text is None else text
        if asked in found:
            return cls(table, SPANS, text, asked)
        # Prodigy may give a whole row a label beside its spans.
        others = table.matching(_OWN_LAYOUTS if table.matching(_MARKS) else [*_OWN_LAYOUTS, "label", "labels"])
        is_marked = text is not None and any(map(markers_in, table.cells(text)[:1]))
        # Beside a list of words, as in SpERT's layout, offsets may count words. Prodigy's tokens are objects.
        lists = [one for at in table.matching(["tokens", "words"]) for one in filled[at] if isinstance(one, list)]
        if is_marked or any(isinstance(word, str) for word in chain(*lists)):
            return None
        if any(filled[at] for at in others if at not in found):
            return None
        empty = [at for at in table.matching(_SPAN_LISTS) if "[]" in table.cells(at) and not filled[at]]
        empty = empty[: text is not None]
        if found := [at for at in table.matching(_SPAN_LISTS) if at in found] or found or empty:
            return cls(table, SPANS, text, table.only("spans", found, "--label-column"))
        return cls(table, SPANS, text) if table.matching(_MARKS) else None

    def documents(self, text_key: str | None, *, labelled: bool) -> Iterator[tuple[Record, AnnotatedText | None]]:
        """Each row with its annotations, or with None if it must be `labelled` and nobody has annotated it."""
        table = self.table
        names = {name: at for at, name in enumerate(table.header or ()) if name and at not in (self.text, self.spans)}
        if self.layout == SPANS:
            text = table.require("text", option="--text-columns") if self.text is None else self.text
            names |= {"text": text} | ({} if self.spans is None else {"spans": self.spans})
        for record in table.records(names):
            if self.layout == STUDIO:
                yield _studio_task(record, text_key, labelled)
            elif self.layout == DOCRED:
                yield record, _docred(record)
            elif labelled and "annotation_id" in record.raw and not cell_text(record.get("annotation_id")):
                yield record, None
            else:
                yield record, _annotated(record, record.text("text"), _listed(record, "spans", "entities"))


def _listed(record: Record, *keys: str) -> list[Any]:
    if not isinstance(items := structured(record.get(*keys)) or [], list):
        raise record.place.error(f'its "{record.find(*keys)}" is {excerpt(items)}. Give a list.')
    return items


def _objects(record: Record, *keys: str) -> list[Record]:
    return [Record(item, record.place) for item in _listed(record, *keys)]


def _studio_task(task: Record, text_key: str | None, labelled: bool) -> tuple[Record, AnnotatedText | None]:
    """Of several annotations, the ground truth counts, or else the last. A model's predictions are not read."""
    data = Record(structured(task.get("data")), task.place)
    done = [one for one in _objects(task, "annotations", "completions") if not one.get("was_cancelled", "skipped")]
    done = [one for one in done if one.get("last_action") != "rejected"]
    chosen = sorted(done, key=lambda one: bool(one.get("ground_truth")))[-1:]
    results = [result for one in chosen for result in _objects(one, "result")]
    values = [{"id": one.get("id"), **one.require(dict, "an object", "value")} for one in results if one.find("value")]
    strings = [key for key, value in data.raw.items() if isinstance(value, str)]
    if not (key := data.find(text_key or "", *EXPORTED_TEXTS, *strings[: len(strings) == 1])):
        raise task.place.error(f'its "data" has {excerpt(strings)}. Name the text with --text-columns.')
    spans = list(filter(_is_span, values))
    classes = [name for value in values if "start" not in value for name in value.get("choices", ())]
    relations = [one.raw for one in results if one.find("from_id")]
    record = Record({"id": task.get("id"), "label": classes or None, "relations": relations}, task.place)
    return record, _annotated(record, data.text(key), spans) if done or not labelled else None


def _annotated(record: Record, text: str, items: list[Any]) -> AnnotatedText:
    place, annotated = record.place, AnnotatedText(id=record.get("id"), text=text)
    if odd := [item for item in items if not _is_span(item)]:
        raise place.error(f"a span is {excerpt(odd[0])}. Give its start, its end and its label.")
    named = [one if isinstance(one, dict) else {"start": one[0], "end": one[1], "label": one[2]} for one in items]
    spans = _accepted([Record(item, place) for item in named], annotated)
    numbers: dict[object, int] = {}
    for span, (start, end) in zip(spans, _offsets(text, spans), strict=True):
        numbers[cell_text(span.get("id"))] = numbers[span.get("start"), span.get("end")] = len(annotated.spans)
        annotated.spans += [TypedSpan(start, end, name) for name in _names(span, "label", "labels", "type")]
    for relation in _accepted(_objects(record, "relations"), annotated):
        # Prodigy repeats the two spans, and the others give their ids.
        ends = [relation.get("from_id", "head_span"), relation.get("to_id", "child_span")]
        keys = [(end.get("start"), end.get("end")) if isinstance(end, dict) else cell_text(end) or None for end in ends]
        if not all(one.holds(relation.get(one.column)) for one in NOT_NEGATED):
            annotated.left_out[UNTRUE] += 1
            continue
        if not all(key in numbers for key in keys):
            annotated.left_out["relation(s) whose end is no span"] += 1
            continue
        head, tail = (numbers[key] for key in (keys[::-1] if relation.get("direction") == "left" else keys))
        for name in _names(relation, "label", "labels", "type") if relation.get("labels") != [] else ["relation"]:
            annotated.span_relations.append(SpanRelation(name, head, tail))
            if relation.get("direction") == "bi":
                annotated.unordered.add(annotated.span_relations[-1])
    return annotated


def _accepted(items: list[Record], annotated: AnnotatedText) -> list[Record]:
    kept = [item for item in items if item.get("answer") not in ("reject", "ignore")]
    annotated.left_out[UNTRUE] += len(items) - len(kept)
    return kept


def _names(item: Record, *keys: str) -> list[str]:
    value = item.get(*keys)
    if not all(names := [cell_text(name).strip() for name in (value or [""] if isinstance(value, list) else [value])]):
        raise item.place.error(f"{excerpt(item.raw)} has no label. Give it one.")
    return names


def _offsets(text: str, spans: list[Record]) -> list[Span]:
    """Browsers count an emoji as two characters. The quoted words tell, or else where the text's words end."""
    is_narrow = max(text, default="") <= "\uffff"
    units = range(len(text) + 1) if is_narrow else [0, *accumulate(1 + (one > "\uffff") for one in text)]
    given = [
        span_of(one.get("start", "start_offset"), one.get("end", "end_offset"), units[-1], one.place) for one in spans
    ]
    from_units = [(bisect_left(units, start), bisect_left(units, end)) for start, end in given]

    def faults(offsets: list[Span]) -> list[RecordError]:
        found = []
        for one, (start, end) in zip(spans, offsets, strict=True):
            quoted = cell_text(one.get("text")).replace("\\n", " ") or text[start:end]
            if cause := offset_fault(text, [(start, end)], quoted):
                found.append(one.place.error(f"{cause} Check that this is the text that was annotated."))
        return found

    def ragged(offsets: list[Span]) -> int:
        """How many spans begin or end inside a word, or with a mark."""
        inside = (text[max(at - 1, 0) : at + 1].isalnum() for at in chain(*offsets) if 0 < at < len(text))
        return sum(inside) + sum(not (text[a:b][:1] + text[a:b][-1:]).isalnum() for a, b in offsets)

    best = min(given, from_units, key=lambda offsets: (len(faults(offsets)), ragged(offsets)))
    if found := faults(best):
        raise found[0]
    return best


def _docred(record: Record) -> AnnotatedText:
    """An entity's id is its place in `vertexSet`, and means nothing outside the document."""
    sentences = [Record({"sents": one}, record.place).strings("sents") for one in _listed(record, "sents")]
    text, words = join_words(list(chain(*sentences)))
    firsts = [0, *accumulate(map(len, sentences))]
    annotated = AnnotatedText(id=record.get("id", "title"), text=text, has_own_ids=True)
    for entity, mentions in enumerate(entities := _listed(record, "vertexSet")):
        for mention in _objects(Record({"vertexSet": mentions}, record.place), "vertexSet"):
            match mention.get("sent_id"), mention.get("pos"):
                case number, [start, end] if number in range(len(sentences)):
                    number = int(number)
                    start, end = span_of(start, end, len(sentences[number]), record.place, "tokens")
                case _:
                    raise record.place.error(f'a mention is {excerpt(mention.raw)}. Give its "sent_id" and its "pos".')
            first, last = words[firsts[number] + start], words[firsts[number] + end - 1]
            kind = cell_text(mention.get("type")).strip() or "entity"
            annotated.spans.append(TypedSpan(first[0], last[1], kind, (str(entity),)))
    if isinstance(labels := structured(record.get("labels")), dict):
        # As Hugging Face's datasets write it: one list for each field.
        lists = Record(labels, record.place)
        columns = (_listed(lists, *keys) for keys in (["h", "head"], ["t", "tail"], ["r", "relation_id"]))
        labels = [{"h": head, "t": tail, "r": relation} for head, tail, relation in zip(*columns, strict=False)]
    for label in _objects(Record({"labels": labels}, record.place), "labels"):
        if not all(end in range(len(entities)) for end in (label.get("h"), label.get("t"))):
            raise record.place.error(f'a label is {excerpt(label.raw)}. Give places in "vertexSet" as "h" and "t".')
        relation = (cell_text(label.require(object, "one", key)) for key in "rht")
        annotated.entity_relations.append(EntityRelation(*relation))
    return annotated
