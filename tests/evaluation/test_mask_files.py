import numpy as np
import pytest
import rasterio
from PIL import Image

from changewise.data_modules.config import LabelConfig
from changewise.errors import ChangewiseError
from changewise.evaluation import mask_files
from changewise.evaluation.mask_files import read_masks

TRUTH = np.kron([[1, 1, 0, 0], [0, 0, 0, 0]], np.ones((4, 4))).astype(np.uint8)
GUESS = np.kron([[1, 0, 1, 0], [0, 0, 0, 1]], np.ones((4, 4))).astype(np.uint8)
COUNTS = [[64, 32], [16, 16]]


@pytest.fixture
def score(tmp_path):
    def score(predicted, truth, classes=None, ignore=None, **options):
        for side, files in (("p", predicted), ("t", truth)):
            for name, values in files.items():
                (tmp_path / side / name).parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(values).save(tmp_path / side / name)
        labels = LabelConfig(classes=classes, ignore=ignore)
        return read_masks(tmp_path / "p", tmp_path / "t", labels, **options)

    return score


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("x_1.png", GUESS),
        ("X-01.BMP", GUESS * 255),
        ("pred_x_1.png", GUESS[..., None] * np.uint8([255, 0, 0])),
        ("x_1_mynet.tif", np.where(GUESS, 0.7, 0.2).astype(np.float32)),
        ("x_1.png", GUESS[::4, ::4]),
        ("x_1.png", GUESS.repeat(3, 0).repeat(3, 1)),
    ],
)
def test_any_name_encoding_and_size_gives_the_same_counts(score, monkeypatch, name, values):
    monkeypatch.setattr(mask_files, "_BLOCK", 7)
    results = score({name: values}, {"x_1_label.png": TRUTH * 255})
    assert results.items[0].confusion.tolist() == COUNTS
    assert any("resized" in note for note in results.notes) == (values.shape[:2] != TRUTH.shape)


def test_a_prediction_that_may_be_padded_is_stretched_only_on_request(score):
    files = {"a.png": GUESS.repeat(2, 1)}, {"a.png": TRUTH}
    with pytest.raises(ChangewiseError, match=r"32 x 8 px.*16 x 8 px.*--resize"):
        score(*files)
    assert score(*files, resize=True).items[0].confusion.tolist() == COUNTS


def test_only_the_truth_can_have_unlabelled_pixels(score):
    truth = TRUTH.copy()
    truth[4:] = 255
    files = {"a.png": GUESS * 255}, {"a.png": truth}
    with pytest.raises(ChangewiseError, match=r"data\.labels\.ignore=255"):
        score(*files)
    assert score(*files, ignore=255).items[0].confusion.tolist() == [[16, 16], [16, 16]]


def test_missing_extra_and_duplicate_names_are_named(score):
    files = {"1.png": GUESS, "9.png": GUESS}, {"1.png": TRUTH, "2.png": TRUTH}
    with pytest.raises(ChangewiseError, match=r"(?s)1 of 2 pairs: 2\..*--allow-missing.*: 9\."):
        score(*files)
    assert len(score(*files, allow_missing=True).notes) == 2
    with pytest.raises(ChangewiseError, match=r"duplicate.*1\.png.*1\.tif"):
        score({"1.tif": GUESS}, {}, allow_missing=True)


def test_land_cover_is_summed_over_both_dates(score):
    classes = {"unchanged": 0, "water": 1, "road": 2}
    truth = {"label1/a.png": TRUTH, "label2/a.png": TRUTH * 2}
    results = score({"label1/a.png": GUESS, "label2/a.png": GUESS}, truth, classes)
    assert results.legend.per_date
    assert results.items[0].confusion.tolist() == COUNTS
    assert results.items[0].class_confusion.tolist() == [[128, 64, 0], [16, 16, 0], [16, 16, 0]]


def test_a_binary_mask_is_scored_against_land_cover_on_change_alone(score):
    classes = {"unchanged": [0, 255], "water": 1, "road": 2}
    truth = {"label1/a.png": TRUTH, "label2/a.png": TRUTH * 2}
    results = score({"a.png": GUESS * 255}, truth, classes)
    assert (results.legend, results.items[0].confusion.tolist()) == (None, COUNTS)


def test_a_georeferenced_prediction_is_placed_by_its_coordinates(tmp_path):
    for side, values, left in (("p", GUESS[:, 4:], 140), ("t", TRUTH, 100)):
        (tmp_path / side).mkdir()
        grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, left, 0, -10, 500)}
        size = values.shape[::-1]
        with rasterio.open(
            tmp_path / side / "a.tif", "w", "GTiff", *size, 1, dtype="uint8", **grid
        ) as file:
            file.write(values, 1)
    results = read_masks(tmp_path / "p", tmp_path / "t")
    assert results.items[0].confusion.tolist() == [[64, 32], [32, 0]]
    assert "32 labelled pixels have no prediction" in results.notes[-1]
