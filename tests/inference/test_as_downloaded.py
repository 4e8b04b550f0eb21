"""Imagery as archives and GIS programs give it has the mask of the same ground saved plainly."""

import re

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image
from rasterio.warp import Resampling, reproject
from scipy import ndimage

from changewise import ChangewiseError
from changewise.data_modules.files import images
from changewise.inference.reading import Reading
from changewise.inference.reading.scene import Scene
from changewise.records import Pair, Window

SIDE, RANGE = 96, (0, 3060)
TRUTH = np.zeros((SIDE, SIDE), bool)
TRUTH[12:36, 24:60] = True


def texture(side):
    field = ndimage.gaussian_filter(np.random.default_rng(0).random((side, side, 3)), (1, 1, 0))
    return np.uint8(5 + 150 * (field - field.min()) / np.ptp(field))


BEFORE = texture(SIDE)
DATES = np.stack([BEFORE, BEFORE + np.uint8([100, 0, 0]) * TRUTH[..., None]])
WIDE = DATES * np.uint16(12)
JP2 = {"driver": "JP2OpenJPEG", "reversible": "YES", "quality": 100}


@pytest.fixture(scope="module")
def on_pictures(by_pixel):
    return by_pixel(resolution=None)


@pytest.fixture
def files(geotiff):
    def files(dates, scaling=(), **place):
        paths = [
            geotiff(f"{x}.tif", values, **place) for x, values in zip("ab", dates, strict=True)
        ]
        for path, (scale, offset) in zip(paths, scaling, strict=False):
            with rasterio.open(path, "r+") as file:
                file.scales, file.offsets = [scale] * 3, [offset] * 3
        return paths

    return files


def is_right(model, *dates, **options):
    return np.array_equal(model.predict(*dates, **options).mask, TRUTH)


def offered(model, *dates, **options):
    """The refusal, and each value range that it offers."""
    with pytest.raises(ChangewiseError) as raised:
        model.predict(*dates, **options)
    ranges = re.findall(r"value_range=\((.*?)\)", str(raised.value))
    return str(raised.value), [[float(x) for x in found.split(",")] for found in ranges]


@pytest.fixture
def safe(geotiff, tmp_path):
    """A Sentinel-2 Level-2A product, with the offset that its day gives it."""

    def safe(picture, day):
        root, stem = tmp_path / f"S2A_MSIL2A_{day}T093031.SAFE", f"T34TEK_{day}T093031"
        offset, values = 1000 * (day > "2022"), picture * np.uint16(12)
        ten = {"B04": values[..., 0], "B03": values[..., 1], "B02": values[..., 2]}
        layers = {(name, 10): layer + offset for name, layer in ten.items()}
        layers |= {(name, 20): values[::2, ::2, 0] + 1 for name in ("B02", "B04", "B11", "SCL")}
        layers |= {("TCI", 10): picture, ("AOT", 10): values[..., 0]}
        for (name, size), layer in layers.items():
            (folder := root / f"GRANULE/L2A_T34TEK/IMG_DATA/R{size}m").mkdir(
                parents=True, exist_ok=True
            )
            plain = geotiff("layer.tif", layer, size=size)
            rasterio.shutil.copy(plain, folder / f"{stem}_{name}_{size}m.jp2", **JP2)
        offsets = (f'<BOA_ADD_OFFSET band_id="{n}">-1000</BOA_ADD_OFFSET>' for n in range(13))
        (root / "MTD_MSIL2A.xml").write_text(
            f"<Product><IMAGE_FILE>GRANULE/L2A_T34TEK/IMG_DATA/R10m/{stem}_B02_10m</IMAGE_FILE>"
            '<AOT_QUANTIFICATION_VALUE unit="none">1000.0</AOT_QUANTIFICATION_VALUE>'
            '<BOA_QUANTIFICATION_VALUE unit="none">10000</BOA_QUANTIFICATION_VALUE>'
            f"{''.join(offsets) if offset else ''}</Product>"
        )
        return root

    return safe


def test_sentinel_2_across_the_offset_needs_no_flag(on_pictures, by_pixel, safe):
    old, new = safe(DATES[0], "20210301"), safe(DATES[1], "20230301")
    expected = on_pictures.predict(*DATES, probabilities=True).probability
    result = on_pictures.predict(old, new, probabilities=True)
    np.testing.assert_allclose(result.probability, expected, atol=1e-4)
    assert "are 1000 and 4060, as in T34TEK_20230301T093031_TCI_10m.jp2" in result.notes[-1]
    ten_metres = [next(root.glob("GRANULE/*/IMG_DATA/R10m")) for root in (old, new)]
    for ends in (RANGE, (0, 0.306)):
        assert is_right(on_pictures, *ten_metres, value_range=ends)
    assert "is of 2023-03-01" in on_pictures.predict(new, old).notes[0]


@pytest.mark.parametrize("level", ["L2SP", "L1TP"])
def test_landsat_7_and_8_are_one_pair(on_pictures, geotiff, tmp_path, level):
    for picture, sensor, red, sun in zip(DATES, ("LE07", "LC08"), (3, 4), (30, 90), strict=True):
        (tmp_path / sensor).mkdir()
        stem, is_raw = (
            f"{sensor}/{sensor}_{level}_184032_20{red}00301_20410312_02_T1",
            level == "L1TP",
        )
        scale, offset, light = (
            (2e-5, -0.1, np.sin(np.radians(sun))) if is_raw else (2.75e-5, -0.2, 1)
        )
        values = np.uint16(np.rint((picture * 0.0012 * light - offset) / scale))
        values[-4:] = 0
        for number in range(1, 6):
            geotiff(f"{stem}_{'SR_' * (not is_raw)}B{number}.TIF", values[..., (red - number) % 3])
        geotiff(f"{stem}_QA_PIXEL.TIF", values[..., 0])
        if is_raw:
            geotiff(f"{stem}_B8.TIF", values[..., 0].repeat(2, 0).repeat(2, 1), size=5)
            factors = {"MULT": "2.0000E-05", "ADD": "-0.100000"}
            lines = [
                f"REFLECTANCE_{k}_BAND_{n} = {x}" for k, x in factors.items() for n in range(9)
            ]
            (tmp_path / f"{stem}_MTL.txt").write_text("\n".join([f"SUN_ELEVATION = {sun}", *lines]))
    dates = tmp_path / "LE07", tmp_path / "LC08"
    assert offered(on_pictures, *dates)[1] == [[0, 0.3]]
    result = on_pictures.predict(*dates, value_range=(0, 0.306), probabilities=True)
    expected = on_pictures.predict(*DATES, probabilities=True).probability
    np.testing.assert_allclose(result.probability[:-4], expected[:-4], atol=2e-3)
    assert not result.valid[-4:].any()


def test_a_range_is_in_the_numbers_of_the_date_with_no_offset(plain, files):
    dates = files([WIDE[0] + 1000, WIDE[1]], [(1e-4, -0.1), (1e-4, 0)])
    assert is_right(plain, *dates, value_range=RANGE)
    dates = files(WIDE + 1000, [(1e-4, -0.1)] * 2)
    assert offered(plain, *dates, value_range=RANGE)[1][0] == [1000, 4060]
    assert is_right(plain, *dates, value_range=(1000, 4060))


def test_a_declared_scale_is_converted_to_training_s_or_refused(by_pixel, files):
    trained = None, "data.value_range=[0,3060]"
    dates = files(WIDE * 4 + 8000, [(2.5e-5, -0.2)] * 2)
    expected = by_pixel().predict(*DATES, probabilities=True).probability
    found = by_pixel(*trained, scaling=(1e-4, 0)).predict(*dates, probabilities=True).probability
    np.testing.assert_allclose(found, expected, atol=1e-4)
    message, _ = offered(by_pixel(*trained, scaling=(1, 0)), *files(WIDE * 2, [(5e-5, 0)] * 2))
    assert "a scale of 5e-05" in message


@pytest.mark.parametrize(
    ("dates", "ends"),
    [
        ([WIDE[0], WIDE[1] + 1000], RANGE),
        ([WIDE[0] + 1000, WIDE[1]], RANGE),
        ([WIDE[0] / 1e4, WIDE[1] / 1e4 + 0.1], (0, 0.306)),
        ([WIDE[0], WIDE[1] // 12], RANGE),
    ],
)
def test_an_undeclared_scale_is_refused_with_the_ranges_that_remove_it(plain, files, dates, ends):
    _, (removing, keeping) = offered(plain, *files(dates), value_range=ends)
    assert is_right(plain, *files(dates), value_range=removing)
    plain.predict(*files(dates), value_range=keeping)


def test_a_flood_on_dry_land_is_no_step(plain, files):
    dry = WIDE[0] + 1000
    flooded = np.where(TRUTH[..., None], WIDE[0] // 4, dry)
    assert plain.predict(*files([dry, flooded]), value_range=RANGE).notes == []


def test_an_undeclared_step_from_training_is_refused(by_pixel, files):
    model = by_pixel(None, "data.value_range=[0,3060]", scaling=(1, 0), dark=250)
    assert is_right(model, *files(WIDE))
    assert offered(model, *files(WIDE + 1000))[1][0] == [1000, 4060]


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [("uint8", 0), ("uint8", 255), ("uint16", 0), ("uint16", 65535), ("int16", -1)],
)
def test_an_undeclared_margin_is_refused_unless_both_dates_have_it(plain, files, dtype, fill):
    dates, ends = (DATES.copy(), None) if dtype == "uint8" else (WIDE.astype(dtype), RANGE)
    dates[1, 80:] = fill
    assert f"--nodata {fill} " in offered(plain, *files(dates), value_range=ends)[0]
    result = plain.predict(*files(dates), value_range=ends, nodata=fill)
    assert (result.valid.sum(), result.mask.sum()) == (80 * SIDE, TRUTH.sum())
    if fill != 65535:  # That much of it is far too bright to be ground.
        assert plain.predict(*files(dates), value_range=ends, nodata=np.nan).valid.all()
        dates[0, 80:] = fill
        assert "Both dates have a blank" in plain.predict(*files(dates), value_range=ends).notes[0]


def test_water_that_fades_to_black_is_no_margin(plain, files):
    fading = np.clip(np.linspace(2, -1, SIDE), 0, 1)[:, None, None]
    assert plain.predict(*files([BEFORE, np.uint8(BEFORE * fading)])).valid.all()


@pytest.mark.parametrize("tile", [None, 32])
@pytest.mark.parametrize("on_map", [True, False])
def test_a_shift_is_removed_and_reported(plain, files, on_map, tile):
    dates = DATES[0, :87, 3:], DATES[1, 9:, :93]
    result = plain.predict(*(dates := files(dates) if on_map else dates), tile=tile)
    assert "lies 9 px (9 up, 3 right) from the first" in result.notes[0]
    assert np.array_equal(result.mask, TRUTH[:87, 3:])
    assert result.valid.sum() == result.valid[9:, :90].sum() == 78 * 90
    assert plain.predict(*dates, keep_shift=True).mask[40:].any()


@pytest.mark.parametrize(("rows", "columns"), [(-1, 1), (1, -1), (-1, -1)])
def test_a_grid_that_is_stored_backwards_is_read_north_up(plain, geotiff, tmp_path, rows, columns):
    west, north = 5e5 + 10 * SIDE * (columns < 0), 5e6 - 10 * SIDE * (rows < 0)
    at = rasterio.Affine(10 * columns, 0, west, 0, -10 * rows, north)
    a, b = (geotiff(f"{n}.tif", x[::rows, ::columns], transform=at) for n, x in enumerate(DATES))
    upright = [geotiff(f"up{n}.tif", values) for n, values in enumerate(DATES)]
    expected = plain.predict(*upright, probabilities=True)
    for dates in ((a, b), (a, upright[1]), (upright[0], b)):
        result = plain.predict(*dates, probabilities=True)
        assert np.array_equal(result.probability, expected.probability)
        assert result.summary == expected.summary
    with rasterio.open(plain.predict(a, b).save(tmp_path / "out") / "mask.tif") as file:
        assert file.transform == rasterio.Affine(10, 0, 5e5, 0, -10, 5e6)
    scene = Scene.open(
        Pair("", "", a, b, window=Window(5, 7, 40, 50)), plain._engine.stored, Reading()
    )
    part = BEFORE[::rows, ::columns][5:45, 7:57][::rows, ::columns]
    np.testing.assert_allclose(255 * scene.read(scene.grid.window)[0], part, atol=1e-3)


def test_a_far_resolution_is_resampled_to_the_trained_one(plain, files, geotiff):
    expected = plain.predict(*files(DATES), probabilities=True)
    finer = DATES.repeat(4, axis=1).repeat(4, axis=2)
    fine = files(finer, size=2.5)
    for second in (fine[1], geotiff("plain.tif", finer[1], None, transform=None)):
        result = plain.predict(fine[0], second, probabilities=True)
        assert "2.5 m a pixel, and the model was trained on 10 m" in result.notes[-1]
        assert np.array_equal(result.probability, expected.probability)
        assert result.summary == expected.summary
    assert plain.predict(*fine, keep_resolution=True).mask.shape == (4 * SIDE, 4 * SIDE)
    coarse = plain.predict(*files(DATES[:, 1::3, 1::3], size=30))
    assert (coarse.mask != TRUTH).sum() < 0.05 * TRUTH.sum()
    assert plain.predict(*files(DATES, size=15)).notes == []
    assert "lacks the detail" in offered(plain, *files(DATES, size=250))[0]
    assert "too few pixels" in offered(plain, *files(DATES, size=0.5))[0]


@pytest.mark.parametrize("has_crs", [True, False])
def test_world_files_place_pictures(plain, tmp_path, has_crs):
    for name, values, east in (("a", DATES[0], 0), ("b", DATES[1, :, 10:], 100)):
        Image.fromarray(values).save(tmp_path / f"{name}.png")
        (tmp_path / f"{name}.pgw").write_text(
            f"10\r\n0\r\n0\r\n-10\r\n{500_005 + east}\r\n4999995\r\n"
        )
        if has_crs:
            wkt = rasterio.CRS.from_epsg(32633).to_wkt(version="WKT1_ESRI")
            (tmp_path / f"{name}.prj").write_text(wkt)
    result = plain.predict(tmp_path / "a.png", tmp_path / "b.png")
    assert np.array_equal(result.mask, TRUTH)
    assert not result.valid[:, :10].any()
    area = pytest.approx(100 * TRUTH.sum(), rel=1e-3) if has_crs else None
    assert result.regions[0].area_m2 == area


def test_opening_a_large_scene_reads_a_few_windows(plain, files, monkeypatch):
    dates, pixels, real = files(np.tile(WIDE, (1, 16, 16, 1))), [], images.read_raster

    def counting(path, window, *others, **named):
        pixels.append(window.height * window.width)
        return real(path, window, *others, **named)

    monkeypatch.setattr(images, "read_raster", counting)
    Scene.open(Pair("", "", *dates), plain._engine.stored, Reading(value_range=RANGE))
    assert sum(pixels) == 2 * 9 * 256**2


@pytest.mark.real_data
@pytest.mark.parametrize("site", ["beirut", "hongkong", "taizhou"])
def test_real_pairs_saved_in_other_forms_give_the_same_mask(by_pixel, real_data, tmp_path, site):
    originals = [real_data / "geotiff" / site / f"{date}.tif" for date in ("before", "after")]
    model, ends = by_pixel(resolution=30 if site == "taizhou" else 10), (0, 120)
    reading = {"bands": [3, 2, 1], "value_range": ends if site == "taizhou" else (0, 3000)}

    reading["tile"] = 600

    def save(source, path, change=lambda values, at: (values, at), **options):
        with rasterio.open(source) as file:
            (values, at), crs = change(file.read(), file.transform), file.crs
        shape = dict(zip(("count", "height", "width"), values.shape, strict=True))
        path.parent.mkdir(exist_ok=True)
        with rasterio.open(
            path, "w", crs=crs, transform=at, dtype=values.dtype, **shape, **options
        ) as file:
            file.write(values)
        return path

    def band_folder(source, path):
        for n in range(3):
            save(source, path / f"B0{n + 2}.jp2", lambda x, at, n=n: (x[n : n + 1], at), **JP2)
        return path

    def vrt(source, path):
        rasterio.shutil.copy(source, path, driver="VRT")
        return path

    def south_up(x, at):
        return x[:, ::-1], at @ rasterio.Affine(1, 0, 0, 0, -1, x.shape[1])

    def finer(x, at):
        return x.repeat(3, axis=1).repeat(3, axis=2), at @ rasterio.Affine.scale(1 / 3)

    forms = {
        "envi": lambda source, path: save(source, path, driver="ENVI"),
        "erdas": lambda source, path: save(source, path, driver="HFA"),
        "vrt": vrt,
        "jp2 bands": band_folder,
        "south up": lambda source, path: save(source, path, south_up, driver="GTiff"),
        "finer": lambda source, path: save(source, path, finer, driver="GTiff"),
    }
    with rasterio.open(
        model.predict(*originals, **reading).save(tmp_path / "out") / "mask.tif"
    ) as file:
        expected, grid = file.read(1), {"dst_transform": file.transform, "dst_crs": file.crs}
    assert (expected == 1).sum() > 200
    for name, form in forms.items():
        dates = [form(source, tmp_path / f"{name} {source.stem}") for source in originals]
        with rasterio.open(
            model.predict(*dates, **reading).save(tmp_path / "out") / "mask.tif"
        ) as file:
            found = np.full_like(expected, 255)
            reproject(rasterio.band(file, 1), found, resampling=Resampling.nearest, **grid)
        both, either = (found == 1) & (expected == 1), (found == 1) | (expected == 1)
        assert both.sum() / either.sum() >= (0.99 if name == "finer" else 1), name
