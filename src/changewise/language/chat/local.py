"""A transformers model in this process. Its weights load on the first request that needs them."""

import threading
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from huggingface_hub import snapshot_download

from changewise.errors import ChangewiseError
from changewise.language.chat.forms import fill
from changewise.language.chat.messages import Request
from changewise.safety import check_base

if TYPE_CHECKING:
    from changewise.language.chat.decoding import Network

#: Weights, configs, tokenizers and chat templates. Neither pickles nor Python files are fetched.
_FILES = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]


class LocalModel:
    def __init__(self, name: str, stopped: threading.Event) -> None:
        self._name, self._stopped = name, stopped
        given = Path(name).expanduser()
        self._folder = given.resolve() if given.is_dir() else _download(name)
        if not (weights := sorted(self._folder.glob("*.safetensors"))):
            raise ChangewiseError(
                f"{name} has no .safetensors weights, and other formats can run code when "
                "loaded. Convert them with save_pretrained, or choose another model."
            )
        check_base(self._folder)
        # A folder has no revision, and its weights can be replaced under the same name.
        written = max(file.stat().st_mtime_ns for file in weights)
        self.identity: dict[str, Any] = {
            "model": str(self._folder) if given.is_dir() else name,
            "revision": f"written-{written}" if given.is_dir() else self._folder.name,
        }

    def complete(self, request: Request[Any]) -> str:
        writer = self._network.start(request, self._stopped)
        schema = request.schema
        return fill(schema, writer, request.frames) if schema else writer.free_text()

    @cached_property
    def _network(self) -> "Network":
        from changewise.language.chat.decoding import Network

        return Network(self._name, self._folder)


def _download(name: str) -> Path:
    try:
        return Path(snapshot_download(name, allow_patterns=_FILES, ignore_patterns=["*/*"]))
    except Exception as error:  # the hub client passes on its HTTP library's own errors
        cause = str(error).strip().partition("\n")[0]
        raise ChangewiseError(
            f"{name} is not a folder, and cannot be downloaded: {cause}\n"
            "Check the name and the connection. If a server runs the model, give its endpoint."
        ) from error
