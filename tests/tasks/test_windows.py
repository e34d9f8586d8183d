import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dkplm.core.errors import DkplmError
from dkplm.data.records import Place, Record
from dkplm.model.config import DkplmConfig
from dkplm.tasks.features.links import RowLinker
from dkplm.tasks.features.windows import Shape
from dkplm.tasks.featuriser import Collator, featurise
from dkplm.tasks.registry import make_task
from dkplm.tasks.rows import join_words

MARKER = 10_000
FAMILIES = pytest.mark.parametrize("family", ["bert", "roberta"])
WORDS = st.lists(
    st.sampled_from(["in", "city", "Kraków", "🌆", "東京", "[SEP]", "<s>", "[ENT]", "x-ray"]), min_size=1, max_size=30
)


@pytest.fixture(scope="module")
def prepare(world):
    tokenizers = {family: world.tokenizer(family) for family in world.backbones}

    def prepare(name, record, family="bert", max_length=24, train=(), learnt=None, **options):
        task = make_task({"task": name, **options})
        rows = [row for one in (record, *train) for row in task.parse(Record(one, Place("f", "row 1")))]
        task.learnt |= learnt or {}
        if labelled := rows[0].label is not None:
            task.learn(rows)
        shape = Shape(tokenizer=tokenizers[family], first_marker=MARKER, max_length=max_length)
        linker = RowLinker(world.graph, task.options.link_threshold, bool(task.head.marks))
        [example] = featurise(rows[:1], task.windows, shape, linker)
        if labelled:
            task.label(example)
        assert all(len(one.tokens) <= max_length for window in example.windows for one in window.sequences)
        return task, example

    return prepare


def entities(world, window):
    return {
        int(window.tokens[at]): world.graph.entity_id(row)
        for at, row in zip(window.mention_token, window.mention_entity, strict=True)
    }


@FAMILIES
@given(WORDS, st.data(), st.sampled_from([16, 40, 1000]))
def test_markers_enclose_their_spans_and_survive_any_cut(prepare, family, words, data, max_length):
    text, places = join_words(words)
    ends = [sorted(data.draw(st.tuples(*[st.integers(0, len(words) - 1)] * 2))) for _ in "ht"]
    spans = [(places[first][0], places[last][1]) for first, last in ends]
    _, example = prepare("relation", {"text": text, "spans": spans, "mentions": []}, family, max_length)
    [window], tokens = example.windows, example.texts[0].tokens
    ids = window.tokens.tolist()
    assert sorted(token for token in ids if token >= MARKER) == [MARKER + kind for kind in range(4)]
    assert window.tokens[window.readouts[0]].tolist() == [MARKER, MARKER + 2]
    assert len(ids) == min(max_length, len(tokens) + 6)
    covered = [tokens.span(*span) for span in spans]
    for number, (first, last) in enumerate(covered):
        inside = [
            token
            for token in ids[ids.index(MARKER + 2 * number) : ids.index(MARKER + 2 * number + 1)]
            if token < MARKER
        ]
        if sum(end - start for start, end in covered) + 6 <= max_length:
            assert inside == tokens.ids[first:last].tolist()
        else:
            assert inside[0] == tokens.ids[first]


def test_the_best_link_on_a_span_sits_on_its_marker_and_others_on_their_first_subword(world, prepare):
    links = [
        ["lyon", 0, 4, 0.4],
        ["paris", 2, 4, 0.9],
        ["france", 8, 14, 0.35],
        ["europe", 16, 22, 0.3],
        ["atlantis", 0, 4, 1],
    ]
    _, example = prepare(
        "typing", {"sent": "Lyon in France, Europe", "start": 0, "end": 4, "ents": links}, max_length=64
    )
    assert entities(world, example.windows[0]) == {MARKER: "paris", world.tokenizer().vocabulary.index("f"): "france"}


def test_nested_spans_each_get_their_own_link(world, prepare):
    _, example = prepare("relation", {"text": "New Delhi", "ents": [["new-delhi", 0, 9, 0.1], ["india", 4, 9, 0.1]]})
    assert entities(world, example.windows[0]) == {MARKER: "new-delhi", MARKER + 2: "india"}


@pytest.mark.parametrize("scores", [(0.5, 0.9), (0.9, 0.5)])
def test_nested_spans_keep_their_own_links_whichever_scores_higher(world, prepare, scores):
    links = [{"start": 0, "end": 9, "entity": "new-delhi"}, {"start": 4, "end": 9, "entity": "india"}]
    mentions = [link | {"score": score} for link, score in zip(links, scores, strict=True)]
    _, example = prepare("relation", {"text": "New Delhi", "spans": [[0, 9], [4, 9]], "mentions": mentions})
    assert entities(world, example.windows[0]) == {MARKER: "new-delhi", MARKER + 2: "india"}


def test_text_without_links_goes_through_the_linker(world, prepare):
    _, example = prepare("relation", {"text": "From Lyon to São Paulo.", "spans": [[5, 9], [13, 22]]}, max_length=64)
    assert entities(world, example.windows[0]) == {MARKER: "lyon", MARKER + 2: "são-paulo"}


@FAMILIES
@given(WORDS, st.data())
def test_perfect_logits_give_back_the_answer_from_whichever_window_holds_it(prepare, family, words, data):
    context, places = join_words(words)
    start, end = data.draw(st.sampled_from(places))
    record = {"question": "Which city is it in?", "context": context, "mentions": [], "question_mentions": []}
    task, example = prepare(
        "qa", record | {"answers": [{"text": context[start:end], "answer_start": start}]}, family, 32
    )
    logits = np.zeros((len(example.windows), 32, 2))
    for scores, window in zip(logits, example.windows, strict=True):
        scores[window.labels[0], [0, 1]] = 20
    prediction = task.predict(example, logits[:, None])
    assert (prediction["start"], prediction["end"], prediction["answer"]) == (start, end, context[start:end])
    seen = {window.start + at for window in example.windows for at in range(window.readouts.size - 1)}
    assert seen == set(range(len(example.texts[1].tokens)))


def test_an_answer_may_be_as_long_as_those_of_training(prepare):
    answer = " ".join(["in city"] * 25)
    task, example = prepare("qa", {"question": "Which?", "context": f"a {answer} a", "answer": answer}, max_length=64)
    logits = np.zeros((len(example.windows), 1, 64, 2))
    logits[0, 0, example.windows[0].labels[0], [0, 1]] = 20
    assert task.predict(example, logits)["answer"] == answer


@pytest.mark.parametrize("declines", [True, False])
def test_no_answer_is_given_only_by_a_model_that_learnt_to_and_if_no_window_has_one(prepare, declines):
    record = {"question": "Which city?", "context": "in city " * 30, "answers": []}
    task, example = prepare("qa", record, train=[record | {"context": "city", "answers": ["city"]}])
    assert len(example.windows) > 1 and not any(window.labels.any() for window in example.windows)
    task.learnt["declines"] = declines
    logits = np.zeros((len(example.windows), 1, 24, 2))
    logits[:, 0, 0] = 9
    assert (task.predict(example, logits)["answer"] == "") == declines
    logits[-1, 0, 2] = 10
    assert task.predict(example, logits)["answer"] in ("in", "city")


@FAMILIES
@given(WORDS, st.sampled_from(["\u200b", "a" * 40]))
def test_every_word_is_tagged_once_from_its_first_subword(world, prepare, family, words, odd):
    words = [*words[:1], odd, *words[1:], odd]
    tags = [f"B-{at % 3}" for at in range(len(words))]
    task, example = prepare("tag", {"tokens": words, "tags": tags, "mentions": []}, family, 16)
    assert [task.labels[label] for window in example.windows for label in window.labels] == tags
    read, tokens = [w.tokens[at] for w in example.windows for at in w.readouts[:, 0]], example.texts[0].tokens
    for token, span in zip(read, example.row.spans, strict=True):
        if covered := tokens.span(*span):
            assert token == tokens.ids[covered[0]]


@pytest.mark.parametrize(
    ("sizes", "kept"), [((3, 40), (3, 18)), ((40, 3), (18, 3)), ((40, 40), (10, 11)), ((2, 2), (2, 2))]
)
def test_a_model_in_format_1_cuts_the_longer_text_of_a_pair(prepare, sizes, kept):
    [window] = prepare("classify", {"text": "a " * sizes[0], "text_pair": "b " * sizes[1]})[1].windows
    assert (window.second - 2, len(window.tokens) - window.second - 1, window.cut) == (*kept, sizes != kept)


@given(st.lists(st.integers(0, 90), min_size=1, max_size=2))
def test_classify_reads_every_token_of_a_long_text_or_pair(prepare, sizes):
    record = {key: word * size for key, word, size in zip(("text", "text_pair"), ("a ", "b "), sizes, strict=False)}
    _, example = prepare("classify", record, learnt={"reads_whole_text": True})
    [window] = example.windows
    for text, size in zip(example.texts, sizes, strict=True):
        seen = [np.isin(one.tokens, text.tokens.ids).sum() for one in window.sequences]
        assert sum(seen) == size or set(seen) == {size}
    assert not window.cut


def test_a_very_long_text_makes_several_samples_whose_logits_are_weighed_by_their_sequences(prepare):
    record = {"text": "a " * 1022 * 5, "label": "x"}
    task, example = prepare("classify", record, max_length=1024, train=[{"text": "b", "label": "y"}])
    assert [(len(window.sequences), window.labels.item()) for window in example.windows] == [(3, 0), (2, 0)]
    prediction = task.predict(example, np.array([[2.0, 0], [0, 3]])[:, None])
    assert prediction["probabilities"] == pytest.approx({"x": 0.5, "y": 0.5})


@pytest.mark.parametrize("keep", [False, True])
def test_a_relation_rows_subgraph_lacks_the_edge_that_it_asks_for(world, prepare, keep):
    record = {"text": "Lyon or France", "spans": [[0, 4], [8, 14]], "label": "in"}
    _, example = prepare("relation", record, train=[record | {"label": "near"}], keep_asked_facts=keep)
    batch = Collator(DkplmConfig(max_neighbours=0), world.graph).batch(example.windows).to("cpu")
    asked = set(world.graph.find(["lyon", "france"]).tolist())
    for block in batch.blocks:
        near = block.entity[block.offsets[:-1]].repeat_interleave(block.offsets.diff())
        assert any({a, b} == asked for a, b in zip(near.tolist(), block.entity.tolist(), strict=True)) == keep


def test_scores_and_numbers_are_standardised_and_scores_come_back_in_their_own_units(prepare):
    rows = [{"text": "a", "label": 10.5, "n": 1}, {"text": "b", "label": 20.5, "n": 5}]
    task, example = prepare("classify", rows[0], train=rows[1:], numeric_columns=["n"])
    assert (example.windows[0].labels.item(), example.windows[0].numbers.item()) == (-1, -1)
    assert task.predict(example, np.array([[1.0]])[:, None]) == {"score": 20.5}
    with pytest.raises(DkplmError, match="far beyond those of the training rows"):
        prepare("classify", {"text": "a", "n": -1e39}, learnt=task.learnt, numeric_columns=["n"])


@pytest.mark.parametrize("forced", [False, True])
def test_figers_scorer_always_predicts_the_top_label(prepare, forced):
    task, example = prepare("typing", {"text": "a", "spans": [[0, 1]], "labels": ["x", "y"]}, at_least_one_label=forced)
    assert task.predict(example, np.array([[-3.0, -1]])[:, None])["labels"] == ["y"] * forced
