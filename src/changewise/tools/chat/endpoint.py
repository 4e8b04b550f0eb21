"""An OpenAI-compatible server: what to send, what its refusals mean, and when to try again."""

import base64
import json
import logging
import random
import threading
from typing import Any

from changewise.console import printable
from changewise.errors import ChangewiseError
from changewise.tools.chat.config import ChatConfig
from changewise.tools.chat.messages import CutOff, Declined, Image, NoReply, Request
from changewise.tools.chat.transport import Response, Transport, Unreachable

log = logging.getLogger(__name__)

#: The longest wait between attempts, whatever the server asks for.
MAX_WAIT = 60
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


class Endpoint:
    def __init__(self, config: ChatConfig, stopped: threading.Event) -> None:
        self.identity: dict[str, Any] = {"model": config.model, "endpoint": config.endpoint}
        if config.reasoning_effort:
            self.identity["reasoning_effort"] = config.reasoning_effort
        self._config, self._stopped = config, stopped
        self._transport = Transport(config, stopped)
        self._refused: set[str] = set()
        self._reached = False
        self._lock = threading.Lock()

    def complete(self, request: Request[Any]) -> str:
        for attempt in range(1, self._config.attempts + 1):
            response = None
            try:
                response = self._negotiate(request)
                return _content(response)
            except NoReply as error:
                failure = error
            retry = self._may_pass(failure, response) and attempt < self._config.attempts
            if not retry or self._stopped.wait(self._delay(attempt, response)):
                break
        if isinstance(failure, Unreachable):
            raise ChangewiseError(
                f"Cannot reach {self._config.endpoint}: {failure}. "
                "Check that the server is running, and its address."
            )
        raise failure

    def _may_pass(self, failure: NoReply, response: Response | None) -> bool:
        if isinstance(failure, CutOff | Declined):
            return False
        if response is None:
            # A server that has answered before may be restarting.
            return self._reached or not isinstance(failure, Unreachable)
        return response.status in (408, 429) or not 400 <= response.status < 500

    def _delay(self, attempt: int, response: Response | None) -> float:
        # Jitter keeps workers that were refused together from coming back together.
        own = self._config.backoff * 2 ** (attempt - 1) * random.uniform(1, 1.5)
        return min(max(own, response.retry_after if response else 0), MAX_WAIT)

    def _negotiate(self, request: Request[Any]) -> Response:
        """Send the request, leaving out each optional field that the server refuses."""
        without = set(self._refused)
        while True:
            body = _body(self._config, request, without)
            response = self._transport.post(body)
            self._reached = True
            self._check_access(response)
            if (field := _blamed(response, body)) is None:
                break
            without.add(field)
        # Only success shows that those fields were the cause.
        if response.status == 200:
            with self._lock:
                for field in sorted(without - self._refused):
                    log.warning("%s refuses %s, so it is left out.", self._config.model, field)
                self._refused = self._refused | without
        return response

    def _check_access(self, response: Response) -> None:
        status, config = response.status, self._config
        if status == 402 or (status >= 400 and "insufficient_quota" in response.text):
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


def _blamed(response: Response, body: dict[str, Any]) -> str | None:
    """The optional field that a refusal names, or else the schema, as the likeliest cause."""
    sent = [field for field in _OPTIONAL if field in body]
    named = [field for field in sent if _OPTIONAL[field] in response.text]
    if response.status in _BAD_REQUEST:
        return next(iter(named), "response_format" if "response_format" in sent else None)
    return "response_format" if response.status == 500 and "response_format" in named else None


def _content(response: Response) -> str:
    """Only a reply that the model finished, since the cache keeps it for good."""
    if response.status != 200:
        raise NoReply(f"HTTP {response.status} {_excerpt(response.text)}".strip())
    try:
        choice = json.loads(response.text)["choices"][0]
        ending, refusal = choice.get("finish_reason"), choice["message"].get("refusal")
        content = choice["message"].get("content") or ""
        text = content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise NoReply(f"not a chat completion: {_excerpt(response.text)}") from None
    if ending == "length":
        raise CutOff
    if refusal or ending == "content_filter":
        raise Declined(f"the request was declined: {_excerpt(str(refusal or ending))}")
    if ending in ("error", "abort") or not text.strip():
        raise NoReply("the reply was empty or broken off")
    return text


def _excerpt(text: str) -> str:
    return " ".join(printable(text[:300]).split())
