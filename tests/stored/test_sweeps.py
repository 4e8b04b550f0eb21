"""`version-1/sweep` is what `compare` reads of a sweep that the first release trained.

Its `comparison.csv` is that release's own comparison of the two trials.
"""

import csv
import json
from pathlib import Path

SWEEP = Path(__file__).parent / "version-1" / "sweep"


def rows_in(folder):
    with (folder / "comparison.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_a_stored_sweep_is_compared_as_its_release_compared_it(cli, tmp_path):
    result = json.loads(cli("compare", SWEEP, "--out", tmp_path, "--json"))
    assert "The winner is a run of version 1" in cli.printed.err
    assert rows_in(tmp_path) == rows_in(SWEEP)
    assert (len(result["runs"]), result["failed"]) == (2, [])
    assert result["winner"]["setting"] == "weights 1:1:1"
    assert [setting["pareto"] for setting in result["settings"]] == [True, False]
