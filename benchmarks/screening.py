"""How well image-text screening tells LEVIR-CD's changed buildings from planted regions.

    python benchmarks/screening.py LEVIR_DIR [--prefix test]

LEVIR_DIR has A, B and label. True regions are the labels' components that pass the size filters.
Planted ones have the same sizes, at random places where no pixel is labelled as changed. It exits
1 if under 80% of the true ones are kept, or under 80% of the planted ones dropped.
"""

import argparse
import random
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from changewise.cli.annotate import SCREENER
from changewise.records import Window
from changewise.tools.annotation.prompts import Prompts
from changewise.tools.annotation.rsrcc.regions import changed_regions, crop
from changewise.tools.annotation.rsrcc.screening import TOP_K, Screener, Screening

PLANTED, TRIES, GOAL = 7, 10_000, 0.8


def plant(mask: np.ndarray, sizes: list[Window], rng: random.Random) -> list[Window]:
    boxes = (
        size._replace(
            top=rng.randint(0, mask.shape[0] - size.height),
            left=rng.randint(0, mask.shape[1] - size.width),
        )
        for size in rng.choices(sizes, k=TRIES)
    )
    return [box for box in boxes if not crop(mask, box).any()][:PLANTED]


def report(name: str, found: list[Screening]) -> float:
    kept = [seen for seen in found if not seen.fault]
    clear = [seen for seen in kept if seen.is_clear]
    print(
        f"{name}: {len(found)} regions, {len(kept)} kept ({len(kept) / len(found):.1%}), of which "
        f"{len(clear)} clear ({sum(seen.event == 'appeared' for seen in clear)} as appeared). "
        f"Top {TOP_K} alone keeps {sum(min(seen.ranks) <= TOP_K for seen in found)}."
    )
    return len(kept) / len(found)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("root", type=Path)
    parser.add_argument("--prefix", nargs="+", default=["test"], help="of the files' names")
    parser.add_argument("--screener", default=SCREENER)
    arguments = parser.parse_args()
    root, rng = arguments.root, random.Random(0)
    paths = [p for p in sorted(root.glob("label/*")) if p.name.startswith(tuple(arguments.prefix))]
    masks = {path.name: np.asarray(Image.open(path).convert("L")) > 0 for path in paths}
    true = {n: [r.box for r in changed_regions(mask) if not r.fault] for n, mask in masks.items()}
    sizes = [box for boxes in true.values() for box in boxes]
    if not sizes:
        parser.error(f"no mask in {root / 'label'} has that prefix and a changed region")
    screener = Screener(arguments.screener, Prompts())
    found: dict[str, list[Screening]] = {"true": [], "planted": []}
    for name, mask in masks.items():
        before, after = (np.asarray(Image.open(root / d / name).convert("RGB")) for d in "AB")
        for kind, boxes in (("true", true[name]), ("planted", plant(mask, sizes, rng))):
            found[kind] += (screener.screen(before, after, box, "building") for box in boxes)
    kept = {kind: report(kind, own) for kind, own in found.items()}
    return int(min(kept["true"], 1 - kept["planted"]) < GOAL)


if __name__ == "__main__":
    sys.exit(main())
