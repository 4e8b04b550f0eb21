"""The references read tensors by their published names, and make each up on first use.

One plain forward pass thus gives both a weight file and the result that it should lead to.
"""

import numpy as np
import torch
from torch.nn import functional as F

X3D_STAGES = ((24, 8, 3), (48, 8, 2), (96, 16, 1))  # width, gate's width, blocks
LATER_STAGES = {f"blocks.{i}.proj.weight": torch.ones(1) for i in (4, 5)}


class Tensors(dict):
    def get_layer(self, name, *shape, bias=True):
        if f"{name}.weight" not in self:
            weight = torch.randn(shape) / np.prod(shape[1:]) ** 0.5
            self[f"{name}.weight"] = weight if shape[1:] else 1 + weight / 5
            if bias:
                self[f"{name}.bias"] = torch.randn(shape[0]) / 5
        return self[f"{name}.weight"], self.get(f"{name}.bias")

    def linear(self, name, x, width):
        return F.linear(x, *self.get_layer(name, width, x.shape[-1]))

    def conv(self, name, x, width, kernel, groups=1, bias=True, **options):
        kernel = (kernel,) * (x.ndim - 2) if isinstance(kernel, int) else kernel
        layer = self.get_layer(name, width, x.shape[1] // groups, *kernel, bias=bias)
        options = {"padding": [side // 2 for side in kernel], "groups": groups, **options}
        return (F.conv2d if x.ndim == 4 else F.conv3d)(x, *layer, **options)

    def layer_norm(self, name, x, eps):
        return F.layer_norm(x, x.shape[-1:], *self.get_layer(name, x.shape[-1]), eps)

    def batch_norm(self, name, x):
        mean = self.setdefault(f"{name}.running_mean", torch.randn(x.shape[1]) / 5)
        variance = self.setdefault(f"{name}.running_var", torch.rand(x.shape[1]) + 0.5)
        return F.batch_norm(x, mean, variance, *self.get_layer(name, x.shape[1]))


def tokens(image):
    return image.flatten(2).mT


def transformer_block(t, name, x, size, heads, reduction):
    width = x.shape[-1]
    normed = source = t.layer_norm(f"{name}.norm1", x, 1e-6)
    if reduction > 1:
        grid = normed.mT.unflatten(2, size)
        grid = t.conv(f"{name}.attn.sr", grid, width, reduction, stride=reduction, padding=0)
        source = t.layer_norm(f"{name}.attn.norm", tokens(grid), 1e-5)
    queries = t.linear(f"{name}.attn.q", normed, width).chunk(heads, -1)
    both = t.linear(f"{name}.attn.kv", source, 2 * width).chunk(2 * heads, -1)
    mixed = [
        (q @ k.mT / (width / heads) ** 0.5).softmax(-1) @ v
        for q, k, v in zip(queries, both[:heads], both[heads:], strict=True)
    ]
    x = x + t.linear(f"{name}.attn.proj", torch.cat(mixed, -1), width)
    hidden = t.linear(f"{name}.mlp.fc1", t.layer_norm(f"{name}.norm2", x, 1e-6), 4 * width)
    hidden = hidden.mT.unflatten(2, size)
    hidden = t.conv(f"{name}.mlp.dwconv.dwconv", hidden, 4 * width, 3, groups=4 * width)
    return x + t.linear(f"{name}.mlp.fc2", F.gelu(tokens(hidden)), width)


def projected_stages(t, x):
    stages = zip((8, 16, 16, 16), (1, 2, 2, 2), (8, 4, 2, 1), strict=True)
    for i, (width, heads, reduction) in enumerate(stages, 1):
        x = t.conv(f"Tenc_x2.patch_embed{i}.proj", x, width, 7, stride=2 if i > 1 else 4)
        size, x = x.shape[2:], t.layer_norm(f"Tenc_x2.patch_embed{i}.norm", tokens(x), 1e-5)
        for j in range(2 if i == 3 else 1):
            x = transformer_block(t, f"Tenc_x2.block{i}.{j}", x, size, heads, reduction)
        x = t.layer_norm(f"Tenc_x2.norm{i}", x, 1e-6)
        yield t.linear(f"TDec_x2.linear_c{i}.proj", x, 16).mT.unflatten(2, size)
        x = x.mT.unflatten(2, size)


def plain_changeformer(t, before, after):
    def conv_norm_conv(name, x, width):
        x = t.batch_norm(f"{name}.2", t.conv(f"{name}.0", x, width, 3).relu())
        return t.conv(f"{name}.3", x, width, 3)

    a, b = (list(projected_stages(t, 2 * date - 1)) for date in (before, after))
    changes, logits = [], []
    for i in (4, 3, 2, 1):
        x = conv_norm_conv(f"TDec_x2.diff_c{i}", torch.cat([a[i - 1], b[i - 1]], 1), 16).relu()
        if changes:
            x = x + F.interpolate(changes[-1], scale_factor=2, mode="bilinear")
        changes.append(x)
        logits.append(conv_norm_conv(f"TDec_x2.make_pred_c{i}", x, 2))
    x = torch.cat([F.interpolate(each, x.shape[2:], mode="bilinear") for each in changes], 1)
    x = t.batch_norm("TDec_x2.linear_fuse.1", t.conv("TDec_x2.linear_fuse.0", x, 16, 1))
    for scale in ("2x", "1x"):
        x = F.conv_transpose2d(x, *t.get_layer(f"TDec_x2.convd{scale}.conv2d", 16, 16, 4, 4), 2, 1)
        inner = t.conv(f"TDec_x2.dense_{scale}.0.conv1.conv2d", x, 16, 3).relu()
        x = x + 0.1 * t.conv(f"TDec_x2.dense_{scale}.0.conv2.conv2d", inner, 16, 3)
    return [*logits, t.conv("TDec_x2.change_probability.conv2d", x, 2, 3)]


def plain_x3d_stage(t, stage, x):
    if stage == 0:
        x = t.conv("blocks.0.conv.conv_t", x, 24, (1, 3, 3), bias=False)
        x = t.conv("blocks.0.conv.conv_xy", x, 24, (5, 1, 1), groups=24, bias=False)
        return t.batch_norm("blocks.0.norm", x).relu()
    width, gate_width, depth = X3D_STAGES[stage - 1]
    for j in range(depth):
        name, inner = f"blocks.{stage}.res_blocks.{j}.branch", width * 9 // 4
        options = {"stride": 1 if j else (1, 2, 2), "bias": False}
        y = t.batch_norm(f"{name}2.norm_a", t.conv(f"{name}2.conv_a", x, inner, 1, bias=False))
        y = t.conv(f"{name}2.conv_b", y.relu(), inner, 3, groups=inner, **options)
        y = t.batch_norm(f"{name}2.norm_b.0", y)
        if j % 2 == 0:
            gate = t.conv(f"{name}2.norm_b.1.block.0", F.adaptive_avg_pool3d(y, 1), gate_width, 1)
            y = y * t.conv(f"{name}2.norm_b.1.block.2", gate.relu(), inner, 1).sigmoid()
        y = t.conv(f"{name}2.conv_c", y * y.sigmoid(), width, 1, bias=False)
        if j == 0:
            x = t.conv(f"{name}1_conv", x, width, 1, **options)
            x = t.batch_norm(f"{name}1_norm", x) if stage > 1 else x
        x = (x + t.batch_norm(f"{name}2.norm_c", y)).relu()
    return x


def plain_x3d(t, clip):
    for stage in range(4):
        clip = plain_x3d_stage(t, stage, clip)
    return clip


def plain_change3d(t, own, before, after, decoders):
    """X3D's tensors come from `t`, and the rest from `own`. `decoders` has each one's outputs."""
    frames = own.setdefault("encoder.perception_frames", torch.randn(1, 3, len(decoders), 32, 32))
    frames = frames[..., : before.shape[2], :].expand(len(before), -1, -1, -1, -1)
    clip, maps = torch.cat([2 * before[:, :, None] - 1, frames, 2 * after[:, :, None] - 1], 2), []
    for stage in range(4):
        clip = plain_x3d_stage(t, stage, clip)
        apart = (clip[:, :, 0] - clip[:, :, -1]).abs()
        added = own.conv(f"encoder.fc.{stage}.0", apart, clip.shape[1], 1, bias=False).relu()
        clip[:, :, clip.shape[2] // 2] += added
        maps.append(clip)
    for frame, (name, outputs) in enumerate(decoders.items(), 1):
        x = maps[3][:, :, frame]
        for i, width in ((4, 48), (3, 24), (2, 24)):
            x = own.conv(f"{name}.up_c{i}.0", x, width, 1, bias=False)
            x = F.conv_transpose2d(x, *own.get_layer(f"{name}.up_c{i}.1", width, width, 4, 4), 2, 1)
            x = x + maps[i - 2][:, :, frame]
        yield own.conv(f"{name}.up_c1.0", x, outputs, 3, bias=False)
