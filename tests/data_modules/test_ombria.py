import logging

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import uniform_filter1d

from changewise.data_modules.corpus import read_corpus
from changewise.data_modules.readers import ombria
from changewise.errors import ChangewiseError
from changewise.records import TASKS


def read(root, val_apart=False):
    return ombria.read(
        ombria.Config.model_construct(name="ombria", root=root, val_apart=val_apart), TASKS
    )


@pytest.fixture
def root(tmp_path):
    for sensor in ("S1", "S2"):
        for split, numbers in {"train": (1, 4), "test": (13,)}.items():
            for part in ("before", "after", "mask"):
                folder = tmp_path / f"Ombria{sensor}" / split / part.upper()
                folder.mkdir(parents=True)
                for number in numbers:
                    (folder / f"{sensor}_{part}_{number:04d}.png").touch()
    return tmp_path


def test_tiles_pair_by_number(root):
    corpus = read(root / "OmbriaS1")
    assert [pair.id for pair in corpus.splits["train"]] == ["train/0001", "train/0004"]
    (pair,) = corpus.splits["test"]
    names = [path.name for path in (pair.before, pair.after, pair.mask)]
    assert names == ["S1_before_0013.png", "S1_after_0013.png", "S1_mask_0013.png"]
    assert pair.scene == pair.id
    assert "within known floods" in corpus.notes[0]


def test_validation_is_apart_by_default_where_a_copy_has_tiles_on_both_sides(root, configure):
    def splits(*words):
        corpus = read_corpus(configure("data=ombria", f"data.root={root}", *words).data, TASKS)
        numbers = {x: [int(p.id[-4:]) for p in pairs] for x, pairs in corpus.splits.items()}
        return numbers, "may border" in corpus.notes[-1]

    def renumber(old, new):
        for path in root.glob(f"*/train/*/*{old:04d}.png"):
            path.rename(path.with_name(path.name.replace(f"{old:04d}", f"{new:04d}")))

    subset = splits()
    renumber(4, 270)
    assert splits() == ({"train": [1], "val": [270], "test": [13]}, False)
    assert splits("data.val_apart=false") == ({"train": [1, 270], "test": [13]}, True)
    renumber(1, 271)
    assert splits() == ({"train": [270, 271], "test": [13]}, True)
    assert subset == ({"train": [1, 4], "test": [13]}, True)


def test_the_parent_folder_means_sentinel_2_and_says_so(root, caplog):
    caplog.set_level(logging.INFO)
    assert read(root) == read(root / "OmbriaS2")
    assert "Sentinel-2" in caplog.text
    assert f"data.root={root / 'OmbriaS1'}" in caplog.text


def test_a_missing_mask_is_named(root):
    (root / "OmbriaS2/train/MASK/S2_mask_0004.png").unlink()
    (problem,) = read(root).problems
    assert "no mask for train/BEFORE/S2_before_0004" in problem.message
    assert problem.pairs == ("train/0004",)


def test_a_missing_folder_says_where_to_get_it(tmp_path):
    with pytest.raises(ChangewiseError, match=r"does not exist.*github\.com/geodrak/OMBRIA"):
        read(tmp_path / "absent")


@pytest.mark.real_data
def test_the_published_set(real_data):
    splits = read(real_data / "ombria").splits
    assert {split: len(pairs) for split, pairs in splits.items()} == {"train": 624, "test": 70}


@pytest.mark.real_data
def test_the_tiles_held_apart_border_no_training_tile(real_data):
    """Where ground continues, the fine detail along two tiles' facing edges agrees."""

    def edges(pairs, index, axis):
        dates = ([np.asarray(Image.open(x), float) for x in (p.before, p.after)] for p in pairs)
        lines = np.array([np.take(np.dstack(both), index, axis) for both in dates])
        detail = lines - uniform_filter1d(lines, 31, axis=1)
        return (detail / (detail.std(1, keepdims=True) + 1e-3)).reshape(len(lines), -1)

    def neighbours(pairs, others):
        sides = [(a, b, axis) for a, b in ((0, -1), (-1, 0)) for axis in (0, 1)]
        alike = [edges(pairs, a, axis) @ edges(others, b, axis).T / 1536 for a, b, axis in sides]
        return (np.max(alike, axis=(0, 2)) > 0.7).mean()

    splits = read(real_data / "ombria", val_apart=True).splits
    assert len(splits["train"]) + len(splits["val"]) == 624
    assert neighbours(splits["val"], splits["train"]) == 0
    assert neighbours(splits["test"], splits["train"]) > 0.6
