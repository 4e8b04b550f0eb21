"""Time and memory of opening a dataset's index, and of the scan that precedes training.

    python benchmarks/data_index.py [--scales 1 10]

Scale 1 is JL1's size: 5,000 pairs and 37,000 texts. Each measurement has a process of its own.
"""

import argparse
import json
import logging
import random
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from PIL import Image

from changewise.config.composition import compose
from changewise.data_modules.checks.leakage import find_copies
from changewise.data_modules.checks.scan import all_pairs, scan_files
from changewise.data_modules.config import parse_data_config
from changewise.data_modules.corpus import read_corpus
from changewise.data_modules.manifests.table import write_manifest
from changewise.records import TASKS

T = TypeVar("T")

PAIRS, CAPTIONS, QUESTIONS = 5_000, 17_000, 20_000
SIDE = 16
WORDS = ["new", "houses", "roads", "fields", "trees", "appear", "along", "beside", "the", "river"]


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


def build(root: Path, scale: float) -> None:
    """Write JL1's layout in `root/jl1`, and a manifest of the same files beside it."""
    rng, count = random.Random(0), round(PAIRS * scale)
    captions, questions = [], []
    for number in range(count):
        split, name = "test" if number % 5 == 4 else "train", f"image_{number}.png"
        write_images(root / "jl1" / split, name, rng)
        texts = [sentence(rng) for _ in range(3 + (number % 5 < 2))]
        asked = [{"question": f"{sentence(rng)}?", "answer": sentence(rng)} for _ in range(4)]
        captions.append({"split": split, "image": name, "captions": texts})
        questions.append({"split": split, "image": name, "qa": asked})
    (root / "jl1/captions.json").write_text(json.dumps(captions))
    (root / "jl1/questions.json").write_text(json.dumps(questions))
    corpus = read_corpus(configure("jl1", root / "jl1"), TASKS)
    write_manifest(root / "manifest.jsonl", corpus.splits)


def write_images(folder: Path, name: str, rng: random.Random) -> None:
    """Noise does not compress, so all files have one size: the worst case for finding copies."""
    images = {part: Image.frombytes("L", (SIDE, SIDE), rng.randbytes(SIDE**2)) for part in "AB"}
    images["label"] = images["A"].point([0] * 200 + [255] * 56)
    for part, image in images.items():
        (folder / part).mkdir(parents=True, exist_ok=True)
        image.save(folder / part / name)


def sentence(rng: random.Random) -> str:
    return " ".join(rng.choices(WORDS, k=19))


def configure(layout: str, root: Path) -> Any:
    return parse_data_config(compose({"data": layout, "data.root": str(root)})["data"])


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def timed(work: Callable[[], T], baseline: float) -> tuple[T, Cost]:
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    spent = time.perf_counter() - wall, time.process_time() - cpu
    return result, Cost(*spent, peak_megabytes() - baseline)


def measure(layout: str, root: Path, scale: float) -> dict[str, Cost]:
    """The scan needs the index, so its peak includes the index's."""
    config, baseline = configure(layout, root), peak_megabytes()
    corpus, opening = timed(lambda: read_corpus(config, TASKS), baseline)
    leaks, checking = timed(
        lambda: find_copies(corpus.splits, scan_files(corpus, config)), baseline
    )
    texts = sum(len(pair.captions) + len(pair.questions) for pair in all_pairs(corpus))
    assert texts == round((CAPTIONS + QUESTIONS) * scale), texts
    assert not leaks
    return {"open index": opening, "scan": checking}


def in_fresh_process(work: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, get_context("spawn"), logging.disable) as pool:
        return pool.submit(work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--scales", type=float, nargs="+", default=[1, 10], metavar="N")
    first: dict[tuple[str, str], Cost] = {}
    print(f"{'pairs':>7}  {'form':<9}{'step':<12}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}  growth")
    for scale in parser.parse_args().scales:
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            in_fresh_process(build, root, scale)
            for layout, place in (("jl1", root / "jl1"), ("folder", root / "manifest.jsonl")):
                for step, cost in in_fresh_process(measure, layout, place, scale).items():
                    base = first.setdefault((layout, step), cost)
                    show(round(PAIRS * scale), place.stem, step, cost, base)


def show(pairs: int, form: str, step: str, cost: Cost, base: Cost) -> None:
    memory = cost.megabytes / max(base.megabytes, 1)
    growth = "" if cost is base else f"  CPU x{cost.cpu / base.cpu:.1f}, memory x{memory:.1f}"
    figures = f"{cost.wall:8.2f}{cost.cpu:8.2f}{cost.megabytes:9.0f}"
    print(f"{pairs:>7,}  {form:<9}{step:<12}{figures}{growth}", flush=True)


if __name__ == "__main__":
    main()
