import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from changewise.metrics import masks
from changewise.metrics.masks import confusion
from changewise.metrics.tally import plain
from changewise.records import IGNORE

pixels = st.lists(st.tuples(st.booleans(), st.sampled_from([0, 1, IGNORE])), min_size=1)


def mask_scores(matrix):
    names = ("f1", "iou", "precision", "recall", "miou")
    return {name: plain(masks.mask_scores(matrix))[name] for name in names}


@given(pixels)
def test_scores_equal_those_of_sets_of_pixels(pixels):
    predicted, truth = map(np.array, zip(*pixels, strict=True))
    labelled = {at for at, label in enumerate(truth) if label != IGNORE}
    marked = {at for at in labelled if predicted[at]}
    changed = {at for at in labelled if truth[at]}
    found, either = len(marked & changed), len(marked | changed)
    matrix = confusion(predicted, truth.astype(np.uint8))
    assert matrix.dtype == np.int64
    assert matrix.tolist() == [
        [len(labelled) - either, len(marked - changed)],
        [len(changed - marked), found],
    ]
    scores = mask_scores(matrix)
    assert scores["iou"] == (100 * found / either if either else None)
    assert scores["f1"] == (200 * found / (len(marked) + len(changed)) if either else None)
    assert scores["precision"] == (100 * found / len(marked) if marked else None)
    assert scores["recall"] == (100 * found / len(changed) if changed else None)


def test_scores_are_pooled_and_for_the_change_class():
    truth = np.zeros((2, 10, 10), np.uint8)
    truth[0, :3] = truth[1, :1] = 1
    predicted = np.stack([truth[0] == 1, np.zeros((10, 10), bool)])
    scores = mask_scores(confusion(predicted, truth))
    assert scores == mask_scores(sum(map(confusion, predicted, truth)))
    assert scores == pytest.approx(
        {"f1": 85.71, "iou": 75, "precision": 100, "recall": 75, "miou": 84.56}, abs=0.01
    )


@pytest.mark.parametrize("label", [0, IGNORE])
def test_no_change_anywhere_has_no_score(label):
    matrix = confusion(np.zeros((4, 4), bool), np.full((4, 4), label, np.uint8))
    assert set(mask_scores(matrix).values()) == {None}


@pytest.mark.parametrize(
    ("predicted", "truth", "message"),
    [
        (np.zeros((4, 1), bool), np.zeros((4, 4), np.uint8), r"\(4, 1\).*\(4, 4\)"),
        (np.full(4, 0.2), np.zeros(4, np.uint8), "Threshold"),
        (np.zeros(4, bool), np.full(4, 128, np.uint8), "128"),
    ],
)
def test_input_that_would_be_miscounted_is_refused(predicted, truth, message):
    with pytest.raises(ValueError, match=message):
        confusion(predicted, truth)


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("model", "counts", "expected"),
    [
        ("BIT", [368972, 5788, 4577, 79415], [93.874, 88.455, 93.207, 94.551, 92.861]),
        ("ChangeFormerV6", [367492, 7268, 8064, 75928], [90.830, 83.200, 91.264, 90.399, 89.597]),
        ("SiamUnet_diff", [365844, 8916, 5427, 78565], [91.635, 84.562, 89.808, 93.539, 90.395]),
    ],
)
def test_published_models_get_their_reference_scores(real_data, model, counts, expected):
    def read(path):
        return np.asarray(Image.open(path).convert("L")) > 127

    root = real_data / "levir-cd-samples"
    files = (root / f"predict_CD_{model}").glob("*.png")
    matrix = sum(confusion(read(file), read(root / "label" / file.name)) for file in files)
    assert matrix.ravel().tolist() == counts
    names = ("f1", "iou", "precision", "recall", "miou")
    assert mask_scores(matrix) == pytest.approx(dict(zip(names, expected, strict=True)), abs=0.001)
