import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from dkplm.data.records import Place
from dkplm.tasks.qa import Answer
from dkplm.tasks.registry import make_task
from dkplm.tasks.rows import Row
from dkplm.text.document import Document


def score(name, golds, predictions, train=None, **options):
    def rows(labels):
        return [Row(place=Place("f", "row"), texts=(Document("", []),), label=label) for label in labels]

    task = make_task({"task": name, **options})
    task.learn(rows(train or golds))
    tallies = [task.tally(row, prediction) for row, prediction in zip(rows(golds), predictions, strict=True)]
    assert len({len(tally) for tally in tallies}) == 1
    return task.scores(np.array(tallies, np.float64))


pytestmark = pytest.mark.filterwarnings("ignore:A single label was found")
NAMES = ["NA", "a", "b", "c"]


@pytest.mark.parametrize(
    ("name", "negative", "left_out"), [("relation", None, "NA"), ("relation", "b", "b"), ("classify", None, None)]
)
@given(st.lists(st.tuples(st.sampled_from(NAMES), st.sampled_from(NAMES)), max_size=12))
def test_class_scores_are_scikit_learns(name, negative, left_out, pairs):
    gold, predicted = zip(("a", "c"), *pairs, strict=True)
    ours = score(name, gold, [{"label": label} for label in predicted], NAMES, negative_label=negative)
    expected = {"accuracy": metrics.accuracy_score(gold, predicted)}
    for average in ("micro", "macro"):
        labels = sorted({*gold, *predicted} - {left_out})
        values = metrics.precision_recall_fscore_support(
            gold, predicted, labels=labels, average=average, zero_division=0
        )
        expected |= {
            f"{average}_{part}": value for part, value in zip(("precision", "recall", "f1"), values, strict=False)
        }
    assert ours == pytest.approx(expected | {"matthews_correlation": metrics.matthews_corrcoef(gold, predicted)})


@pytest.mark.parametrize(
    ("names", "asked", "positive"),
    [
        ("01", None, "1"),
        (("spam", "ham"), None, "spam"),
        (("not_same", "same"), None, "same"),
        (("Not Same", "Same"), None, "Same"),
        ("ab", "a", "a"),
    ],
)
def test_the_positive_class_is_scored_by_itself(names, asked, positive):
    gold, predicted = ([names[at] for at in places] for places in ([0, 0, 0, 1, 1, 1, 1], [0, 1, 1, 1, 1, 1, 0]))
    ours = score("classify", gold, [{"label": label} for label in predicted], positive_label=asked)
    assert ours["positive_f1"] == pytest.approx(metrics.f1_score(gold, predicted, pos_label=positive))


def test_labels_that_train_lacks_count_as_wrong_each_as_its_own_class():
    gold, predicted = ["a", "b", "new", "newer", "a"], ["a", "b", "a", "b", "a"]
    ours = score("classify", gold, [{"label": label} for label in predicted], ["a", "b"])
    assert (ours["accuracy"], ours["macro_f1"]) == pytest.approx(
        (0.6, metrics.f1_score(gold, predicted, average="macro"))
    )


def test_semeval_leaves_other_out_and_counts_a_wrong_direction_as_a_miss():
    forward, backward, part = "Cause(e1,e2)", "Cause(e2,e1)", "Part(e1,e2)"
    gold = [forward, forward, backward, part, "Other", "Other", "Part(e2,e1)"]
    predicted = [forward, backward, backward, part, "Other", part, "Other"]
    ours = score("relation", gold, [{"label": label} for label in predicted], [forward, backward, part, "Other"])
    assert (ours["micro_f1"], ours["macro_f1"]) == pytest.approx((3 / 5, (2 / 3 + 1 / 2) / 2))


@given(st.lists(st.tuples(st.sets(st.sampled_from(NAMES)), st.sets(st.sampled_from(NAMES))), min_size=1, max_size=8))
def test_typing_scores_are_scikit_learns(pairs):
    ours = score("typing", [gold for gold, _ in pairs], [{"labels": found} for _, found in pairs], [NAMES])
    gold, predicted = (np.array([[name in pair[side] for name in NAMES] for pair in pairs]) for side in (0, 1))
    micro = metrics.precision_recall_fscore_support(gold, predicted, average="micro", zero_division=0)[:3]
    p, r = metrics.precision_recall_fscore_support(gold, predicted, average="samples", zero_division=0)[:2]
    expected = [*micro, 2 * p * r / (p + r) if p + r else 0, metrics.accuracy_score(gold, predicted)]
    assert list(ours.values()) == pytest.approx(expected)


def test_correlations_follow_their_definitions():
    ours = score("classify", ["0.5", "1.5", "2.5", "3.5"], [{"score": value} for value in (1, 3, 2, 10)])
    assert ours == pytest.approx(
        {"pearson": 13 / (5 * 50) ** 0.5, "spearman": 1 - 6 * 2 / 60, "mean_squared_error": 45 / 4}
    )


def test_answers_are_compared_as_squad_does():
    golds = [["the Eiffel Tower"], ["1889", "in 1889 AD"], ["red, red wine"], ["Paris"]]
    predictions = [{"answer": text} for text in ("Eiffel tower!", "in 1889", "red beer", "Rome")]
    ours = score("qa", [[Answer(text, (0, 1)) for text in texts] for texts in golds], predictions)
    assert ours == pytest.approx({"exact_match": 1 / 4, "f1": (1 + 0.8 + 0.4 + 0) / 4})


@pytest.mark.parametrize(
    ("gold", "predicted", "f1"), [("東京", "東京大学。", 2 / 3), ("กทม", "กท", 0.8), ("iPhone 手机", "iphone手", 0.8)]
)
def test_unspaced_scripts_are_compared_by_the_character(gold, predicted, f1):
    ours = score("qa", [[Answer(gold, None)]], [{"answer": predicted}], [[Answer("a", (0, 1))]])
    assert ours["f1"] == pytest.approx(f1)


def test_a_span_counts_only_with_both_ends_and_its_type():
    gold = [["B-a", "I-a", "O", "B-b"], ["B-a", "B-a", "O", "B-b"]]
    predicted = [["B-a", "O", "O", "I-b"], ["B-a", "B-b", "I-a", "B-b"]]
    ours = score("tag", gold, [{"tags": tags} for tags in predicted])
    assert ours == pytest.approx({"micro_precision": 3 / 6, "micro_recall": 3 / 5, "micro_f1": 6 / 11})
