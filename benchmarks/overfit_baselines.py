"""Count each baseline's parameters and GMACs, and check that it can memorise a few real pairs.

    python benchmarks/overfit_baselines.py DATA [PRESET ...] [--steps 50] [--lr 1e-3]

DATA holds levir-cd-samples/{A,B,label}, and levir-cc with its caption file and images/train/{A,B}.
Mask models get a 64 px crop of each of three pairs, and the captioner three pairs shrunk to 64 px.
Scores are on those same pairs, so they show that a model learns, and not how well it generalises.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from changewise.config.composition import compose
from changewise.models.base import ChangeModel, Normalisation
from changewise.models.blueprint import Blueprint
from changewise.models.configs import parse_model_config
from changewise.models.precision import Hardware
from changewise.models.text.vocabulary import Vocabulary
from changewise.training.callbacks.schedule import rate_factor

PRESETS = (
    "changeformer", "change3d", "change3d_caption", "fc_siam_diff", "siamese_resnet",
    "siamese_upernet",
)  # fmt: skip
SIDE = 64
CPU = Hardware.choose("cpu", "fp32")


def as_batch(images: list[Image.Image]) -> Tensor:
    pixels = np.stack([np.asarray(image.convert("RGB")) for image in images])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255


def masked_pairs(root: Path) -> tuple[list[Tensor], Tensor]:
    """From each of the first three pairs, the crop that is nearest to one third changed."""
    corners = range(0, 256, SIDE)
    boxes = [(x, y, x + SIDE, y + SIDE) for x in corners for y in corners]
    crops: dict[str, list[Image.Image]] = {"A": [], "B": [], "label": []}
    for path in sorted((root / "label").iterdir())[:3]:
        label = Image.open(path)
        box = min(boxes, key=lambda box: abs(np.mean(label.crop(box)) / 255 - 1 / 3))
        for folder, images in crops.items():
            images.append(Image.open(root / folder / path.name).crop(box))
    *dates, labels = map(as_batch, crops.values())
    return dates, labels[:, 0].round().byte()


def captioned_pairs(root: Path) -> tuple[list[Tensor], list[str]]:
    folder = root / "images" / "train"
    names = sorted(path.name for path in (folder / "A").iterdir())[:3]
    entries = json.loads((root / "LevirCCcaptions.json").read_text(encoding="utf-8"))["images"]
    first = {entry["filename"]: entry["sentences"][0]["raw"].strip() for entry in entries}
    shrunk = ([Image.open(folder / d / name).resize((SIDE, SIDE)) for name in names] for d in "AB")
    return [as_batch(images) for images in shrunk], [first[name] for name in names]


def gmacs(model: ChangeModel) -> float:
    """For one pair of 256 px, short of writing text. This leaves the model without weights."""
    with FlopCounterMode(display=False) as counter:
        model.to("meta").encode(*torch.empty(2, 1, 3, 256, 256, device="meta"))
    return counter.get_total_flops() / 2e9


def overfit(preset: str, data: Path, steps: int, lr: float) -> tuple[ChangeModel, float]:
    """Train with the preset's own loss. Gives change F1, or the per cent of exact captions."""
    values = compose({"model": preset, "data": "generated"})
    config, captions, vocabulary = parse_model_config(values["model"]), [], None
    if "mask" in config.tasks:
        dates, masks = masked_pairs(data / "levir-cd-samples")
    else:
        dates, captions = captioned_pairs(data / "levir-cc")
        vocabulary = Vocabulary.learn(captions * 2, config.vocabulary_size)
    torch.manual_seed(0)
    normalisation = Normalisation(mean=[0.4] * 3, std=[0.2] * 3)
    model = Blueprint(config, normalisation, vocabulary).build(CPU)
    optimizer = torch.optim.Adam(model.parameters(), betas=(0.9, 0.98), fused=True)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = lr * rate_factor(step / steps, 0.05)
        optimizer.zero_grad()
        outputs = model(*dates, [[caption] for caption in captions])
        if (losses := outputs.losses.get("caption")) is None:
            losses = model.mask_losses(outputs, masks, None, values["loss"]["dice"])
        losses.mean().backward()
        optimizer.step()
    found = model.eval().predict(*dates)
    if captions:
        return model, 100 * np.mean([p.caption == c for p, c in zip(found, captions, strict=True)])
    predicted, truth = np.stack([p.mask for p in found]), masks.numpy() == 1
    return model, 200 * (predicted & truth).sum() / (predicted.sum() + truth.sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("presets", nargs="*", default=PRESETS)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--lr", type=float, default=1e-3)
    arguments = parser.parse_args()
    print(CPU)
    for preset in arguments.presets:
        model, score = overfit(preset, arguments.data, arguments.steps, arguments.lr)
        size = f"{sum(p.numel() for p in model.parameters()):,} parameters"
        print(f"{preset}: {size}, {gmacs(model):.2f} GMACs, score {score:.1f}", flush=True)


if __name__ == "__main__":
    main()
