"""A user's own folder, in which only some pairs have a mask."""

import shutil

import pytest

from changewise.data_modules.corpus import load_dataset
from changewise.errors import ChangewiseError

ALLOWED, BARE = "data.unlabelled=true", {f"p{number}" for number in range(12, 20)}


@pytest.fixture
def root(world, tmp_path):
    shutil.copytree(world, root := tmp_path / "own")
    for name in BARE:
        (root / f"label/{name}.png").unlink()
    return root


@pytest.fixture
def load(data, root):
    return lambda *words: load_dataset(data(f"data.root={root}", *words), ["mask"])


def names(pairs):
    return {pair.before.stem for pair in pairs}


def test_a_missing_mask_is_a_fault_unless_it_is_allowed(load):
    with pytest.raises(ChangewiseError, match=ALLOWED):
        load()
    assert names(load(ALLOWED).unlabelled) == BARE


def test_the_check_counts_them(cli, root, tmp_path):
    assert "8 unlabelled pairs" in cli("data", "check", root, ALLOWED, "--out", tmp_path / "out")


@pytest.mark.parametrize("fraction", [1, 0.5])
def test_unlabelled_pairs_change_no_split(load, root, fraction):
    words = "data.test_fraction=0.2", f"data.real_fraction={fraction}"
    with_them = load(ALLOWED, *words)
    for path in [path for path in root.glob("*/*") if path.stem in BARE]:
        path.unlink()
    without = load(*words)
    for split in ("train", "val", "test"):
        assert with_them.pairs(split) == without.pairs(split) != []


def test_one_that_shares_an_image_or_a_scene_with_validation_is_left_out(load, root):
    (held,) = names(load(ALLOWED).pairs("val"))
    shutil.copy(root / f"B/{held}.png", root / "A/p12.png")
    for date in "AB":
        (root / f"{date}/p13.png").rename(root / f"{date}/{held}_0256_0000.png")
    dataset = load(ALLOWED)
    assert names(dataset.unlabelled) == BARE - {"p12", "p13"}
    assert any("8 unlabelled pairs" in note and "less 2 that" in note for note in dataset.notes)


def test_a_test_pair_still_needs_its_mask(load, root):
    for path in list(root.glob("*/*")):
        split = "test" if path.stem in ("p0", "p19") else "train"
        (folder := root / split / path.parent.name).mkdir(parents=True, exist_ok=True)
        path.rename(folder / path.name)
    with pytest.raises(ChangewiseError, match=r"Labels are missing for test/p19\."):
        load(ALLOWED)


def test_a_teacher_labels_them(make, cli, root, tmp_path):
    words, run = (f"data.root={root}", ALLOWED), tmp_path / "teacher"
    assert ALLOWED in cli("data", "check", root, ALLOWED, "--out", tmp_path / "check")
    tiny = "model=tiny", "data=folder", "loss.weights.caption=0", "loss.weights.qa=0"
    cli("train", *tiny, *words, "trainer.max_steps=1", f"run_dir={run}")
    made = make(8, *words, "data.synthetic.method=self_training", teacher=str(run))
    assert {line["background"]["pair"] for line in made.lines("provenance")} == BARE
    mixed = f"data.synthetic.root={made.root}", f"run_dir={tmp_path / 'student'}"
    cli("train", *tiny, *words, "trainer.max_steps=1", *mixed)
