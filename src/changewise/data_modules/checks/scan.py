"""The scan before every run: each header and mask of a dataset, and from them how to decode it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from changewise.console import track
from changewise.data_modules.checks import survey
from changewise.data_modules.checks.bands import Layout, check_bands
from changewise.data_modules.checks.faults import Faults
from changewise.data_modules.checks.sampled import cover_problems, learn_range
from changewise.data_modules.config import DataConfig, LabelConfig
from changewise.data_modules.files.declared import Band
from changewise.data_modules.files.images import Decoder, label_roles
from changewise.data_modules.files.mask_codes import label_grid, read_mask_header
from changewise.data_modules.files.mask_encoding import CodeHistogram, infer_encoding, listed_codes
from changewise.data_modules.files.rasters import Header, read_header
from changewise.data_modules.limits import MAX_TEXT_CHARACTERS
from changewise.data_modules.sampling.windows import spread
from changewise.errors import ChangewiseError
from changewise.records import Corpus, Pair, Problem, Window


@dataclass(frozen=True)
class Scan:
    """`headers` holds the first date's header for each pair that can be read, by the pair's id.

    There is no `decoder` if no pair can be read, or if the masks' meaning is not clear.
    `has_gaps` says whether any image can have pixels with no data. `bands` are what most
    files declare, which `data.bands` counts.
    """

    headers: dict[str, Header]
    decoder: Decoder | None
    problems: tuple[Problem, ...]
    has_gaps: bool = False
    bands: tuple[Band, ...] = ()

    def extent(self, pair: Pair) -> Window:
        return pair.window or self.headers[pair.id].window

    def readable(self, pairs: Iterable[Pair]) -> list[Pair]:
        return [pair for pair in pairs if pair.id in self.headers]

    def with_blocks(self, pairs: Iterable[Pair]) -> "Scan":
        """Also know the pairs that were cut from scanned ones, as `id#top,left`."""
        blocks = (pair.id for pair in pairs if pair.id not in self.headers)
        added = {block: self.headers[block.rpartition("#")[0]] for block in blocks}
        return replace(self, headers=self.headers | added)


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


def scan_files(corpus: Corpus, config: DataConfig, thorough: bool = False) -> Scan:
    """`thorough` looks at the pixels of every pair that is on a map or not 8-bit, not a sample."""
    pairs, absent = _present(all_pairs(corpus), config)
    faults = Faults()
    labels, changes = (CodeHistogram(attribute=config.labels.attribute) for _ in range(2))
    listed = listed_codes(config.labels) if config.labels.classes else {}
    dates: dict[str, list[Header]] = {}
    for pair in track(pairs, "Checking files"):
        try:
            if not (headers := _check_files(pair, config, faults)):
                continue
            grid = label_grid(pair, config.align)
            files, change = label_roles(pair, len(config.labels.classes or ()) > 2)
            for path in files:
                labels.add_file(path, grid, listed)
            if change:
                changes.add_file(change, grid)
            dates[pair.id] = headers
        except ChangewiseError as error:
            faults.add("unreadable_file", pair, error)
    if not dates:
        return Scan({}, None, (*faults.problems(), *absent))
    pairs = [pair for pair in pairs if pair.id in dates]
    astray = {path for x in (labels, changes) for path in x.astray if x.astray[path]}
    for pair in pairs:
        for path in astray.intersection(pair.label_files):
            faults.add("polygons_elsewhere", pair, path)
    layout = check_bands(pairs, dates, config, faults)
    usable = {pair.id: dates[pair.id][0] for pair in pairs if pair not in faults}
    scan = Scan(usable, None, (*faults.problems(), *absent))
    if not usable:
        return scan
    try:
        decoder, remarks = _make_decoder(config, layout, labels, changes)
    except ChangewiseError as error:
        return replace(scan, problems=(*scan.problems, Problem("mask_encoding", str(error))))
    pairs, dtype = scan.readable(pairs), layout.dtype
    decoder = replace(decoder, names=layout.names, units=layout.units)
    if dtype != "uint8":
        train = scan.readable(corpus.splits.get("train", ())) or pairs
        decoder, fills = learn_range(train, scan.extent, decoder)
        if config.value_range:
            decoder = replace(decoder, value_range=layout.as_stored(config.value_range))
        remarks += fills
    if len(decoder.encoding.names) > 2:
        remarks += cover_problems(pairs, scan.extent, decoder)
    decoder, found = _survey(pairs, usable, decoder, config, thorough)
    every = (header for both in dates.values() for header in both)
    gaps = any(h.nodata is not None or h.transparent or h.masked for h in every)
    gaps = gaps or decoder.nodata is not None or config.align or dtype.startswith("float")
    problems = *scan.problems, *remarks, *found
    return Scan(usable, decoder, problems, gaps or decoder.coregister, layout.bands)


def _survey(
    pairs: Sequence[Pair],
    headers: dict[str, Header],
    decoder: Decoder,
    config: DataConfig,
    thorough: bool,
) -> tuple[Decoder, list[Problem]]:
    """Unless asked, a published set is read as others read it, and plain pictures as they are."""
    faults, is_own = Faults(), not has_publisher(config)
    placed = [pair for pair in pairs if headers[pair.id].transform]
    asked = config.coregister if placed and is_own else bool(config.coregister)
    if thorough or asked is not False:
        measured = placed or spread(pairs, survey.SAMPLED_PAIRS)
        is_removed = survey.check_shifts(measured, decoder, asked, thorough, faults)
        decoder = replace(decoder, coregister=is_removed, on_either_date=is_removed and not asked)
    survey.check_sizes(
        placed if thorough else spread(placed, survey.SAMPLED_PAIRS), headers, faults
    )
    if config.check_values and is_own:
        chosen = placed if headers[pairs[0].id].dtype == "uint8" else pairs
        chosen = chosen if thorough else spread(chosen, survey.SAMPLED_PAIRS)
        survey.check_values(chosen, headers, decoder, faults)
    return decoder, faults.problems()


def _present(listed: list[Pair], config: DataConfig) -> tuple[list[Pair], list[Problem]]:
    """A publisher's index lists every pair, also in a copy that holds only some of them."""
    here = [p for p in listed if has_publisher(config) and (p.before.exists() or p.after.exists())]
    if len(here) in (0, len(listed)):
        return listed, []
    absent = f"both images of {len(listed) - len(here):,} of its {len(listed):,} pairs"
    return here, [subset_remark(config, absent)]


def _make_decoder(
    config: DataConfig, layout: Layout, labels: CodeHistogram, changes: CodeHistogram
) -> tuple[Decoder, list[Problem]]:
    """`changes` counts the masks beside each date's classes: binary, or else of those classes."""
    encoding, remarks = infer_encoding(config.labels, labels)
    ignore = config.labels.ignore if len(changes.pixels) > 2 else None
    try:
        change, more = infer_encoding(LabelConfig(classes=None, ignore=ignore), changes)
    except ChangewiseError:
        change, more = infer_encoding(config.labels, changes)
    count = len(layout.chosen)
    decoder = Decoder(count, encoding, layout.numbers, nodata=config.nodata, align=config.align)
    return replace(decoder, change_encoding=change if changes.pixels else None), remarks + more


def _check_files(pair: Pair, config: DataConfig, faults: Faults) -> list[Header]:
    """Both dates' headers, if the pair's files are there and lie on one grid."""
    texts = [caption.text for caption in pair.captions]
    texts += [text for question in pair.questions for text in (question.text, question.answer)]
    if any(len(text) > MAX_TEXT_CHARACTERS for text in texts):
        faults.add("text_too_long", pair, pair.id)
    if missing := [f for f in (pair.before, pair.after, *pair.label_files) if not f.exists()]:
        faults.add("missing_file", pair, missing[0])
        return []
    first, second = read_header(pair.before), read_header(pair.after)
    masks = {x: read_mask_header(x, first, config.labels.attribute) for x in pair.label_files}
    others = {pair.after: second} | masks
    for path, other in others.items():
        if first.exif_orientation != other.exif_orientation:
            turns = f"{first.exif_orientation} but {path} has {other.exif_orientation}"
            faults.add("orientation_mismatch", pair, f"{pair.before} has orientation {turns}")
            return []
        on_maps = first.transform and other.transform and bool(first.crs) == bool(other.crs)
        if not first.same_grid(other) and not (on_maps and config.align):
            kind = "grid_mismatch" if on_maps or first.window == other.window else "size_mismatch"
            faults.add(kind, pair, f"{pair.before} is {first} but {path} is {other}")
            return []
    top, left, height, width = pair.window or first.window
    margins = top, left, first.height - top - height, first.width - left - width
    if min(margins) < 0 or min(height, width) < 1:
        faults.add("bad_window", pair, f"{pair.id} has {pair.window} in {first}")
        return []
    if first.date and second.date and first.date > second.date:
        faults.add("dates_reversed", pair, f"{pair.id} has {first.date} and {second.date}")
    return [first, second]
