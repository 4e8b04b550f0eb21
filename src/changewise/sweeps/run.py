"""One sweep, from its plan to its comparison."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from filelock import FileLock, Timeout

from changewise.errors import ChangewiseError
from changewise.evaluation.saving import refuse_run_folder
from changewise.files import write_json
from changewise.reports.comparison import Comparison
from changewise.sweeps.comparison import compare, objectives
from changewise.sweeps.entries import FORMAT_VERSION, RECORD, find_entries, read_entry, read_record
from changewise.sweeps.local import LocalJob
from changewise.sweeps.plan import Plan, combinations, distinct, is_swept
from changewise.sweeps.scheduler import Launcher, Task, run_tasks
from changewise.sweeps.search import Search
from changewise.sweeps.slurm import Submitit
from changewise.sweeps.trials import Overrides, Trial, digest

log = logging.getLogger(__name__)

#: Settings that are proposed together learn nothing from each other.
_MAX_ROUND = 4


def run_sweep(plan: Plan, cluster: Submitit | None) -> Comparison:
    """Train what is not finished yet, and compare all of it."""
    parallel = cluster.parallel if cluster else plan.config.parallel or 1
    sweep = _Sweep(plan, cluster or partial(LocalJob, parallel=parallel), parallel)
    if plan.config.search:
        sweep.search(plan.config.search)
    else:
        trials = plan.grid()
        with sweep.own_folder():
            sweep.train(trials)
    if not any(trial.is_finished for trial in sweep.trials):
        name, cause = next(iter(sweep.errors.items()))
        raise ChangewiseError(f"Every trial failed. {name}: {cause}\nSee {plan.folder / 'logs'}.")
    return compare(*find_entries([plan.folder]), allow_mixed=True)


@dataclass
class _Sweep:
    plan: Plan
    launch: Launcher
    parallel: int
    trials: list[Trial] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)
    #: What Optuna has proposed in this folder, by the key of the space that it searched.
    proposals: dict[str, list[Overrides]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.read = cache(read_entry)

    @contextmanager
    def own_folder(self) -> Iterator[None]:
        folder = self.plan.folder
        refuse_run_folder(folder)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(folder / ".sweep.lock").acquire(blocking=False)
        except Timeout:
            raise ChangewiseError(
                f"Another sweep is running in {folder}. Stop it, or choose another run_dir."
            ) from None
        with held:
            if (folder / RECORD).exists():
                self.proposals = read_record(folder)["proposals"]
            log.info("Sweep in %s", folder)
            yield

    def train(self, trials: Sequence[Trial]) -> None:
        known = len(self.trials)
        self.trials = distinct([*self.trials, *trials])
        new = self.trials[known:]
        self._record()
        tasks = [self._task(trial) for trial in new if not trial.is_finished]
        if len(tasks) < len(new):
            log.info("%d of %d trials are already finished.", len(new) - len(tasks), len(new))
        run_tasks(tasks, self.launch, self.parallel, self._note)

    def search(self, count: int) -> None:
        if len(self.plan.grids) > 1:
            raise ChangewiseError(
                "sweep.search needs ranges, and this sweep lists its settings. "
                "Use sweep=loss_search, or remove sweep.search."
            )
        axes = self.plan.grids[0]
        space = {key: axis for key, axis in axes.items() if key != "seed" and is_swept(axis)}
        search = Search(space)
        seeds = combinations({key: axis for key, axis in axes.items() if key not in space})

        def trials_of(setting: Overrides) -> list[Trial]:
            return self.plan.trials([seed | setting for seed in seeds])

        # Each choice is composed once now, so that a mistyped one fails before anything trains.
        first = search.propose(0, [])
        others = [{k: v} for k, axis in space.items() if isinstance(axis, list) for v in axis]
        sample = self.plan.trials([seed | first | one for one in [{}, *others] for seed in seeds])
        with self.own_folder():
            if self.plan.config.single_task:
                self.train(self.plan.alone(sample, without=space))
            proposals = self.proposals.setdefault(digest(space), [])
            tried = [(setting, trials_of(setting)) for setting in proposals[:count]]
            self.train([trial for _, trials in tried for trial in trials])
            while len(tried) < count:
                size = min(max(1, self.parallel // len(seeds)), _MAX_ROUND, count - len(tried))
                results = self._results(tried)
                fresh = [search.propose(len(tried) + i, results) for i in range(size)]
                log.info("Proposal %d of %d", len(tried) + size, count)
                proposals += fresh
                tried += [(setting, trials_of(setting)) for setting in fresh]
                self.train([trial for _, trials in tried[-size:] for trial in trials])

    def _task(self, trial: Trial) -> Task:
        name = trial.folder.name
        output = self.plan.folder / "logs" / f"{name}.log"
        return Task(name, trial.prepare(), trial.folder, output, trial.config["trainer"])

    def _results(
        self, tried: Sequence[tuple[Overrides, list[Trial]]]
    ) -> list[tuple[Overrides, float]]:
        """Each setting's objective. A failure counts as the worst, so Optuna steers clear of it."""
        by_run = objectives([self.read(t.folder) for t in self.trials if t.is_finished])
        by_key = {t.key: by_run[t.folder] for t in self.trials if t.folder in by_run}
        return [
            (setting, next((by_key[t.key] for t in trials if t.key in by_key), 0.0))
            for setting, trials in tried
        ]

    def _note(self, task: Task, error: str | None) -> None:
        if error:
            self.errors[task.name] = error
            log.warning("%s failed: %s\nIts log is %s", task.name, error, task.log)
        self._record()

    def _record(self) -> None:
        def describe(trial: Trial) -> dict[str, Any]:
            error = self.errors.get(trial.folder.name)
            status = "finished" if trial.is_finished else "failed" if error else "unfinished"
            name, overrides = trial.folder.name, trial.overrides
            return {"folder": name, "overrides": overrides, "status": status, "error": error}

        content = {"trials": list(map(describe, self.trials)), "proposals": self.proposals}
        write_json(self.plan.folder / RECORD, {"format_version": FORMAT_VERSION, **content})
