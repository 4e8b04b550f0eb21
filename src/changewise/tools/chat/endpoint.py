"""Requests go to an OpenAI-compatible server through the `openai` library, which retries them.

- A busy server, a broken connection, an empty reply or a timeout is tried 6 times, with growing
  waits or as `Retry-After` asks. A wait of over two minutes fails the request.
- A reply that is cut off at `--max-tokens` fails, and a model's reasoning counts towards that
  limit. A refusal counts as unreadable.
- If the server refuses the JSON schema, it goes into the prompt. A refused `temperature` is
  omitted, and a refused `max_tokens` becomes `max_completion_tokens`. Any other HTTP 400 fails that
  request.
- HTTP 401 to 405, a spent quota, a refused reasoning effort, a redirect, an unreachable server or
  20 failures in a row stop the command.
"""

import base64
import json
import logging
from contextlib import ExitStack
from typing import Any

import httpx2
import openai
from anyio.from_thread import start_blocking_portal

from changewise.console import printable
from changewise.errors import ChangewiseError
from changewise.tools.chat.config import ChatConfig
from changewise.tools.chat.messages import CutOff, Declined, Image, NoReply, Request
from changewise.tools.chat.transport import Transport

log = logging.getLogger(__name__)

#: Room for reasoning, where the user sets no limit. With none, a JSON grammar can loop.
MAX_TOKENS = 8192
#: Fields that some servers refuse, and the word that a refusal then has. Hosted reasoning models
#: refuse a temperature and `max_tokens`, and a server with a short context any such limit.
_OPTIONAL = {
    "temperature": "temperature",
    "response_format": "response_format",
    "max_tokens": "tokens",
    "max_completion_tokens": "tokens",
}
_BAD_REQUEST = (400, 422, 501)
_UNREACHABLE = httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError


class Endpoint:
    """Its requests run on an event loop of their own, where they can be cancelled."""

    def __init__(self, config: ChatConfig) -> None:
        self.identity: dict[str, Any] = {"model": config.model, "endpoint": config.endpoint}
        if config.reasoning_effort:
            self.identity["reasoning_effort"] = config.reasoning_effort
        self._config, self._transport = config, Transport(config, self._check)
        self._client = openai.AsyncOpenAI(
            base_url=config.endpoint,
            api_key="added by the transport",
            max_retries=config.attempts - 1,
            http_client=self._transport,
        )
        self._refused: set[str] = set()
        self._stack = ExitStack()
        self._loop = self._stack.enter_context(start_blocking_portal())

    def close(self) -> None:
        with self._stack:
            self._loop.call(self._loop.stop, True)

    def complete(self, request: Request[Any]) -> str:
        try:
            return _content(self._loop.call(self._negotiate, request))
        except openai.APIConnectionError as error:
            cause = self._transport.redact(str(error.__cause__) or str(error))
            if not isinstance(error.__cause__, _UNREACHABLE):
                raise NoReply(cause) from None
            raise ChangewiseError(
                f"Cannot reach {self._config.endpoint}: {cause}. "
                "Check that the server is running, and its address."
            ) from None

    async def _negotiate(self, request: Request[Any]) -> httpx2.Response:
        """Send the request, leaving out each optional field that the server refuses."""
        without = set(self._refused)
        while True:
            body = _body(self._config, request, without)
            try:
                reply = await self._client.post(
                    "chat/completions", body=body, cast_to=httpx2.Response
                )
                break
            except openai.APIStatusError as error:
                field = _blamed(error.response, body)
                # The user's own limit may be renamed, but never dropped.
                if not field or (field == "max_completion_tokens" and self._config.max_tokens):
                    cause = f"HTTP {error.status_code} {_excerpt(error.response.text)}"
                    raise NoReply(cause.strip()) from None
                without.add(field)
        # Only success shows that those fields were the cause.
        for field in sorted(without - self._refused):
            log.warning("%s refuses %s, so it is left out.", self._config.model, field)
        self._refused |= without
        return reply

    def _check(self, response: httpx2.Response) -> None:
        """So that `openai` retries an empty reply, and does not retry a hopeless status."""
        status, config = response.status_code, self._config
        if response.is_success:
            _content(response)
            return
        if status == 402 or "insufficient_quota" in response.text:
            advice = f"The account of {config.key_variable} has no credit left. Add some."
        elif status in (401, 403):
            # The body is left out: servers quote part of the key in it.
            advice = f"Set {config.key_variable} to a key that may use {config.model}."
        elif status in (404, 405):
            advice = (
                f"Check the model's name, {config.model}, and the URL, which mostly ends in /v1."
            )
        elif status in _BAD_REQUEST and config.reasoning_effort and "effort" in response.text:
            advice = f"Choose another reasoning effort, or none. It said: {_excerpt(response.text)}"
        elif 300 <= status < 400:
            advice = "A redirect could take the key elsewhere, so give the final URL."
        else:
            return
        raise ChangewiseError(f"{config.endpoint} answered HTTP {status}. {advice}")


def _body(config: ChatConfig, request: Request[Any], without: set[str]) -> dict[str, Any]:
    parts, schema = list(request.parts), request.schema
    if "response_format" in without:
        parts.append(f"Reply with one JSON object that fits this schema: {json.dumps(schema)}")
    # Text-only servers may accept nothing but a plain string.
    content = list(map(_part, parts)) if request.images else "\n".join(map(str, parts))
    limit = "max_completion_tokens" if "max_tokens" in without else "max_tokens"
    named = {"name": "reply", "strict": True, "schema": schema}
    body = {
        "model": config.model,
        "temperature": request.temperature,
        limit: config.max_tokens or MAX_TOKENS,
        "reasoning_effort": config.reasoning_effort,
        "response_format": {"type": "json_schema", "json_schema": named},
        "messages": [{"role": "user", "content": content}],
    }
    return {key: value for key, value in body.items() if value is not None and key not in without}


def _part(part: str | Image) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    url = f"data:image/png;base64,{base64.b64encode(part.png).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def _blamed(response: httpx2.Response, body: dict[str, Any]) -> str | None:
    """The optional field that a refusal names, or else the schema, as the likeliest cause."""
    sent = [field for field in _OPTIONAL if field in body]
    named = [field for field in sent if _OPTIONAL[field] in response.text]
    if response.status_code in _BAD_REQUEST:
        return next(iter(named), "response_format" if "response_format" in sent else None)
    return "response_format" if response.is_server_error and "response_format" in named else None


def _content(response: httpx2.Response) -> str:
    """Only a finished reply, since the cache keeps it for good. A `ReadError` is retried."""
    try:
        choice = response.json()["choices"][0]
        ending, refusal = choice.get("finish_reason"), choice["message"].get("refusal")
        content = choice["message"].get("content") or ""
        text = content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise httpx2.ReadError(f"not a chat completion: {_excerpt(response.text)}") from None
    if ending == "length":
        raise CutOff
    if refusal or ending == "content_filter":
        raise Declined(f"the request was declined: {_excerpt(str(refusal or ending))}")
    if ending in ("error", "abort") or not text.strip():
        raise httpx2.ReadError("the reply was empty or broken off")
    return text


def _excerpt(text: str) -> str:
    return " ".join(printable(text[:300]).split())
