"""Peak memory and time of `changewise predict` on large scenes, and what a killed run leaves.

    python benchmarks/large_scene.py RUN [--sides 3000 10000]

A scene is a mosaic of generated pairs, saved as two compressed 8-bit GeoTIFFs. Give a model with
three bands that finds their changes, so that there are regions to outline. It exits 1 if the
largest scene takes 3 GB, or 1.3 times the smallest one's memory, or if a killed run leaves a file.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import rasterio

from changewise.data_modules.generated.scene import make_scene

CELL, SCENES = 128, 48
MAX_BYTES, MAX_RATIO = 3e9, 1.3


def write_mosaic(folder: Path, side: int) -> list[Path]:
    cells = np.array([make_scene(0, "test", i, CELL).images() for i in range(SCENES)])
    chosen = np.random.default_rng(0).integers(SCENES, size=(-(-side // CELL),) * 2)
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(1, 0, 500_000, 0, -1, 5e6)}
    profile = {"count": 3, "dtype": "uint8", "compress": "deflate", "zlevel": 1, **place}
    paths = [folder / f"{side}-{date}.tif" for date in ("before", "after")]
    for date, path in enumerate(paths):
        with rasterio.open(path, "w", "GTiff", side, side, **profile) as file:
            for top, row in zip(range(0, side, CELL), chosen, strict=True):
                rows = np.hstack(cells[row, date])[: side - top, :side]
                file.write(rows.transpose(2, 0, 1), window=((top, top + len(rows)), (0, side)))
    return paths


def start(model: str, dates: list[Path], out: Path) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "changewise", "predict", model, *map(str, dates)]
    scratch = {**os.environ, "TMPDIR": str(out.parent)}
    command += ["--out", str(out), "--probabilities"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, env=scratch)


def measure(model: str, dates: list[Path], out: Path) -> int:
    began = time.monotonic()
    _, status, usage = os.wait4(start(model, dates, out).pid, 0)
    if status:
        sys.exit("changewise predict failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    found = json.loads((out / "result.json").read_text())
    print(
        f"| {found['width']:,} px | {peak / 1e9:.2f} GB | {time.monotonic() - began:.0f} s "
        f"| {usage.ru_utime + usage.ru_stime:.0f} s | {found['changed_share']:.1%} "
        f"| {found['region_count']:,} |",
        flush=True,
    )
    return peak


def left_by_a_kill(model: str, dates: list[Path], folder: Path) -> list[str]:
    """Kill a run once it has written part of its mask. Gives the files that look complete."""
    folder.mkdir()
    process = start(model, dates, folder / "out")
    while not any(path.stat().st_size > 1e5 for path in folder.glob("changewise-*/*")):
        if process.poll() is not None:
            sys.exit("The run ended before it could be killed. Use a larger side.")
        time.sleep(0.1)
    process.kill()
    process.wait()
    files = (*folder.glob("changewise-*/*"), *folder.glob("out/*"))
    return [path.name for path in files if path.suffix != ".partial"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", metavar="RUN")
    parser.add_argument("--sides", type=int, nargs="+", default=[3000, 10_000])
    arguments, peaks = parser.parse_args(), []
    print("| Side | Peak memory | Time | CPU time | Changed | Regions |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as name:
        for side in sorted(arguments.sides):
            dates = write_mosaic(Path(name), side)
            peaks.append(measure(arguments.model, dates, Path(name) / str(side)))
        left = left_by_a_kill(arguments.model, dates, Path(name) / "killed")
    print(f"\nThe largest scene takes {peaks[-1] / peaks[0]:.2f} times the smallest one's memory.")
    print(f"Files that look complete after SIGKILL: {', '.join(left) or 'none'}")
    return int(peaks[-1] >= MAX_BYTES or peaks[-1] > MAX_RATIO * peaks[0] or bool(left))


if __name__ == "__main__":
    sys.exit(main())
