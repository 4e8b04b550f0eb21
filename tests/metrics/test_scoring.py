import math
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from scipy import stats

from changewise.errors import ChangewiseError
from changewise.language.facts import mask_facts
from changewise.metrics.masks import class_confusion
from changewise.metrics.results import Result, Results, Said, label_ids, read_results, write_results
from changewise.metrics.scoring import ScoreOptions, compare, score
from changewise.metrics.text import text_scores
from changewise.records import IGNORE, Legend, Question


def scored(items, legend=None, resamples=0):
    return score(Results(items, legend), ScoreOptions(resamples=resamples))


def masked(key, tn, fp, fn, tp, **more):
    return Result(key, more.pop("scene", key), confusion=np.array([[tn, fp], [fn, tp]]), **more)


def test_the_three_protocols_of_a_worked_example():
    metrics = scored([masked("found", 70, 0, 0, 30), masked("missed", 90, 0, 10, 0)]).metrics
    chance = (160 * 170 + 40 * 30) / 200**2
    expected = {
        "mask/f1": 85.714, "mask/iou": 75, "mask/mf1": 91.342, "mask/accuracy": 95,
        "mask/kappa": 100 * (0.95 - chance) / (1 - chance), "mask/per_image_miou": (100 + 45) / 2,
        "mask/area/large/iou": 100, "mask/area/moderate/iou": 0, "mask/area/moderate/count": 1,
    }  # fmt: skip
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=0.001)


def test_per_image_means_are_of_whole_images_and_reward_a_clean_unchanged_one():
    tiles = [masked("a@0", 70, 0, 0, 30, pair="a"), masked("a@1", 90, 0, 10, 0, pair="a")]
    assert scored(tiles).metrics["mask/per_image_miou"] == pytest.approx(84.559, abs=0.001)
    assert scored([masked("a", 100, 0, 0, 0)]).metrics["mask/per_image_miou"] == 100
    assert scored([masked("a", 99, 1, 0, 0)]).metrics["mask/per_image_miou"] == 49.5


def test_sek_and_fscd_of_a_worked_example():
    # Without its corner the matrix has 50 pixels, 31 on the diagonal, rows 5, 25, 20 and columns
    # 8, 23, 19. So kappa is (0.62 - 0.398) / 0.602, and 37 of the 50 are changed on both sides.
    item = masked("a", 50, 5, 8, 37, class_confusion=np.array([[50, 2, 3], [4, 18, 3], [4, 3, 13]]))
    metrics = scored([item], Legend(("same", "water", "roof"), per_date=True)).metrics
    assert metrics["mask/sek"] == pytest.approx(100 * math.exp(0.74 - 1) * 0.222 / 0.602)
    precision, recall = 31 / 42, 31 / 45
    assert metrics["mask/fscd"] == pytest.approx(200 * precision * recall / (precision + recall))
    assert metrics["mask/class/water/iou"] == pytest.approx(100 * 18 / 30)


def test_a_class_that_never_occurs_is_left_out_of_the_mean():
    truth, predicted = np.array([0, 0, 1, 1, 2, IGNORE]), np.array([0, 1, 1, 1, 0, 2])
    item = masked("a", 1, 1, 1, 2, class_confusion=class_confusion(predicted, truth, 4))
    metrics = scored([item], Legend(tuple("abcd"), per_date=False)).metrics
    found = [metrics[f"mask/class/{name}/iou"] for name in "abcd"]
    assert found == pytest.approx([100 / 3, 200 / 3, 0, None])
    assert metrics["mask/class_miou"] == pytest.approx(100 / 3)
    assert "mask/sek" not in metrics


def test_answers_by_kind_and_form():
    asked = [
        ("Any?", "yes", "exists", "Yes, a road."),
        ("More?", "no", "exists", "yes"),
        ("Less?", "no", "exists", "no"),
        ("Which? A) road B) lake", "B", "what", "A) road"),
        ("Why?", "A new estate was laid out here.", "why", "A new estate was laid out here."),
    ]
    questions = [Question(str(i), *row[:3]) for i, row in enumerate(asked)]
    item = Result("a", "a", questions=questions, said=Said(None, [row[3] for row in asked]))
    metrics = scored([item]).metrics
    expected = {
        "qa/accuracy": 50, "qa/average_accuracy": 100 / 3, "qa/checkable": 80,
        "qa/form/yes_no/accuracy": 200 / 3, "qa/form/choice/accuracy": 0,
        "qa/form/open/accuracy": None, "qa/form/open/rouge_l": 100, "qa/kind/exists/count": 3,
        "qa/combined": (2 * 100 + 100) / 5,
    }  # fmt: skip
    assert {key: metrics[key] for key in expected} == pytest.approx(expected)


def test_open_answers_have_controls_and_a_say_in_the_choice_of_weights():
    references = ["twelve sheds stand along one road", "a pond was dug near it"]
    items = [
        Result(
            text,
            text,
            questions=[Question("a", "Is it?", "yes"), Question("b", "How many?", text)],
            said=Said(None, ["yes", " ".join(text.split()[:3] + ["x"] * 3)]),
            controls={"majority": Said(None, ["no", "z"]), "shuffled": Said(None, ["no", text])},
        )
        for text in references
    ]
    scoring = scored(items)
    expected = {
        "qa/accuracy": 100, "qa/combined": 75, "qa/combined_shuffled": 50,
        "qa/form/open/rouge_l": 50, "qa/form/open/rouge_l_majority": 0,
        "qa/form/open/cider_d_majority": 0, "qa/form/open/cider_d_shuffled": 1000,
    }  # fmt: skip
    assert {key: scoring.metrics[key] for key in expected} == pytest.approx(expected)
    assert [note.partition(" do not show")[0] for note in scoring.notes] == ["The open answers"]
    for kept in (0, 1):
        alike = [
            Result(r.id, r.id, questions=[r.questions[kept]], said=Said(None, ["x"])) for r in items
        ]
        assert "qa/combined" not in scored(alike).metrics


def corner(side, flip=False):
    mask = np.zeros((30, 30), bool)
    mask[:side, :side] = True
    return mask_facts(mask[::-1, ::-1] if flip else mask)


def test_claims_are_held_against_both_masks_and_captions_split_by_change():
    road, same = "A small road in the top left.", "There is no change."
    where = [Question("q", "Where?", "In the bottom right.", "location", "rule")]
    far = "A small road appears in the bottom right."
    items = [
        Result("a", "a", references=[far], said=Said(road, ["Top left."]), questions=where),
        Result("b", "b", references=[same], said=Said(same), identical_caption=road),
        Result("c", "c", references=[road], said=Said(same), identical_caption=same),
    ]
    true = [corner(8, flip=True), corner(0), corner(8)]
    for item, truth, own in zip(items, true, [corner(8), corner(0), corner(0)], strict=True):
        item.true_facts, item.own_facts = truth, own
    metrics = scored(items).metrics
    changed = text_scores([road, same], [item.references for item in items[::2]])
    expected = {
        "caption/true_mask/whether": 200 / 3, "caption/true_mask/where": 100 / 3,
        "caption/true_mask/how_much": 200 / 3, "caption/true_mask/both": 100 / 3,
        "caption/own_mask/both": 100, "qa/own_mask/where": 100, "qa/true_mask/where": 0,
        "caption/unchanged/bleu4": 100, "caption/identical/false_alarms": 50,
        "caption/distinct": 200 / 3, "caption/words": 5,
        "caption/changed/bleu1": changed["bleu1"],
    }  # fmt: skip
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=1e-4)


def test_free_text_is_not_held_to_the_mask_s_place_and_amount():
    asked = [Question("q", "Where is the pool?", "It lies behind the house.", "location")]
    item = Result("a", "a", references=["a road appears"], questions=asked)
    item.said, item.true_facts, item.own_facts = Said("a road", ["Left."]), corner(8), corner(8)
    held = {key for key in scored([item]).metrics if "_mask/" in key}
    assert held == {"caption/true_mask/whether", "caption/own_mask/whether"}


def test_a_looping_caption_is_repetitive_and_one_pair_has_no_cider():
    scoring = scored([Result("a", "a", references=["a road"], said=Said("a road " * 4))])
    assert scoring.metrics["caption/repetition"] == pytest.approx(100 * 4 / 6)
    assert scoring.metrics["caption/cider_d"] is None
    assert "single pair" in " ".join(scoring.notes)


def random_items(count=40, seed=0):
    rng, words = Random(seed), ["a", "road", "house", "is", "built", "gone", "no", "change"]
    return [
        masked(
            f"p{i}",
            *(rng.randrange(1, 500) for _ in range(4)),
            references=[" ".join(rng.choices(words, k=6)) for _ in range(2)],
            questions=[Question(f"q{i}", "Is it?", rng.choice(["yes", "no"]))],
            said=Said(" ".join(rng.choices(words, k=5)), ["yes"]),
            controls={"shuffled": Said("a road", ["no"])},
            true_facts=corner(rng.randrange(20)),
        )
        for i in range(count)
    ]


def test_no_score_or_interval_depends_on_order_or_on_being_saved(tmp_path):
    items = random_items()
    write_results(tmp_path / "predictions.jsonl", Results(Random(1).sample(items, len(items))))
    assert scored(read_results(tmp_path).items, resamples=100) == scored(items, resamples=100)


def test_label_ids_follow_the_truth_of_each_task_and_nothing_else():
    first, *rest = random_items(3)
    known = label_ids(Results([first, *rest]))

    def changed(*items):
        found = label_ids(Results([*rest, *items]))
        return {task for task in known if found[task] != known[task]}

    other_model = replace(first, id="x", said=Said("a", ["b"]), confusion=first.confusion[:, ::-1])
    tiles = (
        replace(first, pair="p", confusion=first.confusion - 1),
        Result("t", "s", "p", np.ones((2, 2), int)),
    )
    assert changed(other_model) == changed(*tiles) == set()
    assert changed(replace(first, confusion=first.confusion + 1)) == {"mask"}
    assert changed(replace(first, references=["a flood"])) == {"caption"}
    assert changed(replace(first, questions=[Question("q", "Is it?", "maybe")])) == {"qa"}


def test_intervals_equal_scipy_s_bootstrap():
    items = random_items()
    found, errors = np.array(
        [(r.confusion[1, 1], r.confusion[0, 1] + r.confusion[1, 0]) for r in items]
    ).T
    expected = stats.bootstrap(
        (found, errors),
        lambda found, errors, axis: 100 * found.sum(axis) / (found + errors).sum(axis),
        paired=True,
        method="percentile",
        random_state=0,
    ).confidence_interval
    assert scored(items, resamples=5000).intervals["mask/iou"] == pytest.approx(expected, abs=0.4)


def test_more_tiles_of_the_same_scenes_add_no_certainty():
    items = random_items(10)
    tiled = [replace(item, id=f"{item.id}@{i}") for item in items for i in range(9)]
    one, many = (scored(found, resamples=200).intervals["mask/iou"] for found in (items, tiled))
    assert one == pytest.approx(many)
    few = scored(items[:4], resamples=200)
    assert not few.intervals
    assert "no intervals" in " ".join(few.notes)


def test_a_paired_comparison_sees_a_gain_that_separate_intervals_hide():
    worse = random_items()
    better = [
        replace(item, confusion=item.confusion + np.array([[1, -1], [-1, 1]])) for item in worse
    ]
    differences = compare(Results(better), Results(worse), 500)
    gain = differences["mask/iou"]
    assert 0 < gain.low < gain.difference < gain.high < 1
    assert scored(worse, resamples=500).intervals["mask/iou"][1] > gain.one
    assert differences["qa/accuracy"][2:] == (0, 0, 0)
    with pytest.raises(ChangewiseError, match="different pairs"):
        compare(Results(better[1:]), Results(worse), 10)
    with pytest.raises(ChangewiseError, match="different labels"):
        compare(Results(random_items(seed=1)), Results(worse), 10)
