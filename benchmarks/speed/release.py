"""This code against the last release's, each in a process of its own, taking turns."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import cv2
import numpy as np
from PIL import Image

from changewise.models.precision import Hardware

RELEASE = "ceec9e2"
_HERE = Path(__file__).resolve().parent
_PAIRS_ON_DISK = 12


def against_release(
    hardware: Hardware, rounds: int, pairs: int, joint: Sequence[str]
) -> dict[str, tuple[float, float]]:
    """Each job's median figure for the release, and for this code."""
    jobs = {f"step {x}": rounds for x in dict.fromkeys(("fp32", hardware.precision))}
    jobs |= {"load": rounds, "parameters fp32": 0, "operations all": 0, "operations computing": 0}
    with tempfile.TemporaryDirectory() as folder:
        tree, images = _check_out(Path(folder, "release")), _write_pairs(Path(folder, "pairs"))
        words = [hardware.device.type, str(pairs), str(images), *joint]
        with (
            _entrant(tree, "release", *words) as old,
            _entrant(_HERE.parents[1], "ours", *words) as new,
        ):
            return {job: _race(job, timed, old, new) for job, timed in jobs.items()}


def _race(job: str, rounds: int, *entrants: subprocess.Popen[str]) -> tuple[float, float]:
    """The first round of a timed job only warms up."""
    found = [[_ask(entrant, job) for entrant in entrants] for _ in range(rounds + 1)]
    old, new = map(median, zip(*found[bool(rounds) :], strict=True))
    return old, new


def _ask(entrant: subprocess.Popen[str], job: str) -> float:
    assert entrant.stdin
    assert entrant.stdout
    print(job, file=entrant.stdin, flush=True)
    if not (figure := entrant.stdout.readline()):
        raise SystemExit(f"'{job}' failed, as the message above says.")
    return float(figure)


@contextmanager
def _entrant(tree: Path, *words: str) -> Iterator[subprocess.Popen[str]]:
    command = [sys.executable, "-P", str(_HERE / "entrant.py"), *words]
    paths = os.pathsep.join(map(str, (tree / "src", tree)))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": paths}, text=True, **pipes) as x:
        yield x


def _check_out(tree: Path) -> Path:
    archive = tree.with_suffix(".zip")
    command = ["git", "archive", f"--output={archive}", RELEASE, "src", "benchmarks"]
    if subprocess.run(command, cwd=_HERE.parents[1]).returncode:
        raise SystemExit(f"This contest needs a git clone whose history has {RELEASE}.")
    shutil.unpack_archive(archive, tree)
    return tree


def _write_pairs(root: Path) -> Path:
    """PNG files of 512 px, with grain that makes them as large as real ones."""
    rng = np.random.default_rng(0)
    for number in range(_PAIRS_ON_DISK):
        coarse = rng.uniform(40, 200, (3, 16, 16, 3))
        *dates, third = (
            cv2.resize(x, (512, 512)) + rng.normal(0, 2, (512, 512, 3)) for x in coarse
        )
        mask = 255 * (cv2.blur(third[..., 0], (9, 9)) > 160)
        for name, image in zip(("before", "after", "mask"), (*dates, mask), strict=True):
            (root / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.astype(np.uint8)).save(root / name / f"pair{number}.png")
    return root
