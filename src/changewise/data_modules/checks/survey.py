"""The quick check of a dataset: every header and mask, and from them how to decode it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from changewise.console import track
from changewise.data_modules.checks.sampled import choose_sample, cover_problems, learn_range
from changewise.data_modules.config import DataConfig, LabelConfig
from changewise.data_modules.files.folders import name_some, pairs_have
from changewise.data_modules.files.images import Decoder, label_roles
from changewise.data_modules.files.mask_codes import COLOUR, read_codes, read_mask_header
from changewise.data_modules.files.mask_encoding import (
    Census,
    MaskEncoding,
    listed_codes,
    settle_encoding,
)
from changewise.data_modules.files.rasters import Header, read_header
from changewise.data_modules.limits import MAX_TEXT_CHARACTERS
from changewise.data_modules.sampling.windows import partition
from changewise.errors import ChangewiseError
from changewise.records import Corpus, Pair, Problem, Window

#: Masks are counted in blocks of this side, so that a mosaic never has to fit in memory.
_BLOCK = 2048
_FIXES = {
    "missing_file": ("missing files", "Restore them, or check data.root."),
    "unreadable_file": ("unreadable files", ""),
    "size_mismatch": ("files of different sizes", "Cut or resample them to one size."),
    "grid_mismatch": (
        "files on different grids",
        "Set data.align=true to resample them onto the first date's grid.",
    ),
    "orientation_mismatch": (
        "files that EXIF turns differently",
        "Save them upright, with no EXIF orientation.",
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

    def with_blocks(self, pairs: Iterable[Pair]) -> "Survey":
        """Also know the pairs that were cut from surveyed ones, as `id#top,left`."""
        blocks = (pair.id for pair in pairs if pair.id not in self.headers)
        added = {block: self.headers[block.rpartition("#")[0]] for block in blocks}
        return replace(self, headers=self.headers | added)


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
            message = f"{pairs_have(len(details))} {fault}: {name_some(details.values(), 3)}. {fix}"
            yield Problem(kind, message.strip(), True, tuple(details))


def all_pairs(corpus: Corpus) -> list[Pair]:
    """Each pair once, although a split such as one site's test set may repeat another's."""
    return list({pair.id: pair for pairs in corpus.splits.values() for pair in pairs}.values())


def has_publisher(config: DataConfig) -> bool:
    """Conversation files are as often one's own, and their homepage is only an example."""
    return bool(config.homepage) and config.reader != "conversations"


def subset_remark(config: DataConfig, absent: str) -> Problem:
    message = (
        f"This is a subset of {config.name}, which lacks {absent}. Its scores are not comparable "
        "with published ones."
    )
    return Problem("absent_pair", message, serious=False)


def survey(corpus: Corpus, config: DataConfig) -> Survey:
    faults, census, changes = _Faults(), Census(), Census()
    pairs, absent = _present(corpus, config)
    dates: dict[str, tuple[Header, Header]] = {}
    counted: set[Path] = set()
    for pair in track(pairs, "Checking files"):
        try:
            if headers := _check_files(pair, config, faults):
                _count_masks(pair, headers[0], config, (census, changes), counted)
                dates[pair.id] = headers
        except ChangewiseError as error:
            faults.add("unreadable_file", pair, error)
    band_count, dtype = _check_bands([p for p in pairs if p.id in dates], dates, config, faults)
    headers_by_id = {p.id: dates[p.id][0] for p in pairs if p.id in dates and not faults.has(p)}
    found = Survey(headers_by_id, None, (*faults.problems(), *absent))
    if not headers_by_id:
        return found
    try:
        encoding, remarks = settle_encoding(config.labels, census)
        change = _change_encoding(config.labels, changes, remarks)
    except ChangewiseError as error:
        return replace(found, problems=(*found.problems, Problem("mask_encoding", str(error))))
    bands = tuple(config.bands) if config.bands else None
    decoder = Decoder(band_count, encoding, bands, (0, 255), config.nodata, config.align, change)
    if dtype != "uint8":
        usable = [p for p in corpus.splits.get("train", ()) if p.id in headers_by_id]
        usable = usable or [p for p in pairs if p.id in headers_by_id]
        decoder, fills = learn_range(choose_sample([(p, found.extent(p)) for p in usable]), decoder)
        decoder = replace(decoder, value_range=config.value_range or decoder.value_range)
        remarks += fills
    if len(encoding.names) > 2:
        mapped = [p for p in pairs if p.id in headers_by_id and p.cover and not p.mask]
        remarks += cover_problems(choose_sample([(p, found.extent(p)) for p in mapped]), decoder)
    every = (header for both in dates.values() for header in both)
    gaps = any(h.nodata is not None or h.transparent or h.masked for h in every)
    gaps = gaps or decoder.nodata is not None or config.align or dtype.startswith("float")
    return Survey(headers_by_id, decoder, (*found.problems, *remarks), gaps)


def _present(corpus: Corpus, config: DataConfig) -> tuple[list[Pair], list[Problem]]:
    """A publisher's index lists every pair, also in a copy that holds only some of them."""
    listed = all_pairs(corpus)
    here = [p for p in listed if has_publisher(config) and (p.before.exists() or p.after.exists())]
    if len(here) in (0, len(listed)):
        return listed, []
    absent = f"both images of {len(listed) - len(here):,} of its {len(listed):,} pairs"
    return here, [subset_remark(config, absent)]


def _change_encoding(
    labels: LabelConfig, census: Census, remarks: list[Problem]
) -> MaskEncoding | None:
    """Masks beside each date's classes are binary or, failing that, hold those classes too."""
    ignore = labels.ignore if len(census.pixels) > 2 else None
    try:
        encoding, own = settle_encoding(LabelConfig(classes=None, ignore=ignore), census)
    except ChangewiseError:
        encoding, own = settle_encoding(labels, census)
    remarks += own
    return encoding if census.pixels else None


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
        if first.exif_orientation != other.exif_orientation:
            turns = f"{first.exif_orientation} but {path} has {other.exif_orientation}"
            faults.add("orientation_mismatch", pair, f"{pair.before} has orientation {turns}")
            return None
        on_maps = first.crs and first.transform and other.crs and other.transform
        if not first.same_grid(other) and not (on_maps and config.align):
            kind = "grid_mismatch" if on_maps or first.window == other.window else "size_mismatch"
            faults.add(kind, pair, f"{pair.before} is {first} but {path} is {other}")
            return None
    top, left, height, width = pair.window or first.window
    margins = top, left, first.height - top - height, first.width - left - width
    if min(margins) < 0 or min(height, width) < 1:
        faults.add("bad_window", pair, f"{pair.id} has {pair.window} in {first}")
        return None
    return first, second


def _count_masks(
    pair: Pair, grid: Header, config: DataConfig, counts: tuple[Census, Census], counted: set[Path]
) -> None:
    """`counts` are of the labels, and of the binary masks that come with each date's classes."""
    files, change = label_roles(pair, len(config.labels.classes or ()) > 2)
    named = listed_codes(config.labels) if config.labels.classes else {}
    for path in (path for path in (*files, change) if path and path not in counted):
        census, listed = (counts[1], {}) if path == change else (counts[0], named)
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
            if _scale(header.dtype) != _scale(dtype):
                faults.add("type_mismatch", pair, f"{path} is {header.dtype}, and most are {dtype}")
    return len(config.bands) if config.bands else usual, dtype


def _scale(dtype: str) -> str:
    """Number types that cannot be assumed to share a value range differ in this."""
    return dtype if dtype == "uint8" else "float" if dtype.startswith("float") else "integer"
