"""Masks are scored at the label's resolution, without unlabelled pixels. Keys start with `mask/`.

- `iou`, `f1`, `precision`, `recall`: of the change class, from one confusion matrix over the split,
  as for LEVIR-CD and WHU-CD. `accuracy` and `kappa` come from the same matrix.
- `f1_all_marked`: a control, which is the F1 of a mask that marks every pixel.
- `miou`, `mf1`: the mean over change and no change.
- `per_image_miou`, `per_image_mf1`: that mean for each image, averaged, as for JL1-CD. An image
  that is all one class in both masks scores 100. The authors publish this rule for mIoU only.
- `class/<name>/iou`, `class/<name>/f1`, `class_miou`: for each class, and the mean including
  unchanged. With classes, `class_miou` chooses the best weights.
- `sek`, `fscd`: for land cover at each date, as SECOND defines them.
- `area/<band>/...`: all of these by a pair's true changed area. The bands are `none`, `tiny` (under
  2%), `small` (10%), `moderate` (30%), `large` (60%) and `most`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from changewise.language.facts import AMOUNTS, NONE, amount_of
from changewise.metrics.masks import class_scores, image_means, mask_scores, semantic_scores
from changewise.metrics.results import Result
from changewise.metrics.tally import Tally, Values, only, percent, share
from changewise.records import Legend

#: Marking this share of an image against itself is a false alarm.
FALSE_ALARM_SHARE = 0.01


def mask_tallies(items: Sequence[Result], legend: Legend | None) -> Iterator[Tally]:
    shares = [item.identical_share for item in items]
    if any(found is not None for found in shares):
        yield share("mask/identical/marked", ([found] for found in shares))
        alarms = ([None if found is None else found >= FALSE_ALARM_SHARE] for found in shares)
        yield share("mask/identical/false_alarms", alarms)
    matrices = _stacked([item.confusion for item in items])
    if matrices is None:
        return
    images, bands = _whole_images(items, matrices)
    tallies = [(matrices, mask_scores), (images, _per_image)]
    classes = _stacked([item.class_confusion for item in items])
    if legend and classes is not None:
        tallies.append((classes, partial(class_scores, names=legend.names)))
        tallies += [(classes, semantic_scores)] if legend.per_date else []
    for counts, finish in tallies:
        yield Tally("mask/*", counts, finish)
    yield Tally("mask/*", matrices, _all_marked)
    for band in (band for band in (NONE, *AMOUNTS) if band in bands):
        inside = [found == band for found in bands]
        yield Tally(f"mask/area/{band}/*", only(images, inside), lambda s: {"count": s[..., 2]})
        for counts, finish in tallies:
            yield Tally(f"mask/area/{band}/*", only(counts, inside), finish)


def _stacked(matrices: list[np.ndarray | None]) -> np.ndarray | None:
    some = next((matrix for matrix in matrices if matrix is not None), None)
    if some is None:
        return None
    return np.stack([np.zeros_like(some) if matrix is None else matrix for matrix in matrices])


def _whole_images(items: Sequence[Result], matrices: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each image's means, on the row of its first tile, and each row's band of changed area."""
    tiles: dict[str, list[int]] = defaultdict(list)
    for row, item in enumerate(items):
        tiles[item.pair or item.id].append(row)
    means, bands = np.zeros((len(items), 3)), [""] * len(items)
    for rows in tiles.values():
        if (matrix := matrices[rows].sum(axis=0)).any():
            means[rows[0]] = (*image_means(matrix), 1)
            for row in rows:
                bands[row] = amount_of(matrix[1].sum() / matrix.sum())
    return means, bands


def _all_marked(matrices: np.ndarray) -> Values:
    """The control of a mask: what marking every pixel would score."""
    unchanged, changed = np.moveaxis(matrices.sum(axis=-1), -1, 0)
    return {"f1_all_marked": percent(2 * changed, 2 * changed + unchanged)}


def _per_image(sums: np.ndarray) -> Values:
    return {
        "per_image_miou": percent(sums[..., 0], sums[..., 2]),
        "per_image_mf1": percent(sums[..., 1], sums[..., 2]),
    }
