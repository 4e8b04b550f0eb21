"""Change scores from pixel counts.

Sum the confusion matrices of a split and score the sum. A mean of per-image or per-batch scores
is another number, and depends on how the pairs were grouped.
"""

from collections.abc import Sequence

import numpy as np

from changewise.records import IGNORE


def confusion(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Count pixels as [[TN, FP], [FN, TP]]: rows are the truth, columns the prediction.

    `predicted` is boolean or 0/1. `truth` holds 0, 1, or `IGNORE` for pixels to leave out.
    """
    if predicted.shape != truth.shape:
        raise ValueError(f"The prediction is {predicted.shape} but the truth is {truth.shape}.")
    if predicted.dtype.kind == "f" and not np.isin(predicted, (0, 1)).all():
        raise ValueError("The prediction holds values other than 0 and 1. Threshold it first.")
    marked = predicted.astype(bool, copy=False)
    matrix = np.array([_split(truth == label, marked) for label in (0, 1)], dtype=np.int64)
    if matrix.sum() + np.count_nonzero(truth == IGNORE) != truth.size:
        raise ValueError(f"The truth may hold 0, 1 and {IGNORE}, but holds {np.unique(truth)}.")
    return matrix


def mask_scores(matrix: np.ndarray) -> dict[str, float | None]:
    """Scores of the change class, and `miou`, the mean IoU of change and no change.

    A score with nothing to count is None, and so is `miou` where either class has no IoU.
    """
    (true_negative, false_alarm), (missed, found) = matrix.tolist()
    errors = false_alarm + missed
    iou = _percent(found, found + errors)
    background_iou = _percent(true_negative, true_negative + errors)
    return {
        "f1": _percent(2 * found, 2 * found + errors),
        "iou": iou,
        "precision": _percent(found, found + false_alarm),
        "recall": _percent(found, found + missed),
        "miou": None if iou is None or background_iou is None else (iou + background_iou) / 2,
    }


def class_confusion(predicted: np.ndarray, truth: np.ndarray, classes: int) -> np.ndarray:
    """Count pixels by true class (rows) and predicted class, leaving out `IGNORE`."""
    labelled = truth != IGNORE
    cells = truth[labelled].astype(np.int64) * classes + predicted[labelled]
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def class_scores(matrix: np.ndarray, names: Sequence[str]) -> dict[str, float | None]:
    """Each class's IoU, and `class_miou`: their mean, over the classes that occur."""
    found = matrix.diagonal()
    unions = matrix.sum(axis=0) + matrix.sum(axis=1) - found
    ious = list(map(_percent, found.tolist(), unions.tolist()))
    defined = [iou for iou in ious if iou is not None]
    return {
        "class_miou": sum(defined) / len(defined) if defined else None,
        **{f"class_iou/{name}": iou for name, iou in zip(names, ious, strict=True)},
    }


def _split(pixels: np.ndarray, marked: np.ndarray) -> tuple[int, int]:
    """How many of these pixels were predicted unchanged, and how many changed."""
    changed = int(np.count_nonzero(pixels & marked))
    return int(np.count_nonzero(pixels)) - changed, changed


def _percent(part: int, whole: int) -> float | None:
    return 100 * part / whole if whole else None
