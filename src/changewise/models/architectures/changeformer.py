"""ChangeFormer V6 (Bandara and Patel, 2022, arXiv 2201.01293).

Its loss is cross-entropy at five scales. With classes, one more convolution names the changed
pixels. Its GMACs are lower than the figure that is often quoted, which counts transposed
convolutions once for each output pixel.

It starts from `nvidia/segformer-b2-finetuned-ade-512-512`, whose licence is non-commercial. The
encoder takes the first 3, 3, 4 and 3 of that model's 3, 4, 6 and 3 blocks. It pads the 3 x 3 patch
kernels with zeros, and shares the third stage's attention among four heads in place of five. The
authors' README names that model, but they say that their published checkpoints did not use it.

`model.weights` takes a V6 `best_ckpt.pt`, or SegFormer-B2's `pytorch_model.bin` or
`segformer.b2.512x512.ade.160k.pth` for the encoder alone.
"""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from changewise.models.base import ChangeModel, Normalisation, Outputs
from changewise.models.baselines.masks import PixelClassifier, log_odds, pad_to_fit, resized
from changewise.models.baselines.mix_transformer import Block, MixTransformer
from changewise.models.baselines.published import (
    PublishedWeights,
    Tensors,
    load_published,
    signed_range,
)
from changewise.models.configs.baselines import ChangeFormerConfig
from changewise.models.losses import mask_losses
from changewise.models.text.vocabulary import Vocabulary
from changewise.records import IGNORE, Legend

#: The scale of each side head and the weight of its loss, the coarsest first.
_SIDE_HEADS = {32: 0.5, 16: 0.5, 8: 0.5, 4: 0.8}
#: Each layer's name in the authors' code, which has SegFormer's names, and on the hub. Stages
#: count from 1 as `n`, or from 0 as `i`.
_IN_STAGE = {
    "embed": ("patch_embed{n}.proj", "patch_embeddings.{i}.proj"),
    "embed_norm": ("patch_embed{n}.norm", "patch_embeddings.{i}.layer_norm"),
    "norm": ("norm{n}", "layer_norm.{i}"),
}
_IN_BLOCK = {
    "attention_norm": ("norm1", "layer_norm_1"),
    "query": ("attn.q", "attention.self.query"),
    "reduce": ("attn.sr", "attention.self.sr"),
    "reduce_norm": ("attn.norm", "attention.self.layer_norm"),
    "key_value": ("attn.kv", "attention.self.key"),
    "out": ("attn.proj", "attention.output.dense"),
    "mlp_norm": ("norm2", "layer_norm_2"),
    "widen": ("mlp.fc1", "mlp.dense1"),
    "mix": ("mlp.dwconv.dwconv", "mlp.dwconv.dwconv"),
    "narrow": ("mlp.fc2", "mlp.dense2"),
}


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


def _conv_pair(inputs: int, outputs: int) -> list[nn.Module]:
    first = [_conv(inputs, outputs), nn.ReLU(inplace=True), nn.BatchNorm2d(outputs)]
    return [*first, _conv(outputs, outputs)]


class Difference(nn.Module):
    """Compares the two dates at one scale."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(features, width)
        self.compare = nn.Sequential(*_conv_pair(2 * width, width), nn.ReLU(inplace=True))

    def forward(self, dates: Tensor) -> Tensor:
        """Map both dates (2B, h, w, features) to (B, width, h, w)."""
        return self.compare(torch.cat(self.project(dates).chunk(2), dim=-1).permute(0, 3, 1, 2))


class Doubling(nn.Module):
    """Doubles the size, and refines the result with a residual block."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.enlarge = nn.ConvTranspose2d(width, width, 4, 2, padding=1)
        self.first, self.second = _conv(width, width), _conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.enlarge(x)
        return x.add(self.second(self.first(x).relu_()), alpha=0.1)


class Model(ChangeModel):
    def __init__(
        self,
        config: ChangeFormerConfig,
        normalisation: Normalisation,
        vocabulary: Vocabulary | None,
        legend: Legend | None,
    ) -> None:
        bands = len(normalisation.mean)
        super().__init__(config, signed_range(bands), legend)
        assert config.mask
        self.config, width = config, config.mask.width
        self.encoder = MixTransformer(config.encoder, bands)
        self.differences = nn.ModuleList(Difference(n, width) for n in config.encoder.widths)
        self.side_heads = nn.ModuleList(nn.Sequential(*_conv_pair(width, 2)) for _ in _SIDE_HEADS)
        self.fuse = nn.Sequential(nn.Conv2d(4 * width, width, 1), nn.BatchNorm2d(width))
        self.doublings = nn.Sequential(Doubling(width), Doubling(width))
        self.classify = PixelClassifier(width, legend)
        self.apply(_initialise)

    def encode(self, before: Tensor, after: Tensor, for_text: bool = True) -> tuple[Outputs, None]:
        # At 64 pixels, batch norm has several values at the coarsest scale even for one pair.
        maps = self.encoder(pad_to_fit(self.stack_dates(before, after), 32, least=64))
        changes: list[Tensor] = []
        side_logits = []
        for stage in reversed(range(len(maps))):
            change = self.differences[stage](maps[stage])
            changes.append(change + resized(changes[-1], change) if changes else change)
            side_logits.append(log_odds(self.side_heads[stage](changes[-1])))
        fused = self.fuse(torch.cat([resized(change, changes[-1]) for change in changes], dim=1))
        outputs = self.classify(self.doublings(fused), before.shape[-2:])
        outputs.side_logits = side_logits
        return outputs, None

    def mask_losses(
        self, outputs: Outputs, masks: Tensor, classes: Tensor | None, dice: float
    ) -> Tensor:
        losses = super().mask_losses(outputs, masks, classes, dice)
        for logits, (scale, weight) in zip(outputs.side_logits, _SIDE_HEADS.items(), strict=True):
            shrunk = masks[:, ::scale, ::scale]
            padding = (0, logits.shape[2] - shrunk.shape[2], 0, logits.shape[1] - shrunk.shape[1])
            losses = losses + weight * mask_losses(logits, F.pad(shrunk, padding, value=IGNORE), 0)
        return losses

    def blocks(self) -> list[nn.Module]:
        return [part for part in self.modules() if isinstance(part, Block | Doubling)]

    def load_starting_weights(self) -> None:
        depths = self.config.encoder.depths
        layers = _encoder_names(depths, "Tenc_x2.") | _decoder_names()
        kinds = [PublishedWeights("ChangeFormer V6's best_ckpt.pt", "model_G_state_dict", layers)]
        for prefix, on_hub in (("segformer.encoder.", True), ("backbone.", False)):
            layers = _encoder_names(depths, prefix, on_hub)
            unused = (f"{prefix}block", "decode_head")  # Each stage takes only the first blocks.
            kinds.append(PublishedWeights("SegFormer-B2", "state_dict", layers, unused, _as_ours))
        load_published(self, self.config, *kinds)


def _initialise(layer: nn.Module) -> None:
    if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear | nn.BatchNorm2d):
        assert layer.bias is not None
        nn.init.normal_(layer.weight, mean=float(isinstance(layer, nn.BatchNorm2d)), std=0.02)
        nn.init.zeros_(layer.bias)


def _as_ours(segformer: Tensors) -> Tensors:
    """Zeros around a 3 x 3 patch kernel leave its result as it is. Keys take in the values."""
    tensors = dict(segformer)
    for name, tensor in segformer.items():
        if "patch_embed" in name and tensor.shape[2:] == (3, 3):
            tensors[name] = F.pad(tensor, [2] * 4)
        elif ".value." in name and (keys := name.replace(".value.", ".key.")) in segformer:
            tensors[keys] = torch.cat([segformer[keys], tensor])
    return tensors


def _encoder_names(depths: list[int], prefix: str, on_hub: bool = False) -> dict[str, str]:
    names, block = {}, "block.{i}" if on_hub else "block{n}"
    for i, depth in enumerate(depths):
        stage = {ours: theirs[on_hub] for ours, theirs in _IN_STAGE.items()}
        for j, (ours, theirs) in itertools.product(range(depth), _IN_BLOCK.items()):
            stage[f"blocks.{j}.{ours}"] = f"{block}.{j}.{theirs[on_hub]}"
        for ours, name in stage.items():
            names[f"encoder.stages.{i}.{ours}"] = prefix + name.format(i=i, n=i + 1)
    return names


def _decoder_names() -> dict[str, str]:
    names = {"fuse": "linear_fuse", "classify.change": "change_probability.conv2d"}
    for i in range(len(_SIDE_HEADS)):
        names[f"differences.{i}.project"] = f"linear_c{i + 1}.proj"
        names[f"differences.{i}.compare"] = f"diff_c{i + 1}"
        names[f"side_heads.{i}"] = f"make_pred_c{i + 1}"
    for i, scale in enumerate(("2x", "1x")):
        names[f"doublings.{i}.enlarge"] = f"convd{scale}.conv2d"
        names[f"doublings.{i}.first"] = f"dense_{scale}.0.conv1.conv2d"
        names[f"doublings.{i}.second"] = f"dense_{scale}.0.conv2.conv2d"
    return {ours: f"TDec_x2.{theirs}" for ours, theirs in names.items()}
