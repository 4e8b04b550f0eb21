"""A sweep plans its trials, trains them and compares them.

Its folder has a run folder `SETTING-HASH/` for each trial, each trial's output in `logs/`, any
synthetic sets in `synthetic/` with their `teachers/`, and the comparison on validation.
`sweep.json` lists the latest command's trials with their status, and a search's proposals. With no
`run_dir`, the folder is `runs/NAME-HASH`.

The comparison covers the latest command's trials. `changewise compare SWEEP/*-*/` shows them all.
The exit status is 0 if any trial finished, so scripts should read `failed` in `--json`. With
`logger=wandb`, the trials form a group that is named after the folder.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from changewise.console import counted
from changewise.errors import ChangewiseError, require_extra
from changewise.evaluation.saving import refuse_run_folder
from changewise.files import locked, write_json
from changewise.reports.comparison import Comparison
from changewise.sweeps.comparison import entries
from changewise.sweeps.comparison.entries import FORMAT_VERSION, RECORD
from changewise.sweeps.comparison.ranking import compare, objectives
from changewise.sweeps.keys import Overrides, as_words, digest
from changewise.sweeps.local import LocalJob, check_gpus
from changewise.sweeps.plan import Plan
from changewise.sweeps.reuse import DataIds, Folders
from changewise.sweeps.scheduler import Launcher, Task, run_tasks
from changewise.sweeps.search import SearchPlan, propose
from changewise.sweeps.slurm import Submitit
from changewise.sweeps.synthetic import SyntheticSets
from changewise.sweeps.trials import Trial, distinct

log = logging.getLogger(__name__)

#: Settings that are proposed together learn nothing from each other.
_MAX_ROUND = 4


class Sweep:
    def __init__(self, plan: Plan, cluster: Submitit | None) -> None:
        self.plan, self.folder, self.cluster = plan, plan.folder, cluster
        self.parallel = cluster.parallel if cluster else plan.config.parallel or 1
        self.launch: Launcher = cluster or partial(LocalJob, parallel=self.parallel)
        data = DataIds()
        self.sets = SyntheticSets(self.folder, data)
        self.folders = Folders(self.folder, data, is_remote=bool(cluster))
        self.trials: dict[str, Trial] = {}
        self.errors: dict[str, str] = {}
        #: What Optuna has proposed in this folder, by the hash of the space that it searched.
        self.proposals: dict[str, list[Overrides]] = {}

    def run(self) -> Comparison:
        """Train what is not finished yet, and compare all of it."""
        if count := self.plan.config.search:
            require_extra("search", "optuna")
            search = SearchPlan(self.plan)
            with self._start(search.sample):
                self._search(search, count)
        else:
            with self._start(trials := self.plan.grid()):
                for setting, error in self.plan.invalid:
                    self._fail(_name(setting), error)
                self._train(trials)
        if not any(trial.is_finished for trial in self.trials.values()):
            name, cause = next(iter(self.errors.items()))
            raise ChangewiseError(f"Every trial failed. {name}: {cause}\nSee {self.folder}/logs.")
        return compare(entries.find_entries([self.folder]), allow_mixed=True)

    @contextmanager
    def _start(self, trials: Sequence[Trial]) -> Iterator[None]:
        """Refuse now what would only come to light after the queue, and then hold the folder."""
        trainers = [trial.config["trainer"] for trial in trials]
        if self.cluster:
            for trainer in trainers:
                self.cluster.resources(trainer)
        if not (self.cluster and self.cluster.on_slurm):
            check_gpus(trainers, self.parallel)
        refuse_run_folder(self.folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        busy = f"Another sweep is running in {self.folder}. Stop it, or choose another run_dir."
        with locked(self.folder / ".sweep.lock", busy):
            if (self.folder / RECORD).exists():
                self.proposals = entries.read_record(self.folder)["proposals"]
            log.info("Sweep in %s", self.folder)
            yield

    def _train(self, trials: Sequence[Trial]) -> None:
        new = [trial for trial in distinct(trials) if trial.key not in self.trials]
        teachers = self.sets.new_teachers(new, self.plan.trials)
        for task, error in run_tasks(self._tasks(teachers), self.launch, self.parallel):
            if error:
                log.warning("%s failed: %s\nIts log is %s", task.name, error, task.log)
        ready = []
        for trial, error in map(self.sets.supply, new):
            place = self.folders.fresh if error else self.folders.assign
            self.trials[trial.key] = trial = place(trial)
            if error:
                self._fail(trial.folder.name, error)
            else:
                ready.append(trial)
        tasks = self._tasks(ready)
        if finished := sum(self.trials[trial.key].is_finished for trial in new):
            log.info("%d of %d trials are already finished.", finished, len(new))
        causes = Counter(self.folders.stale[t.key] for t in new if t.key in self.folders.stale)
        for cause, count in causes.items():
            log.info("Training %s anew: the earlier ones had %s.", counted(count, "trial"), cause)
        self._record()
        for task, error in run_tasks(tasks, self.launch, self.parallel):
            if error:
                self._fail(task.name, error)
                log.info("Its log is %s", task.log)
            self._record()

    def _tasks(self, trials: Sequence[Trial]) -> list[Task]:
        tasks = []
        for trial in trials:
            trial.write_config()  # This also tells a finished trial where its data lies.
            if not trial.is_finished:
                name, words = trial.folder.name, trial.command(self.plan.config_dir)
                output = self.folder / "logs" / f"{name}.log"
                tasks.append(Task(name, words, trial.folder, output, trial.config["trainer"]))
        return tasks

    def _search(self, search: SearchPlan, count: int) -> None:
        proposals = self.proposals.setdefault(digest(search.space), [])
        if not all(map(search.holds, proposals)):
            raise ChangewiseError(
                f"{self.folder / RECORD} has a proposal that this search cannot have made. "
                "Restore it from a copy, or choose another run_dir."
            )
        size = min(max(1, self.parallel // len(search.seeds)), _MAX_ROUND)
        read = cache(entries.read_entry)
        tried = [(setting, self._trials_of(search, setting)) for setting in proposals[:count]]
        while True:
            self._train([*search.single_tasks, *(trial for _, own in tried for trial in own)])
            if (done := len(tried)) == count:
                return
            by_run = objectives([read(t.folder) for t in self.trials.values() if t.is_finished])
            by_key = {key: by_run.get(trial.folder, 0.0) for key, trial in self.trials.items()}
            # One failed seed makes a setting the worst, so Optuna steers clear of it.
            results = [(x, min((by_key[t.key] for t in own), default=0.0)) for x, own in tried]
            for _ in range(min(size, count - done)):
                if setting := propose(search.space, proposals, results):
                    proposals.append(setting)
                    tried.append((setting, self._trials_of(search, setting)))
            if len(tried) == done:
                log.info("The search ends at %d settings, since it finds no new one.", done)
                return
            log.info("Proposal %d of %d", len(tried), count)

    def _trials_of(self, search: SearchPlan, setting: Overrides) -> list[Trial]:
        """There are none for an invalid proposal, such as a width that the heads do not divide."""
        try:
            return search.trials(setting)
        except ChangewiseError as error:
            self._fail(_name(setting), str(error))
            return []

    def _fail(self, name: str, error: str) -> None:
        self.errors[name] = error
        log.warning("%s failed: %s", name, error)

    def _record(self) -> None:
        def describe(trial: Trial) -> dict[str, Any]:
            error = self.errors.get(trial.folder.name)
            status = "finished" if trial.is_finished else "failed" if error else "unfinished"
            name, overrides = trial.folder.name, trial.overrides
            return {"folder": name, "overrides": overrides, "status": status, "error": error}

        trials = [*map(describe, self.trials.values())] + [
            {"folder": _name(setting), "overrides": setting, "status": "failed", "error": error}
            for setting, error in self.plan.invalid
        ]
        content = {"trials": trials, "proposals": self.proposals}
        write_json(self.folder / RECORD, {"format_version": FORMAT_VERSION, **content})


def _name(setting: Overrides) -> str:
    """For a setting that gets no folder."""
    return re.sub(r"[^\w.=-]+", "_", "-".join(as_words(setting)))[-100:]
