"""Questions that are measured on the mask, and questions that are declined."""

import json
import re
from functools import cache

import numpy as np
import pytest
import rasterio
import shapely
from rasterio.warp import transform

import changewise
from changewise.language.asking.measures import measure_asked
from changewise.language.asking.scope import PLAIN, Gate, Scope
from changewise.models.base import Outputs


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("How many square kilometres were flooded?", ("size", None, True)),
        ("What percentage of the tile is under water?", ("size", None, True)),
        ("Total flooded area?", ("size", None, True)),
        ("How many hectares changed in the left half?", ("size", "left", True)),
        ("How many separate patches of floodwater are there?", ("regions", None, True)),
        ("Count the main changed regions in the north-east.", ("main regions", "top right", True)),
        ("How many percent of the land is flooded?", ("size", None, True)),
        ("For my thesis I need the number of flooded regions.", ("regions", None, True)),
        ("How many houses were flooded?", None),
        ("How much of the forest was lost?", None),
        ("Which half has the larger flooded area?", None),
        ("Where is the largest area of flooding?", None),
        ("How much is flooded right now?", ("size", None, True)),
        ("How much of the top centre is flooded?", ("size", "top", False)),
        ("How many square kilometres?", ("size", None, True)),
        ("How many square kilometres is the scene?", None),
        ("Is the area flooded?", None),
        ("How much land is not flooded?", None),
        ("How much water was there before the flood?", None),
        ("What is the size of the image?", None),
        ("What changed in the upper portion?", None),
        ("Can you tell me if a portion of the land is flooded?", None),
        ("How large is the main flooded region?", None),
        ("How many regions are over 1 km2?", None),
        ("I care about cropland. How much was flooded?", None),
        ("How much is flooded on the left and right?", None),
    ],
)
def test_only_the_change_s_own_size_and_count_are_measured(question, expected):
    assert measure_asked(question, "flooding") == expected


@cache
def told_by_pixel(folder):
    """A model with text heads, whose mask is where the first band grew."""
    model = changewise.load(folder, "cpu", "fp32")
    encode = model.network.encode

    def by_pixel(before, after, for_text):
        return Outputs(20 * ((after - before)[:, 0] - 0.2)), encode(before, after, for_text)[1]

    model.network.encode = by_pixel
    return model


@pytest.fixture
def flood(folder, painted):
    """A scene of 120 x 90 px at 10 m, larger than a tile, with regions of 900, 200 and 4 px."""
    mask = np.zeros((90, 120), bool)
    mask[:30, :30] = mask[70:80, 90:110] = mask[40:42, 100:102] = True
    return told_by_pixel(folder).predict(*painted(mask))


def test_areas_shares_and_counts_agree_with_the_mask(flood):
    assert flood.ask("How many square kilometres changed?") == (
        "0.11 km² of 1.08 km² changed, which is 10.2%."
    )
    assert flood.ask("How many changed regions are there?").startswith("3 regions")
    assert flood.ask("How many main regions changed?").startswith("2 main regions")
    assert flood.ask("How many regions changed in the right half?").startswith("2 regions")
    assert flood.ask("What share of the top left changed?").endswith("which is 75%.")
    assert flood.ask("How much changed in the bottom left?").startswith("None")
    assert flood.ask("How big is it?", region=2).startswith("Region 2 has 20,016 m²")
    flood.ask(["What was built?", "How much has changed?"])
    *_, corner, _, written, whole = flood.to_dict()["answers"]
    assert corner["window"] == {"top": 60, "left": 0, "height": 30, "width": 40}
    assert (written["measured"], written["window"]["width"]) == (False, 32)
    assert (whole["measured"], whole["window"]["width"]) == (True, 120)


def test_places_on_a_map_are_directions_and_coordinates(flood):
    (east,), (north,) = transform("EPSG:32633", "EPSG:4326", [500_155], [4_999_855])
    assert flood.ask("Where did the change happen?") == (
        "The north-west has the most: 81.5% of the 0.11 km² that changed. The largest region has "
        f"90,072 m², and is in the north-west, at {north:.5f}° N, {east:.5f}° E."
    )
    assert flood.ask("Where is it?", region=2).startswith("Region 2 is in the south-east, at 45.")
    flood.ask(["How much changed in the east?", "Where is the road?", "Where is the water?"])
    *_, half, road, water = flood.to_dict()["answers"]
    assert half["about"] == "the east half of the whole pair"
    assert not road["measured"]
    assert not water["measured"]
    assert re.fullmatch(
        r"the 0.102 km² around 45.\d+° N, 15.\d+° E, in the north-west", road["about"]
    )
    assert not re.search(r"\b(rows|columns) \d", f"{flood} {flood.to_dict()}")


@pytest.mark.parametrize("turn", [(10, 0, 0, 10), (0, -10, -10, 0), (-7.071, 7.071, 7.071, 7.071)])
def test_a_named_half_is_the_compass_s_on_a_turned_grid(folder, painted, turn):
    grid = rasterio.Affine(*turn[:2], 500_000, *turn[2:], 5e6)
    northing = np.reshape(
        rasterio.transform.xy(grid, *np.indices((40, 40)).reshape(2, -1))[1], (40, 40)
    )
    mask = northing > np.median(northing) + 100
    result = told_by_pixel(folder).predict(*painted(mask, transform=grid))
    whole, north, south = result.ask(
        ["How much changed?", "How much changed in the north?", "How much changed in the south?"]
    )
    assert north.split(" of ")[0] == whole.split(" of ")[0] == result.summary.split(" of ")[0]
    assert south.startswith("None")


def test_answers_are_about_the_area_of_interest(folder, painted, geojson):
    mask = np.zeros((90, 120), bool)
    mask[:30, :30] = mask[50:60, 60:70] = mask[80, 110] = True
    aoi = geojson("aoi.geojson", shapely.box(600, 500, 1200, 900))
    result = told_by_pixel(folder).predict(*painted(mask), aoi=aoi, min_area=200)
    assert result.summary.startswith("10,008 m² of 0.24 km² changed (4.17%), in 1 region.")
    assert result.ask("How much changed?") == "10,008 m² of 0.24 km² changed, which is 4.17%."
    assert result.ask("How much changed in the west?").startswith("10,008 m² of 0.12 km²")
    assert result.ask("Where is the change?").startswith("The north-west has the most: 100%")
    assert result.ask("What share of the area of interest changed?") == result.answers[0]
    assert result.ask("Is there any change in my AOI?") == f"Yes. {result.answers[0]}"
    assert result.to_dict()["answers"][0]["about"] == "the area of interest"


def test_shares_to_pass_and_the_largest_region_agree_with_the_mask(flood):
    """The change is 10.2% of the scene, and 75% of its north-west."""
    where = flood.ask("Where is the change?")
    for question, start in {
        "Has more than half of the scene changed?": "No. 0.11 km² of 1.08 km²",
        "Did over 10% of the land change?": "Yes. 0.11 km²",
        "Has over 10.5 percent of the land changed?": "No. 0.11 km²",
        "Has less than a quarter of the image changed?": "Yes. 0.11 km²",
        "Has most of the north-west changed?": "Yes. 90,072 m²",
        "Has most of the south-west changed?": "No. 0 m²",
        "How big is the largest changed area?": "Region 1 has 90,072 m²",
        "What is the size of the biggest region?": "Region 1 has 90,072 m²",
        "Which part changed most?": where,
        "Which part of the scene has the most change?": where,
        "What are the coordinates of the largest region?": where,
    }.items():
        assert flood.ask(question).startswith(start), question
    others = [
        "Has more than half of the forest changed?",
        "Is most of the change in the north?",
        "Is over half of the changed area in the north-west?",
        "How big is the largest house?",
        "How big is the largest change in the south?",
        "Which part has the most houses?",
    ]
    flood.ask(others)
    assert not any(x["measured"] for x in flood.to_dict()["answers"][-len(others) :])


def test_whether_there_is_change_agrees_with_the_mask(flood):
    assert flood.ask("Is there any change?").startswith("Yes. 0.11 km²")
    assert flood.ask("Has anything changed in the right half?").startswith("Yes. 20,4")
    assert flood.ask("Was there a change in the bottom left?").startswith("No. No change")
    assert flood.ask("Is there any change between the two images?").startswith("Yes. 0.11")
    flood.ask(["Is there a large change?", "Is there a road?"])
    flood.ask(["Is there any change in the forest?", "Is there any change in the corner?"])
    assert [x["measured"] for x in flood.to_dict()["answers"]] == [True] * 4 + [False] * 4


def on_axes(texts):
    """Each word has an axis or a place between two, and a sentence is the sum of its words."""
    flood, where, fire, pond, unheard, plain, other = np.eye(7)
    vectors = {
        "flood": flood,
        "deluge": 0.9 * flood + 0.2 * unheard,
        "where": where,
        "fire": fire,
        "wildfire": 0.9 * fire + 0.4 * unheard,
        "pond": 0.5 * flood + 0.75**0.5 * pond,
        "zebra": unheard,
        "lol": 0.1 * unheard,
    }

    def vector(word):
        return vectors.get(word, 0.01 * (plain if word in PLAIN else other))

    sums = np.array([sum(map(vector, re.findall("[a-z]+", text))) for text in texts])
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def test_a_question_is_declined_for_another_topic_or_a_weighty_unknown_word():
    own = ["Where is the flood?", "Is there a flood, and where?"]
    gate = Gate(Scope.learn(own, [], own), on_axes)
    assert gate.refusal("Please, where is the deluge?") is None
    assert gate.refusal("My wildfire map is old. Is there a flood?") is None
    assert gate.refusal("Can't you see the flood?") is None
    assert gate.refusal("where is the flood lol") is None
    assert gate.refusal("I have a zebra, so where is the flood?") is None
    assert gate.refusal("Where is the zebra?") is not None
    assert gate.refusal("Where is the flood, and where is the flood deep?") is not None
    refusal = gate.refusal("Was there a wildfire?")
    assert '"wildfire"' in refusal
    assert own[0] in refusal


def test_a_topic_that_was_trained_on_is_not_declined():
    for known, asked in (("fire", "wildfire"), ("wildfire", "fire")):
        own = [f"Where is the {known}?", f"Is there a {known}, and where?"]
        assert Gate(Scope.learn(own, [], own), on_axes).refusal(f"Was there a {asked}?") is None


def test_the_bar_is_lower_where_the_dataset_s_own_questions_keep_bringing_new_words():
    own = ["Where is the flood?", "Is there a flood, and where?", "Is there a pond?"]
    assert Gate(Scope.learn(own, [], []), on_axes).bar == pytest.approx(0.5)


def test_predict_marks_a_declined_question(
    cli, finished_run, noise, geotiff, tmp_path, monkeypatch
):
    """The tiny model's sentence encoder is random, so here no word is near another."""
    monkeypatch.setattr(Gate, "bar", 2)
    monkeypatch.setattr("changewise.language.asking.scope._SHIFT", -1)
    dates = [geotiff(f"{i}.tif", date) for i, date in enumerate(noise(32, 32))]
    asked = ["--ask", "Was there a wildfire?", "--ask", "Where is the change?"]
    command = ["predict", finished_run, *dates, "--out", tmp_path / "out", *asked, "--json"]
    result = json.loads(cli(*command))
    assert [x["declined"] for x in result["answers"]] == [True, False]
    assert "wildfire" in result["answers"][0]["answer"]
    assert not any("question" in note for note in result["notes"])
    assert not json.loads(cli(*command, "--no-decline"))["answers"][0]["declined"]
