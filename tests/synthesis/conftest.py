"""A small world whose rule is known: blue floods, only ever on the dark half of the land."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from changewise.config.composition import compose, set_values
from changewise.config.overrides import split_overrides
from changewise.data_modules.config import parse_data_config
from changewise.tools.synthesis.run import Options, synthesize

SIDE = 48


def draw_pair(rng):
    dark, mask = np.zeros((2, SIDE, SIDE), bool)
    dark[:, : SIDE // 2] = True
    top, left, height, width = rng.integers([2, 2, 8, 8], [24, 8, 20, 15])
    mask[top : top + height, left : left + width] = True
    before = np.where(dark[..., None], [90, 110, 50], [170, 160, 90]) + rng.integers(-10, 10, 3)
    before = before + rng.normal(0, 6, (SIDE, SIDE, 1))
    after = np.where(mask[..., None], [10, 40, 200], 0.8 * before) + rng.normal(0, 4, before.shape)
    turns = rng.integers(4)
    return [np.rot90(x, turns).clip(0, 255).astype(np.uint8) for x in (before, after, 255 * mask)]


@dataclass
class Made:
    root: Path
    summary: dict

    def lines(self, name):
        return list(map(json.loads, (self.root / f"{name}.jsonl").read_text().splitlines()))

    def images(self, folder):
        return np.stack([np.asarray(Image.open(p)) for p in sorted(self.root.glob(f"{folder}/*"))])

    def backgrounds(self, world, folder):
        names = [line["background"]["pair"].split("/")[-1] for line in self.lines("provenance")]
        return np.stack([np.asarray(Image.open(world / folder / f"{name}.png")) for name in names])

    def files(self):
        paths = [*self.root.glob("*/*"), *self.root.glob("*.jsonl")]
        return {path.relative_to(self.root): path.read_bytes() for path in paths}


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("world"), np.random.default_rng(0)
    for number in range(20):
        for folder, values in zip(("A", "B", "label"), draw_pair(rng), strict=True):
            (root / folder).mkdir(exist_ok=True)
            Image.fromarray(values).save(root / folder / f"p{number}.png")
    return root


@pytest.fixture(scope="session")
def data(world):
    base = compose({"data": "folder", "data.root": str(world), "data.subject": "flooding"})
    return lambda *words: parse_data_config(set_values(base, split_overrides(words))["data"])


@pytest.fixture(scope="session")
def make(data, tmp_path_factory):
    def make(count, *words, out=None, **options):
        out = out or tmp_path_factory.mktemp("made")
        config = data(f"data.synthetic.count={count}", *words)
        return Made(out, synthesize(config, out, Options(**options)))

    return make


@pytest.fixture(scope="session")
def made(make):
    """Tests read it, or copy it before they change it."""
    return make(24, "data.real_fraction=0.5")
