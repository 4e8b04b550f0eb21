"""A model opens from a run folder, a model folder, a checkpoint or a hub id.

`owner/name` or `owner/name@revision` stands for a model folder on the Hugging Face hub. A local
path comes first, and a name under `runs`, `data`, `models`, `model`, `outputs` or `checkpoints` is
always a path.

Only safetensors, JSON and tokenizer files are fetched. No code is run from them, and tensors are
checked against their checksums. A base model is refused if it is an adapter, is quantised, or names
a kernel, another model or weights that are not safetensors.
"""

import logging
import re
from pathlib import Path
from typing import Any

from huggingface_hub import is_offline_mode, snapshot_download

from changewise.errors import ChangewiseError
from changewise.files import read_json
from changewise.models.folder import CARD, CONFIG, WEIGHTS, StoredModel
from changewise.models.pretrained import MODEL_FILES
from changewise.storage.checkpoint import model_in, read_checkpoint
from changewise.storage.run_folder import RunFolder

log = logging.getLogger(__name__)

#: As the first part of a path, these are a folder that is elsewhere, and never a hub's user.
_FOLDER_NAMES = ("runs", "data", "models", "model", "outputs", "checkpoints")
_HUB_ID = re.compile(r"(?P<repo>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(?:@(?P<revision>\w[\w.-]*))?")
_GIVE = "Give a run folder, model folder, checkpoint or Hugging Face hub id."


def locate(name: str | Path) -> Path:
    """A path that exists or, for `owner/name[@revision]`, the downloaded folder of that model."""
    path = Path(name).expanduser()
    if path.exists():
        return path
    hub = _HUB_ID.fullmatch(name) if isinstance(name, str) else None
    # A mistyped path must not fetch a stranger's model.
    if not hub or hub["owner"].lower() in _FOLDER_NAMES or Path(hub["owner"]).exists():
        raise ChangewiseError(f"{path} does not exist. {_GIVE}")
    log.warning("%s is no path here, so it is fetched from the Hugging Face hub.", name)
    # Another kind of model may be huge, so its config is read before its weights are fetched.
    config = _download(hub, [CONFIG]) / CONFIG
    plain = read_json(config) if config.exists() else None
    if not (isinstance(plain, dict) and "trained_on" in plain):
        raise ChangewiseError(f"{name} is on the hub, but is not a changewise model. {_GIVE}")
    return _download(hub, [*MODEL_FILES, CARD])


def _download(hub: re.Match[str], files: list[str]) -> Path:
    # Before version 2, the client asks the hub for a commit's files even in offline mode.
    options: dict[str, Any] = {"allow_patterns": files, "local_files_only": is_offline_mode()}
    try:
        return Path(snapshot_download(hub["repo"], revision=hub["revision"], **options))
    except Exception as error:  # the hub client passes on its HTTP library's own errors
        cause = str(error).strip().partition("\n")[0]
        raise ChangewiseError(
            f"{hub[0]} does not exist here, and the hub did not give it: {cause}\n{_GIVE}"
        ) from error


def open_stored(path: Path) -> tuple[StoredModel, Path, RunFolder | None]:
    """The model, where its weights were read from, and the run that it still lies in, if any."""
    path = path.parent if path.name in (WEIGHTS, CONFIG) else path
    if path.is_file():
        return model_in(read_checkpoint(path)), path, _run_at(path.resolve().parent.parent)
    if run := _run_at(path):
        if not (run.model / WEIGHTS).exists():
            raise ChangewiseError(
                f"{path} has no best weights yet, since it stopped before its first validation. "
                f"Continue it with {run.resume}, or evaluate {run.checkpoint}."
            )
        return StoredModel.load(run.model), run.model, run
    if not (path / CONFIG).exists():
        if runs := sorted(folder for folder in path.glob("*/") if _run_at(folder)):
            raise ChangewiseError(
                f"{path} is a folder of runs. Give one, such as {runs[0]}. "
                f"To rank them: changewise compare {path}"
            )
        raise ChangewiseError(
            f"{path} has neither config.yaml nor {CONFIG}. "
            "Give a run folder, model folder or checkpoint."
        )
    run = _run_at(path.resolve().parent)
    return StoredModel.load(path), path, run if run and run.model == path.resolve() else None


def _run_at(path: Path) -> RunFolder | None:
    run = RunFolder(path)
    return run if run.config.is_file() and (run.history.exists() or run.model.exists()) else None
