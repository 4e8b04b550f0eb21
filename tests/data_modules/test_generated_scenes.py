"""The generated scenes' statistics, pixels and text, checked against their masks."""

import re
from collections import Counter

import cv2
import numpy as np
import pytest

from changewise.data_modules.generated.plan import Cover, Kind
from changewise.data_modules.generated.scene import make_scene
from changewise.language.augmentation.directions import SYMMETRIES, rewrite
from changewise.language.claims import check_for, read_amount, read_place
from changewise.records import Question

SIZE = 96  # Halves and thirds are whole pixels, so the oracles below can simply count.
GRID = [
    ["top left", "top", "top right"],
    ["left", "centre", "right"],
    ["bottom left", "bottom", "bottom right"],
]
MENTIONS = {
    Kind.BUILT: "new (buildings|houses)",
    Kind.DEMOLISHED: "demolished|torn down",
    Kind.PAVED: "paving|paved lot",
    Kind.CLEARED: "cleared|cut down",
    Kind.PLANTED: "new (trees|woodland)",
    Kind.FLOODED: "expanded|spread|flooded",
    Kind.DRAINED: "receded|disappeared",
    None: "no change",
}


@pytest.fixture(scope="module")
def scenes():
    return [make_scene(0, "train", index, SIZE) for index in range(1000)]


def asked(scenes, kind):
    """Each question of a type, with its scene and the claim that its answer makes."""
    for scene in scenes:
        for entry in scene.questions:
            if entry["type"] == kind:
                check = check_for(Question("id", entry["question"], entry["answer"], kind, "rule"))
                yield scene, entry["question"], check and check.expected


def pixels_by_place(mask):
    counts = mask.reshape(3, SIZE // 3, 3, SIZE // 3).sum(axis=(1, 3))
    return {GRID[row][column]: counts[row, column] for row, column in np.ndindex(3, 3)}


def busiest_places(mask):
    counts = pixels_by_place(mask)
    most = max(counts.values())
    return {place for place in counts if counts[place] == most} if most else {"none"}


def amount(mask):
    bands = {"most": 0.6, "large": 0.3, "moderate": 0.1, "small": 0.02, "tiny": 1e-9, "none": 0}
    return next(name for name, least in bands.items() if mask.mean() >= least)


def mean_words(texts):
    return np.mean([len(text.split()) for text in texts])


def test_change_area_has_the_long_tail_of_jl1(scenes):
    shares = np.array([scene.mask.mean() for scene in scenes])
    assert shares.mean() == pytest.approx(0.097, abs=0.012)
    assert np.median(shares) == pytest.approx(0.029, abs=0.005)
    assert 0.11 < (shares == 0).mean() < 0.16
    assert shares[shares > 0].min() > 0.0035
    assert shares.max() > 0.6


def test_kinds_and_places_are_even(scenes):
    changed = [scene for scene in scenes if scene.plan.kind]
    kinds = Counter(scene.plan.kind for scene in changed)
    places = Counter(place for scene in changed for place in busiest_places(scene.mask))
    for counts, choices in ((kinds, len(Kind)), (places, 9)):
        assert len(counts) == choices
        assert max(counts.values()) < 1.7 * min(counts.values())


def test_a_mask_does_not_give_away_the_kind(scenes):
    changed = [scene for scene in scenes if scene.plan.kind]
    keys = [(scene.plan.shape, amount(scene.mask)) for scene in changed]
    kinds = [scene.plan.kind for scene in changed]
    seen = Counter(zip(keys[::2], kinds[::2], strict=True))
    guesses = [max(Kind, key=lambda kind, key=key: seen[key, kind]) for key in keys[1::2]]
    assert np.mean([a is b for a, b in zip(guesses, kinds[1::2], strict=True)]) < 0.2


def test_the_mask_is_where_the_cover_differs(scenes):
    lasting = set()
    for scene in scenes[:100]:
        before, after = scene.plan.covers(SIZE)
        np.testing.assert_array_equal(scene.mask, before != after)
        lasting.update(np.unique(before[~scene.mask]).tolist())
    assert lasting == set(Cover)


def test_every_change_shows_in_the_pixels(scenes):
    for scene in [scene for scene in scenes if scene.plan.kind][:80]:
        before, after = (image.astype(float) for image in scene.images())
        # Fitting one date to the other on unchanged ground takes out exposure and haze.
        samples = np.dstack([before, np.ones((SIZE, SIZE))])
        fit = np.linalg.lstsq(samples[~scene.mask], after[~scene.mask], rcond=None)[0]
        residual = np.linalg.norm(samples @ fit - after, axis=2)
        assert residual[scene.mask].mean() > 2 * residual[~scene.mask].mean()


def test_unchanged_pairs_still_differ_in_pixels(scenes):
    for scene in [scene for scene in scenes if not scene.mask.any()][:15]:
        before, after = scene.images()
        assert 3 < cv2.absdiff(before, after).mean() < 60


def test_a_larger_size_draws_the_same_scene_finer():
    for index in range(5):
        coarse, fine = (make_scene(0, "test", index, size) for size in (128, 512))
        assert coarse.plan.kind is fine.plan.kind
        assert (coarse.mask == fine.mask[2::4, 2::4]).mean() > 0.97


def test_text_has_the_lengths_of_jl1(scenes):
    captions = [caption for scene in scenes for caption in scene.captions]
    entries = [entry for scene in scenes for entry in scene.questions]
    assert {len(scene.captions) for scene in scenes} == {3, 4}
    assert {len(scene.questions) for scene in scenes} == {4, 5}
    assert mean_words(captions) == pytest.approx(26.2, abs=1.5)
    assert mean_words(entry["question"] for entry in entries) == pytest.approx(11.1, abs=1)
    assert 17 < mean_words(entry["answer"] for entry in entries) < 20
    assert len(set(captions)) > 0.85 * len(captions)


def test_question_types_have_the_mix_of_jl1(scenes):
    counts = Counter(entry["type"] for scene in scenes for entry in scene.questions)
    expected = {"existence": 0.21, "location": 0.18, "description": 0.17, "magnitude": 0.14}
    expected |= {"comparison": 0.1, "temporal": 0.07, "causation": 0.07, "detail": 0.07}
    shares = {name: count / counts.total() for name, count in counts.items()}
    assert shares == pytest.approx(expected, abs=0.02)


def test_captions_state_the_place_and_amount_of_the_mask(scenes):
    for scene in scenes:
        for caption in scene.captions:
            assert read_place(caption) in busiest_places(scene.mask), caption
            assert read_amount(caption) == amount(scene.mask), caption


def test_location_and_magnitude_answers_agree_with_the_mask(scenes):
    for scene, _, claim in asked(scenes, "location"):
        assert {claim} == busiest_places(scene.mask)
    for scene, _, claim in asked(scenes, "magnitude"):
        assert claim == amount(scene.mask)


def test_comparisons_name_the_half_with_more_change(scenes):
    for scene, question, claim in asked(scenes, "comparison"):
        left, right = (half.sum() for half in np.hsplit(scene.mask, 2))
        top, bottom = (half.sum() for half in np.vsplit(scene.mask, 2))
        halves = {"left": left, "right": right, "top": top, "bottom": bottom}
        heavier = max((side for side in halves if side in question), key=halves.get)
        assert claim == (heavier if scene.mask.any() else "none")


def test_existence_answers_are_true_and_balanced(scenes):
    answers = {"place": [], "kind": [], "any": []}
    for scene, question, claim in asked(scenes, "existence"):
        kinds = [kind for kind, words in MENTIONS.items() if re.search(words, question)]
        if place := read_place(question):
            about, truth = "place", pixels_by_place(scene.mask)[place] > 0
        elif kinds:
            about, truth = "kind", kinds == [scene.plan.kind]
        else:
            about, truth = "any", scene.mask.any()
        assert claim == ("yes" if truth else "no"), question
        answers[about].append(truth)
    for truths in answers.values():
        assert np.mean(truths) == pytest.approx(0.5, abs=0.08)


def test_two_thirds_of_descriptions_are_a_label_for_the_kind(scenes):
    claims = [(scene.plan.kind, claim) for scene, _, claim in asked(scenes, "description")]
    labelled = [(kind, claim) for kind, claim in claims if claim]
    assert len(labelled) / len(claims) == pytest.approx(2 / 3, abs=0.06)
    assert len(set(labelled)) == len({claim for _, claim in labelled}) == len(Kind) + 1
    assert all(re.search(MENTIONS[kind], claim) for kind, claim in labelled)


def test_all_text_can_be_rewritten_for_flips_and_turns(scenes):
    for scene in scenes[:100]:
        texts = [*scene.captions, *(text for entry in scene.questions for text in entry.values())]
        for text in texts:
            assert all(rewrite(text, symmetry) for symmetry in SYMMETRIES), text
