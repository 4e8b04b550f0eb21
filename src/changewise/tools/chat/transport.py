"""One HTTP exchange, with a deadline and a size limit. Only this module sees the key."""

import asyncio
import json
import os
import re
import threading
import time
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

import httpx2

from changewise.data_modules.files.download import retry_after
from changewise.errors import ChangewiseError
from changewise.tools.chat.config import ChatConfig
from changewise.tools.chat.messages import NoReply

MAX_BYTES = 2**20
_CONNECT_SECONDS = 10
#: Shorter keys are placeholders such as "EMPTY", and blanking them would garble replies.
_SHORTEST_SECRET = 8


class Unreachable(NoReply):
    """No connection was made."""


@dataclass(frozen=True)
class Response:
    status: int
    text: str
    retry_after: float = 0


class Transport:
    def __init__(self, config: ChatConfig, stopped: threading.Event) -> None:
        self._url, self._timeout = f"{config.endpoint}/chat/completions", config.timeout
        self._stopped = stopped
        self._key = os.environ.get(config.key_variable, "").strip()
        if not re.fullmatch(r"[!-~]*", self._key):
            raise ChangewiseError(
                f"{config.key_variable} holds a space or another character that no key has. "
                "Set it again."
            )
        self._tls = httpx2.create_ssl_context()
        self._is_local = urlsplit(self._url).hostname in ("localhost", "127.0.0.1", "::1")

    def redact(self, text: str) -> str:
        """Blank the key out of what a server wrote, however it escaped the characters."""
        if len(self._key) < _SHORTEST_SECRET:
            return text
        spellings = (
            rf"(?:\\{{0,3}}{re.escape(c)}|{re.escape(quote(c, safe=''))}|\\{{1,2}}u{ord(c):04x})"
            for c in self._key
        )
        return re.sub("".join(spellings), "[key]", text, flags=re.IGNORECASE)

    def post(self, body: dict[str, Any]) -> Response:
        # Blocking sockets time each read alone, so a trickle of bytes would never time out.
        try:
            return asyncio.run(self._within_deadline(body))
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            unreachable = httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError
            kind = Unreachable if isinstance(error, (*unreachable, httpx2.InvalidURL)) else NoReply
            raise kind(self.redact(str(error) or type(error).__name__)) from None

    async def _within_deadline(self, body: dict[str, Any]) -> Response:
        exchange = asyncio.create_task(self._exchange(body))
        deadline = time.monotonic() + self._timeout
        while (left := deadline - time.monotonic()) > 0 and not self._stopped.is_set():
            await asyncio.wait([exchange], timeout=min(left, 0.2))
            if exchange.done():
                return exchange.result()
        exchange.cancel()
        raise NoReply(f"no complete reply within {self._timeout:g} s")

    async def _exchange(self, body: dict[str, Any]) -> Response:
        headers = {"Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer {self._key}"} if self._key else {}
        client = httpx2.AsyncClient(
            headers=headers,
            verify=self._tls,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            follow_redirects=False,
            trust_env=not self._is_local,  # a proxy's localhost is not ours
        )
        content = bytearray()
        async with client, client.stream("POST", self._url, content=json.dumps(body)) as response:
            async for chunk in response.aiter_bytes():
                content += chunk
                if len(content) > MAX_BYTES:
                    raise NoReply(f"a reply of over {MAX_BYTES:,} bytes")
        wait = retry_after(response.headers.get("Retry-After", ""))
        return Response(response.status_code, self.redact(content.decode(errors="replace")), wait)
