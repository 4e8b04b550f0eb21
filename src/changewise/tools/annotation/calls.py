"""What a pipeline asks of its writer and its judge: asking it, capping it and estimating it."""

import json
import math
import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Generic, Literal

from pydantic import AfterValidator, Field, create_model

from changewise.errors import ChangewiseError
from changewise.tools.annotation.prompts import Prompt
from changewise.tools.annotation.texts import Text
from changewise.tools.chat import ChatClient, ChatConfig, Image, Reply, Request, Structured
from changewise.tools.chat.messages import S

Role = Literal["writer", "judge"]
Words = Annotated[str, AfterValidator(lambda text: " ".join(text.split()))]

#: An unreadable reply is paid for too. This many in a row mean that the rest would be wasted.
MAX_UNREADABLE = 20
#: Rules of thumb. Providers differ, most of all in what an image costs.
_CHARACTERS_A_TOKEN, _PIXELS_A_TOKEN = 4, 28 * 28
#: The fields of a text or region that name the model and the prompt, by role.
_PROVENANCE = {"writer": ("model", "prompt"), "judge": ("judge", "judge_prompt")}


class Exchange(Structured):
    question: Words
    answer: Words


def with_exchange(blank: Text, kind: str, said: Exchange | None, source: Mapping[str, Any]) -> Text:
    """The question that the writer gave, or the record that its reply was unreadable."""
    if said is None:
        return blank.after("reply", "unreadable reply", kind=kind, answer="", **source)
    return blank.after("reply", kind=kind, text=said.question, answer=said.answer, **source)


def mark(highest: int) -> Any:
    return Annotated[int, Field(ge=1, le=highest)]


@cache
def keyed(names: tuple[str, ...], value: Any) -> type[Structured]:
    """A value under each name. Unlike a list's items, none can be skipped or taken for another."""
    fields: dict[str, Any] = dict.fromkeys(names, (value, ...))
    return create_model("Reply", __base__=Structured, **fields)


def numbered(word: str, count: int) -> tuple[str, ...]:
    return tuple(f"{word}_{number}" for number in range(1, count + 1))


class CallFailed(Exception):
    """Its pair is left for another try, never half done."""


@dataclass(frozen=True)
class Call(Generic[S]):
    """`reply_tokens` is the usual length of its reply, for an estimate."""

    role: Role
    prompt: Prompt
    images: Sequence[Image]
    form: type[S]
    reply_tokens: int

    @property
    def request(self) -> Request[S]:
        """The images come first, where a server can cache them across a pair's calls."""
        parts: tuple[str | Image, ...] = (*self.images, self.prompt.text)
        temperature = 0.7 if self.role == "writer" else 0
        return Request(parts, self.form, temperature, frames=self.prompt.frames)


class Models:
    """A job's writer and judge. `calls` counts what the cache could not answer, without retries."""

    def __init__(
        self, configs: Mapping[Role, ChatConfig], cap: int | None, stack: ExitStack
    ) -> None:
        # One model in both roles is loaded once.
        clients = {c: stack.enter_context(ChatClient(c)) for c in dict.fromkeys(configs.values())}
        self._clients = {role: clients[config] for role, config in configs.items()}
        self.calls, self._cap, self._lock = 0, cap, threading.Lock()
        self._unreadable: Counter[Role] = Counter()

    def ask(self, call: Call[S]) -> tuple[S | None, dict[str, Any]]:
        """The reply, or None if it is unreadable, and the fields that record where it came from."""
        client, request = self._clients[call.role], call.request
        reply = client.recall(request) or self._pay_for(request, call.role)
        name = "@".join(value for key, value in client.identity.items() if key != "endpoint")
        source = dict(zip(_PROVENANCE[call.role], (name, call.prompt.version), strict=True))
        return reply.value, source if reply.value else source | {"detail": reply.text}

    def _pay_for(self, request: Request[S], role: Role) -> Reply[S]:
        with self._lock:
            if self.calls == self._cap:
                raise ChangewiseError(f"--max-calls {self._cap} is reached.")
            self.calls += 1
        client = self._clients[role]
        if (reply := client.ask(request)).status == "failed":
            raise CallFailed(f"{client.config.model} failed with: {reply.text}")
        self._unreadable[role] = 0 if reply.value else self._unreadable[role] + 1
        if self._unreadable[role] >= MAX_UNREADABLE:
            raise ChangewiseError(
                f"{MAX_UNREADABLE} replies in a row from {client.config.model} were not the "
                f"JSON asked for. The last was {reply.text[:200]!r}. Check the server and the "
                "prompts, or choose another model."
            )
        return reply


def estimate(calls: Iterable[Call[Any]], scale: float) -> dict[str, Any]:
    """What `scale` times these calls would cost, in all and for each role."""
    keys = "calls", "images", "input_tokens", "output_tokens"
    roles: dict[str, Counter[str]] = {"writer": Counter(), "judge": Counter()}
    for call in calls:
        characters = len(json.dumps(call.request.schema) + call.prompt.text)
        pixels = sum(math.prod(image.open().size) for image in call.images)
        tokens = math.ceil(characters / _CHARACTERS_A_TOKEN + pixels / _PIXELS_A_TOKEN)
        roles[call.role].update(
            calls=1, images=len(call.images), input_tokens=tokens, output_tokens=call.reply_tokens
        )
    scaled = {role: {k: round(scale * own[k]) for k in keys} for role, own in roles.items()}
    return {key: sum(own[key] for own in scaled.values()) for key in keys} | scaled
