"""Change scores from pixel counts.

Sum the confusion matrices of a split and score the sum. A mean of per-image or per-batch scores
is another number, and depends on how the pairs were grouped.
"""

from collections.abc import Sequence

import numpy as np

from changewise.metrics.tally import Values, mean_of_defined, percent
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


def mask_scores(matrix: np.ndarray) -> Values:
    """Scores of (..., 2, 2) matrices. Only `miou` and `mf1` average in the unchanged class."""
    found = matrix[..., 1, 1]
    ious, f1s = _ious_and_f1s(matrix)
    return {
        "f1": f1s[..., 1],
        "iou": ious[..., 1],
        "precision": percent(found, matrix[..., :, 1].sum(-1)),
        "recall": percent(found, matrix[..., 1, :].sum(-1)),
        "accuracy": percent(_diagonal(matrix).sum(-1), matrix.sum((-2, -1))),
        "kappa": _kappa(matrix),
        "miou": ious.mean(-1),
        "mf1": f1s.mean(-1),
    }


def image_means(matrix: np.ndarray) -> tuple[float, float]:
    """One image's two-class mean IoU and F1, from 0 to 1, as JL1-CD's figures average them.

    An image that is one class in both the truth and the prediction scores 1.
    """
    ious, f1s = _ious_and_f1s(matrix)
    return (1.0, 1.0) if np.isnan(ious).any() else (ious.mean() / 100, f1s.mean() / 100)


def class_confusion(predicted: np.ndarray, truth: np.ndarray, classes: int) -> np.ndarray:
    """Count pixels by true class (rows) and predicted class, leaving out `IGNORE`."""
    labelled = truth != IGNORE
    cells = truth[labelled].astype(np.int64) * classes + predicted[labelled]
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def class_scores(matrix: np.ndarray, names: Sequence[str]) -> Values:
    """Each class's IoU and F1 in (..., K, K), and the mean IoU of the classes that occur."""
    ious, f1s = _ious_and_f1s(matrix)
    return {
        "class_miou": mean_of_defined(ious),
        **{f"class/{name}/iou": ious[..., i] for i, name in enumerate(names)},
        **{f"class/{name}/f1": f1s[..., i] for i, name in enumerate(names)},
    }


def semantic_scores(matrix: np.ndarray) -> Values:
    """SECOND's SeK and Fscd, from both dates' (..., K, K) counts with class 0 unchanged."""
    changed = matrix.astype(float)
    changed[..., 0, 0] = 0
    iou = percent(matrix[..., 1:, 1:].sum((-2, -1)), changed.sum((-2, -1))) / 100
    both = matrix[..., 1:, :].sum((-2, -1)) + matrix[..., :, 1:].sum((-2, -1))
    return {
        "sek": np.exp(iou - 1) * np.nan_to_num(_kappa(changed)),
        "fscd": percent(2 * _diagonal(changed).sum(-1), both),
    }


def _diagonal(matrix: np.ndarray) -> np.ndarray:
    return np.diagonal(matrix, axis1=-2, axis2=-1)


def _ious_and_f1s(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each class."""
    found, both = _diagonal(matrix), matrix.sum(-1) + matrix.sum(-2)
    return percent(found, both - found), percent(2 * found, both)


def _kappa(matrix: np.ndarray) -> np.ndarray:
    counts = matrix.astype(float)  # products of pixel counts would overflow 64-bit integers
    total, chance = counts.sum((-2, -1)), (counts.sum(-1) * counts.sum(-2)).sum(-1)
    return percent(total * _diagonal(counts).sum(-1) - chance, total**2 - chance)


def _split(pixels: np.ndarray, marked: np.ndarray) -> tuple[int, int]:
    """How many of these pixels were predicted unchanged, and how many changed."""
    changed = int(np.count_nonzero(pixels & marked))
    return int(np.count_nonzero(pixels)) - changed, changed
