"""The eight flips and turns of a square, for test-time augmentation."""

from typing import NamedTuple

from torch import Tensor


class View(NamedTuple):
    """Acts on the last two axes."""

    flipped: tuple[int, ...]
    is_transposed: bool

    def apply(self, x: Tensor) -> Tensor:
        x = x.flip(self.flipped) if self.flipped else x
        return x.transpose(-2, -1) if self.is_transposed else x

    def undo(self, x: Tensor) -> Tensor:
        x = x.transpose(-2, -1) if self.is_transposed else x
        return x.flip(self.flipped) if self.flipped else x


#: The first is the image as it is. The first 2 and the first 4 each form a group.
VIEWS = [
    View(flipped, is_transposed)
    for flips in (((), (-2, -1)), ((-2,), (-1,)))
    for is_transposed in (False, True)
    for flipped in flips
]
