"""Scores of text as chat models write it, against figures that are worked out by hand."""

import json
import math

import pytest

TRUTH = {"1": "yes", "2": "no"}


@pytest.fixture
def score(tmp_path, cli):
    def score(kind, said, truth, *options, status=0):
        files = []
        for name, content in (("said", said), ("truth", truth)):
            is_table = isinstance(content, str)
            files.append(tmp_path / f"{name}.{'csv' if is_table else 'json'}")
            files[-1].write_text(content if is_table else json.dumps(content), encoding="utf-8")
        printed = cli("score", kind, *files, "--json", *options, status=status)
        return printed if status else json.loads(printed)

    return score


def beside_truth(column, **more):
    """A model that always says yes, and so is right half of the time."""
    return [{"question_id": k, "answer": v, column: "Yes", **more} for k, v in TRUTH.items()]


@pytest.mark.parametrize(
    ("said", "column"),
    [
        (beside_truth("response", question="Is it?"), "response"),
        (beside_truth("text"), "text"),
        (beside_truth("gpt-4o"), "gpt-4o"),
        (beside_truth("choice"), "choice"),
        ({k: {"answer": v, "output": "Yes"} for k, v in TRUTH.items()}, "output"),
        ("id,answer,model_output\n1,yes,Yes\n2,no,Yes\n", "model_output"),
    ],
)
def test_the_truth_beside_a_prediction_is_never_scored(score, said, column):
    message = score("answers", said, TRUTH, status=2)
    assert f"answer, {column}," in message
    assert "--column" in message
    assert score("answers", said, TRUTH, "--column", column)["metrics"]["qa/accuracy"] == 50


@pytest.mark.parametrize(
    "said",
    [
        "id,answer,response\n1,yes,\n2,no,\n",
        {"answers": TRUTH, "responses": {"1": "yes", "2": "yes"}},
        {"answers": TRUTH, "responses": [{"id": k, "answer": "yes"} for k in TRUTH]},
    ],
)
def test_nor_is_it_scored_beside_an_empty_column_or_a_second_list(score, said):
    assert "response" in score("answers", said, TRUTH, status=2)


@pytest.mark.parametrize(
    "said",
    [
        beside_truth("prediction"),
        {"1": {"answer": "yes", "prediction": "Yes"}, "2": {"answer": "no"}},
        {"references": TRUTH, "predictions": {k: [{"answer": "Yes"}] for k in TRUTH}},
        "id,answer,Remarks\n1,Yes,checked\n2,Yes,\n",
        [{"question_id": k, "gt_answer": v, "answer": "Yes"} for k, v in TRUTH.items()],
        [
            {"question_id": k, "prompt": "Is it?", "text": "Yes", "model_id": "m", "metadata": {}}
            for k in TRUTH
        ],
    ],
)
def test_columns_whose_names_tell_need_no_flag(score, said):
    assert score("answers", said, TRUTH)["metrics"]["qa/accuracy"] == 50


def test_a_prediction_beside_the_references_is_not_one_of_them(score):
    both = beside_truth("prediction")
    assert score("answers", both, both)["metrics"]["qa/accuracy"] == 50


def with_own_answers(truth_column, own_column="answer", **more):
    return [{"qid": k, own_column: "Yes", truth_column: v, **more} for k, v in TRUTH.items()]


@pytest.mark.parametrize("more", [{}, {"question": "Is it?"}])
@pytest.mark.parametrize(
    "columns",
    [["gt"], ["correct_answer"], ["gold"], ["label", "response"], ["label", "prediction"]],
)
def test_references_are_the_column_that_is_named_as_the_truth(score, columns, more):
    references = with_own_answers(*columns, **more)
    assert score("answers", dict.fromkeys(TRUTH, "Yes"), references)["metrics"]["qa/accuracy"] == 50


@pytest.mark.parametrize("more", [{}, {"question": "Is it?"}])
@pytest.mark.parametrize("column", ["label", "target", "reference"])
def test_references_with_two_possible_truths_are_refused(score, column, more):
    message = score("answers", TRUTH, with_own_answers(column, **more), status=2)
    assert f"answer, {column}, and nothing says which is the truth" in message


@pytest.mark.parametrize(("truth", "bleu1"), [("one big lake", 0), ("label/a.png", 100)])
def test_a_true_caption_outranks_the_models_but_a_true_mask_does_not(score, truth, bleu1):
    both = [{"image_id": "a.png", "caption": "a road", "gt": truth}]
    assert score("captions", both, both)["metrics"]["caption/bleu1"] == pytest.approx(
        bleu1, abs=0.01
    )


def test_vowel_signs_belong_to_their_words(score):
    # The first two differ only in such signs.
    metrics = score("answers", {"1": "है", "2": "नई सड़क"}, {"1": "हाँ", "2": "नई सड़क"})["metrics"]
    assert (metrics["qa/accuracy"], metrics["qa/rouge_l"]) == (50, pytest.approx(50))


def test_wide_digits_and_letters_are_the_usual_ones(score):
    said, truth = {"1": "\uff13", "2": "\uff22"}, {"1": "3", "2": "B"}
    assert score("answers", said, truth)["metrics"]["qa/accuracy"] == 100


@pytest.mark.parametrize(
    ("reference", "said", "characters"),
    [
        ("河流两岸的农田被洪水淹没了。", "河流两岸的农田\uff0c被洪水淹没", 13),
        ("川の近くに家が建った。", "「川の近くに家が建っ」", 10),
        ("น้ำท่วมนา", "น้ำท่วมน", 9),
    ],
)
def test_text_without_spaces_is_scored_by_characters(score, reference, said, characters):
    result = score("captions", {"a": said}, {"a": [reference]})
    # Each n-gram of the prediction is right, and it is one character short.
    brevity = 100 * math.exp(1 - characters / (characters - 1))
    found = [result["metrics"][f"caption/{key}"] for key in ("bleu1", "bleu4")]
    assert found == pytest.approx([brevity, brevity])
    assert any("scored by characters" in note for note in result["notes"])


@pytest.mark.parametrize("unchanged", ["没有任何变化。", "Aucune différence."])
def test_english_rules_do_not_judge_other_languages(score, unchanged):
    result = score("captions", {"a": "x"}, {"a": [unchanged]})
    assert not [key for key in result["metrics"] if "change" in key]
    assert any("read English" in note for note in result["notes"])


@pytest.mark.parametrize(
    "said",
    [
        "A **new road** crosses the *field*.",
        "A new road crosses the field.<|im_end|>",
        "### A new road\n* crosses\n* the __field__",
        "\x1b[1mA new\x1b(B\x1b[m road\x1b[K crosses the field",
    ],
)
def test_markup_and_colour_codes_are_not_words(score, said):
    metrics = score("captions", {"a": said}, {"a": ["A new road crosses the field."]})["metrics"]
    assert (metrics["caption/words"], metrics["caption/bleu4"]) == (6, pytest.approx(100))


@pytest.mark.parametrize(
    "truth",
    [
        "question_id,question,answer\n1,,yes\n2,Is it?,no\n",
        [{"qid": 1, "question": None, "answer": "yes"}, {"qid": 2, "q": "Is it?", "a": "no"}],
    ],
)
def test_a_reference_question_with_no_wording_is_refused(score, truth):
    assert "no wording" in score("answers", TRUTH, truth, status=2)
