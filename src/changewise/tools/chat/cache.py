"""Replies are stored on disk, so that no request is paid for twice.

They are kept in `$CHANGEWISE_CACHE/chat`, by default `~/.cache/changewise/chat`. The key is the
model, its endpoint or revision, the prompt, the images, the temperature, the reasoning effort and
the repeat. Every finished reply is kept, readable or not. Failures, refusals and empty replies are
not kept.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from changewise.files import write_json
from changewise.tools.chat.messages import Request

FORMAT_VERSION = 1


def _folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "changewise"
    return Path(os.environ.get("CHANGEWISE_CACHE") or home).expanduser() / "chat"


class ReplyCache:
    """The replies of the model that `identity` describes. Prompts are stored only as a hash."""

    def __init__(self, identity: Mapping[str, Any]) -> None:
        self._folder, self._identity = _folder(), identity
        # An unwritable folder should show before the first reply is paid for.
        self._folder.mkdir(parents=True, exist_ok=True)

    def key(self, request: Request[Any]) -> str:
        parts = [
            part if isinstance(part, str) else {"image": hashlib.sha256(part.png).hexdigest()}
            for part in request.parts
        ]
        settings: list[object] = [request.schema, float(request.temperature)]
        # The None keeps the keys of the replies that users have already paid for.
        settings += [None, request.repeat, *sorted(request.frames.items())]
        content = json.dumps([FORMAT_VERSION, self._identity, parts, settings])
        return hashlib.sha256(content.encode()).hexdigest()

    def get(self, key: str) -> str | None:
        """A damaged or empty entry is a miss."""
        try:
            entry = json.loads(self._path(key).read_bytes())
            usable = entry["format_version"] == FORMAT_VERSION and isinstance(entry["text"], str)
        except (OSError, ValueError, KeyError, TypeError):
            return None
        return entry["text"] if usable and entry["text"].strip() else None

    def put(self, key: str, text: str) -> None:
        entry = {"format_version": FORMAT_VERSION, **self._identity, "text": text}
        write_json(self._path(key), entry)

    def _path(self, key: str) -> Path:
        return self._folder / key[:2] / f"{key}.json"
