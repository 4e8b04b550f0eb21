"""The HTTP client under the `openai` library. Only this module sees the key."""

import asyncio
import os
import re
from collections.abc import Callable
from contextlib import aclosing
from typing import Any
from urllib.parse import quote, urlsplit

import httpx2

from changewise.errors import ChangewiseError
from changewise.tools.chat.config import ChatConfig

MAX_BYTES = 2**20
#: Shorter keys are placeholders such as "EMPTY", and blanking them would garble replies.
_SHORTEST_SECRET = 8
#: `openai` adds others from its OPENAI_ variables, which are meant for another server.
_SENT_HEADERS = ("host", "accept", "content-type", "content-length", "user-agent")


class Transport(httpx2.AsyncClient):
    """Gives each attempt a deadline and a size limit, and shows its response to `check`."""

    def __init__(self, config: ChatConfig, check: Callable[[httpx2.Response], None]) -> None:
        self._config, self._check = config, check
        self._key = os.environ.get(config.key_variable, "").strip()
        if not re.fullmatch(r"[!-~]*", self._key):
            raise ChangewiseError(
                f"{config.key_variable} holds a space or another character that no key has. "
                "Set it again."
            )
        is_local = urlsplit(config.endpoint).hostname in ("localhost", "127.0.0.1", "::1")
        super().__init__(
            timeout=httpx2.Timeout(None, connect=10),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
            trust_env=not is_local,  # a proxy's localhost is not ours
        )

    def redact(self, text: str) -> str:
        """Blank the key out of what a server wrote, however it escaped the characters."""
        if len(self._key) < _SHORTEST_SECRET:
            return text
        spellings = (
            rf"(?:\\{{0,3}}{re.escape(c)}|{re.escape(quote(c, safe=''))}|\\{{1,2}}u{ord(c):04x})"
            for c in self._key
        )
        return re.sub("".join(spellings), "[key]", text, flags=re.IGNORECASE)

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        request.headers = httpx2.Headers({name: request.headers[name] for name in _SENT_HEADERS})
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
        try:
            # httpx times each read alone, so a trickle of bytes would never time out.
            async with asyncio.timeout(self._config.timeout):
                response = await self._exchange(request)
        except TimeoutError:
            raise httpx2.ReadError(f"no complete reply within {self._config.timeout:g} s") from None
        self._check(response)
        return response

    async def _exchange(self, request: httpx2.Request) -> httpx2.Response:
        content = bytearray()
        sent = await super().send(request, stream=True, follow_redirects=False)
        async with aclosing(sent) as response:
            async for chunk in response.aiter_bytes():
                content += chunk
                if len(content) > MAX_BYTES:
                    raise httpx2.ReadError(f"a reply of over {MAX_BYTES:,} bytes")
        text = self.redact(content.decode(errors="replace"))
        waits = [field for field in response.headers.raw if b"retry-after" in field[0].lower()]
        return httpx2.Response(response.status_code, headers=waits, text=text, request=request)
