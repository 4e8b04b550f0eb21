"""A date may be a folder with one file for each band, such as a `.SAFE` or a Landsat scene.

In a dataset, the folder stands where an image would, as in `site/before/` or `A/site/`. Bands are
counted in the order of their names. Other layers, such as AOT, SCL, TCI and `QA_PIXEL`, do not
count. Each band is taken at its finest resolution, and coarser bands are resampled onto the finest
grid that two bands share. In the band files of both missions, 0 is nodata.
"""

import math
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from changewise.data_modules.files.folders import IMAGE_SUFFIXES, list_files, subfolder, subfolders
from changewise.errors import ChangewiseError

#: A band's name by its number, which means another colour from one sensor to the next.
SENTINEL_2 = {"2": "blue", "3": "green", "4": "red", "8": "nir", "11": "swir1", "12": "swir2"}
_OLI = {"2": "blue", "3": "green", "4": "red", "5": "nir", "6": "swir1", "7": "swir2", "8": "pan"}
_TM = {"1": "blue", "2": "green", "3": "red", "4": "nir", "5": "swir1", "7": "swir2", "8": "pan"}

_SENTINEL = re.compile(r"T\d\d[A-Z]{3}_(?P<day>\d{8})T\d{6}(?=_(?P<band>B\d[\dA]|TCI)|)")
_LANDSAT = re.compile(r"L[COTE]0(?P<number>[45789])_L\w{3}_\d{6}_(?P<day>\d{8})_\d{8}_\d\d_\w\w")
_SENTINEL_ORDER = [f"B{n:02}" for n in range(1, 9)] + ["B8A", "B09", "B10", "B11", "B12"]
_SIZE = re.compile(r"_(\d+)m$", re.IGNORECASE)
_BAND = re.compile(
    r"(?:^|[-_.])(B(?:and)?_?(?:0?[1-9]|1[0-2]|8A)|red|green|blue|nir|[hv][hv])(?:_\d+m)?$",
    re.IGNORECASE,
)
#: The layers that come among the bands: quality, angles, atmosphere and previews.
_EXTRA = re.compile(
    r"(?:^|[-_.])(?:AOT|WVP|SCL|TCI|PVI|CLD|SNW|MSK_\w+|B?QA(?:_\w+)?|Fmask|[SV][AZ]A|visual|"
    r"ATMOS_OPACITY|ST_(?:ATRAN|CDIST|[DTU]RAD|EMIS|EMSD)|thumb\w*|preview)(?:_\d+m)?$",
    re.IGNORECASE,
)


def layers(folder: Path) -> list[Path]:
    """A date's files, each at its finest resolution. The folder may be a whole .SAFE."""
    inner = folder
    if granules := subfolder(folder, ["granule"]):
        if len(tiles := subfolders(granules)) != 1:
            raise ChangewiseError(f"{granules} holds {len(tiles)} tiles. Give one tile's folder.")
        inner = tiles[0]
    inner = subfolder(inner, ["img_data"]) or inner
    places = [inner, *(x for x in subfolders(inner) if re.fullmatch(r"R\d+m", x.name))]
    files = [file for place in places for file in list_files(place, IMAGE_SUFFIXES)]
    files.sort(key=lambda file: -int(size[1]) if (size := _SIZE.search(file.stem)) else 0)
    return list({_SIZE.sub("", file.stem) + file.suffix: file for file in files}.values())


def band_files(folder: Path) -> list[Path]:
    """In order of name, except that Sentinel-2's B8A follows B08. Other layers are left out."""
    if not (files := list(filter(_may_be_band, layers(folder)))):
        raise ChangewiseError(f"{folder} holds no band files. Unpack or download it again.")

    def order(file: Path) -> str:
        return re.sub(r"\d+", lambda number: number[0].zfill(9), file.stem.upper())

    return sorted(files, key=order)


def holds_bands(folder: Path, strict: bool = False) -> bool:
    """Whether its files are one image's bands, and not each an image.

    With `strict`, a few bands among many other images are refused.
    """
    files = list(filter(_may_be_band, layers(folder)))
    bands = [file for file in files if _BAND.search(file.stem)]
    most = max(Counter(_BAND.sub("", file.stem) for file in bands).values(), default=0)
    if most < 2 or (2 * most <= len(files) and not strict):
        return False
    from changewise.data_modules.files.rasters import read_header  # slow to import

    with suppress(ChangewiseError):  # A damaged file is named when its pair is read.
        if read_header(bands[0]).bands > 1:
            return False
    if 2 * most <= len(files):
        raise ChangewiseError(
            f"{folder} holds band files, such as {bands[0].name}, among many other images. Give "
            "each date a folder with only its bands or, if each is an image, use a manifest."
        )
    return True


def true_colour(path: Path) -> Path | None:
    """The 8-bit picture that Sentinel-2 makes of a folder's red, green and blue."""
    files = layers(path) if path.is_dir() else []
    return next((x for x in files if re.search(r"(^|_)(TCI|visual)(_\d+m)?$", x.stem)), None)


def sensor_bands(name: str, platform: str = "") -> dict[str, str] | None:
    """The bands of the sensor that a product's name, or a tag, stands for."""
    if found := _LANDSAT.search(name) or re.search(r"(?i)landsat.?(?P<number>[45789])", platform):
        return _OLI if found["number"] in "89" else _TM
    is_sentinel = _SENTINEL.search(name) or re.search(r"(?i)sentinel.?2", platform)
    return SENTINEL_2 if is_sentinel else None


def product_day(path: Path) -> str | None:
    """As in 20210301."""
    found = _SENTINEL.search(path.name) or _LANDSAT.search(path.name)
    return found["day"] if found else None


def product_nodata(path: Path) -> float | None:
    """Both missions keep 0 for ground outside the swath, and Sentinel-2's files do not say so."""
    if found := _SENTINEL.search(path.name):
        return 0 if found["band"] else None
    return 0 if _LANDSAT.search(path.name) and _BAND.search(path.stem) else None


def product_scaling(path: Path) -> tuple[float, float] | None:
    """The scale and offset that take a band file's whole numbers to reflectance."""
    if (found := _SENTINEL.search(path.name)) and found["band"] in _SENTINEL_ORDER:
        above = path.absolute().parents[:5]
        files = (folder / f"MTD_MSIL{level}.xml" for folder in above for level in ("2A", "1C"))
        text = next((text for text in map(_text, files) if found[0] in text), "")
        band = _SENTINEL_ORDER.index(found["band"])
        unit = _number(text, r"<(?:BOA_|L2A_BOA_)?QUANTIFICATION_VALUE[^>]*>")
        offset = _number(text, rf'_ADD_OFFSET band_id="{band}">')  # Absent before 2022.
        return (1 / unit, (offset or 0) / unit) if unit else None
    if not (found := _LANDSAT.match(path.name)):
        return None
    if re.search(r"_02_\w\w_SR_B\d$", path.stem):  # The same for all of Collection 2, Level 2.
        return 2.75e-5, -0.2
    text, name = _text(path.with_name(f"{found[0]}_MTL.txt")), path.stem[found.end() + 2 :]
    keys = [f"REFLECTANCE_{x}_BAND_{re.escape(name)}" for x in ("MULT", "ADD")] + ["SUN_ELEVATION"]
    scale, offset, sun = (_number(text, f"{key} = ") for key in keys)
    light = math.sin(math.radians(sun)) if sun and sun > 0 else 1
    return (scale / light, (offset or 0) / light) if scale else None


def _may_be_band(file: Path) -> bool:
    is_stack = file.suffix.lower() == ".vrt" and not _BAND.search(file.stem)
    return not (is_stack or _EXTRA.search(file.stem))


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""


def _number(text: str, lead: str) -> float | None:
    found = re.search(lead + r"\s*([-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)", text)
    return float(found[1]) if found else None
