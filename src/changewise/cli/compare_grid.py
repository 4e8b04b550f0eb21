"""`changewise compare --grid`: each row's model, run again on a few of the pairs that it scored."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from changewise.cli.scoring_job import ScoringJob
from changewise.errors import ChangewiseError, suggest
from changewise.evaluation.fingerprints import split_id
from changewise.evaluation.predict import Predictor
from changewise.evaluation.samples import to_sample
from changewise.metrics.results import Result, read_results
from changewise.metrics.text_tallies import has_changed
from changewise.reports.comparison import Comparison, Row
from changewise.reports.grid import draw_grid
from changewise.reports.run import Sample
from changewise.sweeps.comparison.entries import read_entry

log = logging.getLogger(__name__)


def grid_of(comparison: Comparison, count: int, named: Sequence[str]) -> Any:
    """The figure, of the `named` pairs or else of `count` that `choose_pairs` picks."""
    if comparison.is_mixed:
        raise ChangewiseError("A grid needs the same pairs in every row. Leave out --allow-mixed.")
    methods: dict[str, list[Sample]] = {}
    ids, rule = list(named), "The pairs were chosen by hand."
    for row in comparison.rows:
        run = min(row.runs, key=lambda run: run["seed"] or 0)
        if run.get("baseline") or not read_entry(Path(run["path"])).run:
            log.warning("%s is not a run's own model, and is left out of the grid.", row.name)
            continue
        results = {result.id: result for result in read_results(Path(run["path"])).items}
        if not ids:
            ids, rule = choose_pairs(list(results.values()), count)
            if len(ids) < count:
                log.warning("The grid has only %d rows, since it shows changed pairs.", len(ids))
        for key in (key for key in ids if key not in results):
            if methods:
                raise ChangewiseError(
                    f"A grid needs the same tiles in every row, and {row.name} has no {key}. "
                    "Compare runs with one data.crop, or leave out the grid."
                )
            hint = suggest(key, [x for x in results if key in x][:5] or list(results)[:5])
            raise ChangewiseError(f"--pairs: {row.name} was not scored on {key}. {hint}")
        methods[row.name] = _samples(row, run, [results[key] for key in ids])
    if not methods:
        raise ChangewiseError("A grid needs models to run. Give run folders, or leave it out.")
    origins = (note for note in comparison.notes if "generated" in note or "-labelled" in note)
    seeds = "Each method is shown by its first seed, and each pair by its first text."
    return draw_grid(methods, " ".join([f"{comparison.split}.", rule, seeds, *origins]))


def choose_pairs(results: Sequence[Result], count: int) -> tuple[list[str], str]:
    """Their ids, and the rule in words. It reads labels alone, so it favours no method."""
    changed = [result for result in results if has_changed(result)] or results
    ranked = sorted(changed, key=lambda x: (x.true_facts.share if x.true_facts else 0, x.id))
    count = min(count, len(ranked))
    ids = [ranked[(2 * i + 1) * len(ranked) // (2 * count)].id for i in range(count)]
    order = "true changed area" if any(x.true_facts for x in ranked) else "name"
    among = "changed pairs" if changed is not results else "pairs"
    rule = f"The {among} are sorted by {order}, and cut into {count} equal groups."
    return ids, f"{rule} Each row is the middle of one."


def _samples(row: Row, run: dict[str, Any], results: Sequence[Result]) -> list[Sample]:
    """Texts are those that were scored. Masks are not stored, so they are predicted again."""
    entry = read_entry(Path(run["path"]))
    job = ScoringJob.read(entry.run, {"split": run["split"]})
    tiles = (data := job.load(job.tasks)).split(job.split)
    weights, by_id = job.about["weights_id"], {tile.id: tile for tile in tiles}
    same_tiles = split_id(tiles) == run.get("split_id") and all(x.id in by_id for x in results)
    if not same_tiles or run.get("weights_id", weights) != weights:
        raise ChangewiseError(
            f"{entry.path} was scored on other tiles or weights than those of {entry.run} now, so "
            f"{row.name} cannot be drawn. Compare the run folders, with --split {job.split}."
        )
    predictor = Predictor(job.build_model().eval(), data.main.config, job.devices.hardware())
    predictor = replace(predictor, threshold=run.get("threshold", predictor.threshold))
    predictor.model.views = run.get("views") or 1
    return [to_sample(predictor, by_id[result.id], result) for result in results]
