import numpy as np
import pytest

from changewise.tools.annotation.checks import vet
from changewise.tools.annotation.texts import Text

#: 9% of the scene, all in the top left.
CHANGED = np.pad(np.ones((30, 30), bool), ((0, 70), (0, 70)))
STILL = np.zeros((100, 100), bool)
FALSE, INVENTED = "contradicts the mask", "invented percentage"
LEFT = "Compared with the right, the left changed more."
PROMPT = "Say what was built, and where. Or else begin by saying that nothing has changed."


def reasons(mask, *texts):
    made = [Text(id="", pair="", **text) for text in texts]
    return [text.reason for text in vet(made, mask, PROMPT)]


@pytest.mark.parametrize(
    ("caption", "reason"),
    [
        ("Houses were built in the upper left.", None),
        ("Houses were built in the north-west, while the forest in the south is unchanged.", None),
        ("Houses were built south of the lake, on the right side of the road.", None),
        ("Houses were built at the bottom of a hill.", None),
        ("A large warehouse appeared at the top of the image.", None),
        ("Houses were built in the top left, far from the forest in the south.", None),
        ("Homes in the top left were destroyed. Those in the south appear undamaged.", None),
        ("Houses were built in the top left, and a road was added in the south.", FALSE),
        ("Houses were built in the lower right corner.", FALSE),
        ("A road now runs across the southern part of the scene.", FALSE),
        ("There is no change between the two dates.", FALSE),
        ("New houses cover most of the scene.", FALSE),
        ("New houses cover a moderate part of the scene.", None),
        ("New houses cover 9% of the scene.", None),
        ("New houses cover 5-10% of the scene.", None),
        ("New houses cover less than 15 percent of the scene.", None),
        ("Houses appear, and 91% of the land is unchanged.", None),
        ("New houses cover 91% of the scene.", INVENTED),
        ("New houses cover 25.5% of the scene.", INVENTED),
        ("New houses cover forty per cent of the scene.", INVENTED),
        ("The mask shows new houses.", "speaks of what only the writer saw"),
        ("Say what was built.", "copies the prompt"),
        ("Houses.", "too short"),
        ("A new house and " * 6, "repeats itself"),
    ],
)
def test_captions_of_a_change(caption, reason):
    assert reasons(CHANGED, {"text": caption}) == [reason]


@pytest.mark.parametrize(
    ("mask", "kind", "question", "answer", "reason"),
    [
        (CHANGED, "existence", "Is there any change?", "No.", FALSE),
        (CHANGED, "existence", "Is there any change in the top left?", "No.", FALSE),
        (CHANGED, "existence", "Is there any change in the bottom right?", "Yes.", FALSE),
        (CHANGED, "existence", "Is there any change in the bottom right?", "No.", None),
        (CHANGED, "existence", "Is there any change in the river?", "No.", None),
        (CHANGED, "existence", "Has a new bridge been built?", "No, only houses.", None),
        (STILL, "existence", "Has a new bridge been built?", "Yes, a long one.", FALSE),
        (STILL, "description", "What has changed?", "There are two new houses.", FALSE),
        (STILL, "description", "What has changed?", "There are no new houses.", None),
        (STILL, "existence", "Is the bridge still there?", "Yes.", None),
        (CHANGED, "location", "Where is the change?", "In the south-east.", FALSE),
        (CHANGED, "location", "Where is the land unchanged?", "In the south-east.", None),
        (CHANGED, "magnitude", "What percentage changed?", "A small part.", None),
        (CHANGED, "magnitude", "How much changed?", "Most of the scene.", FALSE),
        (CHANGED, "magnitude", "How much changed?", "About 30%.", INVENTED),
        (CHANGED, "comparison", "Which side changed more, left or right?", "The right.", FALSE),
        (CHANGED, "comparison", "Which side changed more, left or right?", "The left.", None),
        (CHANGED, "comparison", "Which changed more, left or right?", LEFT, None),
        (CHANGED, "detail", "The roofs are red.", "Red.", "not a question"),
        (CHANGED, "detail", "What colour are the roofs?", "I cannot tell.", "unsure"),
    ],
)
def test_answers(mask, kind, question, answer, reason):
    assert reasons(mask, {"text": question, "answer": answer, "kind": kind}) == [reason]


def test_an_unchanged_pair_takes_only_captions_that_say_so():
    texts = {"text": "Nothing has changed."}, {"text": "A road was built."}, {"text": PROMPT}
    assert reasons(STILL, *texts) == [None, FALSE, "copies the prompt"]


def test_a_duplicate_is_the_same_words_in_any_case_or_order():
    texts = "A road and a house appear.", "the house and the road appear", "A road disappears."
    assert reasons(CHANGED, *({"text": text} for text in texts)) == [None, "duplicate", None]
