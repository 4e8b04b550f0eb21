from dataclasses import replace

import numpy as np
import pytest
import rasterio
import torch
from PIL import Image

import changewise
from changewise.data_modules.config import parse_datasets
from changewise.data_modules.files import images
from changewise.data_modules.mixture import load_mixture
from changewise.data_modules.sampling.augment import Sample
from changewise.data_modules.sampling.batches import Batch
from changewise.evaluation.predict import Predictor
from changewise.inference import rasters
from changewise.metrics.masks import confusion
from changewise.models.base import Outputs
from changewise.records import Legend

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def expected_probability(before, after):
    return 1 / (1 + np.exp(-20 * ((after[..., 0] / 255 - before[..., 0] / 255) - 0.2)))


@pytest.mark.parametrize(
    ("height", "width", "tile"),
    [(300, 130, 64), (65, 64, 64), (1, 200, 32), (777, 3, 300), (1, 1, 32)],
)
def test_tiled_equals_untiled_for_a_model_that_looks_at_one_pixel(
    plain, noise, height, width, tile
):
    before, after = noise(height, width)
    result = plain.predict(*map(Image.fromarray, (before, after)), tile=tile, probabilities=True)
    expected = expected_probability(before, after)
    np.testing.assert_allclose(result.probability, expected, atol=1e-5)
    clear = np.abs(expected - 0.5) > 1e-4
    assert np.array_equal(result.mask[clear], (expected > 0.5)[clear])


def test_a_tiled_scene_keeps_its_edges_and_its_place_on_the_map(plain, noise, geotiff, tmp_path):
    # In blocks of 25 px, since each speck would be outlined.
    before, after = noise(24, 24).repeat(25, axis=1).repeat(25, axis=2)
    dates = geotiff("a.tif", before), geotiff("b.tif", after)
    out = plain.predict(*dates, tile=512, probabilities=True).save(tmp_path / "out")
    with rasterio.open(out / "probability.tif") as file, rasterio.open(dates[0]) as date:
        np.testing.assert_allclose(file.read(1), expected_probability(before, after), atol=1e-5)
        assert (file.crs, file.transform) == (date.crs, date.transform)


def test_sides_that_are_no_multiple_of_the_patch_give_a_mask_of_their_size(model, noise):
    result = model.predict(*noise(300, 500), tile=512)
    assert result.mask.shape == (300, 500)
    assert result.to_dict()["valid_pixels"] == 300 * 500


def test_a_scene_is_read_and_written_a_few_rows_at_a_time(plain, painted, monkeypatch):
    """What keeps memory flat. benchmarks/large_scene.py measures that."""
    read, written = [], []
    read_raster, write_rows = images.read_raster, rasters.write_rows

    def reading(path, window, *more, **options):
        read.append(window.height)
        return read_raster(path, window, *more, **options)

    def writing(file, top, values, left):
        written.append((len(values), len(read)))
        write_rows(file, top, values, left)

    monkeypatch.setattr(images, "read_raster", reading)
    monkeypatch.setattr(rasters, "write_rows", writing)
    plain.predict(*painted(np.ones((2048, 40), bool)), tile=256, batch_size=2)
    assert max(read) == 256
    assert [rows for rows, _ in written] == [256] * 8
    assert written[0][1] < len(read) - 10


def test_tiles_that_disagree_are_blended_without_a_step(plain, noise, monkeypatch):
    signs = iter(np.random.default_rng(0).choice([-1.0, 1.0], 100))
    monkeypatch.setattr(
        plain.network,
        "encode",
        lambda *_: (Outputs(torch.full((1, 128, 128), next(signs))), None),
    )
    chance = plain.predict(*noise(400, 500), tile=128, batch_size=1, probabilities=True).probability
    assert np.ptp(chance) > 0.45
    assert max(np.abs(np.diff(chance, axis=axis)).max() for axis in (0, 1)) < 0.03


def test_batches_of_tiles_give_the_result_of_one_tile_at_a_time(store, noise, monkeypatch):
    legend = Legend(("unchanged", "field", "road"), per_date=True)
    model = changewise.load(store(legend=legend), "cpu", "fp32", "mask")
    sizes, encode = [], model.network.encode
    monkeypatch.setattr(model.network, "encode", lambda *x: sizes.append(len(x[0])) or encode(*x))
    before, after = noise(150, 150)
    before[:64, :64] = 0  # A tile with no data is in no batch.
    one, many, default = (
        model.predict(before, after, nodata=0, batch_size=size, probabilities=True)
        for size in (1, 5, None)
    )
    assert sizes == [1] * 8 + [5, 3] + [8]
    assert 0.2 < one.mask.mean() < 0.7
    for found in (many, default):
        np.testing.assert_allclose(found.probability, one.probability, atol=1e-6)
        assert np.array_equal(found.mask, one.mask)
        assert np.array_equal(found.classes, one.classes)
    assert many.to_dict()["batch_size"] == 5


@pytest.mark.parametrize(
    ("size", "fix"), [(3, r"--batch-size .* is 3\."), (1, "--tile .* is 64 px")]
)
def test_running_out_of_memory_says_what_to_lower(plain, noise, monkeypatch, size, fix):
    monkeypatch.setattr(plain.network, "encode", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(changewise.ChangewiseError, match=f"ran out of memory. Lower {fix}"):
        plain.predict(*noise(200, 200), batch_size=size)


def test_a_pair_of_tile_size_gets_what_evaluate_scores(finished_run):
    model = changewise.load(finished_run, "cpu", "fp32")
    data = load_mixture(*parse_datasets(model._engine.stored.trained_on), model.tasks)
    tile = data.split("test")[0]
    scorer = Predictor(model.network, data.main.config, model._engine.hardware)
    batch = Batch.of([Sample(tile.id, tile.read(), [], [])])
    chance = scorer.mask_logits(batch)[0].sigmoid()
    asked = [question.text for question in tile.questions]
    result = model.predict(tile.pair.before, tile.pair.after, asked, probabilities=True)
    (scored,) = scorer.run([tile])
    assert np.array_equal(result.probability, chance.numpy())
    # At the median, so that a mask that is all one value cannot pass.
    middle = float(chance.median()) + 1e-6
    masked = model.predict(tile.pair.before, tile.pair.after, threshold=middle).mask
    counted = replace(scorer, threshold=middle).run([tile])[0].confusion
    assert 0.4 < masked.mean() < 0.6
    assert np.array_equal(confusion(masked, tile.read().mask), counted)
    (found,) = scorer.model.predict(batch.before, batch.after, (), 1, middle)
    assert np.array_equal(masked, found.mask)
    assert (result.caption, result.answers) == (scored.said.caption, scored.said.answers)
    assert model._engine.trained_side == 32


def test_nodata_stays_nodata_and_counts_in_nothing(plain, geotiff, tmp_path):
    before, after = np.full((300, 100, 3), 100, np.uint8), np.full((300, 100, 3), 250, np.uint8)
    before[:, :32] = after[200:] = 0
    dates = geotiff("a.tif", before, nodata=0), geotiff("b.tif", after, nodata=0)
    result = plain.predict(*dates, probabilities=True)
    valid = (before[..., 0] > 0) & (after[..., 0] > 0)
    assert np.array_equal(result.valid, valid)
    assert np.array_equal(np.isnan(result.probability), ~valid)
    found = result.to_dict()
    assert (found["changed_share"], found["changed_pixels"]) == (1, 200 * 68)
    for area in ("changed_area_m2", "valid_area_m2"):
        assert found[area] == pytest.approx(200 * 68 * 10**2, rel=0.002)
    with rasterio.open(result.save(tmp_path / "out") / "mask.tif") as file:
        assert np.array_equal(file.read(1), np.where(valid, 1, file.nodata))
        assert (file.profile["tiled"], file.profile["compress"]) == (True, "deflate")


def test_a_png_is_black_white_and_grey_where_there_is_no_data(plain, tmp_path):
    before, after = np.full((2, 3, 3), 100.0), np.full((2, 3, 3), 100.0)
    after[:, 0, 0], after[:, 0, 1] = 250, np.nan
    dates = (np.concatenate([date, date[:1]]).repeat(2, 1).repeat(2, 2) for date in (before, after))
    plain.predict(*dates, value_range=(0, 255)).save(tmp_path)
    assert np.asarray(Image.open(tmp_path / "mask.png"))[0, ::2].tolist() == [255, 127, 0]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mask.png", "result.json"]


@pytest.mark.parametrize(("per_date", "label"), [(False, "road"), (True, "field to road")])
def test_classes_are_mapped_and_name_their_regions(by_pixel, tmp_path, per_date, label):
    model = by_pixel(Legend(("unchanged", "field", "road"), per_date))
    before = np.full((300, 90, 3), 100, np.uint8)
    after = before.copy()
    after[20:280, 10:40] = 250
    after[20:30, 10:40, 1] = 100
    result = model.predict(before, after)
    assert np.array_equal(result.classes[-1], (after[..., 0] > 100) * (1 + (after[..., 1] > 100)))
    assert [region.label for region in result.regions] == [label]
    with rasterio.open(result.save(tmp_path) / "classes.tif") as file:
        assert (file.count, file.tags()["class_2"]) == (1 + per_date, "road")


@pytest.mark.real_data
def test_a_real_scene_has_no_seams(model, real_data):
    """Probabilities step no more across the tiles' edges than across other columns and rows."""
    dates = [next((real_data / "levir-cd-1024" / date).glob("test_12.*")) for date in "AB"]
    chance = model.predict(*dates, tile=256, probabilities=True).probability
    edges = np.array([192, 256, 384, 448, 576, 640, 768, 832])
    for axis in (0, 1):
        steps = np.abs(np.diff(chance, axis=axis)).mean(axis=1 - axis)
        # The head works at a quarter of the resolution, so like columns are four apart.
        assert steps[edges - 1].mean() < 1.1 * steps[3::4].mean()
