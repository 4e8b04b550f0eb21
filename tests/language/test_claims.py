import pytest

from changewise.language.claims import check_for, read_amount, read_place, read_whether
from changewise.records import Question

OPTIONS = "What appeared? A) a road B) a lake C) trees D) nothing"


@pytest.mark.parametrize(
    ("question", "reference", "right", "wrong"),
    [
        ("Is there a road?", "Yes, one crosses the field.", "yes", "There is a road."),
        ("Did anything change?", "No changes are visible.", "There is none.", "Maybe."),
        ("Where?", "In the upper part of the right side.", "Top right.", "Top."),
        ("Where is it?", "It lies in the north-western corner.", "Top left.", "Top, or top left."),
        ("Where is it?", "In the middle of the scene.", "The central area.", "Middle left."),
        ("Where is it?", "Nothing has changed.", "There is no flooding.", "In the centre."),
        ("How much changed?", "About 15% of the scene.", "A moderate part.", "A small part."),
        ("How many regions?", "Two main regions.", "2", "Three, or two."),
        ("Which side has more?", "The left half.", "West.", "The right half, not the left."),
        (OPTIONS, "B", "B) a lake", "a lake"),
        (OPTIONS, "B", "The answer is **B**", "A, not B"),
        (OPTIONS, "B", "B is correct", "A is correct"),
        (OPTIONS, "B", "It is a lake (b).", "c) trees"),
        ("Is it wet?", "yes", "The answer is yes.", "Answer: no"),
        ("Is it wet?", "no", "Answer: No", "No idea"),
        ("How many?", "7", "007", "9" * 5000),
        (OPTIONS, "A", "The answer is A.", "A lake appeared."),
        ("What changed?", "New buildings.", "new buildings", "New buildings or trees."),
        ("How much changed?", "10_to_20", "10 to 20", "10_to_30"),
    ],
)
def test_an_answer_is_judged_by_its_first_claim(question, reference, right, wrong):
    check = check_for(Question("q", question, reference))
    assert check.passes(reference)
    assert check.passes(right)
    assert not check.passes(wrong)
    assert not check.passes("")


@pytest.mark.parametrize(
    ("question", "reference"),
    [
        ("How much changed?", "Most of the scene is unchanged; only a tiny patch differs."),
        ("How much changed?", "The change is not large, only a corner."),
        ("How much changed?", "A large warehouse was built, covering about 3% of the image."),
        ("Where is it?", "There is no change on the left; it is all on the right."),
        ("How many buildings?", "One of the fields now has five buildings."),
    ],
)
def test_a_reference_that_could_be_misread_is_not_checked(question, reference):
    assert check_for(Question("q", question, reference)) is None


def test_a_free_description_is_not_checked():
    assert check_for(Question("q", "Why?", "Probably a new housing project on the left.")) is None


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("A house at the top right next to the road.", "top right"),
        ("A house right next to the road.", None),
        ("The field was left bare in the south.", "bottom"),
        ("A road with a right angle turn.", None),
        ("Houses rose in the lower left, with no change elsewhere.", "bottom left"),
    ],
)
def test_places(text, place):
    assert read_place(text) == place


@pytest.mark.parametrize(
    ("text", "amount"),
    [("A very small patch.", "tiny"), ("Roughly 1.5 percent.", "tiny"), ("It is wet.", None)],
)
def test_amounts(text, amount):
    assert read_amount(text) == amount


@pytest.mark.parametrize(
    ("text", "changed"),
    [
        (" the two scenes seem identical .", False),
        ("Almost nothing has changed", False),
        ("Between the two dates, there is no visible difference.", False),
        ("A road is built, with no other change.", True),
        ("Houses appear and nothing else is different.", True),
        ("The scene has not changed.", False),
        ("There aren't any changes.", False),
        ("In the second image, there is no change.", False),
        ("The two images show the same area. There is no change.", False),
        ("No buildings were there before, but now a road appears.", True),
        ("", None),
    ],
)
def test_whether(text, changed):
    assert read_whether(text) is changed
