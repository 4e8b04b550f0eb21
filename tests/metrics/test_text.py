import json

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from changewise.metrics.text import text_scores

KEYS = ("bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider_d")

texts = st.lists(st.sampled_from(["a", "road", "house", "is", "built"]), max_size=12).map(" ".join)
corpora = st.lists(
    st.tuples(texts, st.lists(texts, min_size=1, max_size=4)), min_size=2, max_size=6
)


def about(scores, tolerance):
    return pytest.approx(dict(zip(KEYS, scores, strict=True)), abs=tolerance)


@given(corpora)
def test_scores_equal_pycocoevalcap(corpus):
    predictions, references = zip(*corpus, strict=True)
    assume(any(map(any, references)))  # pycocoevalcap fails where no reference has a word.
    both = dict(enumerate(references)), {at: [text] for at, text in enumerate(predictions)}
    raw = [
        *Bleu(4).compute_score(*both, verbose=0)[0],
        Rouge().compute_score(*both)[0],
        Cider().compute_score(*both)[0],
    ]
    assert text_scores(predictions, references) == about([100 * score for score in raw], 1e-5)


def test_a_worked_example_with_capitals_and_punctuation():
    corpus = {
        "A road crosses the field.": [
            "a new road crosses the field",
            "A road is built, across the field!",
        ],
        "Two houses are built near the road": [
            "two houses appear near the lake",
            "some houses are built near the lake .",
        ],
        "the scene is the same": ["Nothing has changed.", "The scene is the same."],
    }
    expected = [88.7410, 88.1448, 81.0677, 74.8547, 86.9571, 454.5641]
    assert text_scores(list(corpus), list(corpus.values())) == about(expected, 1e-4)


def test_empty_predictions_score_zero():
    assert text_scores(["", "."], [["a road"], ["a house"]]) == dict.fromkeys(KEYS, 0)


def test_undefined_scores_are_none():
    assert text_scores([], []) == dict.fromkeys(KEYS)
    assert text_scores(["a road is built"], [["a road is built"]]) == about(
        [100] * 5 + [None], 1e-4
    )


@pytest.mark.parametrize("references", [[], [[]], ["a road"]])
def test_each_prediction_needs_a_list_of_references(references):
    with pytest.raises(ValueError, match="references"):
        text_scores(["a road"], references)


@pytest.mark.real_data
def test_levir_cc_gets_its_reference_scores(real_data):
    pairs = json.loads((real_data / "levir-cc" / "LevirCCcaptions.json").read_text())["images"]
    pairs = [pair for pair in pairs if pair["split"] == "test"]
    references = [[sentence["raw"] for sentence in pair["sentences"]] for pair in pairs]
    outputs = json.loads((real_data / "caption-outputs" / "promptcc.json").read_text())
    model = [outputs[pair["filename"].removesuffix(".png")] for pair in pairs]
    blind = ["the scene is the same as before"] * len(pairs)
    assert text_scores(model, references) == about(
        [87.164, 79.393, 72.162, 66.203, 77.069, 140.980], 0.001
    )
    assert text_scores(blind, references) == about(
        [64.564, 56.618, 53.161, 51.491, 60.596, 101.930], 0.001
    )
