"""The default generator's speed, and its share of change beside the real one.

    python benchmarks/synthesis.py [ROOT [KEY=VALUE ...]] [--count 400] [--workers 2]

It times the whole command: starting, checking the data, learning, and writing every file.
With no ROOT, it learns from generated scenes of 256 px.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from changewise.data_modules.generated import write_scenes


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", metavar="ROOT [KEY=VALUE]")
    parser.add_argument("--count", type=int, default=400)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not (data := arguments.data):
            write_scenes(Path(scratch, "real"), train=60, test=2, size=256, seed=0)
            data = [f"{scratch}/real"]
        flags = [f"--out={scratch}/made", f"--count={arguments.count}", "--json"]
        command = [sys.executable, "-m", "changewise", "synthesize", *data, *flags]
        start, used = time.perf_counter(), cpu_seconds()
        printed = subprocess.check_output([*command, f"--workers={arguments.workers}"])
        wall, cpu = time.perf_counter() - start, cpu_seconds() - used
    summary = json.loads(printed)
    pairs, quality = summary["pairs"], summary["quality"]
    print(f"{pairs} pairs of {summary['settings']['size']} px, {arguments.workers} workers")
    print(f"{pairs / wall:.1f} pairs a second; {cpu / pairs:.3f} CPU seconds a pair")
    print(f"Change: {quality['change_ratio']:.2%}, real {quality['real_change_ratio']:.2%}")


if __name__ == "__main__":
    main()
