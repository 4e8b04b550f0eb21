import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from changewise.data_modules.mixture import load_mixture
from changewise.evaluation.held_out import evaluate
from changewise.evaluation.predict import Predictor
from changewise.metrics.controls import Majority, derangement
from changewise.metrics.results import Results
from changewise.metrics.scoring import ScoreOptions, score
from changewise.models.base import ChangeModel, Outputs
from changewise.models.precision import Hardware
from changewise.models.visual_tokens import VisualPrompt
from changewise.records import TASKS, Caption, Pair, Prediction, Question

CPU = Hardware.choose("cpu", "fp32")
BLIND = "do not show that the model looks at the images"


class Oracle(torch.nn.Module):
    """Knows each pair by its pixels and says its truth, but is only 30% sure of any change."""

    tasks, legend, qa_head = TASKS, None, None
    scores, look = ChangeModel.scores, ChangeModel.look

    def __init__(self, tiles):
        super().__init__()
        self.tiles = {
            (x := tile.read()).before.tobytes() + x.after.tobytes(): tile for tile in tiles
        }

    def seen(self, before, after):
        keys = (
            b"".join(x.permute(1, 2, 0).numpy().tobytes() for x in both)
            for both in zip(before, after, strict=True)
        )
        return [self.tiles.get(key) for key in keys]

    def forward(self, before, after):
        masks = [
            tile.read().mask if tile else np.zeros((32, 32)) for tile in self.seen(before, after)
        ]
        return Outputs(torch.logit(0.105 + 0.2 * torch.tensor(np.array(masks, np.float32))))

    def encode(self, before, after, for_text):
        return self(before, after), None

    def predict(self, before, after, questions, beams, threshold):
        masks = self(before, after).masks(threshold)
        rows = zip(self.seen(before, after), masks, questions or [[]] * len(masks), strict=True)
        return [self.truth(tile, found.mask, asked) for tile, found, asked in rows]

    def truth(self, tile, mask, asked):
        known = {question.text: question.answer for question in tile.questions} if tile else {}
        caption = tile.captions[0].text if tile else "Nothing has changed."
        return Prediction(mask, caption, [known.get(question, "Yes.") for question in asked])


@pytest.fixture(scope="module")
def evaluated(configure, quick):
    config = configure(
        *quick, "data.test=24", "data.eval_batch_size=5", "evaluation.threshold=tune"
    )
    data = load_mixture(config.data, {}, TASKS)
    oracle = Oracle(data.split("all"))
    return evaluate(oracle, data, "test", config.evaluation, CPU, {}, {}), oracle, data


def scores_in_batches(model, data, tiles, size):
    config = data.main.config.model_copy(update={"eval_batch_size": size})
    return score(Results(Predictor(model, config, CPU).run(tiles)), ScoreOptions()).metrics


def test_a_model_that_sees_beats_both_controls(evaluated):
    summary = evaluated[0].summary
    scores = summary["metrics"]
    for name in ("qa/accuracy", "qa/rouge_l", "caption/true_mask/both", "caption/rouge_l"):
        assert scores[name] == pytest.approx(100)
        assert max(scores[f"{name}_majority"], scores[f"{name}_shuffled"]) < 60
    assert scores["mask/identical/marked"] == scores["caption/identical/false_alarms"] == 0
    assert BLIND not in " ".join(summary["notes"])
    assert {item.swapped_caption for item in evaluated[0].results.items} == {"Nothing has changed."}


@pytest.mark.parametrize(("flips", "views"), [("true", 4), ("false", 1)])
def test_every_batch_is_scored_in_all_views_and_probed_in_one(
    evaluated, configure, quick, flips, views
):
    data, calls = evaluated[2], set()

    class Watched(Oracle):
        def predict(self, before, after, *rest):
            calls.add((torch.equal(before, after), self.views))
            return super().predict(before, after, *rest)

    config = configure(*quick, f"data.augment.flips={flips}").evaluation
    evaluate(Watched(data.split("all")), data, "test", config, CPU, {}, {})
    assert calls == {(False, views), (True, 1)}


def test_the_threshold_is_tuned_on_validation_alone(evaluated, configure, quick):
    result, _, data = evaluated
    assert (result.summary["threshold"], result.summary["metrics"]["mask/iou"]) == (0.3, 100)
    knows_test_only = Oracle(data.split("test"))
    config = configure(*quick, "evaluation.threshold=tune").evaluation
    assert evaluate(knows_test_only, data, "test", config, CPU, {}, {}).summary["threshold"] == 0.1


def test_caption_scores_are_of_the_whole_split_at_any_batch_size(evaluated):
    _, oracle, data = evaluated
    one, eight = (scores_in_batches(oracle, data, data.split("test")[:8], n) for n in (1, 8))
    assert one == eight
    assert one["caption/cider_d"] > 100


def test_mask_scores_are_pooled_at_any_batch_size(configure, tmp_path):
    for name, rows, is_visible in (("found", 3, True), ("missed", 1, False)):
        label = np.zeros((10, 10), np.uint8)
        label[:rows] = 255
        for folder, pixels in (("A", 0 * label), ("B", is_visible * label), ("label", label)):
            (tmp_path / "test" / folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / "test" / folder / f"{name}.png")
    config = configure("data=folder", f"data.root={tmp_path}", "data.num_workers=0").data
    data = load_mixture(config, {}, ["mask"])
    model = SimpleNamespace(tasks=("mask",), legend=None, qa_head=None, scores=lambda *_, **__: {})
    model.predict = lambda before, after, *_: [
        Prediction(x.numpy()) for x in (after > before).any(dim=1)
    ]
    for size in (1, 2):
        scores = scores_in_batches(model, data, data.split("test"), size)
        assert (scores["mask/f1"], scores["mask/iou"]) == pytest.approx((85.71, 75), abs=0.01)


def test_results_record_the_splits_and_every_setting_that_moves_a_score(finished_run):
    stored = json.loads((finished_run / "metrics.json").read_text())
    assert stored["split_sizes"] == {"train": 11, "val": 3, "test": 5}
    assert (stored["seed"], stored["threshold"], stored["beams"]) == (0, 0.5, 1)
    config = yaml.safe_load((finished_run / "config.yaml").read_text())
    assert stored["crop"] == config["data"]["crop"]
    assert stored["pairs"] == stored["tiles"] == stored["split_sizes"][stored["split"]]


def test_one_pair_has_no_shuffled_control(evaluated):
    _, oracle, data = evaluated
    (result,) = Predictor(oracle, data.main.config, CPU).run(data.split("test")[:1], probes=True)
    assert not result.controls
    assert len(result.said.answers) == len(result.questions)


def test_zeroed_visual_tokens_are_exposed_in_words(cli, finished_run, tmp_path, monkeypatch):
    forward = VisualPrompt.forward
    monkeypatch.setattr(VisualPrompt, "forward", lambda *inputs: 0 * forward(*inputs))
    scores = json.loads(cli("evaluate", finished_run, f"out={tmp_path}", "--json"))["metrics"]
    assert all(
        scores[name] == scores[f"{name}_shuffled"] for name in ("qa/rouge_l", "caption/bleu1")
    )
    page = (tmp_path / "report.html").read_text()
    assert all(f"The {texts} {BLIND}" in page for texts in ("captions", "answers"))


def test_pairs_that_the_run_met_are_found_under_any_name(cli, finished_run, data_home, tmp_path):
    scenes = next((data_home / "generated").glob("32px-14+5-seed0-*"))
    for folder in ("A", "B", "label"):
        shutil.copytree(scenes / "test" / folder, tmp_path / "new" / "test" / folder)
    words = ["data=folder", f"data.root={tmp_path / 'new'}", f"out={tmp_path / 'out'}", "--json"]
    assert json.loads(cli("evaluate", finished_run, *words))["overlap"] == {"train": 0, "val": 0}
    assert "NOT HELD OUT" not in cli.printed.err
    for folder in ("A", "B", "label"):
        for path in (scenes / "train" / folder).iterdir():
            shutil.copy(path, tmp_path / "new" / "test" / folder / f"other{path.name}")
    result = json.loads(cli("evaluate", finished_run / "checkpoints" / "last.ckpt", *words))
    assert result["overlap"] == {"train": 11, "val": 3}
    assert "NOT HELD OUT: the model was trained on 11 of these 19" in cli.printed.err
    assert "NOT HELD OUT" in (tmp_path / "out" / "report.html").read_text()


@given(st.integers(2, 60))
def test_no_pair_keeps_its_own_images(count):
    order = np.array(derangement(count))
    assert sorted(order) == list(range(count))
    assert (order != np.arange(count)).all()


def test_the_majority_counts_claims_and_respects_the_options():
    def pair(*texts):
        return Pair("p", "p", None, None, questions=tuple(Question("q", *text) for text in texts))

    across, down = "Which side, left or right?", "Which half, top or bottom?"
    train = pair(
        *(
            ("Is there a road?", answer)
            for answer in ("No.", "No.", "No.", "Yes.", "Yes.", "Yes, a road.", "Yes, water.")
        ),
        *[(across, "The left half.")] * 3,
        (down, "The bottom half."),
    )
    asked = pair(("Is there any?", "No."), (down, "The top half."), (across, "The right half."))
    assert Majority([train]).said(asked).answers == ["Yes.", "The bottom half.", "The left half."]


def test_the_majority_does_not_see_the_reference():
    answers = ["No, nothing changed.", "buildings"] * 2
    questions = tuple(Question(str(i), "What changed?", text) for i, text in enumerate(answers))
    pair = Pair("p", "p", None, None, questions=questions)
    assert len(set(Majority([pair]).said(pair).answers)) == 1


def test_equally_common_captions_give_way_to_the_best_in_any_order():
    tied = ["no difference", "the scene is the same as before"]
    rows = [tied, tied, ["the scene is the same as it was"], ["the scene is the same as ever"]]
    for order in (rows, [row[::-1] for row in rows[::-1]]):
        pairs = [Pair("p", "p", None, None, captions=tuple(map(Caption, row))) for row in order]
        assert Majority(pairs).caption == tied[1]
