"""FC-Siam-diff (Daudt, Le Saux and Boulch, 2018, arXiv 1810.08462).

It starts from random weights, as in the paper, and differs from the paper in these ways:

- Batch norm sees both dates as one batch, and bands are normalised by the dataset's statistics in
  place of each image's.
- `model.mask.change_weight` is not tuned. For the paper's inverse frequencies, give (1 - r) / r,
  where r is the `change_ratio` of `changewise data check`.
- The weighted loss is divided by the number of pixels, and not by the sum of the weights.
- With classes, one more convolution names the changed pixels.
"""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from changewise.models.base import ChangeModel, Normalisation, Outputs
from changewise.models.baselines.masks import PixelClassifier, pad_to_fit
from changewise.models.configs.baselines import FCSiamDiffConfig
from changewise.models.text.vocabulary import Vocabulary
from changewise.records import IGNORE, Legend


def _units(widths: tuple[int, ...], dropout: float) -> nn.Sequential:
    layers = nn.Sequential()
    for inputs, outputs in itertools.pairwise(widths):
        layers.append(nn.Conv2d(inputs, outputs, 3, padding=1)).append(nn.BatchNorm2d(outputs))
        layers.append(nn.ReLU(inplace=True)).append(nn.Dropout2d(dropout))
    return layers


class Model(ChangeModel):
    def __init__(
        self,
        config: FCSiamDiffConfig,
        normalisation: Normalisation,
        vocabulary: Vocabulary | None,
        legend: Legend | None,
    ) -> None:
        super().__init__(config, normalisation, legend)
        assert config.mask
        self.change_weight = config.mask.change_weight
        a, b, c, d = (config.width * 2**level for level in range(4))
        down = (len(normalisation.mean), a, a), (a, b, b), (b, c, c, c), (c, d, d, d)
        up = (2 * d, d, d, c), (2 * c, c, c, b), (2 * b, b, a), (2 * a, a)
        self.encoder = nn.ModuleList(_units(widths, config.dropout) for widths in down)
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(n, n, 3, 2, 1, 1) for n in (d, c, b, a))
        self.decoder = nn.ModuleList(_units(widths, config.dropout) for widths in up)
        self.classify = PixelClassifier(a, legend)

    def encode(self, before: Tensor, after: Tensor, for_text: bool = True) -> tuple[Outputs, None]:
        x, differences = pad_to_fit(self.stack_dates(before, after), 1, least=16), []
        for level in self.encoder:
            x = level(x)
            differences.append(torch.sub(*x.chunk(2)).abs())
            x = F.max_pool2d(x, 2)
        x = x[len(before) :]
        for enlarge, level in zip(self.enlarge, self.decoder, strict=True):
            x, skip = enlarge(x), differences.pop()
            if x.shape != skip.shape:
                x = F.pad(x, (0, skip.shape[3] % 2, 0, skip.shape[2] % 2), mode="replicate")
            x = level(torch.cat([x, skip], dim=1))
        return self.classify(x, before.shape[-2:]), None

    def mask_losses(
        self, outputs: Outputs, masks: Tensor, classes: Tensor | None, dice: float
    ) -> Tensor:
        """The usual loss, with each changed pixel's cross-entropy counted `change_weight` times."""
        assert outputs.mask_logits is not None
        on_changed = -(F.logsigmoid(outputs.mask_logits) * (masks == 1)).sum((1, 2))
        extra = (self.change_weight - 1) * on_changed / (masks != IGNORE).sum((1, 2)).clamp(min=1)
        return super().mask_losses(outputs, masks, classes, dice) + extra

    def blocks(self) -> list[nn.Module]:
        return [*self.encoder, *self.decoder]
