"""Each task as a job of submitit's, set up by the keys of Hydra's submitit launcher."""

import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from changewise.errors import ChangewiseError, suggest
from changewise.files import write_text
from changewise.sweeps import local
from changewise.sweeps.scheduler import Task, ending

log = logging.getLogger(__name__)

LAUNCHERS = ("submitit_slurm", "submitit_local")
#: Hydra's default is never to requeue, since it cannot know that a job resumes.
_REQUEUES = 20
#: After Slurm's SIGTERM has ended a trial, how long its job waits to be requeued or killed.
_GRACE_SECONDS = 60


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
            if not earlier.done(force_check=True) and earlier.state != "UNKNOWN":
                log.info("It is still with Slurm, as job %s.", earlier.job_id)
                return SubmittedJob(earlier, True)
        values = self.values | self._resources(task.trainer)
        named = {k if k in self.shared else f"slurm_{k}": v for k, v in values.items()}
        requeues = {key: named.pop(key) for key in ["slurm_max_num_timeout"] if key in named}
        share = {} if self.on_slurm else local.share_of_machine(task.trainer, slot, self.parallel)
        command = Command([sys.executable, "-m", local.PROGRAM, *task.words], task.log, share)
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

    def _resources(self, trainer: Mapping[str, Any]) -> dict[str, Any]:
        """What the trainer's keys imply and the launcher's leave open. Slurm starts the ranks."""
        devices = trainer["devices"]
        if not isinstance(devices, int) or devices < 1:
            devices = self.typed.get("tasks_per_node") or self.typed.get("gpus_per_node")
        if not devices:
            raise ChangewiseError("A job must know its size. Set trainer.devices to a number.")
        implied = {"nodes": trainer.get("num_nodes", 1), "tasks_per_node": devices}
        implied = implied if self.on_slurm else {}
        if trainer["accelerator"] != "cpu" and not {"gres", "gpus_per_task"} & self.typed.keys():
            implied["gpus_per_node"] = devices
        return {key: value for key, value in implied.items() if key not in self.typed}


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

    def __init__(self, words: list[str], log: Path, environment: dict[str, str]) -> None:
        self.words, self.log, self.environment = words, log, environment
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
        if status == 128 + signal.SIGTERM and "SLURM_JOB_ID" in os.environ:
            time.sleep(_GRACE_SECONDS)
        return status

    def checkpoint(self) -> Any:
        """Called by submitit on a timeout or a preemption."""
        from submitit.helpers import DelayedSubmission

        if self.child:
            with suppress(ChildProcessError, ProcessLookupError):
                os.kill(self.child, signal.SIGTERM)
                os.waitpid(self.child, 0)
        return DelayedSubmission(Command(self.words, self.log, self.environment))
