"""The meaning of mask values is inferred once, from all the masks of a dataset.

- 0 or black is unchanged, if there is only one other value or colour.
- Masks of 0 and 255 with blurred or JPEG edges are changed from 128.
- Floats from 0 to 1 are changed from 0.5, and NaN is unlabelled.
- Paint on a transparent background is changed.
- A declared nodata value beside two classes is unlabelled.

Anything else needs `data.labels.ignore` or `data.labels.classes`. A class may have several values
or colours, as in `{unchanged:black,building:[255,'#ff0000']}`.

With a land-cover map for each date, the model learns both maps inside the changed area. That area
is the pair's mask, if it has one. Otherwise it is where two binary maps differ, or where either map
gives a class. If the maps give classes everywhere, make `unchanged:[]` the first class, and the
change is then where they differ.
"""

import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import numpy as np

from changewise.data_modules.config import Attribute, Code, LabelConfig, as_typed
from changewise.data_modules.files.folders import is_vector, name_some, natural_order
from changewise.data_modules.files.mask_codes import (
    BLANK,
    COLOUR,
    brightness,
    parse_code,
    polygon_code,
    read_codes,
    read_mask_header,
    show_code,
)
from changewise.data_modules.files.polygon_labels import PLAIN, read_drawing
from changewise.data_modules.files.rasters import Header
from changewise.data_modules.limits import MAX_CLASSES
from changewise.data_modules.sampling.windows import partition
from changewise.errors import ChangewiseError
from changewise.records import IGNORE, Problem, Window

#: This many levels or more are noise or blur if two of them are as close as this.
_SOFT_LEVELS, _NOISE_STEP = 5, 4
#: In-between pixels are slips, not a class, below this share of the rarer class, or this count.
_SLIP_SHARE, _SLIP_PIXELS = 0.001, 4
#: Edges take up no more than this share of all pixels.
_EDGE_SHARE = 0.25
_MAX_SHOWN = 12
#: Masks are counted in blocks of this side, so that a mosaic never has to fit in memory.
_BLOCK = 2048
_PLAIN = polygon_code(PLAIN)


@dataclass
class CodeHistogram:
    """How many pixels hold each code, a file where each occurs, and the declared nodata values."""

    pixels: Counter[int] = field(default_factory=Counter)
    files: dict[int, Path] = field(default_factory=dict)
    nodata: set[int] = field(default_factory=set)
    #: Files that hold 1 and nothing brighter, which a cut at 128 would read as unchanged.
    faint: list[Path] = field(default_factory=list)
    #: Pixels with both a darker and a brighter neighbour, as on a blurred edge.
    slopes: int = 0
    counted: set[object] = field(default_factory=set)
    #: What the config says gives polygons their class.
    attribute: Attribute = None
    #: Each value of the polygons, by its code.
    names: dict[int, str] = field(default_factory=dict)
    #: The attributes that gave those values, and those of the files in which none did.
    sources: dict[str, None] = field(default_factory=dict)
    unread: dict[str, None] = field(default_factory=dict)
    #: For each file of polygons, whether they are on the map and none is near its images.
    astray: dict[Path, bool] = field(default_factory=dict)

    def add_file(self, path: Path, grid: Header | None, listed: Collection[int] = ()) -> None:
        """Count a mask once, however many pairs are windows of it. See `read_codes`."""
        if (key := (path, grid and (grid.window, grid.transform))) in self.counted:
            return
        header = read_mask_header(path, grid, self.attribute)
        if header.nodata is not None and abs(header.nodata) < COLOUR:
            self.nodata.add(round(header.nodata))
        if grid and is_vector(path):
            self._add_drawing(path, grid)
        blocks = partition((grid or header).window, _BLOCK)
        for block in blocks:
            window = block if len(blocks) > 1 else None
            self.add(path, read_codes(path, window, grid, listed, self.attribute))
        self.counted.add(key)

    def show(self, code: int) -> str:
        return self.names.get(code) or show_code(code)

    def _add_drawing(self, path: Path, grid: Header) -> None:
        drawing = read_drawing(path, self.attribute)
        if path not in self.astray and drawing.values:
            self.names |= {polygon_code(value): value for value in dict.fromkeys(drawing.values)}
            self.unread |= dict.fromkeys(drawing.unread)
            if drawing.attribute:
                self.sources[drawing.attribute] = None
        if self.astray.setdefault(path, drawing.on_map and bool(drawing.values)):
            self.astray[path] = not len(drawing.within(grid, grid.window)[0])

    def add(self, path: Path, codes: np.ndarray) -> None:
        if codes.min() >= 0 and codes.max() < 2**16:
            counts = np.bincount(codes.ravel())
            found, counts = np.flatnonzero(counts), counts[counts > 0]
        else:
            found, counts = np.unique(codes, return_counts=True)
        if found[-1] == 1 and path.suffix.lower() not in (".jpg", ".jpeg"):
            self.faint.append(path)
        if len(found) > 2:
            levels = brightness(codes) if found[-1] >= COLOUR else codes
            levels, around = levels.astype(np.float32), np.ones((3, 3), np.uint8)
            darkest, brightest = cv2.erode(levels, around), cv2.dilate(levels, around)
            self.slopes += int(np.count_nonzero((darkest < levels) & (levels < brightest)))
        for code, count in zip(found.tolist(), counts.tolist(), strict=True):
            self.pixels[code] += count
            self.files.setdefault(code, path)


@dataclass(frozen=True)
class MaskEncoding:
    """`table` gives a code's class, or `IGNORE`. Other codes are change from `cut`, if set.

    `listed` are the codes that the config gave classes. With `whole_cover`, no code means
    "unchanged": the maps give land cover everywhere, and change is where the dates differ.
    """

    table: Mapping[int, int]
    cut: int | None = None
    names: tuple[str, ...] = ("unchanged", "changed")
    listed: frozenset[int] = frozenset()
    attribute: Attribute = None

    @property
    def whole_cover(self) -> bool:
        return 0 not in self.table.values() and self.cut is None

    def read(self, path: Path, window: Window | None, grid: Header | None) -> np.ndarray:
        return self.decode(read_codes(path, window, grid, self.listed, self.attribute), path)

    def decode(self, codes: np.ndarray, path: Path) -> np.ndarray:
        """Map (H, W) codes to uint8 classes, with 0 for unchanged."""
        classes = np.full(codes.shape, -1, np.int16)
        if self.cut is not None:
            classes[:] = (brightness(codes) if codes.max() >= COLOUR else codes) >= self.cut
        for code, number in self.table.items():
            classes[codes == code] = number
        if classes.min() < 0:
            raise _unlisted({show_code(int(codes[classes < 0][0])): path})
        return classes.astype(np.uint8)


def listed_codes(config: LabelConfig, polygons: bool = True) -> dict[int, int]:
    """The class, or `IGNORE`, of each code that the config names."""
    groups = [*enumerate((config.classes or {}).values()), (IGNORE, config.ignore or [])]
    table: dict[int, int] = {}
    for number, given in ((number, given) for number, group in groups for given in group):
        for code in _codes_beside_polygons(given) if polygons else [parse_code(given)]:
            if table.setdefault(code, number) != number:
                raise ChangewiseError(f"data.labels lists {given} twice. Remove one.")
    return table


def _codes_beside_polygons(given: Code) -> Iterator[int]:
    """A word may be a class of polygons, whether or not it is also a colour."""
    yield polygon_code(str(given))
    with suppress(ChangewiseError):
        yield parse_code(given)


def infer_encoding(
    config: LabelConfig, histogram: CodeHistogram
) -> tuple[MaskEncoding, list[Problem]]:
    """Read the config's table or, with none, find the one binary reading that the codes allow."""
    table = {BLANK: IGNORE} | listed_codes(config, polygons=bool(histogram.astray))
    if _PLAIN in histogram.names and len(config.classes or ()) <= 2:
        table.setdefault(_PLAIN, 1)
    if config.classes:
        table = dict.fromkeys(histogram.nodata, IGNORE) | table
        if unlisted := [code for code in histogram.files if code not in table]:
            raise _unlisted({histogram.show(code): histogram.files[code] for code in unlisted})
        encoding = MaskEncoding(table, None, tuple(config.classes), frozenset(table))
        problems: list[Problem] = []
    else:
        encoding, problems = _infer_binary(config, histogram, table)
    problems += _polygon_remarks(config, histogram, encoding)
    return replace(encoding, attribute=histogram.attribute), problems


def _infer_binary(
    config: LabelConfig, histogram: CodeHistogram, table: dict[int, int]
) -> tuple[MaskEncoding, list[Problem]]:
    pixels = {code: count for code, count in histogram.pixels.items() if code not in table}
    if [*histogram.names.values()] == ["0"] and not any(pixels) and histogram.attribute is None:
        raise ChangewiseError(
            f"Every polygon's {' or '.join(histogram.sources)} is 0, which may be the first class "
            "or no change. If they are change, set data.labels.attribute=false. If not, set it to "
            "that attribute's name."
        )
    problems = []
    for code in (histogram.nodata & pixels.keys()) if config.ignore is None else ():
        is_class = code in (0, 1) or len(pixels) <= 2
        if not (is_class or (code == max(pixels) and _soft_cut(pixels, histogram))):
            table[code] = IGNORE
            del pixels[code]
        else:
            message = (
                f"The masks declare {code} as nodata, which would leave them one class, so it is "
                f"read as a class. If it does mean unlabelled, set data.labels.ignore={code}."
            )
            problems.append(Problem("mask_encoding", message, serious=False))
    if len(pixels.keys() - {0}) <= 1:
        changed = pixels.keys() - {0}
        cut = 128 if changed == {255} else None
        return MaskEncoding({0: 0, **dict.fromkeys(changed, 1), **table}, cut), problems
    if (pixels.keys() - {0}) & histogram.names.keys():
        raise _unnamed_classes(pixels, histogram)
    if (cut := _soft_cut(pixels, histogram)) is None:
        raise _ambiguous(sorted(pixels), histogram)
    message = (
        f"The masks have soft edges ({len(pixels):,} values), so {cut} and above is change. "
        "To read them otherwise, set data.labels.classes."
    )
    return MaskEncoding(table, cut), [*problems, Problem("soft_masks", message, serious=False)]


def _polygon_remarks(
    config: LabelConfig, histogram: CodeHistogram, encoding: MaskEncoding
) -> Iterator[Problem]:
    """What was inferred about the polygons' attributes."""
    if config.classes or histogram.attribute is not None:
        return
    values = (name for code, name in histogram.names.items() if encoding.table.get(code) == 1)
    if histogram.sources and (changed := [value for value in values if value != PLAIN]):
        message = f"Polygons whose {' or '.join(histogram.sources)} is {changed[0]} are change."
        yield Problem("polygon_classes", message, serious=False)
    if histogram.unread:
        message = (
            f"Every polygon is change, whatever its {name_some(histogram.unread)}. If an "
            "attribute gives classes, set data.labels.attribute to its name."
        )
        yield Problem("polygon_classes", message, serious=False)


def _unnamed_classes(pixels: Collection[int], histogram: CodeHistogram) -> ChangewiseError:
    values = sorted((histogram.show(code) for code in pixels if code), key=natural_order)
    entries = ["unchanged:0"]
    for number, value in enumerate(values[:_MAX_SHOWN], start=1):
        typed = value if value.isdecimal() else as_typed(value)
        is_name = value.isidentifier() and typed == value != "unchanged"
        entries.append(f"{value if is_name else f'class{number}'}:{typed}")
    example = shlex.quote(f"data.labels.classes={{{','.join(entries)}}}")
    return ChangewiseError(
        f"The polygons' {' or '.join(histogram.sources)} has several values: "
        f"{name_some(values, _MAX_SHOWN)}. Give each a class, as in {example}, where 0 is the "
        "ground outside them. List one that means no change beside it: unchanged:[0,VALUE]. If "
        "every polygon is change, set data.labels.attribute=false."
    )


def _soft_cut(pixels: Mapping[int, int], histogram: CodeHistogram) -> int | None:
    """Half of the full value, if the codes are two classes and the blur between them."""
    codes = np.array(sorted(pixels))
    levels, counts = brightness(codes), np.array([pixels[code] for code in codes])
    top = 255 if levels.max() <= 255 else 65535
    if levels.min() >= 32 or levels.max() <= 0.75 * top or histogram.faint:
        return None
    edges = _EDGE_SHARE * counts.sum()
    mid_tones = counts[(levels > top / 8) & (levels < 7 * top / 8)].sum()
    if mid_tones > max(edges, counts[levels > 0].sum() / 2):
        return None  # A picture.
    if codes.max() >= COLOUR:
        return top // 2 + 1 if len(codes) > 64 else None  # Colour tables are short.
    between = counts[(levels > 0) & (levels < levels.max())].sum()
    slips = between <= max(_SLIP_PIXELS, _SLIP_SHARE * counts[[0, -1]].min()) and 1 not in pixels
    noisy = len(codes) >= _SOFT_LEVELS and np.diff(levels).min() <= _NOISE_STEP
    thin = between <= edges and histogram.slopes >= 0.8 * between
    # Small class numbers, with one far value for "ignore", are neither.
    return top // 2 + 1 if slips or (levels[-2] > 32 and (noisy or thin)) else None


def _ambiguous(codes: list[int], histogram: CodeHistogram) -> ChangewiseError:
    shown = [show_code(code) for code in codes]
    values = name_some(shown, _MAX_SHOWN)
    found = f"The masks hold the values {values}, which have no one clear meaning."
    rarest = min(codes, key=histogram.pixels.__getitem__)
    example = f" For example, {histogram.files[rarest]} holds {show_code(rarest)}."
    if codes == [0, 1, 255]:
        return ChangewiseError(
            f"{found}{example} If 255 means unlabelled, set data.labels.ignore=255. If some masks "
            "are 0/1 and others 0/255, set 'data.labels.classes={unchanged:0,changed:[1,255]}'."
        )
    if len(codes) > MAX_CLASSES:
        return ChangewiseError(f"{found}{example} They look like pictures. Check which are masks.")
    commonest = show_code(max(codes, key=histogram.pixels.__getitem__))
    others = [code for code in shown if code != commonest][: 3 if shown[_MAX_SHOWN:] else None]
    named = ",".join(f"class{i}:{code}" for i, code in enumerate(others, start=1))
    return ChangewiseError(
        f"{found}{example} Name each one, the unchanged class first, as in "
        f'"data.labels.classes={{unchanged:{commonest},{named}}}". A class can take a list of '
        "values, and data.labels.ignore takes those that mean unlabelled."
    )


def _unlisted(files: Mapping[str, Path]) -> ChangewiseError:
    found = name_some([f"{value} in {path}" for value, path in files.items()], 3)
    return ChangewiseError(
        f"The masks hold values with no class: {found}. "
        "Add them to data.labels.classes or data.labels.ignore."
    )
