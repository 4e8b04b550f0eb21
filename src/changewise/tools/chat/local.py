"""A local model runs in this process. Its weights load on the first request that needs them.

It needs a chat template, and a `tokenizer.json` that can spell any byte. It answers one request at
a time, with no timeout, on a CUDA device if there is one. llguidance holds it to the reply's JSON
schema. `--max-tokens` is 1,024 here.

A model's own code is never run, and the same holds for `--screener` and `--similarity`. So its
weights must be safetensors, and it cannot be an adapter or quantised. Its config may not name other
files, models or kernels.
"""

import threading
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from changewise.errors import require_extra
from changewise.language.hub import checked_folder
from changewise.tools.chat.config import ChatConfig
from changewise.tools.chat.messages import Request

if TYPE_CHECKING:
    from changewise.tools.chat.decoding import ConstrainedDecoder

#: Where the user sets no limit. Keys and punctuation do not count.
MAX_TOKENS = 1024


class LocalModel:
    def __init__(self, config: ChatConfig) -> None:
        self._config, self._closed = config, threading.Event()
        self._folder = checked_folder(
            config.model, "If a server runs the model, give its endpoint."
        )
        require_extra("local-chat", "llguidance")
        self.identity: dict[str, Any] = {"model": config.model, "revision": self._folder.name}
        if Path(config.model).expanduser().is_dir():
            # A folder has no revision, and its weights can be replaced under the same name.
            written = max(file.stat().st_mtime_ns for file in self._folder.glob("*.safetensors"))
            self.identity = {"model": str(self._folder), "revision": f"written-{written}"}

    def complete(self, request: Request[Any]) -> str:
        return self._decoder.generate(request, self._config.max_tokens or MAX_TOKENS)

    def close(self) -> None:
        self._closed.set()

    @cached_property
    def _decoder(self) -> "ConstrainedDecoder":
        from changewise.tools.chat.decoding import ConstrainedDecoder

        return ConstrainedDecoder(self._config.model, self._folder, self._closed)
