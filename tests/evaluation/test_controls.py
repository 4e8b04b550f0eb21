import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from changewise.data_modules.corpus import load_dataset
from changewise.evaluation.majority import Majority
from changewise.evaluation.predict import derangement, predict_split
from changewise.evaluation.scores import score, selection_score
from changewise.models.precision import Hardware
from changewise.records import TASKS, Pair, Prediction, Question


class Oracle:
    """Knows each pair by its pixels, and says that pair's truth whatever it is asked."""

    legend = None

    def __init__(self, pairs, blind=False):
        self.pairs = {pair.read().after.tobytes(): pair for pair in pairs}
        self.fixed = pairs[0] if blind else None

    def predict(self, before, after, questions, beams):
        seen = [self.pairs[image.permute(1, 2, 0).numpy().tobytes()] for image in after]
        return [self.tell(self.fixed or p, asked) for p, asked in zip(seen, questions, strict=True)]

    def tell(self, pair, asked):
        known = {question.text: question.answer for question in pair.questions}
        answers = [known.get(question, "Yes.") for question in asked]
        return Prediction(pair.read().mask == 1, pair.captions[0].text, answers)


@pytest.fixture(scope="module")
def scored(configure, quick):
    data = configure(*quick, "data.test=20", "data.eval_batch_size=3").data
    splits = load_dataset(data, TASKS).splits

    def scored(blind, count=20):
        pairs, hardware = splits["test"][:count], Hardware.choose("cpu")
        outcomes = predict_split(Oracle(pairs, blind), pairs, data, hardware, shuffled=True)
        return score(outcomes, TASKS, None, Majority(splits["train"]))

    return scored


def test_a_model_that_sees_beats_both_controls(scored):
    scores = scored(blind=False)
    for name in ("qa/accuracy", "qa/rouge_l", "caption/agreement", "caption/rouge_l"):
        assert scores[name] == pytest.approx(100)
        assert max(scores[f"{name}_majority"], scores[f"{name}_shuffled"]) < 60
    assert scores["mask/iou"] == 100


def test_a_blind_model_equals_its_shuffled_control(scored):
    scores = scored(blind=True)
    for name in ("qa/accuracy", "qa/cider_d", "caption/bleu4"):
        assert scores[name] == scores[f"{name}_shuffled"] > 0


def test_one_pair_has_no_shuffled_control(scored):
    assert scored(blind=False, count=1)["qa/accuracy_shuffled"] is None


@given(st.integers(2, 60))
def test_no_pair_keeps_its_own_images(count):
    order = np.array(derangement(count))
    assert sorted(order) == list(range(count))
    assert (order != np.arange(count)).all()


def test_the_majority_counts_claims_and_respects_the_options():
    def pair(*texts):
        return Pair("p", "p", None, None, questions=tuple(Question("q", *text) for text in texts))

    across, down = "Which side, left or right?", "Which half, top or bottom?"
    train = pair(
        *(("Any?", answer) for answer in ("No.", "No.", "Yes.", "Yes, a road.", "Yes, water.")),
        *[(across, "The left half.")] * 3,
        (down, "The bottom half."),
    )
    asked = pair(("Is there any?", "No."), (down, "The top half."), (across, "The right half."))
    assert Majority([train]).predict(asked).answers == [
        "Yes.",
        "The bottom half.",
        "The left half.",
    ]


def test_selection_takes_one_score_a_task():
    scores = {"mask/iou": 60, "mask/f1": 75, "qa/accuracy": None, "qa/rouge_l": 30}
    assert selection_score(scores) == 45
    assert selection_score({**scores, "qa/accuracy": 0, "caption/rouge_l": 30}) == 30
