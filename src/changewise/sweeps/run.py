"""One sweep, from its plan to its comparison."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from changewise.console import counted
from changewise.errors import ChangewiseError
from changewise.evaluation.saving import refuse_run_folder
from changewise.files import locked, write_json
from changewise.reports.comparison import Comparison
from changewise.sweeps.comparison import compare, objectives
from changewise.sweeps.entries import (
    FORMAT_VERSION,
    RECORD,
    earlier_trials,
    find_entries,
    read_entry,
    read_record,
)
from changewise.sweeps.local import LocalJob, check_gpus
from changewise.sweeps.plan import Plan, distinct
from changewise.sweeps.reuse import Data, Folders
from changewise.sweeps.scheduler import Launcher, Task, run_tasks
from changewise.sweeps.search import Search, SearchPlan
from changewise.sweeps.slurm import Submitit
from changewise.sweeps.synthetic import Supply
from changewise.sweeps.trials import Overrides, Trial, digest, refuse_if_all_invalid

log = logging.getLogger(__name__)

#: Settings that are proposed together learn nothing from each other.
_MAX_ROUND = 4


def run_sweep(plan: Plan, cluster: Submitit | None) -> Comparison:
    """Train what is not finished yet, and compare all of it."""
    parallel = cluster.parallel if cluster else plan.config.parallel or 1
    sweep = _Sweep(plan, cluster, parallel)
    if plan.config.search:
        sweep.search(plan.config.search)
    else:
        trials = plan.grid()
        sweep.check(trials)
        with sweep.own_folder():
            sweep.train(trials)
    if not any(trial.is_finished for trial in sweep.trials):
        name, cause = next(iter(sweep.errors.items()))
        raise ChangewiseError(f"Every trial failed. {name}: {cause}\nSee {plan.folder / 'logs'}.")
    entries, missing = find_entries([plan.folder])
    return compare(entries, missing, list(earlier_trials([plan.folder], entries)), allow_mixed=True)


@dataclass
class _Sweep:
    plan: Plan
    cluster: Submitit | None
    parallel: int
    trials: list[Trial] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)
    #: What Optuna has proposed in this folder, by the key of the space that it searched.
    proposals: dict[str, list[Overrides]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.read = cache(read_entry)
        self.supply = Supply(self.plan.folder, data := Data())
        self.folders = Folders(self.plan.folder, data, bool(self.cluster))
        self.launch: Launcher = self.cluster or partial(LocalJob, parallel=self.parallel)

    def check(self, trials: Sequence[Trial]) -> None:
        """Refuse now what would only come to light after the queue, or not at all."""
        if self.cluster:
            refuse_if_all_invalid(trials)
            for trial in (trial for trial in trials if not trial.problem):
                self.cluster.resources(trial.config["trainer"])
        if not (self.cluster and self.cluster.on_slurm):
            check_gpus([trial.config["trainer"] for trial in trials], self.parallel)

    @contextmanager
    def own_folder(self) -> Iterator[None]:
        folder = self.plan.folder
        refuse_run_folder(folder)
        folder.mkdir(parents=True, exist_ok=True)
        busy = f"Another sweep is running in {folder}. Stop it, or choose another run_dir."
        with locked(folder / ".sweep.lock", busy):
            if (folder / RECORD).exists():
                self.proposals = read_record(folder)["proposals"]
            log.info("Sweep in %s", folder)
            yield

    def train(self, trials: Sequence[Trial]) -> None:
        known = {trial.key for trial in self.trials}
        problems, new = {}, []
        for trial in (trial for trial in distinct(trials) if trial.key not in known):
            trial = self.supply.assign(trial)
            problem = (self.cluster and trial.problem) or self.supply.make(trial)
            new.append(trial := self.folders.assign(trial))
            problems[trial.key] = problem
        self.trials += new
        self._record()
        self._report_reuse(new)
        tasks = {}
        for trial in new:
            if problem := problems[trial.key]:
                self._note(trial.folder.name, problem)
                continue
            task = self._task(trial)  # This also tells a finished trial where its data lies.
            if not trial.is_finished:
                tasks[task.name] = task
        run_tasks(list(tasks.values()), self.launch, self.parallel, self._on_end)

    def _report_reuse(self, trials: Sequence[Trial]) -> None:
        if finished := sum(trial.is_finished for trial in trials):
            log.info("%d of %d trials are already finished.", finished, len(trials))
        for cause, count in Counter(self.folders.stale.get(t.key) for t in trials).items():
            if cause:
                log.info(
                    "Training %s anew: the earlier ones had %s.", counted(count, "trial"), cause
                )

    def search(self, count: int) -> None:
        plan = SearchPlan(self.plan)
        search = Search(plan.space)
        self.check(plan.sample)
        size = min(max(1, self.parallel // len(plan.seeds)), _MAX_ROUND)
        with self.own_folder():
            proposals = self.proposals.setdefault(digest(plan.space), [])
            tried = [(setting, plan.trials(setting)) for setting in proposals[:count]]
            self.train([*plan.alone, *(trial for _, trials in tried for trial in trials)])
            while (start := len(tried)) < count:
                results = self._results(tried)
                for _ in range(min(size, count - start)):
                    if setting := search.propose(proposals, results):
                        proposals.append(setting)
                        tried.append((setting, plan.trials(setting)))
                if len(tried) == start:
                    log.info("The search ends at %d settings, since it finds no new one.", start)
                    return
                log.info("Proposal %d of %d", len(tried), count)
                self.train([trial for _, trials in tried[start:] for trial in trials])

    def _task(self, trial: Trial) -> Task:
        name = trial.folder.name
        output = self.plan.folder / "logs" / f"{name}.log"
        return Task(name, trial.prepare(), trial.folder, output, trial.config["trainer"])

    def _results(
        self, tried: Sequence[tuple[Overrides, list[Trial]]]
    ) -> list[tuple[Overrides, float]]:
        """Each setting's objective. One failed seed makes it the worst, so Optuna steers clear."""
        by_run = objectives([self.read(t.folder) for t in self.trials if t.is_finished])
        by_key = {t.key: by_run[t.folder] for t in self.trials if t.folder in by_run}
        return [(s, min(by_key.get(t.key, 0.0) for t in trials)) for s, trials in tried]

    def _on_end(self, task: Task, error: str | None) -> None:
        self._note(task.name, error, f"\nIts log is {task.log}")

    def _note(self, name: str, error: str | None, hint: str = "") -> None:
        if error:
            self.errors[name] = error
            log.warning("%s failed: %s%s", name, error, hint)
        self._record()

    def _record(self) -> None:
        def describe(trial: Trial) -> dict[str, Any]:
            error = self.errors.get(trial.folder.name)
            status = "finished" if trial.is_finished else "failed" if error else "unfinished"
            name, overrides = trial.folder.name, trial.overrides
            return {"folder": name, "overrides": overrides, "status": status, "error": error}

        content = {"trials": list(map(describe, self.trials)), "proposals": self.proposals}
        write_json(self.plan.folder / RECORD, {"format_version": FORMAT_VERSION, **content})
