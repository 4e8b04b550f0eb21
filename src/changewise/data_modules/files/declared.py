"""A file can declare its bands' names, its scales and offsets, its nodata and its date.

Each is looked for in these places, in order:

- A band's name: the file's name in a folder, its description or a tag such as `common_name`, its
  wavelength, and its colour tag.
- The meaning of a band's number: a Sentinel-2 or Landsat product name, a tag such as
  `SPACECRAFT_ID`, and Sentinel-2's spellings such as `B8A`.
- Scale and offset: GDAL's own, `scale_factor` and `add_offset`, ENVI's reflectance scale factor,
  Sentinel-2's `MTD_MSIL*.xml`, and Landsat's Level-2 names or its `_MTL.txt` with the sun's
  elevation.
- Nodata: GDAL's own, `_FillValue`, and the product's name.
- The day: tags such as `DATE_ACQUIRED`, EXIF, the product's name, and a TIFF's date unless an
  editor signed the file.
"""

import datetime
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from changewise.data_modules.files import products

COLOURS = ("red", "green", "blue")

_WORDS = "|".join([*COLOURS, "nir", "pan", "swir[12]", "[hv][hv]", r"b\d[\da]?"])
_NAME = re.compile(rf"(?:^|[\W_])({_WORDS})(?:_\d+m)?$")
_NUMBER = re.compile(r"b0?(\d+)")
#: A colour's usual wavelength in nanometres, and how far from it a band of that colour may lie.
_WAVELENGTHS = {"blue": (482, 33), "green": (560, 30), "red": (660, 35), "nir": (835, 65)}
#: No range of whole numbers is this small, so one that is means what the numbers stand for.
_REFLECTANCE = 10
_NAME_TAGS = ("common_name", "bandname", "band_name", "long_name", "description")
_SENSOR_TAGS = ("spacecraft_id", "spacecraft_name", "platform", "satelliteid", "sensor_type")
_DATE_TAGS = (
    "acquisitiondatetime", "acquisition_date", "acquisition_time", "date_acquired", "acquired",
    "sensing_time", "product_start_time", "nitf_idatim", "exif_datetimeoriginal",
    "time_coverage_start", "datetime", "date",
)  # fmt: skip


class Band(NamedTuple):
    """`name` is empty unless it is a known one. A value means itself * `scale` + `offset`."""

    name: str
    scale: float = 1
    offset: float = 0


def declared_bands(file: Any, path: Path, count: int) -> tuple[Band, ...]:
    """The first `count` bands of a file that rasterio has open."""
    shared = _tags(file)
    tags = [_tags(file, band) for band in range(1, count + 1)]
    described = zip(file.descriptions, tags, strict=False)
    texts = [[text or "", *(own.get(key, "") for key in _NAME_TAGS)] for text, own in described]
    sensor = products.sensor_bands(path.name, " ".join(shared.get(x, "") for x in _SENSOR_TAGS))
    names = band_names([next(filter(_word, own), "") for own in texts], sensor)
    if not set(names) & set(COLOURS):
        names = [x or name for x, name in zip(_by_wavelength(tags), names, strict=True)]
    if not any(names):  # These come last, since GDAL tags any three bytes as red, green and blue.
        names = [_word(tag.name) for tag in file.colorinterp]
    # A copy in floats, or with several bands, may keep a product's name but not its numbers.
    as_shipped = file.count == 1 and file.dtypes[0] in ("uint8", "uint16")
    bands = []
    for name, own, scale, offset in zip(names, tags, file.scales, file.offsets, strict=False):
        if (scale, offset) == (1, 0) and "float" not in file.dtypes[0]:
            known = products.product_scaling(path) if as_shipped else None
            scale, offset = _tagged_scaling(shared | own) or known or (1, 0)
        is_sound = scale and math.isfinite(scale + offset)
        bands.append(Band(name, scale, offset) if is_sound else Band(name))
    return tuple(bands)


def band_names(texts: Sequence[str], table: Mapping[str, str] | None) -> list[str]:
    """Known names from descriptions or file names. `table` has the sensor's, by number."""
    words = [_word(text) for text in texts]
    # Sentinel-2 has a B8A, ends at B12, and writes B04. MODIS writes b04, for another colour.
    is_padded = any(re.search(r"B0[234](_\d+m)?$", text) for text in texts)
    if table is None and (is_padded or {"b8a", "b12"} & set(words)) and "b13" not in words:
        table = products.SENTINEL_2

    def named(word: str) -> str:
        number = _NUMBER.fullmatch(word)
        return table.get(number[1], f"b{number[1]:0>2}") if number and table else word

    return list(map(named, words))


def declared_nodata(file: Any, path: Path) -> float | None:
    if file.nodata is not None:
        return file.nodata
    tags = {key.lower(): value for key, value in (file.tags() | file.tags(1)).items()}
    tagged = _float(tags, "_fillvalue", "missing_value", "nodata")
    # A mask may be named as its pair's images are, and its 0 is a class.
    is_imagery = file.dtypes[0] == "uint16" or file.driver == "JP2OpenJPEG"
    return products.product_nodata(path) if tagged is None and is_imagery else tagged


def declared_date(file: Any, path: Path) -> datetime.date | None:
    tags = _tags(file)
    texts = [*(tags.get(key) for key in _DATE_TAGS), products.product_day(path)]
    # An editor that signs a TIFF stamps it with the time of saving.
    return first_date(
        [*texts, None if "tifftag_software" in tags else tags.get("tifftag_datetime")]
    )


def first_date(texts: Iterable[object]) -> datetime.date | None:
    """Only a date that starts with its year is clear."""
    for text in filter(None, texts):
        if found := re.match(r"\W*(\d{4})([-:/.]?)(\d\d)\2(\d\d)", str(text)):
            with suppress(ValueError):
                day = datetime.date(int(found[1]), int(found[3]), int(found[4]))
                if 1900 <= day.year < 2200:
                    return day
    return None


def find_bands(wanted: Sequence[str], names: Sequence[str]) -> tuple[int, ...]:
    """Their numbers, from 1. Empty unless each is there once."""
    is_clear = all(name and names.count(name) == 1 for name in wanted)
    return tuple(names.index(name) + 1 for name in wanted) if is_clear else ()


def contradict(names: Iterable[str], others: Iterable[str]) -> bool:
    """Whether two files call a band differently. A bare number, such as b4, may be any colour."""
    return any(
        one and other and one != other and bool(_NUMBER.match(one)) == bool(_NUMBER.match(other))
        for one, other in zip(names, others, strict=False)
    )


def are_comparable(bands: Iterable[Band], others: Iterable[Band]) -> bool:
    """A file that declares no scale may hold another's numbers, or what those stand for."""
    return all((a.scale == 1) == (b.scale == 1) for a, b in zip(bands, others, strict=False))


def is_in_units(ends: Sequence[float], band: Band, dtype: str) -> bool:
    """Whether a range can only be of what the numbers stand for, such as reflectance."""
    return "float" not in dtype and band.scale != 1 and max(map(abs, ends)) <= _REFLECTANCE


def scaling_in_words(band: Band) -> str:
    if band[1:] == (1, 0):
        return "no scale or offset"
    return f"a scale of {band.scale:.6g} and an offset of {band.offset:.6g}"


def _word(text: str) -> str:
    plain = re.sub(r"near[\W_]?infra[\W_]?red", "nir", text.strip().lower())
    # As in "Red (0.66 um)" and "green band".
    plain = re.sub(r"\s*\(.*\)$|[\W_]band$", "", plain)
    found = None if re.search(r"infra|far[\W_]red", plain) else _NAME.search(plain)
    return found[1] if found else ""


def _tags(file: Any, band: int = 0) -> dict[str, str]:
    domains = (file.tags(band, ns=domain) for domain in (None, "IMAGERY", "ENVI"))
    return {key.lower(): value for tags in domains for key, value in tags.items()}


def _float(tags: Mapping[str, str], *keys: str) -> float | None:
    for key in keys:
        with suppress(KeyError, ValueError):
            return float(tags[key])
    return None


def _tagged_scaling(tags: Mapping[str, str]) -> tuple[float, float] | None:
    """As netCDF's conventions, ENVI and GDAL's copies of Sentinel-2 write it."""
    unit = _float(
        tags, "reflectance_scale_factor", "boa_quantification_value", "quantification_value"
    )
    if unit:
        return 1 / unit, (_float(tags, "boa_add_offset", "radio_add_offset") or 0) / unit
    scale, offset = _float(tags, "scale_factor"), _float(tags, "add_offset")
    return (scale or 1, offset or 0) if scale or offset else None


def _by_wavelength(tags: Sequence[Mapping[str, str]]) -> list[str]:
    """Each colour goes to the band that is nearest to it."""
    given = [_float(own, "central_wavelength_um", "wavelength") or 0 for own in tags]
    lengths, names = [x * 1000 if x < 100 else x for x in given], [""] * len(tags)
    for name, (usual, reach) in _WAVELENGTHS.items():
        distance, index = min((abs(length - usual), i) for i, length in enumerate(lengths))
        if distance <= reach:
            names[index] = name
    return names
