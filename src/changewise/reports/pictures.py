"""Masks as colours, and images as text that a page can hold."""

import base64
import io

import numpy as np
from PIL import Image

from changewise.records import IGNORE

#: From the palette of Okabe and Ito, which stays distinct under colour blindness.
COLOURS = {
    "found": (86, 180, 233),
    "missed": (240, 228, 66),
    "false alarm": (213, 94, 0),
    "no label": (204, 121, 167),
}
#: From the same palette. A white mask on a white page looks like no change at all.
TRUE_CHANGE = (0, 158, 115)
OPACITY = 0.75
#: Larger images are shrunk to this many pixels a side, so that the page stays small.
LONGEST_SIDE = 512


def paint_errors(image: np.ndarray, mask: np.ndarray, truth: np.ndarray | None) -> np.ndarray:
    """Colour a predicted mask over a grey copy of the image, at the mask's size.

    With no truth, all that was predicted has the colour of "found".
    """
    marked = mask.astype(bool)
    regions = {"found": marked}
    if truth is not None:
        regions = {
            "found": marked & (truth == 1),
            "missed": ~marked & (truth == 1),
            "false alarm": marked & (truth == 0),
            "no label": truth == IGNORE,
        }
    # Grey, so that blue water or orange soil cannot pass for one of the colours.
    grey = Image.fromarray(image).convert("L").resize(mask.shape[::-1])
    painted = np.asarray(grey.convert("RGB"), dtype=np.float32)
    for name, region in regions.items():
        painted[region] += OPACITY * (np.array(COLOURS[name]) - painted[region])
    return painted.round().astype(np.uint8)


def paint_truth(truth: np.ndarray, colour: tuple[int, int, int] = (255, 255, 255)) -> np.ndarray:
    """Change in `colour` on black, and unlabelled pixels in their own."""
    painted = np.zeros((*truth.shape, 3), np.uint8)
    painted[truth == 1] = colour
    painted[truth == IGNORE] = COLOURS["no label"]
    return painted


def image_uri(pixels: np.ndarray) -> str:
    """A photograph as JPEG, or a picture of a few flat colours as PNG."""
    image, file = Image.fromarray(pixels), io.BytesIO()
    is_flat = image.getcolors(len(COLOURS)) is not None
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    if is_flat:
        image.save(file, "png")
        return data_uri(file.getvalue(), "image/png")
    # Chroma subsampling would wash the colour out of thin lines.
    image.save(file, "jpeg", quality=88, subsampling=0)
    return data_uri(file.getvalue(), "image/jpeg")


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
