"""What loading a dataset for training says, and what it gives the model."""

import shutil

import numpy as np
import pytest
from PIL import Image

from changewise.data_modules import plan
from changewise.data_modules.checks.check import check
from changewise.data_modules.mixture import load_mixture
from changewise.errors import ChangewiseError
from changewise.metrics.results import read_results


def write_pair(root, name, shape=(32, 32), share=0.25):
    rng, mask = np.random.default_rng(list(f"{root.name}{name}".encode())), np.zeros(shape, bool)
    mask[: round(share * shape[0])] = True
    images = [*rng.integers(256, size=(2, *shape, 3), dtype=np.uint8), mask]
    for folder, values in zip(("A", "B", "label"), images, strict=True):
        (root / folder).mkdir(parents=True, exist_ok=True)
        Image.fromarray(values).save(root / folder / f"{name}.png")


@pytest.fixture
def load(configure, tmp_path):
    for split, names in {"train": "123", "val": "4", "test": "5"}.items():
        for name in names:
            write_pair(tmp_path / split, name)
    config = configure("data=folder", f"data.root={tmp_path}").data

    def load(tasks=("mask",), **keys):
        return load_mixture(config.model_copy(update=keys), {}, tasks).main

    load.config = config
    return load


@pytest.fixture
def copied(load, tmp_path):
    for folder in ("A", "B", "label"):
        shutil.copy(tmp_path / "train" / folder / "2.png", tmp_path / "test" / folder / "new.png")


@pytest.mark.usefixtures("copied")
def test_a_training_pair_copied_into_test_stops_training_but_not_scoring(load):
    named = r"(?s)1 train pair shares imagery with test.*2\.png.*new\.png.*skip_problems=true"
    with pytest.raises(ChangewiseError, match=named):
        load()
    assert [pair.id for pair in load(skip_problems=True).pairs("train")] == ["train/1", "train/3"]
    (note,) = load_mixture(load.config, {}, ["mask"], to_score=True).notes
    assert "1 train pair shares imagery with test" in note


@pytest.mark.usefixtures("copied")
def test_only_a_whole_published_split_is_used_with_its_leak(load, monkeypatch):
    levir = {"name": "levir_cd", "homepage": "https://example.org"}
    with pytest.raises(ChangewiseError, match="shares imagery"):
        load(**levir)
    monkeypatch.setitem(plan._PUBLISHED_PAIRS, "levir_cd", [6])
    dataset = load(**levir)
    assert len(dataset.pairs("train")) == 3
    (note,) = dataset.notes
    assert all(part in note for part in ("inflates test scores", "used as published"))
    (problem,) = check(load.config.model_copy(update=levir)).problems
    assert (problem.message, problem.serious) == (note, False)


def test_scores_say_that_a_scene_is_in_two_splits(load, tmp_path):
    write_pair(tmp_path / "train", "lyon_0000_0000")
    write_pair(tmp_path / "test", "lyon_0000_0032")
    (note,) = load().notes
    assert "lyon (train and test)" in note


def test_the_check_refuses_a_pair_too_large_for_its_text_as_training_does(load, tmp_path):
    write_pair(tmp_path / "train", "2", (8, 2100))
    rows = [f"train/A/{n}.png,train/B/{n}.png,train/label/{n}.png,A road is built." for n in "123"]
    (tmp_path / "manifest.csv").write_text("\n".join(["before,after,mask,caption", *rows]))
    (problem,) = (problem for problem in check(load.config).problems if problem.serious)
    assert "2 is 2100 x 8 px" in problem.message
    with pytest.raises(ChangewiseError) as refusal:
        load(["mask", "caption"], skip_problems=True)
    assert problem.message in str(refusal.value)
    assert load(["mask"]).splits["train"]


def test_labels_of_unclear_meaning_cannot_be_skipped(load, tmp_path):
    shutil.copytree(tmp_path / "train/label", tmp_path / "train/mask")
    with pytest.raises(ChangewiseError, match=r"data\.folders\.mask=") as refusal:
        load(skip_problems=True)
    assert "skip_problems" not in str(refusal.value)


def test_a_skipped_problem_that_names_no_pair_is_still_noted(load, tmp_path):
    (tmp_path / "test" / "B" / "5.png").unlink()
    assert "passed over serious problems: missing_partner" in load(skip_problems=True).notes[0]


def test_captions_that_contradict_their_masks_still_train(load, tmp_path):
    write_pair(tmp_path / "train", "2", share=0)
    rows = [
        f"train/A/{n}.png,train/B/{n}.png,train/label/{n}.png,{text}"
        for n, text in ((1, "Nothing has changed."), (2, "A road is built."))
    ]
    (tmp_path / "manifest.csv").write_text("\n".join(["before,after,mask,caption", *rows]))
    dataset = load(("mask", "caption"))
    assert sum(len(tile.captions) for tiles in dataset.splits.values() for tile in tiles) == 2


def test_sides_that_no_patch_divides_are_scored_pixel_for_pixel(cli, finished_run, tmp_path):
    write_pair(tmp_path / "set" / "test", "1", (300, 500))
    data = "data=folder", f"data.root={tmp_path / 'set'}", "data.subject=null"
    cli("evaluate", finished_run, *data, "data.num_workers=0", f"out={tmp_path / 'out'}")
    (item,) = read_results(tmp_path / "out").items
    assert item.confusion.sum() == 300 * 500
