"""Change3D's encoder: X3D (arXiv 2004.04730) on a clip of before, perception frames and after.

Clips are (B, D, frames, h, w), held channels-last.
"""

import math
import re

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from changewise.models.baselines.published import PublishedWeights
from changewise.models.configs.baselines import X3DConfig

_EXPANSION = 2.25
_PUBLISHED_IN_BLOCK = {
    "widen.0": "branch2.conv_a", "widen.1": "branch2.norm_a",
    "mix.0": "branch2.conv_b", "mix.1": "branch2.norm_b.0", "excite": "branch2.norm_b.1.block",
    "narrow.0": "branch2.conv_c", "narrow.1": "branch2.norm_c",
    "shortcut.0": "branch1_conv", "shortcut.1": "branch1_norm",
}  # fmt: skip


def _pointwise(inputs: int, outputs: int, stride: int = 1) -> nn.Conv3d:
    return nn.Conv3d(inputs, outputs, 1, (1, stride, stride), bias=False)


class AcrossFrames(nn.Conv3d):
    """The stem's depthwise convolution over five frames, on a clip that is padded beforehand.

    On a clip shorter than the kernel, oneDNN's bf16 gradient of the weights is wrong, and partly
    uninitialised memory.
    """

    def __init__(self, width: int) -> None:
        super().__init__(width, width, (5, 1, 1), groups=width, bias=False)

    def forward(self, clip: Tensor) -> Tensor:
        return super().forward(F.pad(clip, (0, 0, 0, 0, 2, 2)))


class Depthwise(nn.Conv3d):
    """A block's 3 x 3 x 3 convolution. A side of one pixel meets the same fault of oneDNN's."""

    def __init__(self, width: int, stride: int) -> None:
        super().__init__(width, width, 3, (1, stride, stride), padding=1, groups=width, bias=False)

    def forward(self, clip: Tensor) -> Tensor:
        if min(clip.shape[-2:]) > 1:
            return super().forward(clip)
        return F.conv3d(F.pad(clip, [1] * 6), self.weight, None, self.stride, groups=self.groups)


class Block(nn.Module):
    """An inverted bottleneck. A stage's first halves the size, and every second one has a gate."""

    def __init__(self, inputs: int, outputs: int, index: int) -> None:
        super().__init__()
        inner, stride = int(_EXPANSION * outputs), 1 if index else 2
        self.widen = nn.Sequential(
            _pointwise(inputs, inner), nn.BatchNorm3d(inner), nn.ReLU(inplace=True)
        )
        self.mix = nn.Sequential(Depthwise(inner, stride), nn.BatchNorm3d(inner))
        self.excite = None
        if index % 2 == 0:
            squeezed = 8 * math.ceil(inner / 128)
            self.excite = nn.Sequential(
                nn.Conv3d(inner, squeezed, 1), nn.ReLU(), nn.Conv3d(squeezed, inner, 1)
            )
        last_norm = nn.BatchNorm3d(outputs)
        # Each block starts as its shortcut, so that forty of them train from random weights.
        nn.init.zeros_(last_norm.weight)
        self.narrow = nn.Sequential(_pointwise(inner, outputs), last_norm)
        self.shortcut = nn.Sequential()
        if stride > 1:
            self.shortcut.append(_pointwise(inputs, outputs, stride))
        if inputs != outputs:
            self.shortcut.append(nn.BatchNorm3d(outputs))

    def forward(self, clip: Tensor) -> Tensor:
        x = self.mix(self.widen(clip))
        if self.excite:
            x = x * self.excite(x.mean((2, 3, 4), keepdim=True)).sigmoid()
        return (self.narrow(F.silu(x)) + self.shortcut(clip)).relu_()


class X3D(nn.Module):
    """`stages` starts with the stem, which keeps the image's size. Each later one halves it."""

    def __init__(self, config: X3DConfig, bands: int, frames: int) -> None:
        super().__init__()
        self.widths, stem = [config.widths[0], *config.widths], config.widths[0]
        size = config.frame_size
        self.perception = nn.Parameter(torch.randn(1, bands, frames, size, size))
        self.stages = nn.ModuleList()
        self.stages.append(
            nn.Sequential(
                nn.Conv3d(bands, stem, (1, 3, 3), padding=(0, 1, 1), bias=False),
                AcrossFrames(stem),
                nn.BatchNorm3d(stem),
                nn.ReLU(inplace=True),
            )
        )
        for inputs, width, depth in zip(self.widths, config.widths, config.depths, strict=False):
            blocks = (Block(width if i else inputs, width, i) for i in range(depth))
            self.stages.append(nn.Sequential(*blocks))

    def clip(self, dates: Tensor) -> Tensor:
        """Put the perception frames between both dates (2B, C, H, W), for `stages` to read."""
        before, after = dates[:, :, None].chunk(2)
        height, width = dates.shape[-2:]
        # Resizing would smooth the frames' noise. Repeating and cropping keeps its statistics.
        down, across = (math.ceil(side / self.perception.shape[-1]) for side in (height, width))
        frames = self.perception.tile(down, across)[..., :height, :width]
        clip = torch.cat([before, frames.expand(len(before), -1, -1, -1, -1), after], dim=2)
        return clip.contiguous(memory_format=torch.channels_last_3d)

    def blocks(self) -> list[nn.Module]:
        return [part for part in self.modules() if isinstance(part, Block)]

    def published(self, prefix: str = "") -> PublishedWeights:
        """PyTorchVideo's names, each after `prefix`, for the layers of a model's `encoder`."""
        # The published names of the stem's spatial and temporal convolutions are the other's.
        stem = ("conv.conv_t", "conv.conv_xy", "norm")
        names = {f"stages.0.{i}": f"0.{name}" for i, name in enumerate(stem)}
        for name, _ in self.named_modules():
            found = re.fullmatch(r"stages\.(\d+)\.(\d+)\.(.+)", name)
            if found and (theirs := _PUBLISHED_IN_BLOCK.get(found[3])):
                names[name] = f"{found[1]}.res_blocks.{found[2]}.{theirs}"
        layers = {f"encoder.{ours}": f"{prefix}blocks.{theirs}" for ours, theirs in names.items()}
        later = tuple(f"{prefix}blocks.{i}." for i in range(len(self.stages), 6))
        return PublishedWeights("PyTorchVideo's X3D_L.pyth", "model_state", layers, later)
