import json
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from changewise.data_modules.manifests.table import read_manifest
from changewise.errors import ChangewiseError
from changewise.language import claims
from changewise.language.facts import mask_facts
from changewise.tools.annotation.rsrcc.examples import read_examples
from changewise.tools.annotation.rsrcc.questions import balanced
from changewise.tools.annotation.rsrcc.regions import changed_regions, cover_regions
from changewise.tools.annotation.rsrcc.screening import Screener
from changewise.tools.annotation.texts import Outcome, Text


class Brightness:
    """Stands in for SigLIP. To it, a bright crop is a building and a dark one is anything else."""

    def texts(self, texts):
        return np.array([[1, 0] if "building" in texts[0] else [0, 1]] * len(texts), float)

    def images(self, images):
        angles = [np.pi / 2 * min(1, image.mean() / 255) for image in images]
        return np.column_stack([np.sin(angles), np.cos(angles)])


@pytest.fixture(autouse=True)
def screener(monkeypatch):
    monkeypatch.setattr(Screener, "_encoder", lambda _: Brightness())


def test_regions_are_scipys_components_less_the_specks():
    mask = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(90, 120)), 2) > 0.12
    labels, _ = ndimage.label(mask)
    expected = {
        (rows.start, columns.start, rows.stop - rows.start, columns.stop - columns.start, area)
        for n, (rows, columns) in enumerate(ndimage.find_objects(labels), 1)
        if (area := (labels == n).sum()) >= 21
    }
    assert {(*region.box, region.area) for region in changed_regions(mask)} == expected
    assert len(expected) > 10


def test_filters_follow_the_size_of_the_objects():
    mask = np.zeros((200, 200), bool)
    mask[:10, :10] = mask[190:192, :] = True
    assert [region.fault for region in changed_regions(mask)] == ["thin", None]
    mask[20:70, :50] = mask[20:70, 60:110] = mask[20:70, 120:170] = True
    assert [region.fault for region in changed_regions(mask)][2:] == [None, "small", "small"]


def test_two_maps_give_gains_and_losses_but_not_shifts():
    maps = np.zeros((120, 120, 2), np.uint8)
    maps[5:25, 5:25, 0] = maps[5:25, 11:31, 1] = 1
    maps[90:110, 90:110, 0], maps[90:110, 90:110, 1] = 2, 1
    found = cover_regions(maps, [None, "building", "tree"])
    assert {(r.thing, r.event, r.place, r.fault) for r in found} == {
        ("building", "appeared", "bottom right", None),
        ("tree", "disappeared", "bottom right", None),
        ("building", "appeared", "top left", "shifted"),
        ("building", "disappeared", "top left", "shifted"),
    }


def test_answers_are_true_of_the_mask_and_train_the_joint_model(
    annotate, model, out, cli, quick, tmp_path
):
    planned = annotate("rsrcc", *model.flags, "--dry-run")["calls"]
    summary = annotate("rsrcc", *model.flags, "data.subject=new buildings")
    assert (summary["regions"]["kept"], summary["calls"], planned) == (9, 21, 39)
    answers = Counter()
    for pair in read_manifest(out / "manifest.jsonl").pairs:
        cells = mask_facts(np.asarray(Image.open(pair.mask)) > 0).cells
        for question in pair.questions:
            has_changed = cells[claims.read_place(question.text)] > 0
            answers[question.kind, has_changed] += 1
            if question.kind == "existence":
                assert claims.check_for(question).passes("yes" if has_changed else "no")
            if question.kind == "choice":
                right = "Building appeared." if has_changed else "No building changed."
                assert f"{question.answer}) {right}" in question.text
    assert answers["choice", True] == answers["description", True] == 9
    assert answers["choice", False] == 12
    settings = [word for word in quick if not word.startswith("data") or "batch" in word]
    data = "data=folder", f"data.root={out}", "data.num_workers=0"
    cli("train", *settings, *data, "trainer.max_steps=1", f"run_dir={tmp_path / 'run'}")
    scores = json.loads((tmp_path / "run/metrics.json").read_text())
    assert scores["metrics"]["qa/kind/choice/checkable"] == 100
    assert scores["metrics"]["qa/kind/existence/accuracy"] is not None
    assert any("model-labelled" in note for note in scores["notes"])


@pytest.fixture
def doubtful(scenes, tmp_path):
    """In p1, the labelled square is bright on both dates. In p2, it is dark on both."""
    root = shutil.copytree(scenes, tmp_path / "doubtful")
    after = np.array(Image.open(root / "B/p1.png"))
    Image.fromarray(np.full_like(after, 255)).save(root / "B/p1.png")
    Image.fromarray(np.full_like(after, 135)).save(root / "A/p1.png")
    shutil.copy(root / "A/p2.png", root / "B/p2.png")
    return root


@pytest.mark.parametrize(
    ("marks", "event", "reason"),
    [
        ((3, 5, 1), "altered", None),
        ((3, 3, 1), "appeared", "scored below 4"),
        ((4, 4, 1), "appeared", "judge undecided"),
        ((1, 2, 5), "unchanged", "judged unchanged"),
    ],
)
def test_only_an_ambiguous_region_goes_to_best_of_n(
    annotate, model, doubtful, lines, marks, event, reason
):
    def answer(body):
        prompt = body["messages"][0]["content"][-1]["text"]
        events = "appeared", "altered", "unchanged"
        if "readings of what" in prompt:
            return {f"reading_{i}": {"event": e, "evidence": "."} for i, e in enumerate(events, 1)}
        if "Mark these" in prompt:
            return {f"reading_{i}": mark for i, mark in enumerate(marks, 1)}
        return model.reply_to(body)

    model.answer = answer
    annotate("rsrcc", *model.flags, "data.subject=buildings", root=doubtful)
    regions = {region["id"]: region for region in lines("regions.jsonl")}
    assert regions["p2/region_1"]["reason"] == "not in the top 5"
    assert (regions["p1/region_1"]["event"], regions["p1/region_1"]["reason"]) == (event, reason)
    [judging] = [prompt for prompt in model.prompts() if "Mark these" in prompt]
    # The bright crop is nearer to the examples of new buildings than to those of dark ground.
    assert judging.count("was marked 5") == 3


def test_land_cover_maps_name_the_object(annotate, model, scenes, tmp_path, lines, cli, out):
    root = shutil.copytree(scenes, tmp_path / "cover")
    shutil.copytree(root / "label", root / "label1")
    for path in (root / "label").rename(root / "label2").iterdir():
        Image.new("L", (48, 48)).save(root / "label1" / path.name)
    classes = "data.labels.classes={unchanged:[],bare_ground:0,building:255}"
    annotate("rsrcc", *model.flags, classes, "--limit", 4, root=root)
    kept = {
        (r["thing"], r["event"]) for r in lines("regions.jsonl") if r["area"] and not r["reason"]
    }
    assert ("building", "appeared") in kept
    assert "No serious" in cli("data", "check", out, "data=folder", "--out", tmp_path / "check")


def test_a_trained_model_finds_the_regions_of_unlabelled_pairs(
    annotate, model, scenes, finished_run, tmp_path, lines
):
    root = shutil.copytree(scenes, tmp_path / "bare", ignore=shutil.ignore_patterns("label"))
    assert "--regions RUN" in annotate("rsrcc", *model.flags, root=root, status=2)
    summary = annotate("rsrcc", *model.flags, "--regions", finished_run, "--limit", 2, root=root)
    assert lines("regions.jsonl")
    captions = [text for text in lines("texts.jsonl") if text["kind"] == "caption"]
    assert {(t["origin"], t["model"]) for t in captions} == {("model", str(finished_run))}
    assert "loss.weights.mask=0" in summary["train_command"]
    assert not any("mask" in row for row in lines("manifest.jsonl"))


def test_letters_and_yes_or_no_are_balanced_and_stay_as_a_job_grows():
    def outcome(n):
        ask = {"pair": "", "text": "?"}
        choice = Text(id=f"c{n}", answer="w" if n % 5 else "x", options=list("wxyz"), **ask)
        return "train", Outcome(
            texts=[choice, Text(id=f"y{n}", answer="Yes." if n % 5 else "No.", topic="t", **ask)]
        )

    outcomes = [outcome(n) for n in range(40)]
    texts = list(balanced(outcomes))
    counts = Counter(text.answer for text in texts if text.passed)
    assert [counts[letter] for letter in "ABCD"] == [10] * 4
    assert (counts["No."], counts["Yes."]) == (8, 10)
    assert all(f"{t.answer}) {'w' if n % 5 else 'x'}" in t.text for n, t in enumerate(texts[::2]))
    assert list(balanced(outcomes[:9])) == texts[:18]
    # While a pair is unfinished, later ones have other letters. A review of those must hold.
    early, late = list(balanced(outcomes[1:]))[::2], texts[2::2]
    assert [text.answer for text in early] != [text.answer for text in late]
    assert [text.fingerprint for text in early] == [text.fingerprint for text in late]
    assert texts[0].fingerprint != texts[2].fingerprint


def test_examples_from_a_spreadsheet(scenes, tmp_path):
    row = f"{scenes}/A/p1.png;{scenes}/B/p1.png;A house, new."
    (path := tmp_path / "examples.csv").write_text(f"Before;After;Statement;Score\r\n{row};5,0")
    assert [(e.statement, e.score) for e in read_examples(path)] == [("A house, new.", 5)]
    path.write_text(f"before;after;statement;score\n{row};9")
    with pytest.raises(ChangewiseError, match=r"Entry 1 .* score is 9"):
        read_examples(path)
