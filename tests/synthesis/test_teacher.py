"""Unlabelled pairs as backgrounds, and what their teacher may know."""

import shutil

import numpy as np
import pytest
from PIL import Image

from changewise.cli import main
from changewise.errors import ChangewiseError
from changewise.inference.loaded import LoadedModel
from changewise.inference.tiling import Scores
from changewise.tools.synthesis.material import UNKNOWN
from changewise.tools.synthesis.teacher import sure_kinds

FEW, ALONE = "data.real_fraction=0.25", "data.synthetic.method=self_training"
TINY = "model=tiny", "data=folder", "loss.weights.caption=0", "loss.weights.qa=0"
TINY += ("trainer.max_steps=1",)


@pytest.fixture(scope="module")
def teacher(world, tmp_path_factory):
    run = tmp_path_factory.mktemp("teacher") / "run"
    assert main(["train", *TINY, f"data.root={world}", FEW, f"run_dir={run}"]) == 0
    return str(run)


def is_blue(images):
    return images[..., 2] > 2.0 * images[..., 1]


@pytest.fixture
def give_logit(monkeypatch):
    """The teacher gives this logit to the floods, and is sure of the rest."""

    def give(logit):
        def encode(_, batch, *__):
            return [Scores(np.where(is_blue(x), logit, -9.0), None, None) for _, x in batch], None

        monkeypatch.setattr(LoadedModel, "encode", encode)

    return give


def ground_names(made):
    return {line["background"]["pair"] for line in made.lines("provenance")}


def test_a_region_is_kept_or_doubted_whole():
    chances = np.zeros((60, 60))
    chances[4:16, 4:16], chances[5:15, 5:15], chances[6:14, 6:14] = 0.3, 0.6, 0.99
    chances[40:50, 5:15], chances[44, 9] = 0.7, 0.99
    chances[20:24, 45:50] = 0.2
    kinds = sure_kinds(chances)
    expected = np.zeros((25, 25))
    expected[5:15, 5:15] = 1
    assert np.array_equal(kinds[:25, :25], expected)
    assert (kinds[38:52, 3:17] == UNKNOWN).all()
    assert (kinds[20:24, 45:50] == UNKNOWN).all()
    assert not kinds[35:, 25:].any()
    assert not sure_kinds(np.zeros((8, 8))).any()


def test_unlabelled_pairs_become_backgrounds_with_their_sure_change(
    make, teacher, give_logit, world
):
    give_logit(9)
    plain, taught = make(16, FEW), make(16, FEW, teacher=teacher)
    assert (len(ground_names(plain)), len(ground_names(taught))) == (4, 16)
    assert taught.images("label")[taught.backgrounds(world, "label") > 0].all()
    donors = {x["donor"]["pair"] for line in taught.lines("provenance") for x in line["changes"]}
    assert donors <= ground_names(plain)
    assert "model-labelled" in " ".join(taught.summary["notes"])
    assert "model-labelled" not in " ".join(plain.summary["notes"])


@pytest.mark.parametrize("logit", [9, -9])
def test_a_teacher_that_finds_nothing_is_doubted(make, teacher, give_logit, world, logit):
    give_logit(logit)
    made = make(12, FEW, ALONE, teacher=teacher)
    truth = (made.backgrounds(world, "label") > 0).mean()
    assert made.summary["quality"]["teacher_change_ratio"] == pytest.approx(
        truth * (logit > 0), 0.2
    )
    assert ("marks far less" in " ".join(made.summary["notes"])) == (logit < 0)


def test_doubtful_change_is_taken_out_of_the_image(make, teacher, give_logit, world):
    give_logit(0.5)
    labelled, made = ground_names(make(4, FEW)), make(16, FEW, teacher=teacher)
    new = [line["background"]["pair"] not in labelled for line in made.lines("provenance")]
    left = (made.backgrounds(world, "label") > 0) & (made.images("label") == 0)
    assert left[new].mean() > 0.02
    # What is still blue there is a decoy, which stands at both dates.
    only_later = is_blue(made.images("B")) & ~is_blue(made.images("A"))
    assert only_later[new][left[new]].mean() < 0.05


def test_self_training_is_the_unlabelled_pairs_with_the_teacher_s_masks(
    make, teacher, give_logit, world
):
    give_logit(0.5)
    made = make(12, FEW, ALONE, teacher=teacher)
    assert len(ground_names(made) - ground_names(make(4, FEW))) == 12
    for folder in ("A", "B", "label"):
        assert np.array_equal(made.images(folder), made.backgrounds(world, folder))


def test_a_set_continues_only_with_the_same_labels(make, teacher, give_logit):
    made = make(2, FEW, ALONE, teacher=teacher)
    assert make(3, FEW, ALONE, out=made.root, teacher=teacher).summary["pairs"] == 3
    give_logit(9)
    with pytest.raises(ChangewiseError, match="with another teacher"):
        make(4, FEW, ALONE, out=made.root, teacher=teacher)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["data.real_fraction=0.125"], "has seen the labels of pairs that this data holds back"),
        ([FEW, "data.real_seed=1"], "has seen the labels"),
        ([FEW, "data.bands=[3,2,1]"], "was trained with data.bands=None"),
        ([FEW, "data.synthetic.method=copy_paste"], "Leave out --teacher"),
        ([], "Every training pair has a mask"),
    ],
)
def test_an_unfit_teacher_is_refused(make, teacher, tmp_path, words, message):
    with pytest.raises(ChangewiseError, match=message):
        make(2, *words, out=tmp_path / "set", teacher=teacher)
    assert not list(tmp_path.iterdir())


def test_a_teacher_names_the_classes_of_change(make, teacher, world, tmp_path, monkeypatch):
    root = shutil.copytree(world, tmp_path / "classes")
    for number, path in enumerate(sorted(root.glob("label/*"))):
        Image.fromarray(np.asarray(Image.open(path)) // 255 * (1 + number % 2)).save(path)
    words = f"data.root={root}", "data.labels.classes={same:0,shallow:1,deep:2}", FEW
    with pytest.raises(ChangewiseError, match="has not learned the classes"):
        make(2, *words, teacher=teacher)
    assert main(["train", *TINY, *words, f"run_dir={tmp_path / 'run'}"]) == 0

    def encode(_, batch, *__):
        blue = is_blue(batch[0][1])
        return [Scores(np.where(blue, 9.0, -9.0), np.full((1, *blue.shape), 2), None)], None

    monkeypatch.setattr(LoadedModel, "encode", encode)
    made = make(3, *words, ALONE, teacher=str(tmp_path / "run"))
    assert np.array_equal(made.images("label"), 2 * (made.backgrounds(world, "label") > 0))


def test_a_withheld_copy_of_a_training_pair_is_no_leak(make, world, tmp_path):
    root = shutil.copytree(world, tmp_path / "twice")
    for path in list(root.glob("*/*.png")):
        shutil.copy(path, path.with_stem(f"copy_{path.stem}"))
    words = f"data.root={root}", FEW
    assert main(["train", *TINY, *words, f"run_dir={tmp_path / 'run'}"]) == 0
    assert make(2, *words, teacher=str(tmp_path / "run")).summary["pairs"] == 2


def test_scores_tell_of_the_unlabelled_pairs_when_the_set_is_gone(
    make, teacher, world, cli, tmp_path
):
    made = make(2, FEW, teacher=teacher)
    words = f"data.root={world}", FEW, f"data.synthetic.root={made.root}"
    first, tuned = tmp_path / "first", tmp_path / "tuned"
    cli("train", *TINY, *words, f"run_dir={first}")
    shutil.rmtree(made.root)
    cli("train", *TINY, *words[:2], f"init_from={first}", f"run_dir={tuned}")
    told = [cli("evaluate", run, "split=val", "--json") for run in (first, tuned, teacher)]
    assert ["uses unlabelled pairs" in text for text in told] == [True, True, False]


def test_self_training_needs_a_teacher(make):
    with pytest.raises(ChangewiseError, match="--teacher RUN"):
        make(2, FEW, ALONE)
