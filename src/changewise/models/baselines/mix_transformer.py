"""ChangeFormer's encoder: SegFormer's Mix Transformer with larger patch kernels.

Features stay (N, h, w, D) throughout, which convolutions read as channels-last without a copy.
"""

from timm.layers import DropPath
from torch import Tensor, nn
from torch.nn import functional as F

from changewise.models.configs.baselines import MixTransformerConfig

_STRIDES = (4, 2, 2, 2)
#: Keys and values come from a grid this much coarser than the queries'.
_REDUCTIONS = (8, 4, 2, 1)


def _convolve(conv: nn.Module, x: Tensor) -> Tensor:
    return conv(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Block(nn.Module):
    """Attention to a reduced grid, then an MLP with a depthwise convolution inside."""

    def __init__(self, width: int, heads: int, reduction: int, dropout: float, skip: float) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width, eps=1e-6)
        self.query = nn.Linear(width, width)
        self.reduce = nn.Conv2d(width, width, reduction, reduction) if reduction > 1 else None
        self.reduce_norm = nn.LayerNorm(width) if reduction > 1 else None
        self.key_value = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width, eps=1e-6)
        self.widen = nn.Linear(width, 4 * width)
        self.mix = nn.Conv2d(4 * width, 4 * width, 3, padding=1, groups=4 * width)
        self.narrow = nn.Linear(4 * width, width)
        self.dropout, self.drop_path = nn.Dropout(dropout), DropPath(skip)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.drop_path(self.dropout(self._attend(self.attention_norm(x))))
        hidden = F.gelu(_convolve(self.mix, self.widen(self.mlp_norm(x))))
        return x + self.drop_path(self.dropout(self.narrow(self.dropout(hidden))))

    def _attend(self, x: Tensor) -> Tensor:
        source = x
        if self.reduce and self.reduce_norm:
            source = self.reduce_norm(_convolve(self.reduce, x))
        queries, keys, values = (
            part.flatten(1, 2).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in (self.query(x), *self.key_value(source).chunk(2, dim=-1))
        )
        dropout = self.dropout.p if self.training else 0.0
        mixed = F.scaled_dot_product_attention(queries, keys, values, dropout_p=dropout)
        return self.out(mixed.transpose(1, 2).reshape(x.shape))


class Stage(nn.Module):
    def __init__(self, config: MixTransformerConfig, index: int, inputs: int) -> None:
        super().__init__()
        width, heads = config.widths[index], config.heads[index]
        self.embed = nn.Conv2d(inputs, width, 7, _STRIDES[index], padding=3)
        self.embed_norm = nn.LayerNorm(width)
        # Stochastic depth rises from nothing at the first block to `dropout` at the last.
        first, rise = sum(config.depths[:index]), config.dropout / (sum(config.depths) - 1)
        self.blocks = nn.ModuleList(
            Block(width, heads, _REDUCTIONS[index], config.dropout, rise * (first + i))
            for i in range(config.depths[index])
        )
        self.norm = nn.LayerNorm(width, eps=1e-6)

    def forward(self, x: Tensor) -> Tensor:
        x = self.embed_norm(_convolve(self.embed, x))
        for block in self.blocks:
            x = block(x)
        return self.norm(x)


class MixTransformer(nn.Module):
    def __init__(self, config: MixTransformerConfig, bands: int) -> None:
        super().__init__()
        inputs = [bands, *config.widths[:-1]]
        self.stages = nn.ModuleList(Stage(config, i, width) for i, width in enumerate(inputs))

    def forward(self, images: Tensor) -> list[Tensor]:
        """Map (N, C, H, W) to one (N, h, w, D) a stage, from 1/4 to 1/32 of the size."""
        maps = [images.permute(0, 2, 3, 1)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]
