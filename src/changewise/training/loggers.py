"""Where losses and scores go: always a CSV file, and Weights & Biases on request."""

import csv
import hashlib
import io
import logging
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeGuard

from pytorch_lightning.loggers import Logger, WandbLogger

from changewise.config.schema import WandbConfig
from changewise.errors import ChangewiseError
from changewise.files import write_text
from changewise.reports.run import Sample, overlay

log = logging.getLogger(__name__)


def read_history(path: Path) -> list[dict[str, float]]:
    """The rows of a run's CSV log, without their empty cells."""
    if not path.exists():
        return []
    try:
        rows = csv.DictReader(io.StringIO(path.read_text(encoding="utf-8-sig")))
        return [
            {**{key: float(cell) for key, cell in row.items() if cell}, "step": int(row["step"])}
            for row in rows
        ]
    except (ValueError, TypeError, KeyError, csv.Error):
        # Only the curves depend on it, which is no reason to refuse a run or an evaluation.
        log.warning("%s was edited, and is left out of the curves.", path)
        return []


class CsvLog(Logger):
    """One row a step. Lightning's own CSV logger would erase the file on resuming."""

    def __init__(self, path: Path, resumed_step: int) -> None:
        super().__init__()
        self.path = path
        history = read_history(path)
        if not history and path.exists() and len(path.read_bytes().splitlines()) > 1:
            edited = path.replace(path.with_stem(f"{path.stem}-to-step-{resumed_step}"))
            log.info("Its rows are kept in %s.", edited)
        self.rows = {row["step"]: row for row in history if row["step"] <= resumed_step}

    @property
    def name(self) -> str:
        return "csv"

    @property
    def version(self) -> int:
        return 0

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The run's config.yaml holds them."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.rows.setdefault(step or 0, {"step": step or 0}).update(metrics)

    def save(self) -> None:
        columns = dict.fromkeys(["step", *(key for row in self.rows.values() for key in row)])
        text = io.StringIO()
        writer = csv.DictWriter(text, columns)
        writer.writeheader()
        writer.writerows(self.rows.values())
        write_text(self.path, text.getvalue())


def start_wandb(config: WandbConfig, folder: Path, identity: str, run: dict[str, Any]) -> Logger:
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


def shows_pictures(logger: Logger) -> TypeGuard[WandbLogger]:
    return isinstance(logger, WandbLogger)


def log_samples(logger: WandbLogger, samples: Sequence[Sample], step: int) -> None:
    import wandb

    columns = ["pair", "before", "after", "mask", "caption", "reference", "answers"]
    rows = [
        [
            sample.id,
            *map(wandb.Image, (sample.before, sample.after, overlay(sample))),
            sample.caption or "",
            next(iter(sample.references), ""),
            "\n".join(
                f"{a.question} {a.answer} (reference: {a.reference})" for a in sample.answers
            ),
        ]
        for sample in samples
    ]
    logger.log_table("val/samples", columns, rows, step=step)
