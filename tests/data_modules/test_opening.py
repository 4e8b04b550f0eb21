"""Any local raster opens, and no file makes GDAL reach a server or run code."""

import datetime
import http.server
import threading
import warnings
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image
from rasterio.vrt import WarpedVRT

from changewise.data_modules.checks.fingerprints import hash_file
from changewise.data_modules.contents import hash_raster
from changewise.data_modules.files.folders import IMAGE_SUFFIXES, list_files
from changewise.data_modules.files.rasters import read_header, read_raster
from changewise.errors import ChangewiseError
from changewise.records import Window

RGB = np.random.default_rng(0).integers(1, 255, (40, 48, 3), dtype=np.uint8)
UTM = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}


def save(path, values=RGB, driver="GTiff", edit=None, **profile):
    bands = np.atleast_3d(values).transpose(2, 0, 1)
    profile = {
        **UTM,
        **dict(zip(("count", "height", "width"), bands.shape, strict=True)),
        **profile,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.open(path, "w", driver, dtype=bands.dtype, **profile) as file,
    ):
        file.write(bands)
        if edit:
            edit(file)
    return path


def vrt(path, source, inside="", band="", tag="SourceFilename"):
    link = f'<{tag} relativeToVRT="1">{source}</{tag}>'
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{n}" {band}>{inside}'
        f"<SimpleSource>{link}<SourceBand>{n}</SourceBand></SimpleSource></VRTRasterBand>"
        for n in (1, 2, 3)
    )
    path.write_text(f'<VRTDataset rasterXSize="48" rasterYSize="40">{bands}</VRTDataset>')
    return path


@pytest.mark.parametrize(
    ("name", "driver", "options"),
    [
        ("a.dat", "ENVI", {}),
        ("2000TM", "ENVI", {"interleave": "bil"}),
        ("a.img", "HFA", {}),
        ("a.bil", "EHdr", {}),
        ("a.jp2", "JP2OpenJPEG", {"reversible": "YES", "quality": 100}),
        ("a.webp", "WEBP", {"lossless": "YES"}),
        ("a.png", "PNG", {}),
    ],
)
def test_a_format_gives_its_pixels_and_its_place(tmp_path, name, driver, options):
    values = RGB.copy()
    values[0, :2, 0] = ord("I")  # Raw pixels may start as a TIFF does.
    path = save(tmp_path / name, values, driver, **options)
    assert list_files(tmp_path, IMAGE_SUFFIXES) == [path]
    header = read_header(path)
    assert (header.transform, header.crs.to_epsg()) == (UTM["transform"], 32633)
    assert np.array_equal(read_raster(path, Window(0, 1, 9, 8)).values, values[:9, 1:9])


def test_a_pnm_has_no_place_but_its_world_file_s(tmp_path):
    Image.fromarray(RGB).save(path := tmp_path / "a.ppm")
    assert read_header(path).transform is None
    assert np.array_equal(read_raster(path).values, RGB)
    (tmp_path / "a.wld").write_text("10\n0\n0\n-10\n500005\n3999995\n")
    assert read_header(path).transform == UTM["transform"]


@pytest.mark.parametrize("as_vrt", [False, True])
def test_infrared_that_is_labelled_as_alpha_is_resampled_as_a_band(tmp_path, as_vrt):
    values = np.dstack([RGB, RGB[..., 0] // 2])
    values[:8, :, 3] = 0  # Water.
    path = save(tmp_path / "a.tif", values)
    if as_vrt:
        rasterio.shutil.copy(path, path := tmp_path / "a.vrt", driver="VRT")
    at = rasterio.Affine(40, 0, 5e5, 0, -40, 4e6)
    found = read_raster(path, onto=replace(read_header(path), height=10, width=15, transform=at))
    expected = values.reshape(10, 4, 12, 4, 4).mean(axis=(1, 3))
    assert np.abs(found.values[:, :12] - expected).max() <= 0.5
    assert np.array_equal(found.valid, np.indices((10, 15))[1] < 12)


def test_files_that_are_no_images_are_not_listed(tmp_path):
    for name in ("weights.bin", "notes.dat", "README", "a.jp2", "a.tif", "b.jp2"):
        (tmp_path / name).touch()
    assert [path.name for path in list_files(tmp_path, IMAGE_SUFFIXES)] == ["a.tif", "b.jp2"]


def test_vrts_as_gdal_writes_them_are_read_through_each_other(tmp_path):
    source = save(tmp_path / "a b & é" / "a.dat", driver="ENVI", nodata=0)
    with rasterio.open(source) as file:
        file.stats()  # These are copied into a VRT.
        rasterio.shutil.copy(file, tmp_path / "copy.vrt", driver="VRT")
        with WarpedVRT(file, crs="EPSG:32634") as turned:
            rasterio.shutil.copy(turned, tmp_path / "warped.vrt", driver="VRT")
            expected = turned.read().transpose(1, 2, 0)
    assert np.array_equal(read_raster(vrt(tmp_path / "outer.vrt", "copy.vrt")).values, RGB)
    assert np.array_equal(read_raster(tmp_path / "warped.vrt").values, expected)
    assert read_header(tmp_path / "copy.vrt").nodata == 0


def test_a_vrt_is_known_by_the_pixels_that_it_joins(tmp_path):
    for name, values in {"a": RGB, "b": 255 - RGB}.items():
        save(tmp_path / name / "x.tif", values)
        vrt(tmp_path / name / "inner.vrt", "x.tif")
        vrt(tmp_path / name / "x.vrt", "inner.vrt")
    for digest in (hash_file, hash_raster):
        assert digest(tmp_path / "a/x.vrt") != digest(tmp_path / "b/x.vrt")


@pytest.mark.parametrize(("source", "said"), [("x.vrt", "holds itself"), ("gone.tif", "missing")])
def test_a_broken_vrt_is_named(tmp_path, source, said):
    with pytest.raises(ChangewiseError, match=said):
        read_header(vrt(tmp_path / "x.vrt", source))


@pytest.fixture(scope="module")
def listening():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.asked.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def server(listening, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    listening.asked, listening.url = [], f"http://127.0.0.1:{listening.server_port}/x.tif"
    return listening


def tile_service(path, url):
    window = "".join(
        f"<{key}>{value}</{key}>"
        for key, value in zip(
            (
                "UpperLeftX",
                "UpperLeftY",
                "LowerRightX",
                "LowerRightY",
                "SizeX",
                "SizeY",
                "TileLevel",
            ),
            (0, 40, 48, 0, 48, 40, 0),
            strict=True,
        )
    )
    service = f'<Service name="TMS"><ServerUrl>{url}</ServerUrl></Service>'
    path.write_text(f"<GDAL_WMS>{service}<DataWindow>{window}</DataWindow></GDAL_WMS>".ljust(6000))
    return path


def with_sidecar(folder, suffix, url):
    flags = "".join(f'<MDI key="INTERNAL_MASK_FLAGS_{n}">2</MDI>' for n in (1, 2, 3))
    sidecar = vrt(folder / f"a.tif{suffix}", url)
    sidecar.write_text(sidecar.read_text().replace(">", f"><Metadata>{flags}</Metadata>", 1))
    return save(folder / "b.tif").rename(folder / "a.tif")


def with_overview_link(folder, url):
    return save(folder / "a.tif", edit=lambda x: x.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=url))


def as_attribute(folder, url):
    path = vrt(folder / "a.vrt", save(folder / "a.tif"))
    path.write_text(
        path.read_text().replace("<SimpleSource", f'<SimpleSource SourceFilename="{url}"')
    )
    return path


def warp_into(folder, crs, as_attribute=False):
    path = folder / "a.vrt"
    with rasterio.open(save(folder / "a.tif")) as file, WarpedVRT(file, crs="EPSG:32634") as turned:
        rasterio.shutil.copy(turned, path, driver="VRT")
    xml = ElementTree.parse(path)
    warp = xml.find(".//ReprojectionTransformer")
    if as_attribute:
        warp.set("SourceSRS", crs)
    else:
        warp.find("TargetSRS").text = crs
    xml.write(path)
    return path


POINTERS = {
    "a warp's CRS": warp_into,
    "a warp's CRS in an attribute": lambda d, url: warp_into(d, f" ESRI::{url}", True),
    "url": lambda d, url: vrt(d / "a.vrt", url),
    "vsicurl": lambda d, url: vrt(d / "a.vrt", f"/vsicurl/{url}"),
    "in a zip": lambda d, url: vrt(d / "a.vrt", f"/vsizip//vsicurl/{url}.zip/a.tif"),
    "after a prefix": lambda d, url: vrt(d / "a.vrt", f"GTIFF_DIR:1:/vsicurl/{url}"),
    "in entities": lambda d, url: vrt(d / "a.vrt", url.replace(":", "&#58;")),
    "in lower case": lambda d, url: vrt(d / "a.vrt", url, tag="sourcefilename"),
    "in an attribute": as_attribute,
    "called a tiff": lambda d, url: vrt(d / "a.tif", url),
    "nested": lambda d, url: vrt(d / "a.vrt", vrt(d / "b.png", url).name),
    "a service": lambda d, url: tile_service(d / "a.tif", url),
    "a nested service": lambda d, url: vrt(d / "a.vrt", tile_service(d / "b.tif", url).name),
    "a mask beside": lambda d, url: with_sidecar(d, ".msk", url),
    "overviews beside": lambda d, url: with_sidecar(d, ".ovr", url),
    "a source's mask": lambda d, url: vrt(d / "a.vrt", with_sidecar(d, ".msk", url).name),
    "a link to overviews": with_overview_link,
}


@pytest.mark.parametrize("form", POINTERS)
def test_a_file_that_points_at_a_server_is_refused_unasked(tmp_path, server, form):
    path = POINTERS[form](tmp_path, server.url)
    for read in (read_header, read_raster):
        with pytest.raises(ChangewiseError, match=r"points? (at|elsewhere)|not read"):
            read(path)
    assert server.asked == []


def test_a_source_is_read_by_the_driver_that_was_checked(tmp_path, server):
    """With an ENVI header, a service's description is harmless pixels, but not to GDAL itself."""
    source = tile_service(save(tmp_path / "b.dat", driver="ENVI"), server.url)
    path = vrt(tmp_path / "a.vrt", source.name)
    assert read_raster(path).values[0, :9, 0].tobytes() == b"<GDAL_WMS"
    assert server.asked == []
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.open(path) as file,
        pytest.raises(rasterio.RasterioIOError),
    ):
        file.read()
    assert server.asked


def test_a_pixel_function_runs_no_code(tmp_path, monkeypatch):
    monkeypatch.setenv("GDAL_VRT_ENABLE_PYTHON", "YES")
    code = f"def f(*a, **k): open({str(tmp_path / 'ran')!r}, 'w')"
    function = (
        "<PixelFunctionType>f</PixelFunctionType><PixelFunctionLanguage>Python"
        f"</PixelFunctionLanguage><PixelFunctionCode>{code}</PixelFunctionCode>"
    )
    source, kind = save(tmp_path / "a.tif"), 'subClass="VRTDerivedRasterBand"'
    with pytest.raises(ChangewiseError, match="holds code"):
        read_raster(vrt(tmp_path / "a.vrt", source, function, kind))
    assert not (tmp_path / "ran").exists()
    built_in = vrt(tmp_path / "b.vrt", source, "<PixelFunctionType>real</PixelFunctionType>", kind)
    assert np.array_equal(read_raster(built_in).values, RGB)


def test_ordinary_overviews_and_masks_beside_an_image_are_used(tmp_path):
    valid = np.indices(RGB.shape[:2])[1] > 9
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False, TIFF_USE_OVR=True):
        path = save(tmp_path / "a.tif", edit=lambda file: file.write_mask(valid))
        with rasterio.open(path, "r+") as file:
            file.build_overviews([2])
    assert {"a.tif.msk", "a.tif.ovr"} <= {file.name for file in tmp_path.iterdir()}
    assert np.array_equal(read_raster(path).valid, valid)


def by_band(key, values, **where):
    return lambda file: [file.update_tags(n, **{key: x}, **where) for n, x in enumerate(values, 1)]


def described(*names, **tags):
    def edit(file):
        file.descriptions = names
        file.update_tags(**tags)

    return edit


@pytest.mark.parametrize(
    ("edit", "names"),
    [
        (by_band("wavelength", [490, 560, 665]), "blue green red"),
        (by_band("CENTRAL_WAVELENGTH_UM", [0.84, 0.66, 0.56], ns="IMAGERY"), "nir red green"),
        (by_band("common_name", ["blue", "green", "red"]), "blue green red"),
        (described("Near Infra-Red", "Red (0.66 um)", "green band"), "nir red green"),
        (described("SR_B2", "SR_B3", "SR_B4", SPACECRAFT_ID="LANDSAT_8"), "blue green red"),
        (described("SR_B2", "SR_B3", "SR_B4", SPACECRAFT_ID="LANDSAT_7"), "green red nir"),
        (described("B4", "B8A", "B12"), "red b8a swir2"),
        (described("B2", "B3", "B4"), "b2 b3 b4"),
        (described("sur_refl_b02", "sur_refl_b03", "sur_refl_b04"), "b02 b03 b04"),
    ],
)
def test_bands_are_named_by_any_tag(tmp_path, edit, names):
    assert read_header(save(tmp_path / "a.tif", edit=edit)).names == names.split()


def test_an_envi_header_declares_bands_scale_nodata_and_date(tmp_path):
    path = save(tmp_path / "a.dat", RGB.astype(np.int16), "ENVI")
    with path.with_suffix(".hdr").open("a") as file:
        file.write(
            "wavelength units = Micrometers\nwavelength = {0.485, 0.56, 0.66}\n"
            "reflectance scale factor = 10000\ndata ignore value = -1\n"
            "acquisition time = 2003-02-06T02:15:00Z\n"
        )
    header = read_header(path)
    assert header.declared == (("blue", 1e-4, 0), ("green", 1e-4, 0), ("red", 1e-4, 0))
    assert (header.nodata, header.date) == (-1, datetime.date(2003, 2, 6))


@pytest.mark.parametrize(
    ("name", "tags", "day"),
    [
        ("a.tif", {"ACQUISITIONDATETIME": "2021-03-01 09:30:31", "ns": "IMAGERY"}, 1),
        ("a.tif", {"DATE_ACQUIRED": "2021-03-02", "TIFFTAG_DATETIME": "2024:01:01 00:00:00"}, 2),
        ("a.tif", {"TIFFTAG_DATETIME": "2021:03:03 09:30:31"}, 3),
        ("a.tif", {"TIFFTAG_DATETIME": "2021:03:03 09:30:31", "TIFFTAG_SOFTWARE": "GIMP"}, None),
        ("a.tif", {"DATE": "03/04/2021"}, None),
        ("T34TEK_20210305T093031_TCI.tif", {}, 5),
        ("LC08_L2SP_184032_20210306_20210312_02_T1_stack.tif", {}, 6),
    ],
)
def test_the_day_of_acquisition(tmp_path, name, tags, day):
    path = save(tmp_path / name, edit=lambda file: file.update_tags(**tags))
    assert read_header(path).date == (day and datetime.date(2021, 3, day))


def test_a_picture_declares_its_day_and_a_tiff_its_turn(tmp_path):
    exif = Image.Exif()
    exif[0x8769] = {0x9003: "2021:03:01 10:00:00"}
    Image.fromarray(RGB).save(tmp_path / "a.jpg", exif=exif)
    assert read_header(tmp_path / "a.jpg").date == datetime.date(2021, 3, 1)
    Image.fromarray(RGB).save(tmp_path / "a.tif", tiffinfo={274: 3})
    assert read_header(tmp_path / "a.tif").exif_orientation == 3


def test_a_world_file_that_gdal_would_pass_over_is_refused(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    (tmp_path / "a.pgw").write_text("10\n0\n0\n-10\n500005\n3999995\n")
    assert read_header(tmp_path / "a.png").transform == UTM["transform"]
    (tmp_path / "a.prj").write_text("UTM 33")
    with pytest.raises(ChangewiseError, match=r"a\.prj holds no CRS"):
        read_header(tmp_path / "a.png")
    (tmp_path / "a.pgw").write_text("10\n0\n0\n-10\n500005\n")
    with pytest.raises(ChangewiseError, match=r"a\.pgw does not place a\.png"):
        read_header(tmp_path / "a.png")


def test_nodata_as_a_colour_a_tag_or_a_value_for_each_band(tmp_path):
    values, blank = RGB.copy(), np.indices(RGB.shape[:2])[0] < 5
    values[blank] = 0, 255, 0
    colour = save(tmp_path / "a.tif", values, edit=lambda x: x.update_tags(NODATA_VALUES="0 255 0"))
    assert np.array_equal(read_raster(colour).valid, ~blank)
    tagged = save(tmp_path / "b.tif", edit=lambda x: x.update_tags(_FillValue=7, scale_factor=0.5))
    assert (read_raster(tagged).nodata, read_header(tagged).declared[0].scale) == (7, 0.5)
    each = vrt(tmp_path / "a.vrt", save(tmp_path / "c.tif", values), "<NoDataValue>0</NoDataValue>")
    each.write_text(each.read_text().replace(">0</NoData", ">255</NoData", 2))
    assert np.array_equal(read_raster(each, bands=[2]).valid, ~blank)
    assert read_raster(each, bands=[1]).valid.all()
    assert read_raster(save(tmp_path / "a.bmp", driver="BMP", nodata=9)).nodata == 9
