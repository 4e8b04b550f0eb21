"""`changewise score masks` compares a folder of any model's masks with a folder of labels.

Files are paired across extensions, case, leading zeros and affixes, so `pred_tile_7.tif` finds
`Tile_007_label.png`. Each folder's encoding is inferred as a dataset's is, and probabilities are
cut at 0.5.

- `data.labels.ignore` applies to the truth only, and `data.labels.classes` to both folders. Binary
  predictions are scored on change alone.
- For SeK and Fscd, put `label1/` and `label2/` in both folders, and give classes, as `data=second`
  does.
- A prediction of another size is placed by its coordinates, or resized if it differs by a whole
  factor. Any other size needs `--resize`.
- A predicted pixel with no data counts as unchanged.
- Intervals resample the scenes that `data.scene_pattern` or `data=NAME` defines. Otherwise each
  file is a scene.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from changewise.console import track
from changewise.data_modules.config import LabelConfig
from changewise.data_modules.files import folders
from changewise.data_modules.files.images import Decoder
from changewise.data_modules.files.mask_codes import COLOUR, read_codes, read_mask_header
from changewise.data_modules.files.mask_encoding import CodeHistogram, infer_encoding, listed_codes
from changewise.data_modules.files.rasters import Header
from changewise.data_modules.layouts.names import FolderNames, Vocabulary
from changewise.data_modules.layouts.pairing import pair_files
from changewise.data_modules.sampling.windows import partition
from changewise.errors import ChangewiseError
from changewise.evaluation.files.ids import coverage_notes
from changewise.metrics.masks import class_confusion, confusion
from changewise.metrics.results import Result, Results
from changewise.records import IGNORE, Legend, Pair, Window

BINARY = LabelConfig(classes=None, ignore=None)

#: Masks are read in blocks of this side, so that a mosaic never has to fit in memory.
_BLOCK = 2048
#: Words that a prediction's file name may have beside its pair's name.
_MADE = ("pred", "preds", "predict", "predicted", "prediction", "output", "result", "prob")
_MASK = ("mask", "pred_mask", "change_mask", "change_map", "label", "cd", "cm", "out")

#: A pair's one mask, or its land cover at each date.
Files = tuple[Path, ...]


def read_masks(
    predicted: Path,
    truth: Path,
    labels: LabelConfig = BINARY,
    allow_missing: bool = False,
    resize: bool = False,
) -> Results:
    """`labels.ignore` is about the truth alone: a model cannot excuse its own pixels."""
    predictions, truths = _list_masks(predicted), _list_masks(truth)
    pairs, notes = _match(predictions, truths, predicted, allow_missing)
    label_decoder = _decoder(truth, list(truths.values()), [labels], notes)
    readings = [BINARY]
    if labels.classes and len(pairs[0][0]) >= len(pairs[0][1]):
        readings.insert(0, LabelConfig(classes=labels.classes, ignore=None))
    decoder = _decoder(predicted, [prediction for prediction, _ in pairs], readings, notes)
    names = label_decoder.encoding.names
    has_classes = len(names) > 2 and decoder.encoding.names == names
    if len(names) > 2 and not has_classes:
        notes.append("The predictions hold no classes, so only change is scored.")
    counter = _PixelCounter(decoder, label_decoder, len(names) if has_classes else 0, resize)
    items = [counter.count(*pair) for pair in track(pairs, "Counting pixels")]
    if counter.resized:
        notes.append(
            f"Predictions resized to their labels, by nearest pixel ({len(counter.resized):,}): "
            f"{folders.name_some(counter.resized, 3)}."
        )
    if blank := counter.blank:
        notes.append(f"{blank:,} labelled pixels have no prediction, and count as unchanged.")
    return Results(items, Legend(names, len(pairs[0][1]) == 2) if has_classes else None, notes)


def _list_masks(folder: Path) -> dict[Path, Files]:
    """Each mask, or each pair of land-cover maps, under the file that gives it its name."""
    if not folder.is_dir():
        raise ChangewiseError(f"{folder} is not a folder. Give the folder that holds the masks.")
    words = Vocabulary(FolderNames())
    roles = {words.role(below.name): below for below in folders.subfolders(folder)}
    if "before_cover" in roles and "after_cover" in roles:
        first, second = (_images(roles["before_cover"]), _images(roles["after_cover"]))
        matches, left = pair_files({"before": first, "after_cover": second}, words)
        if lone := [str(*m.files.values()) for m in (*matches, *left) if len(m.files) < 2]:
            raise ChangewiseError(
                f"These maps have no one partner of the other date: {folders.name_some(lone)}. "
                "Give each name one file in both folders."
            )
        return {match.files["before"]: tuple(match.files.values()) for match in matches}
    return {file: (file,) for file in _images(folder)}


def _images(folder: Path) -> list[Path]:
    if files := folders.list_files(folder, folders.IMAGE_SUFFIXES):
        return files
    below = folders.name_some([child.name for child in folders.subfolders(folder)])
    raise ChangewiseError(
        f"{folder} holds no PNG, JPEG, BMP or TIFF files. Give the folder that holds the masks"
        + (f", perhaps one of {below}." if below else ".")
    )


def _match(
    predictions: dict[Path, Files], truths: dict[Path, Files], source: Path, allow_missing: bool
) -> tuple[list[tuple[Files, Files]], list[str]]:
    words = Vocabulary(FolderNames(before=(*_MADE, *_MASK, *_model_affixes(predictions, truths))))
    matches, left = pair_files({"before": list(predictions), "mask": list(truths)}, words)
    joined = [match.files for match in matches if "mask" in match.files]
    notes = coverage_notes(
        source,
        "pairs",
        len(joined),
        missing=[match.name for match in left],
        extra=[match.name for match in matches if "mask" not in match.files],
        duplicates=[str(*m.files.values()) for m in (*matches, *left) if m.unsure],
        allow_missing=allow_missing,
    )
    return [(predictions[files["before"]], truths[files["mask"]]) for files in joined], notes


def _model_affixes(predictions: dict[Path, Files], truths: dict[Path, Files]) -> set[str]:
    """Words in every prediction's name and in no label's, such as the model's."""
    own, true = (
        [set(re.findall(r"[^\W\d_][^\W_]*", file.stem.lower())) for file in side]
        for side in (predictions, truths)
    )
    return set.intersection(*own).difference(*true)


def _decoder(
    folder: Path, masks: Sequence[Files], readings: Sequence[LabelConfig], notes: list[str]
) -> Decoder:
    """For a whole folder, by the first of `readings` that explains it. Adds to `notes`."""
    refusals = []
    for labels in readings:
        histogram = _count_codes([file for files in masks for file in files], labels)
        try:
            encoding, remarks = infer_encoding(labels, histogram)
        except ChangewiseError as error:
            refusals.append(error)
        else:
            notes += [f"In {folder}: {remark.message}" for remark in remarks]
            return Decoder(0, encoding)
    raise ChangewiseError(f"In {folder}: {refusals[0]}")


def _count_codes(files: Sequence[Path], labels: LabelConfig) -> CodeHistogram:
    histogram, listed = CodeHistogram(), listed_codes(labels) if labels.classes else ()
    for file in track(files, "Reading masks"):
        header = read_mask_header(file)
        if header.nodata is not None and abs(header.nodata) < COLOUR:
            histogram.nodata.add(round(header.nodata))
        for block in partition(header.window, _BLOCK):
            histogram.add(file, read_codes(file, block, None, listed))
    return histogram


@dataclass
class _PixelCounter:
    """Counts each pair on its label's grid, and remembers what it had to do to get there."""

    decoder: Decoder
    label_decoder: Decoder
    classes: int
    resize: bool
    resized: list[str] = field(default_factory=list)
    blank: int = 0

    def count(self, prediction: Files, truth: Files) -> Result:
        own, grid, name = _header(prediction), _header(truth), truth[0].stem
        if not own.same_grid(grid):
            self.resized.append(f"{name} ({own} to {grid})")
        binary, by_class = np.zeros((2, 2), np.int64), np.zeros((self.classes,) * 2, np.int64)
        shrink = max(1, own.height / grid.height, own.width / grid.width)
        for block in partition(grid.window, math.ceil(_BLOCK / shrink)):
            true_mask, true_classes = _read(self.label_decoder, truth, truth[0], block)
            mask, classes = self._predicted(prediction, truth[0], own, grid, block)
            self.blank += int(np.count_nonzero((mask == IGNORE) & (true_mask != IGNORE)))
            binary += confusion(mask == 1, true_mask)
            if self.classes:
                # Where the dates differ in count, the kind of change is the later cover.
                classes = np.where((mask == 1)[..., None], classes[..., -len(truth) :], 0)
                true_classes = np.where((true_mask == IGNORE)[..., None], IGNORE, true_classes)
                by_class += class_confusion(classes, true_classes, self.classes)
        return Result(name, name, None, binary, by_class if self.classes else None)

    def _predicted(
        self, prediction: Files, label: Path, own: Header, grid: Header, block: Window
    ) -> tuple[np.ndarray, np.ndarray]:
        if own.same_grid(grid):
            return _read(self.decoder, prediction, label, block)
        if own.crs and own.transform and grid.crs and grid.transform:
            return _read(replace(self.decoder, align=True), prediction, label, block)
        small, large = sorted((own.height, grid.height))
        is_scaled = own.height * grid.width == own.width * grid.height and large % small == 0
        if not (is_scaled or self.resize):
            raise ChangewiseError(
                f"{prediction[0]} is {own} and its label is {grid}, so it may be cropped or "
                "padded. Cut it to the label's size or, if it shows the same ground, add --resize."
            )
        rows = _nearest(block.top, block.height, own.height, grid.height)
        columns = _nearest(block.left, block.width, own.width, grid.width)
        top, left = int(rows[0]), int(columns[0])
        source = Window(top, left, int(rows[-1]) - top + 1, int(columns[-1]) - left + 1)
        mask, classes = _read(self.decoder, prediction, label, source)
        chosen = np.ix_(rows - top, columns - left)
        return mask[chosen], classes[chosen]


def _header(files: Files) -> Header:
    first, *rest = map(read_mask_header, files)
    if rest and not first.same_grid(rest[0]):
        raise ChangewiseError(f"{files[0]} is {first} but {files[1]} is {rest[0]}. Resample one.")
    return first


def _read(
    decoder: Decoder, files: Files, grid: Path, block: Window
) -> tuple[np.ndarray, np.ndarray]:
    """The (H, W) mask and the (H, W, maps) classes of one block."""
    cover = (files[0], files[1]) if len(files) == 2 else None
    mask, classes = decoder.read_labels(Pair("", "", grid, grid, files[0], cover=cover), block)
    assert mask is not None
    return mask, mask[..., None] if classes is None else classes


def _nearest(start: int, count: int, source: int, target: int) -> np.ndarray:
    """The source pixels under the centres of `count` target pixels."""
    return (2 * np.arange(start, start + count) + 1) * source // (2 * target)
