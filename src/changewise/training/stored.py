"""Opening whatever a user points at: a run folder, a model folder or a checkpoint."""

from pathlib import Path

from changewise.errors import ChangewiseError
from changewise.models.folder import CONFIG, WEIGHTS, StoredModel
from changewise.training.checkpoints import model_in, read_checkpoint
from changewise.training.run_folder import RunFolder


def open_stored(path: Path) -> tuple[StoredModel, Path, RunFolder | None]:
    """The model, where its weights were read from, and the run that it still lies in, if any."""
    path = path.parent if path.name in (WEIGHTS, CONFIG) else path
    if path.is_file():
        return model_in(read_checkpoint(path)), path, _run_at(path.resolve().parent.parent)
    if run := _run_at(path):
        if not (run.model / WEIGHTS).exists():
            raise ChangewiseError(
                f"{path} has no best weights yet, since it stopped before its first validation. "
                f"Continue it with resume={path}, or evaluate {run.checkpoint}."
            )
        return StoredModel.load(run.model), run.model, run
    if not (path / CONFIG).exists():
        raise ChangewiseError(
            f"{path} has neither config.yaml nor {CONFIG}. "
            "Give a run folder, model folder or checkpoint."
        )
    run = _run_at(path.resolve().parent)
    return StoredModel.load(path), path, run if run and run.model == path.resolve() else None


def _run_at(path: Path) -> RunFolder | None:
    run = RunFolder(path)
    return run if run.config.is_file() and (run.history.exists() or run.model.exists()) else None
