"""Peak memory and time of `changewise predict` on large scenes, and what a killed run leaves.

    python benchmarks/large_scene.py RUN [--sides 3000 10000] [FLAGS OF PREDICT]

A scene is a mosaic of generated pairs, saved as two compressed 8-bit GeoTIFFs. Give a model with
three bands that finds their changes, so that there are regions to outline. The largest scene is
also predicted in an area of interest of a tenth of it, and a scene of one tile shows what starting
up costs. It exits 1 if the largest scene takes 3 GB, or 1.3 times the smallest one's memory, if the
tenth takes a fifth of its CPU time after starting up, or if a killed run leaves a file.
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
import shapely
from rasterio.warp import transform_geom

from changewise.data_modules.generated.scene import make_scene

CELL, SCENES = 128, 48
MAX_BYTES, MAX_RATIO, MAX_TENTH = 3e9, 1.3, 0.2
CRS, GRID = "EPSG:32633", rasterio.Affine(1, 0, 500_000, 0, -1, 5e6)


def write_mosaic(folder: Path, side: int) -> list[Path]:
    cells = np.array([make_scene(0, "test", i, CELL).images() for i in range(SCENES)])
    chosen = np.random.default_rng(0).integers(SCENES, size=(-(-side // CELL),) * 2)
    place = {"crs": CRS, "transform": GRID}
    profile = {"count": 3, "dtype": "uint8", "compress": "deflate", "zlevel": 1, **place}
    paths = [folder / f"{side}-{date}.tif" for date in ("before", "after")]
    for date, path in enumerate(paths):
        with rasterio.open(path, "w", "GTiff", side, side, **profile) as file:
            for top, row in zip(range(0, side, CELL), chosen, strict=True):
                rows = np.hstack(cells[row, date])[: side - top, :side]
                file.write(rows.transpose(2, 0, 1), window=((top, top + len(rows)), (0, side)))
    return paths


def write_tenth(path: Path, side: int) -> Path:
    """A disc in the middle of the scene."""
    disc = shapely.Point(GRID.c + side / 2, GRID.f - side / 2).buffer(side * (0.1 / np.pi) ** 0.5)
    path.write_text(json.dumps(transform_geom(CRS, "EPSG:4326", disc)))
    return path


def start(words: list[object], out: Path) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "changewise", "predict", *map(str, words), "--out", str(out)]
    scratch = {**os.environ, "TMPDIR": str(out.parent)}
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, env=scratch)


def measure(words: list[object], out: Path) -> tuple[int, float]:
    """The peak of memory in bytes, and the CPU time."""
    began = time.monotonic()
    _, status, usage = os.wait4(start(words, out).pid, 0)
    if status:
        sys.exit("changewise predict failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    found, cpu = json.loads((out / "result.json").read_text()), usage.ru_utime + usage.ru_stime
    print(
        f"| {found['width']:,} px | {found['valid_pixels'] / found['width'] ** 2:.0%} "
        f"| {peak / 1e9:.2f} GB | {time.monotonic() - began:.0f} s | {cpu:.1f} s "
        f"| {found['changed_share']:.1%} | {found['region_count']:,} |",
        flush=True,
    )
    return peak, cpu


def left_by_a_kill(words: list[object], folder: Path) -> list[str]:
    """Kill a run once it has begun its mask. Gives the files that look complete."""
    folder.mkdir()
    process = start(words, folder / "out")
    while not any(path.stat().st_size > 1e3 for path in folder.glob("changewise-*/*")):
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
    (arguments, flags), peaks = parser.parse_known_args(), []
    columns = "Side", "Compared", "Peak memory", "Time", "CPU time", "Changed", "Regions"
    print(f"| {' | '.join(columns)} |\n" + "|---" * len(columns) + "|")
    with tempfile.TemporaryDirectory() as name:
        for side in (CELL, *sorted(arguments.sides)):
            words = [arguments.model, *write_mosaic(folder := Path(name), side), *flags]
            peak, whole = measure(words, folder / str(side))
            if side == CELL:
                starting = whole
            else:
                peaks.append(peak)
        aoi = write_tenth(folder / "tenth.geojson", side)
        _, tenth = measure([*words, "--aoi", aoi], folder / "tenth")
        left = left_by_a_kill(words, folder / "killed")
    ratio, share = peaks[-1] / peaks[0], (tenth - starting) / (whole - starting)
    print(f"\nThe largest scene takes {ratio:.2f} times the smallest one's memory.")
    print(f"A tenth takes {tenth / whole:.0%} of its CPU time, and {share:.0%} after starting up.")
    print(f"Files that look complete after SIGKILL: {', '.join(left) or 'none'}")
    return int(peaks[-1] >= MAX_BYTES or ratio > MAX_RATIO or share > MAX_TENTH or bool(left))


if __name__ == "__main__":
    sys.exit(main())
