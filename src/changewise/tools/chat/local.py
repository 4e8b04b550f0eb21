"""A transformers model in this process. Its weights load on the first request that needs them."""

import threading
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from changewise.language.hub import checked_folder
from changewise.tools.chat.forms import fill
from changewise.tools.chat.messages import Request

if TYPE_CHECKING:
    from changewise.tools.chat.decoding import Network

#: For each piece of free text, where the user sets no limit.
MAX_TOKENS = 400


class LocalModel:
    def __init__(self, name: str, stopped: threading.Event, max_tokens: int | None = None) -> None:
        self._name, self._stopped, self._max_tokens = name, stopped, max_tokens or MAX_TOKENS
        self._folder = checked_folder(name, "If a server runs the model, give its endpoint.")
        self.identity: dict[str, Any] = {"model": name, "revision": self._folder.name}
        if Path(name).expanduser().is_dir():
            # A folder has no revision, and its weights can be replaced under the same name.
            written = max(file.stat().st_mtime_ns for file in self._folder.glob("*.safetensors"))
            self.identity = {"model": str(self._folder), "revision": f"written-{written}"}

    def complete(self, request: Request[Any]) -> str:
        return fill(request.schema, self._network.start(request, self._stopped), request.frames)

    @cached_property
    def _network(self) -> "Network":
        from changewise.tools.chat.decoding import Network

        return Network(self._name, self._folder, self._max_tokens)
