import pytest

from changewise.language.claims import check_for, read_amount, read_count, read_place, read_whether
from changewise.records import Question

OPTIONS = "What appeared? A) a road B) a lake C) trees D) nothing"


@pytest.mark.parametrize(
    ("question", "reference", "right", "wrong"),
    [
        ("Is there a road?", "Yes, one crosses the field.", "yes", "There is a road."),
        ("Did anything change?", "No, it is as it was.", "There is none.", "Maybe."),
        ("Has it stayed the same?", "No, it was built on.", "No.", "Nothing has changed."),
        ("Is it the same?", "Yes, it is.", "It follows the same line.", "It isn't the same."),
        ("Was it moved?", "No, it is where it was.", "It was not moved.", "It is not clear."),
        ("Any sign of a road?", "No - only grass.", "Not yet.", "No doubt there is."),
        ("Is it built on?", "Not yet.", "No.", "Yes."),
        ("Where is it?", "Upper left.", "In the north-west.", "Not in the upper left, but below."),
        ("Where is it?", "Nowhere.", "Nothing has changed.", "No change on the left, only right."),
        ("How many buildings?", "12", "Twelve buildings were added along one road.", "One."),
        ("How many buildings?", "Twelve buildings.", "12", "One building."),
        ("How many buildings?", "None.", "0", "Not none, but two."),
        ("How much changed?", "15%", "15 %.", "28%"),
        ("What is the number of ponds?", "21", "Twenty-one.", "Twenty."),
        ("What was here?", "grass", "It was mostly grass.", "It was not grass."),
        (OPTIONS, "B", "B) a lake", "a lake"),
        (OPTIONS, "B", "The answer is **B**", "A, not B"),
        (OPTIONS, "B", "Not C, but B.", "It isn't (B), it is D."),
        (OPTIONS, "B", "B is correct", "A is correct"),
        (OPTIONS, "B", "It is a lake (b).", "c) trees"),
        ("Is it wet?", "yes", "The answer is yes.", "Answer: no"),
        ("Is it wet?", "no", "Answer: No", "No idea"),
        ("How many?", "7", "007", "9" * 5000),
        (OPTIONS, "A", "The answer is A.", "A lake appeared."),
        ("What changed?", "New buildings.", "new buildings", "New buildings or trees."),
        ("How much changed?", "10_to_20", "10 to 20", "10_to_30"),
        ("Is it wet?", "**No**, it is as dry as before.", "__No__", "**Yes**"),
        ("What was here?", "grass", "\x1b[1mGrass\x1b[0m", "trees"),
        ("How many houses?", "12.0", "Twelve houses.", "120"),
        ("有洪水吗?", "是", "是的。河水漫过了农田。", "不是。"),
        ("哪里变了?", "左侧农田", "左侧 农田。", "右侧农田"),
        ("อะไร", "ป่า", "ป่า", "ป้า"),
    ],
)
def test_an_answer_is_judged_by_its_first_claim(question, reference, right, wrong):
    check = check_for(Question("q", question, reference))
    assert check.passes(reference)
    assert check.passes(right)
    assert not check.passes(wrong)
    assert not check.passes("")


@pytest.mark.parametrize(
    ("question", "reference", "right", "wrong"),
    [
        ("Did anything change?", "No changes are visible.", "There is none.", "Maybe."),
        ("Where?", "In the upper part of the right side.", "Top right.", "Top."),
        ("Where is it?", "It lies in the north-western corner.", "Top left.", "Top, or top left."),
        ("Where is it?", "In the middle of the scene.", "The central area.", "Middle left."),
        ("Where is it?", "Nothing has changed.", "There is no flooding.", "In the centre."),
        ("How much changed?", "A moderate part of it.", "About 15%.", "A small part."),
        ("How many regions?", "It forms two main regions.", "2", "Three, or two."),
        ("How many regions?", "It forms several main regions.", "Five.", "Three."),
        ("Which side has more?", "The left half has more.", "West.", "The right, not the left."),
    ],
)
def test_a_sentence_is_closed_only_if_rules_wrote_it(question, reference, right, wrong):
    check = check_for(Question("q", question, reference, origin="rule"))
    assert (check.passes(right), check.passes(wrong)) == (True, False)
    assert len(reference.split()) <= 3 or check_for(Question("q", question, reference)) is None


@pytest.mark.parametrize(
    ("question", "reference"),
    [
        ("How many buildings were added?", "Twelve buildings were added along one road."),
        ("Where is it?", "Not in the upper left, but along the bottom."),
        ("Is the field still empty?", "No buildings were added to it."),
        ("Did the homes or the road change more?", "Neither changed in any real way."),
        ("Is it built on?", "Yes and no, since only a slab was laid."),
        ("How much changed?", "Most of the scene is unchanged; only a tiny patch differs."),
        ("How much changed?", "The change is not large, only a corner."),
        ("How much changed?", "A large warehouse was built, covering about 3% of the image."),
        ("Where is it?", "There is no change on the left; it is all on the right."),
        ("How many buildings?", "One of the fields now has five buildings."),
        ("发生了什么?", "河流两岸的农田被洪水淹没了。"),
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
        ("Not in the upper left, but in the lower right.", "bottom right"),
        ("It isn't in the north; look south.", "bottom"),
        ("The top is unchanged while the bottom left flooded.", "bottom left"),
        ("There is no change on the left; it is all on the right.", "right"),
        ("Rather than the top, the centre.", "centre"),
        ("The right half not the left.", "right"),
        ("Everywhere except the left.", None),
        ("Everywhere but the centre.", None),
        ("Is the upper left unchanged? A) Yes B) No", "top left"),
        ("The upper left stayed dry, and the south-east is under water.", "bottom right"),
        ("Right in the middle of the image.", "centre"),
        ("Nothing has changed, and the field on the left is as it was.", "none"),
        ("Houses rose in the lower left, with no change elsewhere.", "bottom left"),
    ],
)
def test_places(text, place):
    assert read_place(text) == place


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("A very small patch.", "tiny"),
        ("Roughly 1.5 percent.", "tiny"),
        ("Forty-five per cent.", "large"),
        ("A large warehouse was built, covering 3%.", "small"),
        ("Not a large part, only a small one.", "small"),
        ("Most of the scene is unchanged; only a tiny patch differs.", "tiny"),
        ("95% is unchanged, and 5% is new.", "small"),
        ("No more than 5%.", "small"),
        ("It is wet.", None),
    ],
)
def test_amounts(text, amount):
    assert read_amount(text) == amount


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("Twelve buildings were added along one road.", "12"),
        ("Twenty-three.", "23"),
        ("A dozen.", "12"),
        ("Two hundred and five houses.", "205"),
        ("1,200", "1200"),
        ("Not two, but three.", "3"),
        ("One of the fields now has five barns.", "5"),
        ("The two images differ by a single house.", "1"),
        ("Zero.", "none"),
        ("None were added, and the three old ones remain.", "none"),
        ("Someone built there.", None),
    ],
)
def test_counts(text, count):
    assert read_count(text) == count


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
