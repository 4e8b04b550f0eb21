import json
import re
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from changewise.language.augmentation.directions import SYMMETRIES, Symmetry, by_compass, rewrite
from changewise.language.claims import read_place
from changewise.language.facts import PLACES, mask_facts
from changewise.language.generation.phrases import place_phrase

MIRROR, UPSIDE_DOWN = Symmetry(True, 0), Symmetry(True, 2)
QUARTER, HALF = Symmetry(False, 1), Symmetry(False, 2)
GRID = np.arange(9).reshape(3, 3)


def move(image, symmetry):
    return np.rot90(np.fliplr(image) if symmetry.flip else image, symmetry.turns)


def marker(place):
    return np.kron(np.equal(GRID, PLACES.index(place)), np.ones((4, 4), bool))


def composed(first, second):
    target = move(move(GRID, first), second)
    return next(each for each in SYMMETRIES if np.array_equal(move(GRID, each), target))


def inverse(symmetry):
    return next(each for each in SYMMETRIES if composed(symmetry, each) == SYMMETRIES[0])


def wordings(place):
    return sorted({place_phrase(place, Random(seed)) for seed in range(60)})


RULE_PHRASES = [phrase for place in PLACES for phrase in wordings(place)]
OTHER_PHRASES = [
    *("left half", "right half", "top half", "bottom half", "top-right corner", "left-top"),
    *("northeastern part", "south", "west side", "lower part", "upper-left", "centre-right"),
    *("top center", "upper middle", "right-hand side", "north-central area", "Southwest"),
]
symmetries = st.sampled_from(SYMMETRIES)


def test_there_are_eight_symmetries_with_the_identity_first():
    assert len({move(GRID, symmetry).tobytes() for symmetry in SYMMETRIES}) == len(SYMMETRIES) == 8
    assert np.array_equal(move(GRID, SYMMETRIES[0]), GRID)


@pytest.mark.parametrize("symmetry", SYMMETRIES, ids=str)
@pytest.mark.parametrize(
    "frame", ["Water rose in the {}.", "In the {} of the scene, it did.", "The {} flooded, mostly."]
)
def test_a_place_follows_a_marker_that_numpy_moves(symmetry, frame):
    for phrase in RULE_PHRASES + OTHER_PHRASES:
        text = frame.format(phrase)
        expected = mask_facts(move(marker(read_place(text)), symmetry)).place
        assert read_place(rewrite(text, symmetry)) == expected, text


@pytest.mark.parametrize("symmetry", SYMMETRIES, ids=str)
@pytest.mark.parametrize("sides", [("left", "right"), ("top", "bottom")])
def test_both_sides_of_a_comparison_and_its_answers_move(symmetry, sides):
    moved = [mask_facts(move(marker(side), symmetry)).place for side in sides]
    for frame in (
        "Is there more on the {} or the {}?",
        "Which half changed more, the {} or the {}?",
        "Did the {} half change more than the {} half?",
        "The {} half has more new water than the {}.",
        "A road runs from {} to {}.",
        "{} or {}?",
    ):
        assert rewrite(frame.format(*sides), symmetry) == frame.format(*moved)
    assert rewrite(f"{sides[0].title()}.", symmetry) == f"{moved[0].title()}."


@pytest.mark.parametrize(
    ("text", "symmetry", "expected"),
    [
        ("Upper left.", QUARTER, "Lower left."),
        ("the Top-Right Corner", QUARTER, "the Top-Left Corner"),
        ("TOP LEFT", HALF, "BOTTOM RIGHT"),
        ("top_left", MIRROR, "top_right"),
        ("in the left-top", MIRROR, "in the top-right"),
        ("the northeastern fields", UPSIDE_DOWN, "the southeastern fields"),
        ("a NE-SW road in the NE", QUARTER, "an NW-SE road in the NW"),
        ("A north-south road", QUARTER, "An east-west road"),
        ("an east-west road", QUARTER, "a north-south road"),
        ("a north-south road", HALF, "a north-south road"),
        ("north-northeast of the lake", QUARTER, "west-northwest of the lake"),
        ("a top-to-bottom strip", QUARTER, "a left-to-right strip"),
        ("the middle left", QUARTER, "the bottom centre"),
        ("the top centre", QUARTER, "the middle left"),
        ("the upper central area", QUARTER, "the left central area"),
        ("the left central area", QUARTER, "the lower central area"),
        ("the leftmost house", QUARTER, "the bottommost house"),
        ("the northernmost house", QUARTER, "the westernmost house"),
        ("It grew northward and leftwards.", QUARTER, "It grew westward and downwards."),
        ("the right-hand side", MIRROR, "the left-hand side"),
        ("the right-hand side", QUARTER, "the upper side"),
        ("a horizontal dirt road", QUARTER, "a vertical dirt road"),
        ("It runs vertically.", QUARTER, "It runs horizontally."),
        ("to the left of the road", MIRROR, "to the right of the road"),
        ("on the right next to the road", MIRROR, "on the left next to the road"),
        ("The left half was left bare.", MIRROR, "The right half was left bare."),
        ("the upper left and right corners", HALF, "the lower right and left corners"),
        ("A) Top left B) Bottom C) Right", HALF, "A) Bottom right B) Top C) Left"),
    ],
)
def test_wording_is_kept(text, symmetry, expected):
    assert rewrite(text, symmetry) == expected


@pytest.mark.parametrize(
    "text",
    [
        "The field was left bare.",
        "A house stands right next to the road.",
        "Panels lie on top of the roof.",
        "Housing has a lower density.",
        "The upper floors are gone.",
        "Two roads meet at a right angle.",
        "A row of houses shows up and trees are cut down.",
        "A diagonal road is under construction in the middle.",
        "At least one rooftop is brighter.",
    ],
)
def test_words_that_are_surely_not_directions_stay(text):
    assert {rewrite(text, symmetry) for symmetry in SYMMETRIES} == {text}


@pytest.mark.parametrize(
    "text",
    [
        "A town in North Korea grew.",
        "a town in south korea",
        "A city in the Middle East.",
        "The left bank eroded.",
        "The flood left parts of the town bare.",
        "The flood left central streets muddy.",
        "Few trees are left.",
        "The upper and lower floors are gone.",
        "A mast stands at the top of the hill.",
        "The lower part of the valley flooded.",
        "The left image is darker.",
        "It is the right size.",
        "A roof with panels on top.",
        "The city shows vertical growth.",
        "A path vertical to the road.",
        "Two vertical roads are built.",
        "Lower.",
    ],
)
def test_doubtful_words_are_never_altered(text):
    assert {rewrite(text, symmetry) for symmetry in SYMMETRIES} == {text, None}


@pytest.mark.parametrize(
    ("text", "true_under"),
    [
        ("A house appears above the road.", [MIRROR]),
        ("The first row is gone.", [MIRROR]),
        ("The second column is gone.", [UPSIDE_DOWN]),
        ("It bends clockwise.", [QUARTER, HALF, Symmetry(False, 3)]),
        ("It follows the main diagonal.", [HALF, Symmetry(True, 1), Symmetry(True, 3)]),
        ("The road turns left.", []),
        ("A pond at (12, 200).", []),
        ("A pond at two o'clock.", []),
    ],
)
def test_fixed_wordings_pass_only_where_they_stay_true(text, true_under):
    for symmetry in SYMMETRIES[1:]:
        assert rewrite(text, symmetry) == (text if symmetry in true_under else None), symmetry


@pytest.mark.parametrize("text", ["to the left of the road", "the upper left and right corners"])
def test_wordings_tied_to_an_axis_refuse_a_quarter_turn(text):
    assert rewrite(text, QUARTER) is None


@given(st.lists(st.sampled_from(RULE_PHRASES), min_size=2, max_size=2), symmetries, symmetries)
def test_two_rewrites_equal_the_rewrite_of_the_composition(phrases, first, second):
    text = "Water rose in the {} and the {} of the scene.".format(*phrases)
    assert rewrite(rewrite(text, first), second) == rewrite(text, composed(first, second))
    assert rewrite(rewrite(text, first), inverse(first)) == text


@given(st.lists(st.sampled_from([*OTHER_PHRASES, "the", "a", "mid", "-", "É", "NE"])), symmetries)
def test_any_jumble_gives_text_or_a_refusal(words, symmetry):
    assert isinstance(rewrite(" ".join(words), symmetry), str | None)


@pytest.mark.real_data
def test_levir_captions_follow_the_marker_and_few_are_refused(real_data):
    pairs = json.loads((real_data / "levir-cc" / "LevirCCcaptions.json").read_text())["images"]
    captions = {each["raw"] for pair in pairs[::3] for each in pair["sentences"]}
    # The claim reader, the oracle here, misreads these wordings before or after a move.
    misread = re.compile(
        "higher|right.angle|on top of|(top|bottom|upper|lower|left|right) (next|beside|by|along)"
    )
    placed = [
        text
        for text in sorted(captions)
        if re.search(r"\b(top|bottom|left|right)\b", text) and not misread.search(text)
    ]
    for symmetry in SYMMETRIES[1:]:
        moved = {place: mask_facts(move(marker(place), symmetry)).place for place in PLACES}
        rewritten = {text: new for text in placed if (new := rewrite(text, symmetry))}
        assert len(rewritten) > 0.95 * len(placed)
        for text, new in rewritten.items():
            assert read_place(new) == moved.get(read_place(text), read_place(text)), (text, new)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Top left: an upper part is new.", "North-west: a north part is new."),
        (
            "Houses on the right-hand side, at the bottom centre.",
            "Houses on the east side, at the south.",
        ),
        ("A road to the left of the lake.", "A road to the west of the lake."),
        ("The flood left upper floors dry, right next to the north-east gate.", None),
        ("It is left bare in the middle, on top of a lower density.", None),
        ("The upper left and right corners.", None),
    ],
)
def test_a_picture_s_directions_become_the_compass_s(text, expected):
    assert by_compass(text) == (expected or text)


@pytest.mark.parametrize("place", PLACES)
def test_the_compass_names_the_same_place(place):
    for seed in range(20):
        text = by_compass(f"It is in the {place_phrase(place, Random(seed))}.")
        assert read_place(text) == place
        assert not re.search("top|bottom|upper|lower|left|right", text)
