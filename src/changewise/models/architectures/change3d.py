"""Change3D for masks and classes (Zhu and others, 2025, arXiv 2503.18803).

It starts from PyTorchVideo's X3D-L, which was trained on Kinetics. Its loss is cross-entropy and
Dice. With classes, it adds their cross-entropy and the similarity of the two dates. It differs from
the paper in these ways:

- Dice is smoothed by 0.5% of a pair's pixels, and an unchanged pair has none. The paper adds 1e-5
  over the batch.
- Warm-up starts at 2% of the rate, in place of 10%. From random weights, each block's last batch
  norm starts at zero.
- The perception frames are repeated or cropped to fit the image, where the paper fixes 256 pixels.
  They count as parameters here.
- Each class map adds a perception frame and a decoder, which has no logit for "unchanged".

`model.weights` takes `X3D_L.pyth`, or the authors' `best_model.pth` or `checkpoint.pth.tar` for
data with the same classes in the same order. Their checkpoints for building damage are refused,
because that mask marks buildings and not change.
"""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from changewise.models.base import ChangeModel, Normalisation, Outputs
from changewise.models.baselines.published import (
    PublishedWeights,
    Tensors,
    load_published,
    signed_range,
)
from changewise.models.baselines.x3d import X3D
from changewise.models.configs.baselines import Change3DConfig
from changewise.models.text.vocabulary import Vocabulary
from changewise.records import IGNORE, Legend

#: The authors' decoders, by their number. Their two for damage find buildings, and not change.
_PUBLISHED_DECODERS = {1: ["decoder"], 3: ["decoder_pre", "decoder_change", "decoder_post"]}


def _plain_conv(inputs: int, outputs: int, kernel: int = 1) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight)
    return conv


class Decoder(nn.Module):
    """A linear pyramid over one perception frame."""

    def __init__(self, widths: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.steps = nn.ModuleList(
            nn.Sequential(_plain_conv(coarse, fine), nn.ConvTranspose2d(fine, fine, 4, 2, 1))
            for coarse, fine in itertools.pairwise(reversed(widths))
        )
        self.classify = _plain_conv(widths[0], outputs, 3)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        """Map one (B, D, h, w) a scale, the finest first, to logits (B, outputs, H, W)."""
        x = maps[-1]
        for step, finer in zip(self.steps, reversed(maps[:-1]), strict=True):
            x = finer + step(x)[..., : finer.shape[2], : finer.shape[3]]
        return self.classify(x).float()


class Model(ChangeModel):
    """One perception frame and one decoder for the mask, and one more for each class map."""

    def __init__(
        self,
        config: Change3DConfig,
        normalisation: Normalisation,
        vocabulary: Vocabulary | None,
        legend: Legend | None,
    ) -> None:
        bands = len(normalisation.mean)
        super().__init__(config, signed_range(bands), legend)
        assert config.mask
        self.config, self.similarity = config, config.mask.similarity
        outputs = [len(legend.names) - 1] * legend.maps if legend else []
        self.mask_index = 1 if legend else 0
        outputs.insert(self.mask_index, 1)
        self.encoder = X3D(config.encoder, bands, frames=len(outputs))
        self.enhancers = nn.ModuleList(nn.Conv2d(n, n, 1, bias=False) for n in self.encoder.widths)
        self.decoders = nn.ModuleList(Decoder(self.encoder.widths, count) for count in outputs)

    def encode(self, before: Tensor, after: Tensor, for_text: bool = True) -> tuple[Outputs, None]:
        clip, scales = self.encoder.clip(self.stack_dates(before, after)), []
        for stage, enhance in zip(self.encoder.stages, self.enhancers, strict=True):
            first, *frames, last = stage(clip).permute(0, 2, 3, 4, 1).unbind(1)
            difference = enhance((first - last).abs().permute(0, 3, 1, 2)).relu_()
            frames[self.mask_index] = frames[self.mask_index] + difference.permute(0, 2, 3, 1)
            clip = torch.stack([first, *frames, last], dim=1).permute(0, 4, 1, 2, 3)
            scales.append([frame.permute(0, 3, 1, 2) for frame in frames])
        logits = [decode([maps[i] for maps in scales]) for i, decode in enumerate(self.decoders)]
        mask = logits.pop(self.mask_index)[:, 0]
        return Outputs(mask, torch.stack(logits, dim=2) if logits else None), None

    def mask_losses(
        self, outputs: Outputs, masks: Tensor, classes: Tensor | None, dice: float
    ) -> Tensor:
        losses = super().mask_losses(outputs, masks, classes, dice)
        if outputs.class_logits is None or outputs.class_logits.shape[2] == 1:
            return losses
        # The two dates' classes should agree where nothing changed, and differ elsewhere.
        before, after = outputs.class_logits.softmax(1).unbind(2)
        alike = F.cosine_similarity(before, after, dim=1)
        labelled = masks != IGNORE
        errors = torch.where(masks == 1, alike, 1 - alike) * labelled
        return losses + self.similarity * errors.sum((1, 2)) / labelled.sum((1, 2)).clamp(min=1)

    def blocks(self) -> list[nn.Module]:
        return self.encoder.blocks()

    def load_starting_weights(self) -> None:
        names = _PUBLISHED_DECODERS.get(len(self.decoders))
        whole = [self._checkpoint(names)] if names else []
        load_published(self, self.config, self.encoder.published(), *whole)

    def _checkpoint(self, decoders: Sequence[str]) -> PublishedWeights:
        x3d = self.encoder.published("encoder.x3d.")
        layers = {**x3d.layers, "encoder.perception": "encoder.perception_frames"}
        layers |= {f"enhancers.{i}": f"encoder.fc.{i}.0" for i in range(len(self.enhancers))}
        for i, name in enumerate(decoders):
            layers |= {f"decoders.{i}.steps.{j}": f"{name}.up_c{4 - j}" for j in range(3)}
            layers[f"decoders.{i}.classify"] = f"{name}.up_c1.0"
        title = "a Change3D checkpoint for these labels"
        return PublishedWeights(title, "state_dict", layers, x3d.unused, _without_unchanged)


def _without_unchanged(tensors: Tensors) -> Tensors:
    """The authors' class decoders have a first logit for "unchanged", which is never a target."""
    classifiers = ("decoder_pre.up_c1", "decoder_post.up_c1")
    return {name: x[1:] if name.startswith(classifiers) else x for name, x in tensors.items()}
