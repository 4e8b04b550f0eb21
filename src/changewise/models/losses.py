"""Mask losses, one value a pair, so that a step can weigh its pairs across passes and devices."""

from torch import Tensor
from torch.nn import functional as F

from changewise.records import IGNORE

#: Dice's smoothing, as a share of the image, so that a few changed pixels do not rule the step.
_DICE_SMOOTHING = 0.005


def mask_losses(logits: Tensor, masks: Tensor, dice: float) -> Tensor:
    """Cross-entropy plus `dice` times the Dice loss, (B, H, W) to (B,). Zero with no label.

    A pair with no change has no Dice loss. Where change is rare, that term is met by marking
    nothing anywhere, and the model settles there.
    """
    labelled, truth = (masks != IGNORE).float(), (masks == 1).float()
    pixels = labelled.sum((1, 2)).clamp(min=1)
    entropy = F.binary_cross_entropy_with_logits(logits, truth, labelled, reduction="none")
    predicted, smoothing = logits.sigmoid() * labelled, _DICE_SMOOTHING * pixels
    overlap = 2 * (predicted * truth).sum((1, 2)) + smoothing
    both = (predicted + truth).sum((1, 2)) + smoothing
    return entropy.sum((1, 2)) / pixels + dice * truth.amax((1, 2)) * (1 - overlap / both)


def class_losses(logits: Tensor, classes: Tensor) -> Tensor:
    """Cross-entropy over changed pixels: (B, classes, maps, H, W) and (B, maps, H, W) to (B,)."""
    named = (classes != IGNORE) & (classes > 0)
    entropy = F.cross_entropy(logits, (classes.long() - 1) * named, reduction="none")
    return (entropy * named).sum((1, 2, 3)) / named.sum((1, 2, 3)).clamp(min=1)
