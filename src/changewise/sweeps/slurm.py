"""On Slurm, each trial is a submitit job, set up by the keys of Hydra's submitit launcher.

That launcher itself is not used. It gives all jobs the same resources, raises at the first failure,
and requeues a job without letting it save. `hydra/launcher=submitit_local` tries the same path on
this machine.

Give a job's size with `trainer.devices` and `trainer.num_nodes`. These set `gpus_per_node`,
`tasks_per_node` and `nodes`. The other defaults under `hydra.launcher` are `mem_gb` of 32 for each
device, `cpus_per_task=4` and `max_num_timeout=20`. Keys such as `gres` or `mem_per_gpu` replace
them. A trial has `signal_delay_s`, 120 seconds, to finish its step and save.

- Without `sacct`, a job that dies is waited for until you stop the sweep. The same command then
  asks `squeue`, and submits the jobs that are gone.
- Without requeueing and `PreemptMode=REQUEUE`, a preempted job fails. The same command resumes it.
- Without a `GraceTime` of one step and a save, it resumes from its last periodic checkpoint.

End a job with plain `scancel`. After `scancel --signal`, it saves and then waits.
"""

import logging
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from changewise.config.catalogue import flatten
from changewise.config.overrides import parse_value
from changewise.errors import ChangewiseError, suggest
from changewise.files import write_text
from changewise.sweeps import local
from changewise.sweeps.scheduler import Task, ending

log = logging.getLogger(__name__)

_LAUNCHERS = ("submitit_slurm", "submitit_local")
#: Hydra's default is never to requeue, since it cannot know that a job resumes.
_REQUEUES = 20
#: Slurm's default of one core would leave a GPU waiting for its data.
_CPUS_PER_TASK = 4
#: Each rank loads the model into main memory first, and a cluster's default is often a few GB.
_GB_PER_TASK = 32


def choose_launcher(
    overrides: Mapping[str, str], folder: Path, parallel: int | None
) -> "Submitit | None":
    """What `hydra/launcher` and the keys under `hydra.launcher` ask for."""
    name, typed = overrides.get("hydra/launcher", "basic"), {}
    if name not in ("basic", *_LAUNCHERS):
        raise ChangewiseError(f"hydra/launcher={name} is unknown. {suggest(name, _LAUNCHERS)}")
    for key, text in ((k, text) for k, text in overrides.items() if k != "hydra/launcher"):
        if name == "basic":
            raise ChangewiseError(f"{key} needs a launcher. Add hydra/launcher=submitit_slurm.")
        # Slurm's own lists, such as partition=a,b, are no sweeps.
        is_list = "," in text and text[0] not in "[{'\""
        typed[key.removeprefix("hydra.launcher.")] = text if is_list else parse_value(key, text)
    return None if name == "basic" else Submitit(name, typed, folder, parallel)


class Submitit:
    """A launcher. `typed` holds the keys under `hydra.launcher`."""

    def __init__(
        self, name: str, typed: Mapping[str, Any], folder: Path, parallel: int | None
    ) -> None:
        try:
            from hydra_plugins.hydra_submitit_launcher import config
        except ImportError as error:
            raise ChangewiseError(
                f'hydra/launcher={name} needs an extra. In the clone, run: pip install ".[slurm]"'
            ) from error
        self.cluster, self.typed = name.removeprefix("submitit_"), typed
        self.on_slurm = self.cluster == "slurm"
        ours = {"name": folder.resolve().name, "submitit_folder": str(folder / ".submitit/%j")}
        if self.on_slurm:
            schema: Any = config.SlurmQueueConf(max_num_timeout=_REQUEUES)
        else:
            schema = config.LocalQueueConf()
        self.values = _checked(schema, typed) | {k: v for k, v in ours.items() if k not in typed}
        self.folder = self.values.pop("submitit_folder")
        self.parallel = parallel or int(self.values.get("array_parallelism", 1))
        self.shared = set(vars(config.BaseQueueConf()))

    def __call__(self, task: Task, slot: int) -> "SubmittedJob":
        import submitit

        ticket = task.log.with_suffix(".job")
        if self.on_slurm and ticket.exists():
            earlier: Any = submitit.SlurmJob(self.folder, ticket.read_text().strip())
            if _is_live(earlier):
                log.info("It is still with Slurm, as job %s.", earlier.job_id)
                return SubmittedJob(earlier, True)
        values = self.values | self.resources(task.trainer)
        named = {k if k in self.shared else f"slurm_{k}": v for k, v in values.items()}
        requeues = {key: named.pop(key) for key in ["slurm_max_num_timeout"] if key in named}
        share = {} if self.on_slurm else local.share_of_machine(task.trainer, slot, self.parallel)
        words = [sys.executable, "-m", local.PROGRAM, *task.words]
        command = Command(words, task.log, share, self.on_slurm)
        try:
            executor = submitit.AutoExecutor(self.folder, self.cluster, **requeues)
            executor.update_parameters(**{k: v for k, v in named.items() if v is not None})
            job = executor.submit(command)
        except (RuntimeError, ValueError) as error:
            raise ChangewiseError(
                f"Cannot submit {task.name}: {error}\nCheck the hydra.launcher keys, and that "
                "this machine can run sbatch."
            ) from error
        if self.on_slurm:
            write_text(ticket, job.job_id)
        return SubmittedJob(job, self.on_slurm)

    def resources(self, trainer: Mapping[str, Any]) -> dict[str, Any]:
        """What the trainer's keys imply and the launcher's leave open. Slurm starts the ranks."""
        devices = self._devices(trainer)
        implied = {"nodes": trainer["num_nodes"], "tasks_per_node": devices}
        if "cpus_per_gpu" not in self.typed:
            implied["cpus_per_task"] = _CPUS_PER_TASK
        if not any(key.rpartition(".")[2].startswith("mem") for key, _ in flatten(self.typed)):
            implied["mem_gb"] = _GB_PER_TASK * devices
        implied = implied if self.on_slurm else {}
        if trainer["accelerator"] != "cpu" and "gres" not in self.typed:
            implied["gpus_per_node"] = devices
        implied = {key: value for key, value in implied.items() if key not in self.typed}
        # The node's GPUs are asked for together: if a task saw only its own, NCCL could fail.
        return implied | {"gpus_per_task": None}

    def _devices(self, trainer: Mapping[str, Any]) -> int:
        """The devices on a node, about which the trainer's keys and the launcher's must agree."""
        asked = {key: self.values[key] for key in self.typed if self.values.get(key)}
        counts = {key: n for key, n in asked.items() if key in ("tasks_per_node", "gpus_per_node")}
        if gres := re.search(r"\bgpu:(?:[^:,]+:)?(\d+)(?:,|$)", asked.get("gres", "")):
            counts["gres"] = int(gres[1])
        devices = trainer["devices"]
        if devices == "auto":
            devices = next(iter(counts.values()), 0)
        if not devices:
            raise ChangewiseError("A job must know its size. Set trainer.devices to a number.")
        fixes = {key: f"trainer.devices={n}" for key, n in counts.items() if n != devices}
        if asked.get("nodes", trainer["num_nodes"]) != trainer["num_nodes"]:
            fixes["nodes"] = f"trainer.num_nodes={asked['nodes']}"
        if asked.get("gpus_per_task", 1) != 1:
            fixes["gpus_per_task"] = f"trainer.devices={asked['gpus_per_task'] * devices}"
        for key, fix in fixes.items():
            raise ChangewiseError(
                f"hydra.launcher.{key}={asked[key]} does not fit trainer.devices={devices} and "
                f"trainer.num_nodes={trainer['num_nodes']}. Remove it, and set {fix}."
            )
        return devices


def _is_live(job: Any) -> bool:
    if job.done(force_check=True):
        return False
    if job.state != "UNKNOWN":
        return True
    with suppress(OSError):  # sacct is absent, or has not heard of the job yet
        command = ["squeue", "--noheader", f"--jobs={job.job_id}"]
        return bool(subprocess.run(command, capture_output=True).stdout.strip())
    return False


def _checked(schema: Any, typed: Mapping[str, Any]) -> dict[str, Any]:
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    config = OmegaConf.structured(schema)
    for key, value in typed.items():
        if key.partition(".")[0] not in vars(schema):
            hint = suggest(key, vars(schema).keys() - {"_target_"})
            raise ChangewiseError(f"hydra.launcher.{key} is not a setting. {hint}")
        try:
            OmegaConf.update(config, key, value)
        except OmegaConfBaseException as error:
            cause = str(error).partition("\n")[0]
            raise ChangewiseError(f"hydra.launcher.{key}={value} is not valid. {cause}.") from error
    values: Any = OmegaConf.to_container(config)
    return {key: value for key, value in values.items() if key != "_target_"}


class SubmittedJob:
    def __init__(self, job: Any, on_slurm: bool) -> None:
        self.job, self.on_slurm, self._next_look = job, on_slurm, 0.0

    def poll(self) -> str | None:
        if time.monotonic() < self._next_look:
            return None
        self._next_look = time.monotonic() + 1  # Spare the cluster's file system.
        first = self.job.task(0)
        if not first.done():
            return None
        if not first.paths.result_pickle.exists():
            return f"Job {self.job.job_id} ended as {self.job.state}. See {first.paths.stderr}."
        if error := first.exception():
            reason = next((x for x in str(error).splitlines() if "not requeued" in x), "It failed.")
            return f"{reason.rpartition('Error: ')[2]} See {first.paths.stderr}."
        return ending(first.result())

    def stop(self) -> None:
        if self.on_slurm:
            log.info("Job %s goes on. To end it: scancel %s", self.job.job_id, self.job.job_id)
        else:
            self.job.cancel()

    def wait(self) -> None:
        """The trial saves by itself."""


class Command:
    """What a job runs: the trial as a child, which saves before the job is requeued."""

    def __init__(
        self, words: list[str], log: Path, environment: dict[str, str], on_slurm: bool
    ) -> None:
        self.words, self.log, self.environment, self.on_slurm = words, log, environment, on_slurm
        self.child: int | None = None

    def __call__(self) -> int:
        with self.log.open("ab") as file:
            process = subprocess.Popen(
                self.words,
                stdout=file,
                stderr=file,
                env=os.environ | self.environment,
                # Slurm may send its warning to every process, and by default that one kills.
                preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN),
            )
        self.child = process.pid
        try:
            # Popen.wait holds a lock, and `checkpoint` runs inside a signal handler.
            status = os.waitstatus_to_exitcode(os.waitpid(process.pid, 0)[1])
        finally:
            process.terminate()
        self.child = None
        # After its SIGTERM, Slurm requeues or ends the job. A result now would read as a failure.
        while self.on_slurm and status in (128 + signal.SIGTERM, -signal.SIGTERM):
            signal.pause()
        return status

    def checkpoint(self) -> Any:
        """Called by submitit on a timeout or a preemption."""
        from submitit.helpers import DelayedSubmission

        if self.child:
            with suppress(ChildProcessError, ProcessLookupError):
                os.kill(self.child, signal.SIGTERM)
                os.waitpid(self.child, 0)
        return DelayedSubmission(Command(self.words, self.log, self.environment, self.on_slurm))
