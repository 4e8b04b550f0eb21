"""Where losses and scores go: always a CSV file, and any other logger on request."""

import csv
import hashlib
import io
import logging
import shlex
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger, TensorBoardLogger, WandbLogger
from pytorch_lightning.utilities import rank_zero_only

from changewise.config.schema import RunConfig, WandbConfig
from changewise.distributed import ranks
from changewise.errors import ChangewiseError
from changewise.files import write_text
from changewise.storage.run_folder import RunFolder, read_history
from changewise.targets import instantiate

log = logging.getLogger(__name__)


@contextmanager
def open_loggers(
    config: RunConfig, run: RunFolder, provenance: dict[str, Any], step: int
) -> Iterator[list[Logger]]:
    """For a run that starts at `step`."""
    loggers: list[Logger] = [CsvLog(run.history, step)]
    loggers += (instantiate(x, f"logger.{key}", Logger) for key, x in config.logger.further.items())
    if config.logger.tensorboard:
        # Steps past a checkpoint are trained again, and their first events must go.
        options: dict[str, Any] = {
            "default_hp_metric": False,
            "purge_step": step + 1 if step else None,
        }
        loggers.append(TensorBoardLogger(run.path, name="tensorboard", version="", **options))
    with ExitStack() as stack:
        if config.logger.wandb and ranks.is_leader():
            identity, plain = str(provenance.get("started")), config.model_dump(mode="json")
            loggers.append(tracker := start_wandb(config.logger.wandb, run.path, identity, plain))
            stack.enter_context(tracker.experiment)
        yield loggers


class CsvLog(Logger):
    """One row a step. Lightning's own CSV logger would erase the file on resuming."""

    def __init__(self, path: Path, resumed_step: int) -> None:
        super().__init__()
        self.path = path
        history = read_history(path) if ranks.is_leader() else []
        if (
            ranks.is_leader()
            and not history
            and path.exists()
            and len(path.read_bytes().splitlines()) > 1
        ):
            edited = path.replace(path.with_stem(f"{path.stem}-to-step-{resumed_step}"))
            log.info("Its rows are kept in %s.", edited)
        self.rows = {row["step"]: row for row in history if row["step"] <= resumed_step}

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str:
        """With no name or version, Lightning's own checkpoints go into the run's folder."""
        return str(self.path.parent)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The run's config.yaml holds them."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.rows.setdefault(step or 0, {"step": step or 0}).update(metrics)

    @rank_zero_only
    def save(self) -> None:
        columns = dict.fromkeys(["step", *(key for row in self.rows.values() for key in row)])
        text = io.StringIO()
        writer = csv.DictWriter(text, columns)
        writer.writeheader()
        writer.writerows(self.rows.values())
        write_text(self.path, text.getvalue())


def start_wandb(
    config: WandbConfig, folder: Path, identity: str, run: dict[str, Any]
) -> WandbLogger:
    """Open the wandb run of one run folder. `identity` stays the same when that is resumed."""
    import wandb

    try:
        # Only wandb knows every place where a login may be kept.
        online = config.mode == "online" or (
            config.mode == "auto" and wandb.login(prompt=False, verify=False)
        )
        logger = WandbLogger(
            name=folder.name,
            save_dir=folder,
            id=hashlib.sha256(identity.encode()).hexdigest()[:12],
            # Lightning's `offline` sets a variable, but wandb reads its environment only once.
            mode=None if online else "offline",
            project=config.project,
            entity=config.entity,
            group=config.group,
            config=run,
            resume="allow" if online else None,
            settings=wandb.Settings(silent=True, console="off"),
        )
        _ = logger.experiment
    except wandb.Error as error:
        raise ChangewiseError(
            f"wandb could not start: {error}\nRun `wandb login`, or set logger.wandb.mode=offline."
        ) from error
    if not online:
        runs = f"{shlex.quote(str(folder))}/wandb/offline-*"
        log.info("wandb is logging offline. Upload with: wandb sync %s", runs)
    return logger
