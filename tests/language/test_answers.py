import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from changewise.evaluation.baselines.tfidf import TfidfIndex
from changewise.language.claims import check_for
from changewise.language.facts import mask_facts
from changewise.language.generation.answers import answer, describe
from changewise.language.generation.rules import _candidates
from changewise.metrics.text_tallies import agrees

BOXES = st.lists(st.tuples(*[st.integers(0, 29)] * 2, *[st.integers(1, 30)] * 2), max_size=4)


def facts_of(*boxes):
    mask = np.zeros((30, 30), bool)
    for top, left, height, width in boxes:
        mask[top : top + height, left : left + width] = True
    return mask_facts(mask)


@given(BOXES, st.integers(0, 99).map(str))
def test_the_true_mask_answers_every_question_that_rules_ask(boxes, pair):
    facts = facts_of(*boxes)
    assert agrees(describe(facts, "flooding"), facts)
    for question in (candidate.question for candidate in _candidates(pair, facts, "flooding")):
        assert check_for(question).passes(answer(question.text, facts, "flooding")), question


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Has the north-east changed?", "Yes."),
        ("Has the middle right changed?", "No."),
        ("Has the right half changed?", "Yes."),
        ("Is the scene unchanged?", "No."),
        ("Is the lower left the same on both dates?", "Yes."),
        ("Is there more change on the left than on the right?", "No."),
        ("Which half changed less, the eastern or the western?", "The left half."),
        ("What percentage of the image changed?", "A small portion of the scene."),
        ("Where is the greatest amount of change?", "In the upper right corner."),
        ("How many areas changed?", "One."),
        ("Where is the change? A) top left B) top right C) centre", "B"),
        ("How much changed?\n(A) 50%\n(B) 25%\n(C) 7%", "C"),
    ],
)
def test_other_wordings(question, expected):
    assert answer(question, facts_of((0, 22, 8, 8)), "change") == expected


@pytest.mark.parametrize(
    "question",
    [
        "Why?",
        "",
        "What was built where the field was?",
        "Where is it? A) by the river B) on the hill",
    ],
)
def test_any_other_question_gets_the_caption(question):
    facts = facts_of((0, 22, 8, 8))
    assert answer(question, facts, "change") == describe(facts, "change")


@given(
    st.lists(st.lists(st.sampled_from("ab c?"), max_size=8).map("".join), min_size=1, max_size=6)
)
def test_similarity_is_the_cosine_of_plain_tf_idf_vectors(texts):
    index = TfidfIndex(texts)
    words = [text.replace("?", " ").split() for text in index.texts]
    held = [{*own, *zip(own, own[1:], strict=False)} for own in words]  # noqa: RUF007
    present = np.array([[term in own for term in set().union(*held)] for own in held], float)
    vectors = present * (1 + np.log(len(held) / present.sum(axis=0)))
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
    found = [index.similarities(text.upper()) for text in index.texts]
    np.testing.assert_allclose(found, vectors @ vectors.T, atol=1e-9)
