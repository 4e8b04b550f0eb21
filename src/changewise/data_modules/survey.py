"""The quick check of a dataset: every header and mask, and from them how to decode it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from changewise.console import track
from changewise.data_modules.config import DataConfig
from changewise.data_modules.folders import name_some
from changewise.data_modules.images import Decoder
from changewise.data_modules.limits import MAX_TEXT_CHARACTERS
from changewise.data_modules.mask_codes import COLOUR, read_codes, read_mask_header
from changewise.data_modules.mask_encoding import Census, listed_codes, settle_encoding
from changewise.data_modules.rasters import Header, read_header
from changewise.data_modules.windows import partition, spread
from changewise.errors import ChangewiseError
from changewise.records import Corpus, Pair, Problem, Window

#: Masks are counted in blocks of this side, so that a mosaic never has to fit in memory.
_BLOCK = 2048
#: The value range is learned from this many windows of this side.
_RANGE_SAMPLES, _RANGE_SIDE = 48, 256
_FIXES = {
    "missing_file": ("missing files", "Restore them, or check data.root."),
    "unreadable_file": ("unreadable files", ""),
    "size_mismatch": ("files of different sizes", "Cut or resample them to one size."),
    "grid_mismatch": (
        "files on different grids",
        "Set data.align=true to resample them onto the first date's grid.",
    ),
    "bad_window": ("a window outside their images", "Correct the windows."),
    "band_mismatch": ("other bands", "Choose bands that all have, with data.bands."),
    "type_mismatch": ("another number type", "Save all images with the same one."),
    "text_too_long": (
        f"a text of over {MAX_TEXT_CHARACTERS:,} characters",
        "Look for a quote that is not closed, or shorten it.",
    ),
}


@dataclass(frozen=True)
class Survey:
    """`headers` holds the first date's header for each pair that can be read, by the pair's id.

    There is no `decoder` if no pair can be read, or if the masks' meaning is not clear.
    `has_gaps` says whether any image can have pixels with no data.
    """

    headers: dict[str, Header]
    decoder: Decoder | None
    problems: tuple[Problem, ...]
    has_gaps: bool = False

    def extent(self, pair: Pair) -> Window:
        return pair.window or self.headers[pair.id].window


class _Faults:
    """Faults by kind, so that ten thousand missing files make one problem."""

    def __init__(self) -> None:
        self.found: dict[str, dict[str, str]] = defaultdict(dict)

    def add(self, kind: str, pair: Pair, detail: object) -> None:
        self.found[kind].setdefault(pair.id, str(detail).removesuffix("."))

    def has(self, pair: Pair) -> bool:
        return any(pair.id in details for details in self.found.values())

    def problems(self) -> Iterator[Problem]:
        for kind, details in self.found.items():
            fault, fix = _FIXES[kind]
            count = "1 pair has" if len(details) == 1 else f"{len(details):,} pairs have"
            message = f"{count} {fault}: {name_some(details.values(), 3)}. {fix}"
            yield Problem(kind, message.strip(), True, tuple(details))


def all_pairs(corpus: Corpus) -> list[Pair]:
    """Each pair once, although a split such as one site's test set may repeat another's."""
    return list({pair.id: pair for pairs in corpus.splits.values() for pair in pairs}.values())


def survey(corpus: Corpus, config: DataConfig) -> Survey:
    faults, census, pairs = _Faults(), Census(), all_pairs(corpus)
    dates: dict[str, tuple[Header, Header]] = {}
    counted: set[Path] = set()
    for pair in track(pairs, "Checking files"):
        try:
            if headers := _check_files(pair, config, faults):
                _count_masks(pair, headers[0], config, census, counted)
                dates[pair.id] = headers
        except ChangewiseError as error:
            faults.add("unreadable_file", pair, error)
    band_count, dtype = _check_bands([p for p in pairs if p.id in dates], dates, config, faults)
    headers_by_id = {p.id: dates[p.id][0] for p in pairs if p.id in dates and not faults.has(p)}
    found = Survey(headers_by_id, None, tuple(faults.problems()))
    if not headers_by_id:
        return found
    try:
        encoding, remarks = settle_encoding(config.labels, census)
    except ChangewiseError as error:
        return replace(found, problems=(*found.problems, Problem("mask_encoding", str(error))))
    bands = tuple(config.bands) if config.bands else None
    decoder = Decoder(band_count, encoding, bands, (0, 255), config.nodata, config.align)
    if dtype != "uint8":
        usable = [p for p in corpus.splits.get("train") or pairs if p.id in headers_by_id]
        value_range = config.value_range or _learn_range(usable, found, decoder)
        decoder = replace(decoder, value_range=value_range)
    gaps = any(h.nodata is not None or h.transparent for both in dates.values() for h in both)
    gaps = gaps or config.nodata is not None or config.align or dtype.startswith("float")
    return Survey(headers_by_id, decoder, (*found.problems, *remarks), gaps)


def _check_files(pair: Pair, config: DataConfig, faults: _Faults) -> tuple[Header, Header] | None:
    """Both dates' headers, if the pair's files are there and lie on one grid."""
    texts = [c.text for c in pair.captions] + [
        t for q in pair.questions for t in (q.text, q.answer)
    ]
    if any(len(text) > MAX_TEXT_CHARACTERS for text in texts):
        faults.add("text_too_long", pair, pair.id)
    if missing := [f for f in (pair.before, pair.after, *pair.label_files) if not f.exists()]:
        faults.add("missing_file", pair, missing[0])
        return None
    first, second = read_header(pair.before), read_header(pair.after)
    for path, other in [
        (pair.after, second),
        *((f, read_mask_header(f)) for f in pair.label_files),
    ]:
        on_maps = first.crs and first.transform and other.crs and other.transform
        if not first.same_grid(other) and not (on_maps and config.align):
            kind = "grid_mismatch" if on_maps or first.window == other.window else "size_mismatch"
            faults.add(kind, pair, f"{pair.before} is {first} but {path} is {other}")
            return None
    top, left, height, width = pair.window or first.window
    if (
        min(
            top,
            left,
            height - 1,
            width - 1,
            first.height - top - height,
            first.width - left - width,
        )
        < 0
    ):
        faults.add("bad_window", pair, f"{pair.id} has {pair.window} in {first}")
        return None
    return first, second


def _count_masks(
    pair: Pair, grid: Header, config: DataConfig, census: Census, counted: set[Path]
) -> None:
    listed = listed_codes(config.labels) if config.labels.classes else ()
    for path in (path for path in pair.cover or pair.label_files if path not in counted):
        nodata = read_mask_header(path).nodata
        if nodata is not None and abs(nodata) < COLOUR:
            census.nodata.add(round(nodata))
        blocks = partition(grid.window, _BLOCK)
        for block in blocks:
            window = block if len(blocks) > 1 else None
            census.add(path, read_codes(path, window, grid if config.align else None, listed))
        counted.add(path)


def _check_bands(
    pairs: Sequence[Pair],
    dates: dict[str, tuple[Header, Header]],
    config: DataConfig,
    faults: _Faults,
) -> tuple[int, str]:
    """The band count and number type of most images. A pair that differs is at fault."""
    headers = [header for both in dates.values() for header in both]
    counts = Counter(header.bands for header in headers)
    usual = 3 if counts.keys() == {1, 3} else max(counts, key=counts.__getitem__, default=0)
    dtype = Counter(header.dtype for header in headers).most_common(1)[0][0] if headers else ""
    for pair in pairs:
        for path, header in zip((pair.before, pair.after), dates[pair.id], strict=True):
            bands = 3 if header.bands == 1 and usual == 3 else header.bands  # grey among colour
            if bands < max(config.bands) if config.bands else bands != usual:
                wanted = f"data.bands={config.bands}" if config.bands else f"most have {usual}"
                faults.add("band_mismatch", pair, f"{path} has {header.bands}, and {wanted}")
            if (header.dtype == "uint8") != (dtype == "uint8"):
                faults.add("type_mismatch", pair, f"{path} is {header.dtype}, and most are {dtype}")
    return len(config.bands) if config.bands else usual, dtype


def _learn_range(pairs: Sequence[Pair], found: Survey, decoder: Decoder) -> tuple[float, float]:
    """From 0, or the darkest values if they are negative, to nearly the brightest."""
    raw = replace(decoder, value_range=(0, 1))
    windows = [
        (p, w)
        for p in spread(pairs, _RANGE_SAMPLES)
        for w in partition(found.extent(p), _RANGE_SIDE)
    ]
    samples = [np.zeros(1, np.float32)]
    for pair, window in spread(windows, _RANGE_SAMPLES):
        pixels = raw.read(replace(pair, mask=None, cover=None), window)
        samples += [date[np.isfinite(date)][::7] for date in (pixels.before, pixels.after)]
    dark, bright = (float(f"{x:.3g}") for x in np.percentile(np.concatenate(samples), [0.1, 99.9]))
    dark = min(dark, 0.0)
    return dark, bright if bright > dark else dark + 1
