"""Where pretrained weights come from: a pinned Hugging Face hub revision, or a folder."""

import logging
import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from huggingface_hub import snapshot_download
from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError, StrictDataclassError
from pydantic import Field
from safetensors import SafetensorError

from changewise.errors import ChangewiseError
from changewise.safety import check_base
from changewise.settings import Settings

log = logging.getLogger(__name__)
S = TypeVar("S", bound=Settings)

#: Weights, configs and tokenizers. Neither pickles nor Python files are ever fetched.
MODEL_FILES = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]
_FILES: dict[str, Any] = {"allow_patterns": MODEL_FILES, "ignore_patterns": ["*/*"]}
_LOADING_ERRORS = (
    OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError, ImportError,
    AssertionError, SafetensorError, StrictDataclassError, pickle.UnpicklingError,
)  # fmt: skip


class NetworkConfig(Settings):
    """A base network.

    With `pretrained`, `name` is a hub id or a folder. Without, it is the name of an
    architecture, which is built at random. `options` change the architecture's settings, and
    never reach a loader.
    """

    name: str
    revision: str | None
    pretrained: bool
    options: dict[str, bool | int | float] = Field(default_factory=dict)

    def folder(self) -> Path:
        """The folder that holds the model's files, downloaded on first use."""
        local = Path(self.name).expanduser()
        if local.is_absolute() and not local.is_dir():
            raise ChangewiseError(f"The base model's folder {local} does not exist.")
        folder = local.absolute() if local.is_dir() else self._download()
        if not any(folder.glob("*.safetensors")):
            raise ChangewiseError(
                f"{self.name} has no .safetensors weights, and other formats can run code when "
                "loaded. Convert them with save_pretrained, or choose another model."
            )
        check_base(folder)
        return folder

    def _download(self) -> Path:
        if self.revision and re.fullmatch(r"[0-9a-f]{40}", self.revision):
            try:
                cached = self._snapshot(local_files_only=True)
                if any(cached.glob("*.safetensors")):
                    return cached
            except (LocalEntryNotFoundError, ValueError):
                log.info("Downloading %s", self.name)
        try:
            return self._snapshot(local_files_only=False)
        except Exception as error:  # the hub client passes on its HTTP library's own errors
            raise ChangewiseError(
                f"Cannot download the model {self.name}: {_download_advice(error)}"
            ) from error

    def _snapshot(self, local_files_only: bool) -> Path:
        return Path(
            snapshot_download(
                self.name, revision=self.revision, local_files_only=local_files_only, **_FILES
            )
        )

    @contextmanager
    def explain_failure(self, role: str) -> Iterator[None]:
        """Turn a library's complaint about this model into one message."""
        try:
            yield
        except _LOADING_ERRORS as error:
            # A first line that ends in a colon only announces the cause.
            cause = re.sub(r":\s+", ": ", str(error)).strip().partition("\n")[0][:300]
            raise ChangewiseError(
                f"Cannot load {self.name} as {role}: {cause}\nCheck its settings under model."
            ) from error


def _download_advice(error: Exception) -> str:
    # A token that may not read gated models gets a 403, which the client wraps in another error.
    status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
    if isinstance(error, GatedRepoError) or (status == 403 and "gated" in str(error.__cause__)):
        return (
            "it is gated.\nAccept its terms on its page on the hub. Then run `hf auth login` or "
            "set HF_TOKEN, with a token that may read gated models."
        )
    # The client gives the status, an empty line, and then the cause.
    cause = str(error).strip().replace("\n\n", " ", 1).partition("\n")[0]
    return (
        f"{cause}\nCheck the name and the connection, give a folder that holds the model in place "
        "of the name, or use model=tiny, which needs no download."
    )


def pretrained_sources(config: Settings) -> dict[str, NetworkConfig]:
    """The base models of a `model` section, by their keys in it, such as `qa.reader`."""
    found: dict[str, NetworkConfig] = {}
    for key, value in ((key, value) for key, value in config if isinstance(value, Settings)):
        if isinstance(value, NetworkConfig) and value.pretrained:
            found[key] = value
        found |= {f"{key}.{inner}": x for inner, x in pretrained_sources(value).items()}
    return found


def with_bases_in(config: S, folder: Path, prefix: str = "") -> S:
    """Take each base model from the subfolder that is named after its key, if there is one."""
    moved: dict[str, Any] = {
        key: with_bases_in(value, folder, f"{prefix}.{key}".lstrip("."))
        for key, value in config
        if isinstance(value, Settings)
    }
    if isinstance(config, NetworkConfig) and config.pretrained and (folder / prefix).is_dir():
        moved["name"] = str((folder / prefix).absolute())
    return config.model_copy(update=moved)


def model_files(folder: Path) -> list[Path]:
    return [file for pattern in MODEL_FILES for file in folder.glob(pattern) if file.is_file()]


def pin_revisions(config: S) -> S:
    """Fetch every base model in `config`, and record the revision or folder that was found."""
    pinned: dict[str, Any] = {
        key: pin_revisions(value) for key, value in config if isinstance(value, Settings)
    }
    if isinstance(config, NetworkConfig) and config.pretrained:
        folder = config.folder()
        is_local = Path(config.name).expanduser().is_dir()
        pinned |= {"name": str(folder)} if is_local else {"revision": folder.name}
    return config.model_copy(update=pinned)
